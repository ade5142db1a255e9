//! Hash aggregation, which gives one row for each key. Rows are routed by their keys' hashes, and
//! each bucket is then summed up in memory. One that has too many keys for that is sorted first.
//!
//! Either way a key's first row is met first. The rows of [hot keys](super::hot_keys) do not travel.

use arrow_array::cast::AsArray;

use super::buckets::buckets_for;
use super::hashed::Hashed;
use super::hot_keys::condense;
use super::key_index::KeyIndex;
use super::spread::HashBuckets;
use super::summing::Summing;
use super::{Order, Scan, Sorter, TableWriter, Worker};
use crate::error::Result;
use crate::table::{Batch, Column, Table, is_absent_binary, length, steps};

/// Rows to be grouped by key.
pub struct Grouping<'a> {
    pub rows: &'a dyn Scan,
    /// From a batch and its first row's number to the keys, more columns to keep, and the operands.
    pub prepare: &'a dyn Fn(u64, Batch) -> Result<Batch>,
    pub keys: usize,
    /// How many columns are kept from a group's first row, the keys among them.
    pub kept: usize,
}

/// Some groups of one bucket.
struct Groups<'a> {
    grouping: &'a Grouping<'a>,
    summing: &'a mut dyn Summing,
    room: usize,
    index: KeyIndex,
    first_rows: Vec<Batch>,
    first_bytes: usize,
}

impl Grouping<'_> {
    /// A scratch table of the kept columns and the results, in an order that may differ from run to
    /// run. Columns that come before the schema's are dropped. It is a resumable operation.
    pub fn run(
        &self,
        worker: &Worker,
        summing: &mut dyn Summing,
        schema: Vec<Column>,
    ) -> Result<Table> {
        worker.operation("grouping", || {
            worker.with_choice(
                "buckets",
                || Ok(buckets_for(worker, self.rows.like())),
                |buckets| self.in_buckets(worker, buckets, summing, schema),
            )
        })
    }

    fn in_buckets(
        &self,
        worker: &Worker,
        count: usize,
        summing: &mut dyn Summing,
        schema: Vec<Column>,
    ) -> Result<Table> {
        let mut grouped = TableWriter::begin(worker, &worker.scratch, count as u64)?;
        if grouped.is_complete() {
            return grouped.finish(schema);
        }
        let buckets = HashBuckets { count, takers: &grouped.takers_by_share(), keys: self.keys };
        let prepare = |first, batch| {
            let prepared = (self.prepare)(first, batch)?;
            condense(prepared, [self.keys, self.kept], &*summing, worker.comm.size())
        };
        let spread = buckets.spread(worker, "spreading rows", self.rows, prepare)?;

        worker.begin("grouping", spread.rows(), "rows");
        let memory = worker.budget.reserve_some(worker.room_for_keys());
        let mut groups = Groups {
            grouping: self,
            summing,
            // All of it is held twice while it is taken out.
            room: memory.bytes() as usize / 2,
            index: KeyIndex::new(),
            first_rows: Vec::new(),
            first_bytes: 0,
        };
        for bucket in buckets.takers.own() {
            grouped.write_bucket(bucket, |output| {
                let mut emit = |Batch(mut columns)| {
                    output.push(&Batch(columns.split_off(columns.len() - schema.len())))
                };
                if !groups.add_if_they_fit(spread.read(worker, bucket))? {
                    let stage = worker.stage;
                    tracing::debug!(
                        "{stage}: a bucket's keys do not fit in memory, so it is sorted"
                    );
                    let mut sorter = Sorter::new(worker, Order::by_first(self.keys));
                    for batch in spread.read(worker, bucket) {
                        sorter.push(batch?)?;
                    }
                    sorter.finish(&mut |batch| groups.add_sorted(&batch, &mut emit))?;
                }
                groups.flush(&mut emit)
            })?;
            worker.advance(spread.rows_in(bucket))?;
        }
        let grouped = grouped.finish(schema)?;
        spread.discard(worker)?;
        Ok(grouped)
    }
}

impl Groups<'_> {
    fn is_full(&self) -> bool {
        self.index.bytes() + self.first_bytes + self.summing.bytes() > self.room
    }

    /// Slices that cannot start so many groups that these would far overflow.
    fn slices(&self, batch: &Batch) -> impl Iterator<Item = Batch> + use<> {
        let step = self.room / 4 / self.summing.group_bytes().max(1);
        let batch = batch.clone();
        steps(0..batch.rows() as u64, step as u64)
            .map(move |rows| batch.slice(rows.start as usize, length(&rows) as usize))
    }

    fn keys(&self, batch: &Batch) -> Result<Hashed> {
        Hashed::of(&batch.0[..self.grouping.keys])
    }

    fn add(&mut self, batch: &Batch) -> Result<()> {
        let mut next = self.index.count() as u32;
        let groups = self.index.insert(&self.keys(batch)?);
        let mut firsts = Vec::new();
        for (row, &group) in groups.iter().enumerate() {
            if group == next {
                firsts.push(row);
                next += 1;
            }
        }
        let (kept, operands) = batch.0.split_at(self.grouping.kept);
        if !firsts.is_empty() {
            const AN_ARRAY: usize = 256;
            let rows = Batch(kept.to_vec()).take(&firsts)?;
            self.first_bytes += rows.bytes() + AN_ARRAY * kept.len();
            self.first_rows.push(rows);
        }
        // Only rows with aggregates have subtotals.
        let Some((subtotals, operands)) = operands.split_last() else { return Ok(()) };
        self.summing.add(operands, &groups, self.index.count())?;
        if is_absent_binary(subtotals) {
            return Ok(());
        }
        for (&group, subtotal) in groups.iter().zip(subtotals.as_binary::<i32>()) {
            if let Some(subtotal) = subtotal {
                self.summing.add_subtotal(group, subtotal)?;
            }
        }
        Ok(())
    }

    /// Returns false, and clears the table, if the groups do not fit.
    fn add_if_they_fit(&mut self, batches: impl Iterator<Item = Result<Batch>>) -> Result<bool> {
        for batch in batches {
            for slice in self.slices(&batch?) {
                if self.is_full() && self.index.count() > 1 {
                    self.forget();
                    return Ok(false);
                }
                self.add(&slice)?;
            }
        }
        Ok(true)
    }

    /// Adds rows that are sorted by key. A full table is flushed where the next key starts.
    fn add_sorted(
        &mut self,
        batch: &Batch,
        emit: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        for mut slice in self.slices(batch) {
            if self.is_full() {
                let known = self.index.find(&self.keys(&slice)?);
                let going_on =
                    known.partition_point(|group| (*group as usize) < self.index.count());
                if going_on < slice.rows() {
                    self.add(&slice.slice(0, going_on))?;
                    self.flush(emit)?;
                    slice = slice.slice(going_on, slice.rows() - going_on);
                }
            }
            self.add(&slice)?;
        }
        Ok(())
    }

    fn flush(&mut self, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let results = Batch(self.summing.take()?);
        let mut start = 0;
        for kept in std::mem::take(&mut self.first_rows) {
            let rows = kept.rows();
            emit(Batch([kept.0, results.slice(start, rows).0].concat()))?;
            start += rows;
        }
        self.forget();
        Ok(())
    }

    fn forget(&mut self) {
        self.summing.forget();
        self.index = KeyIndex::new();
        self.first_rows.clear();
        self.first_bytes = 0;
    }
}
