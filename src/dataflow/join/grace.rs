//! The Grace hash join of two large sides. The right rows and the left keys meet in buckets by hash.
//! What they find is sorted back by left row, and put beside the left columns, which never move.

use std::ops::Range;

use arrow_array::BooleanArray;

use super::build_side::{BuildSide, Holding};
use super::merge::Merge;
use super::sides::{How, Join, Project};
use crate::dataflow::buckets::buckets_for;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::sorter::Emit;
use crate::dataflow::spread::{HashBuckets, Spread, Spreading};
use crate::dataflow::{Keyed, Order, Sorter, TableWriter, Takers, Worker};
use crate::error::Result;
use crate::table::{Batch, Table, ids, length};

/// The name under which a Grace hash join records its count of buckets.
pub const BUCKETS: &str = "buckets";

struct Grace<'a> {
    join: &'a Join<'a>,
    worker: &'a Worker<'a>,
    left: &'a Table,
    /// There are this many buckets by hash, and as many of consecutive left rows.
    buckets: usize,
    /// The left rows in a bucket.
    span: u64,
    /// A match is a left row's number and the right values.
    no_matches: Batch,
}

/// Writes the missing ranges of the left rows.
pub fn join(
    join: &Join,
    worker: &Worker,
    joined: &mut TableWriter,
    project: Project,
) -> Result<()> {
    tracing::debug!("{}: neither side fits in memory, so both are spread", worker.stage);
    let left = &worker.within("stored left", || join.left.rows.stored(worker))?;
    let right = join.right.rows;
    let mut no_matches = Batch(vec![ids::narrow([], left.rows)]);
    let no_right_rows = right.no_rows()?;
    no_matches.0.extend(join.fetched.iter().map(|&at| no_right_rows.0[at].clone()));
    let choose = || Ok(buckets_for(worker, right.like()).max(buckets_for(worker, left)));
    worker.with_choice(BUCKETS, choose, |buckets| {
        let span = left.rows.div_ceil(buckets as u64).max(1);
        Grace { join, worker, left, buckets, span, no_matches }.run(joined, project)
    })
}

impl Grace<'_> {
    fn run(&self, joined: &mut TableWriter, project: Project) -> Result<()> {
        let Self { worker, left, span, .. } = *self;
        let missing = joined.missing().to_vec();
        let mut buckets = Vec::<Range<u64>>::new();
        for rows in &missing {
            let reached = buckets.last().map_or(0, |last| last.end);
            buckets.push(reached.max(rows.start / span)..rows.end.div_ceil(span));
        }
        let takers = Takers::in_turn(worker.comm, &buckets);
        let matches = self.find_matches(&takers)?;

        worker.begin("joining", takers.own().count() as u64 * span, "rows");
        let mut sorter = Sorter::new(worker, Order::by_id());
        for bucket in takers.own() {
            let whole = bucket as u64 * span..left.rows.min((bucket as u64 + 1) * span);
            for rows in &missing {
                let rows = rows.start.max(whole.start)..rows.end.min(whole.end);
                if rows.is_empty() {
                    continue;
                }
                for batch in matches.read(worker, bucket) {
                    sorter.push(if rows == whole {
                        batch?
                    } else {
                        matches_of(&batch?, &rows)?
                    })?;
                }
                joined.write(rows.clone(), |output| {
                    output.expect(length(&rows));
                    let mut merge = Merge { worker, left, how: self.join.how, rows };
                    let emit: Emit = &mut |batch| output.push(&project(batch));
                    sorter.finish(&mut |found| merge.go_through(&found, emit))?;
                    merge.go_through(&self.no_matches, emit)
                })?;
            }
            worker.advance(span)?;
        }
        joined.commit()?;
        matches.discard(worker)
    }

    /// The matches, in buckets of consecutive left rows. Its units are the buckets by hash.
    fn find_matches(&self, takers: &Takers) -> Result<Spread> {
        let Self { join, worker, left, buckets: count, .. } = *self;
        let no_matches = self.no_matches.clone();
        let mut matches = Spreading::begin(worker, count, left.rows, no_matches, count as u64)?;
        if matches.routing.is_complete() {
            return matches.deliver(takers);
        }
        let keys = join.key_types.len();
        let buckets = HashBuckets { count, takers: &matches.routing.takers_by_share(), keys };
        let right =
            buckets.spread(worker, "spreading the right rows", join.right.rows, |_, rows| {
                join.matchable(&rows, join.right.keys, join.fetched)
            })?;
        let left_keys = join.left.keys.iter().map(|&at| left.columns[at].clone());
        let left_keys = Table::new(left.rows, left_keys.collect());
        let positions = Vec::from_iter(0..keys);
        let probes =
            buckets.spread(worker, "spreading the left keys", &left_keys, |first, rows| {
                let numbers = ids::narrow(first..first + rows.rows() as u64, left.rows);
                join.matchable(&rows.with(numbers), &positions, &[keys])
            })?;

        matches.reserve_buffers();
        let memory = worker.reserve_for_keys("a join")?;
        worker.begin("matching", probes.rows(), "rows");
        for bucket in buckets.takers.own() {
            matches.write(bucket as u64..bucket as u64 + 1, |push| {
                self.match_bucket(&probes, &right, bucket, memory.bytes(), &mut |batch| {
                    let rows = ids::widen(&batch.0[0]);
                    push(Keyed { parts: rows.iter().map(|row| row / self.span).collect(), batch })
                })
            })?;
            worker.advance(probes.rows_in(bucket))?;
        }
        let matches = matches.deliver(takers)?;
        probes.discard(worker)?;
        right.discard(worker)?;
        Ok(matches)
    }

    /// Right rows that do not fit in `room` together take turns, in their order.
    fn match_bucket(
        &self,
        probes: &Spread,
        right: &Spread,
        bucket: usize,
        room: u64,
        emit: Emit,
    ) -> Result<()> {
        if probes.rows_in(bucket) == 0 {
            return Ok(());
        }
        let keys = self.join.key_types.len();
        let how = if self.join.how.fetches() { How::Inner } else { How::Semi };
        let mut right = right.read(self.worker, bucket).peekable();
        while right.peek().is_some() {
            let build_side = BuildSide::load(&mut right, keys, Holding::for_join(how), room)?;
            for batch in probes.read(self.worker, bucket) {
                let mut batch = batch?;
                let numbers = Batch(batch.0.split_off(keys));
                build_side.probe(self.worker, how, &Hashed::of(&batch.0)?, &numbers, emit)?;
            }
        }
        Ok(())
    }
}

/// Those of the matches that are of these left rows.
fn matches_of(matches: &Batch, rows: &Range<u64>) -> Result<Batch> {
    let is_wanted = ids::widen(&matches.0[0]).into_iter().map(|row| rows.contains(&row));
    matches.filter(&BooleanArray::from(Vec::from_iter(is_wanted)))
}
