//! From raw ids to numbers: the join that gives each value its row in a list that has none twice.
//!
//! Each value has exactly one answer. So its Grace hash join need not send row numbers along and
//! sort by them, as that of whole rows does: see [`Questions`].

use std::ops::Range;

use arrow_schema::DataType;

use super::broadcast::load_on_every_rank;
use super::build_side::{BuildSide, Holding};
use super::grace::BUCKETS;
use super::questions::Questions;
use crate::dataflow::buckets::bucket_count;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::spread::{HashBuckets, Spread};
use crate::dataflow::{Collector, Scan, TableWriter, Takers, Worker};
use crate::error::Result;
use crate::sql;
use crate::store::Folder;
use crate::table::{Batch, Column, Table, ids, length, steps};

/// A search for values in a list. Both are one column without nulls.
pub struct Search<'a> {
    /// The probe side.
    pub wanted: &'a dyn Scan,
    /// The build side.
    pub list: &'a Table,
    /// The type in which values are compared.
    pub key_type: &'a DataType,
}

impl Search<'_> {
    /// Each wanted value's row in the list, or the list's length if it has none. It is a resumable
    /// operation.
    pub fn run(&self, worker: &Worker, folder: &Folder) -> Result<Table> {
        /// The buckets are this much finer than for sorting, so that an index stays in the cache.
        const FINER: u64 = 2;
        worker.operation("search", || {
            let mut found = TableWriter::begin(worker, folder, self.wanted.positions())?;
            if !found.is_complete() && !self.try_broadcast(worker, &mut found)? {
                let stage = worker.stage;
                tracing::debug!("{stage}: the ids do not fit in memory, so they are spread");
                let list = self.list;
                worker.with_choice(
                    BUCKETS,
                    || Ok(bucket_count(worker, FINER * list.rows, FINER * list.bytes())),
                    |buckets| self.in_buckets(worker, buckets, &mut found),
                )?;
            }
            found.finish(Column::ids(&[""]))
        })
    }

    fn as_keys(&self, values: &Batch) -> Result<Batch> {
        Ok(Batch(vec![sql::cast(&values.0[0], self.key_type, false)?]))
    }

    fn as_rows(&self, rows: impl IntoIterator<Item = u64>) -> Batch {
        Batch(vec![ids::narrow(rows, self.list.rows + 1)])
    }

    /// Returns false, and writes nothing, if not every rank can hold the list.
    fn try_broadcast(&self, worker: &Worker, found: &mut TableWriter) -> Result<bool> {
        /// The most bytes that a number has as text.
        const LONGEST_CAST: u64 = 24;
        let list = self.list;
        let is_cast = list.columns[0].data_type != *self.key_type;
        let key_bytes = if is_cast { LONGEST_CAST * list.rows } else { list.bytes() };
        let memory = worker.reserve_for_keys("finding ids")?;
        let is_too_large = KeyIndex::bytes_for(list.rows, key_bytes) > memory.bytes();
        if worker.comm.any(is_too_large)? || worker.was_chosen(BUCKETS)? {
            return Ok(false);
        }
        let loaded = load_on_every_rank(worker, list, found.missing(), |batches| {
            let keys = batches.map(|batch| self.as_keys(&batch?));
            BuildSide::load(keys, 1, Holding::DistinctKeys { expected: list.rows }, u64::MAX)
        })?;
        let Some(build_side) = loaded else { return Ok(false) };
        found.write_scan("finding ids", self.wanted, |output, _, batch| {
            let rows = build_side.find(&Hashed::of(&self.as_keys(&batch)?.0)?);
            output.push(&self.as_rows(rows.into_iter().map(|row| u64::from(row).min(list.rows))))
        })?;
        Ok(true)
    }

    /// The wanted values go in waves. So scratch space does not grow with their count, and is given
    /// up before the system would write it to the disk.
    fn in_buckets(&self, worker: &Worker, count: usize, found: &mut TableWriter) -> Result<()> {
        /// Each wave reads the list again.
        const LISTS_A_WAVE: u64 = 2;
        let comm = worker.comm;
        let buckets = HashBuckets { count, takers: &Takers::of_all(comm, count), keys: 1 };
        let list = buckets.spread(worker, "spreading", self.list, |first, batch| {
            let rows = ids::narrow(first..first + batch.rows() as u64, self.list.rows);
            Ok(self.as_keys(&batch)?.with(rows))
        })?;
        let own_list_bytes = self.list.bytes() / comm.size() as u64;
        let wave_bytes = (LISTS_A_WAVE * own_list_bytes).max(worker.room_for_keys() / 8);
        let like = self.wanted.like();
        let waves = (like.bytes() / comm.size() as u64).div_ceil(wave_bytes).max(1);

        let own = self.wanted.ranges(worker, found.missing());
        found.output.expect(worker.begin_rows("finding ids", &own));
        let mut own = own.into_iter().peekable();
        while comm.any(own.peek().is_some())? {
            let mut wave = Questions::new(worker, buckets, like.rows / waves);
            let mut asked = own.peek().map_or(0..0, |next| next.start..next.start);
            while wave.bytes < wave_bytes
                && let Some(rows) = own.next_if(|rows| rows.start == asked.end)
            {
                asked.end = rows.end;
                let mut ask = |_, batch| wave.ask(self.as_keys(&batch)?);
                self.wanted.scan_range(worker, rows, &mut ask)?;
            }
            found.write(asked, |output| {
                wave.exchange(
                    |questions| self.answer(worker, buckets, &list, questions),
                    |rows| output.push(&self.as_rows(rows)),
                )
            })?;
        }
        list.discard(worker)
    }

    /// A partition for each bucket, with the list's row for each of its questions.
    fn answer(
        &self,
        worker: &Worker,
        buckets: HashBuckets,
        list: &Spread,
        questions: &Spread,
    ) -> Result<Table> {
        let memory = worker.reserve_for_keys("finding ids")?;
        let half = memory.bytes() / 2;
        let mut answers = Collector::new(worker, &worker.scratch);
        for bucket in buckets.takers.own() {
            answers.expect(questions.rows_in(bucket));
            for some in steps(0..questions.rows_in(bucket), half / size_of::<u64>() as u64) {
                let found = self.rows_of(worker, list, questions, bucket, some, half)?;
                for rows in found.chunks(worker.batch_rows(size_of::<u64>()) as usize) {
                    answers.push(bucket, &self.as_rows(rows.iter().copied()))?;
                }
            }
        }
        answers.finish_cut(Column::ids(&[""]), buckets.count)
    }

    /// The list's rows for some of a bucket's questions. Where the bucket of the list does not fit
    /// in `room`, its parts take turns.
    fn rows_of(
        &self,
        worker: &Worker,
        list: &Spread,
        questions: &Spread,
        bucket: usize,
        some: Range<u64>,
        room: u64,
    ) -> Result<Vec<u64>> {
        /// A short key takes this much for its slots and its entry.
        const BYTES_A_KEY: u64 = 128;
        let expected = list.rows_in(bucket).min(room / BYTES_A_KEY);
        let mut found = vec![self.list.rows; length(&some) as usize];
        let mut listed = list.read(worker, bucket).peekable();
        while listed.peek().is_some() {
            let build_side =
                BuildSide::load(&mut listed, 1, Holding::DistinctKeys { expected }, room)?;
            let list_rows = ids::widen(&build_side.values[0]);
            let mut unanswered = found.iter_mut();
            for batch in questions.read_rows(worker, bucket, some.clone()) {
                let numbers = build_side.find(&Hashed::of(&batch?.0)?);
                for (number, row) in numbers.into_iter().zip(&mut unanswered) {
                    *row = list_rows.get(number as usize).copied().unwrap_or(*row);
                }
            }
        }
        Ok(found)
    }
}
