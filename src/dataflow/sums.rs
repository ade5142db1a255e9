//! Sums by dense id, with a row for every id, for more ids than fit in memory.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::buckets::bucket_count;
use super::order::Order;
use super::route::{RangeRouting, Routed, route_ranges};
use super::runs::Keyed;
use super::sort::sort_bucket;
use super::sorter::Sorter;
use super::splitters::Rows;
use super::subtotals::Subtotals;
use super::takers::Takers;
use super::unit_writer::{TableOutput, TableWriter};
use super::worker::{ID_ROW_BYTES, Worker};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table, ids, length, steps};

/// Equal ranges of ids, into which rows are routed. Their size suits the ranks and the budget.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Buckets {
    bound: u64,
    bits: u32,
}

impl Buckets {
    /// About this many `rows` will be routed, whose ids are below `bound`.
    pub fn new(worker: &Worker, bound: u64, rows: u64) -> Self {
        let wanted = bucket_count(worker, rows, 0).max(4 * worker.comm.size());
        Self { bound, bits: bound.div_ceil(wanted as u64).max(1).ilog2() }
    }

    pub fn count(self) -> usize {
        self.bound.div_ceil(1 << self.bits).max(1) as usize
    }

    /// The bucket of each id.
    pub fn of(self, ids: impl Iterator<Item = u64>) -> Vec<u64> {
        ids.map(|id| self.of_one(id) as u64).collect()
    }

    #[inline]
    pub fn of_one(self, id: u64) -> usize {
        (id >> self.bits) as usize
    }

    /// How many ids a bucket has, unless it is the last.
    pub fn span(self) -> u64 {
        1 << self.bits
    }

    /// The ids of a bucket.
    pub fn range(self, bucket: usize) -> Range<u64> {
        (bucket as u64) << self.bits..self.bound.min((bucket as u64 + 1) << self.bits)
    }
}

/// Writes a row of sums for every id of a range, from amounts that come in ascending order of ids.
pub struct DenseSums {
    /// The ids whose rows are yet to be written.
    unwritten: Range<u64>,
    bound: u64,
    /// Each column's sums for the first of those ids.
    sums: Vec<Vec<u64>>,
    batch_rows: u64,
}

impl DenseSums {
    /// No sum may reach `bound`.
    pub fn new(worker: &Worker, ids: Range<u64>, width: usize, bound: u64) -> Self {
        let batch_rows = worker.batch_rows(8 * width).min(length(&ids));
        Self { unwritten: ids, bound, sums: vec![vec![0; batch_rows as usize]; width], batch_rows }
    }

    #[inline]
    pub fn add(
        &mut self,
        id: u64,
        column: usize,
        amount: u64,
        output: &mut TableOutput,
    ) -> Result<()> {
        while id - self.unwritten.start >= self.batch_rows {
            self.write_batch(output)?;
        }
        self.sums[column][(id - self.unwritten.start) as usize] += amount;
        Ok(())
    }

    fn write_batch(&mut self, output: &mut TableOutput) -> Result<()> {
        let rows = self.batch_rows.min(length(&self.unwritten));
        self.unwritten.start += rows;
        let column = |sums: &mut Vec<u64>| {
            ids::narrow(sums[..rows as usize].iter_mut().map(std::mem::take), self.bound)
        };
        output.push(&Batch(self.sums.iter_mut().map(column).collect()))
    }

    pub fn finish(mut self, output: &mut TableOutput) -> Result<()> {
        while !self.unwritten.is_empty() {
            self.write_batch(output)?;
        }
        Ok(())
    }
}

/// Adds up rows of an id below `ids` and its amounts, into a scratch table with a row for every id.
/// No sum may reach `bound`. It is a resumable operation.
pub fn sum_by_id(worker: &Worker, rows: &Rows, ids: u64, bound: u64) -> Result<Table> {
    worker.operation("sums", || {
        let choose = || Ok(Buckets::new(worker, ids, rows.like.rows));
        worker.with_choice("buckets", choose, |buckets| sum_buckets(worker, rows, buckets, bound))
    })
}

