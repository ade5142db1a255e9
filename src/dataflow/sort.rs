//! The distributed sort: route rows into buckets of ascending keys, then sort each bucket alone.
//!
//! Buckets are small enough to sort in cache as a rule. One that skew has swollen spills and
//! merges.
//! Routing and sorting are both stable, so the result does not depend on where the buckets end.

use std::ops::Range;

use super::route::route;
use super::splitters::{rough_splitters, sample_count};
use super::wide::Folding;
use super::{Collector, Keyed, Order, Routed, Sorter, Worker};
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table};

/// Rows that any rank can read any stretch of.
pub struct Rows<'a> {
    /// A table with as many rows and about as many columns, whose rows are about as large.
    pub like: &'a Table,
    pub read: &'a dyn Fn(Range<u64>) -> Result<Batch>,
}

/// How many buckets suit this many rows and bytes.
pub fn bucket_count(worker: &Worker, rows: u64, bytes: u64) -> usize {
    const MOST_A_RANK: u64 = 256;
    const MOST: u64 = 4096;
    let ranks = worker.comm.size() as u64;
    let batch = worker.budget.batch() as u64;
    let wanted = (rows / (batch / 4).max(1)).max(bytes / (16 * batch));
    let most = MOST_A_RANK.min(MOST / ranks).min(batch / 64).max(1);
    (wanted.div_ceil(ranks).clamp(1, most) * ranks) as usize
}

/// Fewer for a wide table, since each column of each bucket becomes a shard that all ranks list.
pub(super) fn buckets_for(worker: &Worker, like: &Table) -> usize {
    const MOST_SHARDS: usize = 1 << 14;
    let ranks = worker.comm.size();
    let most = (MOST_SHARDS / like.columns.len().max(1) / ranks).max(1) * ranks;
    bucket_count(worker, like.rows, like.bytes()).min(most)
}

/// Sorts rows, stably. `emit` gets each of this rank's buckets in order, with its number; the
/// buckets ascend, and equal keys share one.
pub fn sort(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    mut emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    /// Reading one row of a wide table costs as much as reading this many in a batch.
    const ROWS_A_SAMPLE: u64 = 64;
    let buckets = buckets_for(worker, rows.like);
    let samples = sample_count(rows.like.rows, buckets);
    let Some(folding) = Folding::of(&(rows.read)(0..0)?)? else {
        let spread = spread(worker, rows, order, buckets, samples)?;
        return sort_buckets(worker, spread, order, emit);
    };
    let read = |rows_to_read| {
        let batch = (rows.read)(rows_to_read)?;
        let keys = order.keys(&batch)?.into_array();
        Ok(Batch([vec![keys], folding.fold(batch)?.0].concat()))
    };
    let order = order.of_keys();
    let samples = samples.min((rows.like.rows / ROWS_A_SAMPLE).max(8 * buckets as u64));
    let spread = spread(worker, &Rows { like: rows.like, read: &read }, &order, buckets, samples)?;
    sort_each(worker, spread, &order, folding.batch_bytes(worker), |bucket, batch| {
        emit(bucket, folding.unfold(&batch.0[1..])?)
    })
}

/// Routes rows into buckets of ascending keys.
fn spread(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    buckets: usize,
    samples: u64,
) -> Result<Routed> {
    let splitters = rough_splitters(worker, rows, order, buckets, samples)?;
    worker.begin("spreading rows", rows.like.rows, "rows");
    let share = worker.own_blocks(rows.like).map(|block| {
        let batch = (rows.read)(block)?;
        Ok(Keyed { parts: order.keys(&batch)?.buckets(&splitters), batch })
    });
    route(worker, buckets, rows.like.rows, share)
}

/// Sorts rows into a table. Columns that come before the schema's serve as keys, and are dropped.
pub fn sort_into_table(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    rows: &Rows,
    order: &Order,
) -> Result<Table> {
    let mut collector = Collector::new(worker, folder);
    collector.expect(2 * rows.like.rows / buckets_for(worker, rows.like) as u64);
    sort(worker, rows, order, |bucket, batch| {
        collector.push(bucket, &Batch(batch.0[batch.0.len() - schema.len()..].to_vec()))
    })?;
    collector.finish(schema)
}

/// Sorts each of this rank's buckets, and then deletes them all.
pub fn sort_buckets(
    worker: &Worker,
    routed: Routed,
    order: &Order,
    emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    sort_each(worker, routed, order, worker.budget.batch(), emit)
}

fn sort_each(
    worker: &Worker,
    routed: Routed,
    order: &Order,
    batch_bytes: usize,
    mut emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    worker.begin("sorting", routed.rows(), "rows");
    // A sorter for each bucket would hand its pages back to the system, and fault them in again.
    let mut sorter = Sorter::new(worker, order.clone()).emitting(batch_bytes);
    for (&bucket, table) in &routed.buckets {
        for rows in table.blocks(0..table.rows, worker.budget.batch()) {
            sorter.push(read_batch(table, rows)?)?;
        }
        sorter.finish(&mut |batch| {
            worker.advance(batch.rows() as u64).and_then(|()| emit(bucket, batch))
        })?;
    }
    routed.discard(worker)
}
