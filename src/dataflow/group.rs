//! One row for each key. Rows are routed by their keys' hashes, and each bucket is then summed up in
//! memory. One that has too many keys for that is sorted first.
//!
//! Either way a key's rows are met in input order, so sums of floats have the same bits on any ranks.

use arrow_array::ArrayRef;

use super::buckets::buckets_for;
use super::hashed::Hashed;
use super::key_index::KeyIndex;
use super::spread::Spread;
use super::{Collector, Keyed, Order, Scan, Sorter, Worker};
use crate::error::Result;
use crate::table::{Batch, Column, Table, length, steps};

/// What is computed for each group.
pub trait Summing {
    /// The least that a group takes.
    fn group_bytes(&self) -> usize;
    /// What all groups take now.
    fn bytes(&self) -> usize;
    /// Adds each row to its group, of `count` so far.
    fn add(&mut self, operands: &[ArrayRef], groups: &[u32], count: usize) -> Result<()>;
    /// The results of all groups, which are then forgotten.
    fn take(&mut self) -> Result<Vec<ArrayRef>>;
    fn forget(&mut self);
}

/// Nothing is.
impl Summing for () {
    fn group_bytes(&self) -> usize {
        0
    }

    fn bytes(&self) -> usize {
        0
    }

    fn add(&mut self, _: &[ArrayRef], _: &[u32], _: usize) -> Result<()> {
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }

    fn forget(&mut self) {}
}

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
    /// A scratch table of the kept columns and the results, in no useful order.
    pub fn run(
        &self,
        worker: &Worker,
        summing: &mut dyn Summing,
        schema: Vec<Column>,
    ) -> Result<Table> {
        let like = self.rows.like();
        let buckets = buckets_for(worker, like);
        let no_rows = (self.prepare)(0, self.rows.no_rows()?)?;
        let spread = Spread::new(worker, buckets, like.rows, no_rows, |push| {
            self.rows.scan(worker, "spreading rows", &mut |first, batch| {
                let batch = (self.prepare)(first, batch)?;
                push(Keyed { parts: Hashed::of(&batch.0[..self.keys])?.buckets(buckets), batch })
            })
        })?;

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
        let mut collector = Collector::new(worker, &worker.scratch);
        let mut emit = |batch: Batch| collector.push(worker.comm.rank(), &batch);
        for bucket in worker.placement.buckets(buckets) {
            if !groups.add_if_they_fit(spread.read(worker, bucket))? {
                tracing::debug!(
                    "{}: a bucket's keys do not fit in memory, so it is sorted",
                    worker.stage
                );
                let mut sorter = Sorter::new(worker, Order::by_first(self.keys));
                spread.read(worker, bucket).try_for_each(|batch| sorter.push(batch?))?;
                sorter.finish(&mut |batch| groups.add_sorted(&batch, &mut emit))?;
            }
            groups.flush(&mut emit)?;
            worker.advance(spread.rows_in(bucket))?;
        }
        spread.discard(worker)?;
        collector.finish(schema)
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
        self.summing.add(operands, &groups, self.index.count())
    }

    /// Otherwise it is left empty.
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

    /// Once it is full, it is emptied where the next key starts.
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