fn sum_buckets(worker: &Worker, rows: &Rows, buckets: Buckets, bound: u64) -> Result<Table> {
    let width = rows.like.columns.len() - 1;
    let schema = Column::ids(&vec![""; width]);
    let mut table = TableWriter::begin(worker, &worker.scratch, buckets.count() as u64)?;
    if table.is_complete() {
        return table.finish(schema);
    }
    let takers = table.takers_in_turn();
    let routed = route_amounts(worker, rows, buckets, bound, &takers)?;
    // A bucket whose sums do not fit in memory is sorted instead.
    let bucket_bytes = Subtotals::BYTES_A_SUM * width as u64 * buckets.span();
    let memory = worker.budget.reserve_some(bucket_bytes.min(worker.room_for_keys()));
    let mut sorter = None;
    if memory.bytes() < bucket_bytes {
        drop(memory);
        sorter = Some(Sorter::new(worker, Order::by_id()));
    }
    for bucket in takers.own() {
        table.write_bucket(bucket, |output| {
            let mut sums = DenseSums::new(worker, buckets.range(bucket), width, bound);
            match (routed.buckets.get(&bucket), &mut sorter) {
                (None, _) => {}
                (Some(amounts), None) => add_in_memory(worker, amounts, &mut sums, output)?,
                (Some(amounts), Some(sorter)) => {
                    let mut add = |batch| add_ascending(&batch, &mut sums, output);
                    sort_bucket(worker, sorter, amounts, &mut add)?;
                }
            }
            sums.finish(output)
        })?;
    }
    let table = table.finish(schema)?;
    routed.discard(worker)?;
    Ok(table)
}

/// Where a rank has many rows for each id, and room for all ids, it routes only their subtotals.
fn route_amounts(
    worker: &Worker,
    rows: &Rows,
    buckets: Buckets,
    bound: u64,
    takers: &Takers,
) -> Result<Routed> {
    const LEAST_ROWS_AN_ID: u64 = 4;
    let width = rows.like.columns.len() as u64 - 1;
    let has_many = rows.like.rows / worker.comm.size() as u64 >= LEAST_ROWS_AN_ID * buckets.bound;
    let bytes = buckets.bound * width * Subtotals::BYTES_A_SUM;
    let memory = if has_many { worker.reserve_for_speed(bytes, bytes) } else { None };
    if !worker.comm.any(memory.is_none())? {
        return worker
            .within("subtotals", || route_subtotals(worker, rows, buckets, bound, takers));
    }
    drop(memory);
    route_ranges(worker, "adding up", rows.like, buckets.count(), takers, |range| {
        let batch = (rows.read)(range)?;
        Ok(Keyed { parts: buckets.of(ids::widen(&batch.0[0]).into_iter()), batch })
    })
}

fn route_subtotals(
    worker: &Worker,
    rows: &Rows,
    buckets: Buckets,
    bound: u64,
    takers: &Takers,
) -> Result<Routed> {
    /// A range is a unit of progress, and ends with a row for every id.
    const ROWS_AN_ID: u64 = 16;
    let width = rows.like.columns.len() - 1;
    let mut totals = Subtotals::new(buckets.bound as usize * width);
    let like = Table::planned_ids(buckets.bound, &vec![("", bound); 1 + width]);
    let mut routing = RangeRouting::begin(worker, buckets.count(), &like, rows.like.rows)?;
    let share = routing.share();
    worker.begin_rows("adding up", &share);
    let most = (ROWS_AN_ID * buckets.bound).max(worker.batch_rows(ID_ROW_BYTES));
    for range in share.into_iter().flat_map(|rows| steps(rows, most)) {
        routing.write(range.clone(), |runs| {
            for block in worker.blocks(rows.like, range) {
                worker.advance(length(&block))?;
                totals.add(&(rows.read)(block)?, 0);
            }
            for bucket in 0..buckets.count() {
                for ids in steps(buckets.range(bucket), worker.batch_rows(8 + 8 * width)) {
                    let mut columns = vec![ids::narrow(ids.clone(), buckets.bound)];
                    for column in 0..width {
                        let amounts =
                            ids.clone().map(|id| totals.take(id as usize * width + column));
                        columns.push(ids::narrow(amounts, bound));
                    }
                    runs.push_to(bucket, &Batch(columns))?;
                }
            }
            Ok(())
        })?;
    }
    routing.deliver(takers)
}

fn add_in_memory(
    worker: &Worker,
    amounts: &Table,
    sums: &mut DenseSums,
    output: &mut TableOutput,
) -> Result<()> {
    let span = sums.unwritten.clone();
    let width = sums.sums.len();
    let mut totals = Subtotals::new(length(&span) as usize * width);
    for rows in worker.blocks(amounts, 0..amounts.rows) {
        worker.comm.check()?;
        totals.add(&read_batch(amounts, rows)?, span.start);
    }
    for (row, id) in span.enumerate() {
        for column in 0..width {
            sums.add(id, column, totals.take(row * width + column), output)?;
        }
    }
    Ok(())
}

fn add_ascending(batch: &Batch, sums: &mut DenseSums, output: &mut TableOutput) -> Result<()> {
    let columns = Vec::from_iter(batch.0.iter().map(|array| ids::widen(array)));
    for (row, &id) in columns[0].iter().enumerate() {
        for (column, amounts) in columns[1..].iter().enumerate() {
            sums.add(id, column, amounts[row], output)?;
        }
    }
    Ok(())
}
