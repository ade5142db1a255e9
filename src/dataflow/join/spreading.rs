//! The join of two large sides. The right rows and the left keys meet in buckets by hash. What they
//! find is sorted back by left row, and put beside the left columns, which never move.

use std::ops::Range;

use super::held::Held;
use super::pairs::Pairs;
use super::{How, Join, Output};
use crate::dataflow::buckets::buckets_for;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::ABSENT;
use crate::dataflow::sorter::Emit;
use crate::dataflow::spread::{Push, Spread};
use crate::dataflow::{Keyed, Order, Scan, Sorter, Worker};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, RowSizes, Table, ids, length};

pub fn join(join: &Join, worker: &Worker, output: Output) -> Result<()> {
    tracing::debug!("{}: neither side fits in memory, so both are spread", worker.stage);
    let left = join.left.rows.stored(worker)?;
    let right = join.right.rows;
    let keys = join.key_types.len();
    let buckets = buckets_for(worker, right.like()).max(buckets_for(worker, &left));
    let keyed = |batch: Batch| {
        Result::<_>::Ok(Keyed { parts: Hashed::of(&batch.0[..keys])?.buckets(buckets), batch })
    };

    let right_rows = |batch: &Batch| join.matchable(batch, join.right.keys, join.fetched);
    let no_right_rows = right_rows(&right.no_rows()?)?;
    let offers = Spread::new(worker, buckets, right.like().rows, no_right_rows.clone(), |push| {
        right.scan(worker, "spreading the right rows", &mut |_, batch| {
            push(keyed(right_rows(&batch)?)?)
        })
    })?;

    let left_keys =
        Table::new(left.rows, join.left.keys.iter().map(|&at| left.columns[at].clone()).collect());
    let positions = Vec::from_iter(0..keys);
    let numbered = |first: u64, batch: Batch| {
        let rows = ids::narrow(first..first + batch.rows() as u64, left.rows);
        join.matchable(&batch.with(rows), &positions, &[keys])
    };
    let requests =
        Spread::new(worker, buckets, left.rows, numbered(0, left_keys.no_rows()?)?, |push| {
            left_keys.scan(worker, "spreading the left keys", &mut |first, batch| {
                push(keyed(numbered(first, batch)?)?)
            })
        })?;

    let span = left.rows.div_ceil(buckets as u64).max(1);
    let no_matches = Batch([&[ids::narrow([], left.rows)], &no_right_rows.0[keys..]].concat());
    let matches = Spread::new(worker, buckets, left.rows, no_matches.clone(), |push| {
        match_up(join, worker, [&requests, &offers], buckets, span, push)
    })?;
    requests.discard(worker)?;
    offers.discard(worker)?;

    worker.begin("joining", left.rows / worker.comm.size() as u64, "rows");
    let mut sorter = Sorter::new(worker, Order::by_id());
    for bucket in worker.placement.buckets(buckets) {
        let [start, end] = [bucket, bucket + 1].map(|bucket| left.rows.min(bucket as u64 * span));
        let mut merge = Merge { worker, left: &left, how: join.how, rows: start..end };
        let emit: Emit = &mut |batch| output(bucket, batch);
        matches.read(worker, bucket).try_for_each(|batch| sorter.push(batch?))?;
        sorter.finish(&mut |found| merge.go_through(&found, emit))?;
        merge.go_through(&no_matches, emit)?;
        worker.advance(end - start)?;
    }
    matches.discard(worker)
}

/// Pushes each match as its left row's number and its right values, to the bucket of that number.
/// Right rows that do not fit in memory together take turns, in their order.
fn match_up(
    join: &Join,
    worker: &Worker,
    [requests, offers]: [&Spread; 2],
    buckets: usize,
    span: u64,
    push: Push,
) -> Result<()> {
    let keys = join.key_types.len();
    let how = if join.how.fetches() { How::Inner } else { How::Semi };
    let emit: Emit = &mut |batch| {
        push(Keyed { parts: ids::widen(&batch.0[0]).iter().map(|row| row / span).collect(), batch })
    };
    let memory = worker.reserve_for_keys("a join")?;
    worker.begin("matching", requests.rows(), "rows");
    for bucket in worker.placement.buckets(buckets).filter(|&bucket| requests.rows_in(bucket) > 0) {
        let mut right = offers.read(worker, bucket).peekable();
        while right.peek().is_some() {
            let held = Held::load(&mut right, keys, how, memory.bytes())?;
            for batch in requests.read(worker, bucket) {
                let mut batch = batch?;
                let numbers = Batch(batch.0.split_off(keys));
                held.join(worker, how, &Hashed::of(&batch.0)?, &numbers, emit)?;
            }
        }
        worker.advance(requests.rows_in(bucket))?;
    }
    Ok(())
}

struct Merge<'a> {
    worker: &'a Worker<'a>,
    left: &'a Table,
    how: How,
    /// The left rows that have not come up yet.
    rows: Range<u64>,
}

impl Merge<'_> {
    /// Emits the left rows up to the last that has one of these matches; with none, all the rest.
    fn go_through(&mut self, matches: &Batch, emit: Emit) -> Result<()> {
        let found = ids::widen(&matches.0[0]);
        let values = Batch(matches.0[1..].to_vec());
        let sizes = RowSizes::of(&values);
        // The last row so far may have more matches.
        let start = found.first().map_or(self.rows.start, |first| self.rows.start.min(*first));
        let end = found.last().map_or(self.rows.end, |last| last + 1);
        let mut next = 0;
        for block in self.worker.blocks(self.left, start..end) {
            let has_matches = found.get(next).is_some_and(|row| *row < block.end);
            if !has_matches && matches!(self.how, How::Inner | How::Semi) {
                continue;
            }
            let left = read_batch(self.left, block.clone())?;
            let may_repeat =
                self.how.fetches() && found[next..].windows(2).any(|two| two[0] == two[1]);
            let mut pairs =
                Pairs::new(self.worker, &left, may_repeat, &values.0, &sizes, &mut *emit);
            for (at, row) in (0..length(&block) as usize).zip(block) {
                let first = next;
                next += found[first..].iter().take_while(|other| **other == row).count();
                match self.how {
                    How::Left | How::Anti if first == next => pairs.push(at, ABSENT)?,
                    How::Semi if first < next && row >= self.rows.start => {
                        pairs.push(at, ABSENT)?
                    }
                    How::Inner | How::Left => {
                        (first..next).try_for_each(|other| pairs.push(at, other as u32))?
                    }
                    How::Semi | How::Anti => {}
                }
            }
            pairs.flush()?;
        }
        self.rows.start = end;
        Ok(())
    }
}
