//! Values that go to buckets by hash, and answers that come back in the order of the values.
//!
//! No row's number travels. Routing is stable, so a rank only notes each value's bucket, and later
//! takes the next answer from there.

use crate::budget::MIB;
use crate::dataflow::route::Routing;
use crate::dataflow::spread::{HashBuckets, Spread};
use crate::dataflow::{Collector, Worker};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids, length, starts, steps};

/// One wave of values on their way to the buckets.
#[must_use = "all ranks must exchange them"]
pub struct Questions<'a> {
    worker: &'a Worker<'a>,
    buckets: HashBuckets<'a>,
    routing: Routing<'a>,
    /// Each value's bucket, in one partition a rank.
    ways: Collector<'a>,
    /// For each bucket, how many of its values this rank has sent.
    sent: Vec<u64>,
    /// The size of this rank's values.
    pub bytes: u64,
}

impl<'a> Questions<'a> {
    /// `count` is about how many values all ranks will ask for. The buckets are dealt in turn.
    pub fn new(worker: &'a Worker, buckets: HashBuckets<'a>, count: u64) -> Self {
        let routing = Routing::new(worker, buckets.count, count);
        let ways = Collector::new(worker, &worker.scratch);
        Self { worker, buckets, routing, ways, sent: vec![0; buckets.count], bytes: 0 }
    }

    pub fn ask(&mut self, values: Batch) -> Result<()> {
        self.bytes += values.bytes() as u64;
        let keyed = self.buckets.keyed(values)?;
        for &bucket in &keyed.parts {
            self.sent[bucket as usize] += 1;
        }
        let ways = ids::narrow(keyed.parts.iter().copied(), self.sent.len() as u64);
        self.ways.push(self.worker.comm.rank(), &Batch(vec![ways]))?;
        self.routing.push(&keyed)
    }

    /// `answer` makes a scratch table with a partition for each bucket, and an id for each of its
    /// values. `take` gets the ids of this rank's values, in order.
    pub fn exchange(
        self,
        answer: impl FnOnce(&Spread) -> Result<Table>,
        take: impl FnMut(Vec<u64>) -> Result<()>,
    ) -> Result<()> {
        let Self { worker, routing, ways, sent, .. } = self;
        let spread = Spread::from(routing.finish()?);
        let ways = ways.finish_cut(Column::ids(&[""]), worker.comm.size())?;
        let answers = answer(&spread)?;
        spread.discard(worker)?;
        let before = worker.comm.sum_each_before(sent)?;
        let firsts = (0..before.len()).map(|bucket| answers.part(bucket).start + before[bucket]);
        collect(worker, &ways, &answers, firsts.collect(), take)?;
        worker.discard(&ways)?;
        worker.discard(&answers)
    }
}

/// `next` has the row of this rank's first answer in each bucket.
fn collect(
    worker: &Worker,
    ways: &Table,
    answers: &Table,
    mut next: Vec<u64>,
    mut take: impl FnMut(Vec<u64>) -> Result<()>,
) -> Result<()> {
    /// This is enough for reads of a good length from thousands of buckets.
    const HELD_BYTES: u64 = 32 * MIB;
    let memory = worker.budget.reserve_some(HELD_BYTES.min(worker.room_for_keys()));
    let mut held = Vec::new();
    for some in steps(ways.part(worker.comm.rank()), memory.bytes() / size_of::<u64>() as u64) {
        worker.comm.check()?;
        let mut counts = vec![0; next.len()];
        for rows in worker.id_blocks(some.clone()) {
            for bucket in read_ids(&ways.columns[0], rows)? {
                counts[bucket as usize] += 1;
            }
        }
        held.clear();
        held.reserve_exact(length(&some) as usize);
        for (first, count) in next.iter_mut().zip(&counts) {
            for rows in worker.id_blocks(*first..*first + count) {
                held.extend(read_ids(&answers.columns[0], rows)?);
            }
            *first += count;
        }
        let mut cursors = starts(counts);
        for rows in worker.id_blocks(some) {
            let answer = |bucket: u64| {
                let cursor = &mut cursors[bucket as usize];
                *cursor += 1;
                held[*cursor as usize - 1]
            };
            take(read_ids(&ways.columns[0], rows)?.into_iter().map(answer).collect())?;
        }
    }
    Ok(())
}
