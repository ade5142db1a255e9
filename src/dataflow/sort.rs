//! The distributed sort: route rows into buckets of ascending keys, then sort each bucket alone.
//!
//! Buckets are small enough to sort in cache as a rule. One that skew has swollen spills and
//! merges.
//! Routing and sorting are both stable, so the result does not depend on where the buckets end.

use std::ops::Range;

use super::{Collector, Keyed, Keys, Order, Sorter, Worker, route_to_table, wire};
use crate::error::Result;
use crate::random::Draws;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table, length, share};

/// Rows that any rank can read any stretch of.
pub struct Rows<'a> {
    /// A table with as many rows, of about the same size.
    pub like: &'a Table,
    pub read: &'a dyn Fn(Range<u64>) -> Result<Batch>,
}

/// How many buckets suit this many rows and bytes.
pub fn bucket_count(worker: &Worker, rows: u64, bytes: u64) -> usize {
    const MOST_A_RANK: u64 = 256;
    const MOST: u64 = 4096;
    let (ranks, batch) = (worker.comm.size() as u64, worker.budget.batch() as u64);
    let wanted = (rows / (batch / 4).max(1)).max(bytes / (16 * batch));
    let most = MOST_A_RANK.min(MOST / ranks).min(batch / 64).max(1);
    (wanted.div_ceil(ranks).clamp(1, most) * ranks) as usize
}

/// The keys that cut the rows into about equal `buckets`. They depend on the rows alone.
pub fn splitters(worker: &Worker, rows: &Rows, order: &Order, buckets: usize) -> Result<Keys> {
    const SAMPLES_A_BUCKET: u64 = 16;
    let (total, draws) = (rows.like.rows, Draws::new(0, "splitters"));
    let count = total.min((SAMPLES_A_BUCKET * buckets as u64).max(1024)) * u64::from(buckets > 1);
    let (like, projected) = order.project(&(rows.read)(0..0)?);
    let mut own = vec![like.clone()];
    for sample in worker.share(count) {
        let stretch = share(total, sample as usize, count as usize);
        let row = stretch.start + draws.below(sample, length(&stretch));
        // Taking the row frees the block that it was read with.
        own.push(order.project(&(rows.read)(row..row + 1)?).0.take(&[0u32])?);
        if own.len() == 1024 {
            own = vec![Batch::concat(&own)?];
        }
    }
    let parcels =
        worker.comm.exchange(vec![wire::pack(&Batch::concat(&own)?, &[])?; worker.comm.size()])?;
    let samples = parcels.into_iter().map(|parcel| Ok(wire::unpack(parcel, &like)?.0));
    let samples = Batch::concat(&samples.collect::<Result<Vec<_>>>()?)?;
    let sorted = projected.keys(&samples)?.sorted();
    let chosen: Vec<u32> = (1..buckets)
        .filter_map(|bucket| sorted.get(bucket * sorted.len() / buckets).copied())
        .collect();
    projected.keys(&samples.take(&chosen)?)
}

/// Sorts rows, stably. `emit` gets each of this rank's buckets in order, with its number; the
/// buckets ascend, and equal keys share one.
pub fn sort(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    let buckets = bucket_count(worker, rows.like.rows, rows.like.bytes());
    let splitters = splitters(worker, rows, order, buckets)?;
    worker.begin("spreading rows", rows.like.rows, "rows");
    let rounds = worker.turns(worker.blocks(rows.like, 0..rows.like.rows)).map(|block| {
        let batch = (rows.read)(block)?;
        Ok(Keyed { parts: order.keys(&batch)?.buckets(&splitters), batch })
    });
    sort_partitions(
        worker,
        route_to_table(worker, &worker.scratch, None, buckets, rounds)?,
        order,
        emit,
    )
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
    sort(worker, rows, order, |bucket, batch| {
        collector.push(bucket, &Batch(batch.0[batch.0.len() - schema.len()..].to_vec()))
    })?;
    collector.finish(schema)
}

/// Sorts each partition of a scratch table on the rank that wrote it, and deletes it.
pub fn sort_partitions(
    worker: &Worker,
    table: Table,
    order: &Order,
    mut emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    let own = worker.comm.dealt(table.parts());
    worker.begin("sorting", own.clone().map(|part| table.part_rows(part)).sum(), "rows");
    for part in own {
        let mut sorter = Sorter::new(worker, order.clone());
        for rows in table.blocks(table.part(part), worker.budget.batch()) {
            sorter.push(read_batch(&table, rows)?)?;
        }
        worker.scratch.release(table.only_part(part).shards())?;
        sorter.finish(&mut |batch| {
            worker.advance(batch.rows() as u64).and_then(|()| emit(part, batch))
        })?;
    }
    Ok(())
}
