//! Sums by dense id, with a row for every id, for more ids than fit in memory.

use std::ops::Range;

use super::route::{Routing, Share};
use super::{Collector, Order, Routed, Worker, bucket_count, sort_buckets};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table, ids, length, steps};

/// Ranges of ids, into which rows are routed to be sorted.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Buckets {
    pub bound: u64,
    bits: u32,
    /// About how many rows will be routed.
    rows: u64,
}

impl Buckets {
    pub fn new(worker: &Worker, bound: u64, rows: u64) -> Self {
        let wanted = bucket_count(worker, rows, 0).max(4 * worker.comm.size());
        Self { bound, rows, bits: bound.div_ceil(wanted as u64).max(1).ilog2() }
    }

    pub fn count(self) -> usize {
        self.bound.div_ceil(1 << self.bits).max(1) as usize
    }

    pub fn of(self, ids: impl Iterator<Item = u64>) -> Vec<u64> {
        ids.map(|id| id >> self.bits).collect()
    }

    pub fn range(self, bucket: usize) -> Range<u64> {
        (bucket as u64) << self.bits..self.bound.min((bucket as u64 + 1) << self.bits)
    }

    pub fn route(self, worker: &Worker, share: impl Share) -> Result<Routed> {
        let mut routing = self.routing(worker);
        for keyed in share {
            routing.push(&keyed?)?;
        }
        routing.finish()
    }

    pub fn routing<'a>(self, worker: &'a Worker) -> Routing<'a> {
        Routing::new(worker, self.count(), self.rows)
    }
}

/// Builds a table with a row for every id, from amounts that come in ascending order of ids.
pub struct RowSums<'a> {
    pub worker: &'a Worker<'a>,
    buckets: Buckets,
    collector: Collector<'a>,
    bound: u64,
    /// This rank's spans of ids that are yet to be written, the last first.
    pending: Vec<(usize, Range<u64>)>,
    /// The sums of the next span, by column.
    sums: Vec<Vec<u64>>,
}

impl<'a> RowSums<'a> {
    /// No sum reaches `bound`.
    pub fn new(worker: &'a Worker, buckets: Buckets, width: usize, bound: u64) -> Self {
        let step = worker.batch_rows(8 * width).min(1 << buckets.bits);
        let spans = worker
            .placement
            .buckets(buckets.count())
            .flat_map(|bucket| steps(buckets.range(bucket), step).map(move |span| (bucket, span)));
        let mut pending: Vec<_> = spans.collect();
        pending.reverse();
        Self {
            worker,
            buckets,
            collector: Collector::new(worker, &worker.scratch),
            bound,
            pending,
            sums: vec![vec![0; step as usize]; width],
        }
    }

    #[inline]
    pub fn add(&mut self, id: u64, column: usize, amount: u64) -> Result<()> {
        while self.pending.last().is_some_and(|(_, span)| span.end <= id) {
            self.write_span()?;
        }
        let first = self.pending.last().map_or(0, |(_, span)| span.start);
        self.sums[column][(id - first) as usize] += amount;
        Ok(())
    }

    fn write_span(&mut self) -> Result<()> {
        let Some((bucket, span)) = self.pending.pop() else { return Ok(()) };
        let column = |sums: &mut Vec<u64>| {
            ids::narrow(sums[..length(&span) as usize].iter_mut().map(std::mem::take), self.bound)
        };
        self.collector.push(bucket, &Batch(self.sums.iter_mut().map(column).collect()))
    }

    pub fn finish(mut self) -> Result<Table> {
        while !self.pending.is_empty() {
            self.write_span()?;
        }
        self.collector.finish(Column::ids(&vec![""; self.sums.len()]))
    }

    /// Adds up rows of an id and its amounts, which may come in any order.
    pub fn of_rows(mut self, share: impl Share) -> Result<Table> {
        let worker = self.worker;
        let routed = self.buckets.route(worker, share)?;
        let bucket_bytes = ((size_of::<u64>() * self.sums.len()) as u64) << self.buckets.bits;
        let memory = worker.budget.reserve_some(bucket_bytes.min(worker.room_for_keys()));
        if memory.bytes() == bucket_bytes {
            for (bucket, rows) in &routed.buckets {
                self.add_bucket(*bucket, rows)?;
            }
            routed.discard(worker)?;
        } else {
            drop(memory);
            sort_buckets(worker, routed, &Order::by_id(), |_, batch| self.add_ascending(&batch))?;
        }
        self.finish()
    }

    fn add_bucket(&mut self, bucket: usize, table: &Table) -> Result<()> {
        let span = self.buckets.range(bucket);
        let width = self.sums.len();
        let mut sums = vec![0; length(&span) as usize * width];
        for rows in self.worker.blocks(table, 0..table.rows) {
            self.worker.comm.check()?;
            let batch = read_batch(table, rows)?;
            let ids = ids::widen(&batch.0[0]);
            for (column, amounts) in batch.0[1..].iter().enumerate() {
                for (id, amount) in ids.iter().zip(ids::widen(amounts)) {
                    sums[(id - span.start) as usize * width + column] += amount;
                }
            }
        }
        for (id, sums) in span.zip(sums.chunks(width)) {
            for (column, sum) in sums.iter().enumerate() {
                self.add(id, column, *sum)?;
            }
        }
        Ok(())
    }

    fn add_ascending(&mut self, batch: &Batch) -> Result<()> {
        let columns = Vec::from_iter(batch.0.iter().map(|array| ids::widen(array)));
        for (row, &id) in columns[0].iter().enumerate() {
            let amounts = columns[1..].iter().enumerate();
            for (column, amounts) in amounts {
                self.add(id, column, amounts[row])?;
            }
        }
        Ok(())
    }
}
