//! The rows at which values stand in a list that has none twice.

use std::ops::Range;

use arrow_schema::DataType;

use super::buckets::{buckets_with_rows, keys_and_rows};
use super::questions::Questions;
use crate::dataflow::buckets::bucket_count;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::spread::Spread;
use crate::dataflow::{Collector, Scan, Worker};
use crate::error::Result;
use crate::sql;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table, ids, length, steps};

/// Both tables are one column without nulls.
pub struct Search<'a> {
    pub wanted: &'a dyn Scan,
    pub list: &'a Table,
    /// In which their values are compared.
    pub key_type: &'a DataType,
}

impl Search<'_> {
    /// Each wanted value's row in the list, or the list's length if it has none.
    pub fn run(&self, worker: &Worker, folder: &Folder) -> Result<Table> {
        /// Of a number as text.
        const LONGEST_CAST: u64 = 24;
        let is_cast = self.list.columns[0].data_type != *self.key_type;
        let key_bytes = if is_cast { LONGEST_CAST * self.list.rows } else { self.list.bytes() };
        let bytes = KeyIndex::bytes_for(self.list.rows, key_bytes);
        let memory = worker.reserve_for_keys("finding ids")?;
        if !worker.comm.any(bytes > memory.bytes())? {
            return self.in_held_list(worker, folder);
        }
        drop(memory);
        tracing::debug!("{}: the ids do not fit in memory, so they are spread", worker.stage);
        self.in_buckets(worker, folder)
    }

    fn as_keys(&self, values: &Batch) -> Result<Batch> {
        Ok(Batch(vec![sql::cast(&values.0[0], self.key_type, false)?]))
    }

    fn as_rows(&self, rows: impl IntoIterator<Item = u64>) -> Batch {
        Batch(vec![ids::narrow(rows, self.list.rows + 1)])
    }

    fn collector<'w>(&self, worker: &'w Worker, folder: &Folder) -> Collector<'w> {
        let mut collector = Collector::new(worker, folder);
        collector.expect(length(&worker.share(self.wanted.like().rows)));
        collector
    }

    fn in_held_list(&self, worker: &Worker, folder: &Folder) -> Result<Table> {
        let hashed = |values: Batch| Hashed::of(&self.as_keys(&values)?.0);
        let mut index = KeyIndex::with_capacity(self.list.rows as usize);
        for rows in worker.blocks(self.list, 0..self.list.rows) {
            worker.comm.check()?;
            index.extend_distinct(&hashed(read_batch(self.list, rows)?)?);
        }
        let mut collector = self.collector(worker, folder);
        self.wanted.scan(worker, "finding ids", &mut |_, batch| {
            let found = index.find(&hashed(batch)?);
            let rows = found.into_iter().map(|row| u64::from(row).min(self.list.rows));
            collector.push(worker.comm.rank(), &self.as_rows(rows))
        })?;
        collector.finish(Column::ids(&[""]))
    }

    /// The wanted values go in waves. So scratch space does not grow with their count, and is given
    /// up before the system would write it to the disk.
    fn in_buckets(&self, worker: &Worker, folder: &Folder) -> Result<Table> {
        /// Each wave reads the list again.
        const LISTS_A_WAVE: u64 = 2;
        /// Than buckets for sorting, so that their indexes stay in the cache.
        const FINER: u64 = 2;
        let comm = worker.comm;
        let buckets = bucket_count(worker, FINER * self.list.rows, FINER * self.list.bytes());
        let offers = buckets_with_rows(worker, self.list, self.key_type, buckets)?;
        let own_list_bytes = self.list.bytes() / comm.size() as u64;
        let wave_bytes = (LISTS_A_WAVE * own_list_bytes).max(worker.room_for_keys() / 8);
        let like = self.wanted.like();
        let waves = (like.bytes() / comm.size() as u64).div_ceil(wave_bytes).max(1);
        let no_values = self.as_keys(&self.wanted.no_rows()?)?;
        let new_wave = || Questions::new(worker, buckets, like.rows / waves, no_values.clone());

        let mut collector = self.collector(worker, folder);
        // Returns whether any rank has more.
        let mut settle = |wave: Questions, has_more: bool| {
            wave.settle(
                |questions| self.answer(worker, &offers, questions, buckets),
                |rows| collector.push(comm.rank(), &self.as_rows(rows)),
            )?;
            comm.any(has_more)
        };
        let mut open = None;
        self.wanted.scan(worker, "finding ids", &mut |_, batch| {
            let mut wave = open.take().map_or_else(new_wave, Ok)?;
            wave.ask(self.as_keys(&batch)?)?;
            match wave.bytes < wave_bytes {
                true => open = Some(wave),
                false => _ = settle(wave, true)?,
            }
            Ok(())
        })?;
        while settle(open.take().map_or_else(new_wave, Ok)?, false)? {}
        offers.discard(worker)?;
        collector.finish(Column::ids(&[""]))
    }

    /// A partition for each bucket, with the list's row for each of its questions.
    fn answer(
        &self,
        worker: &Worker,
        offers: &Spread,
        questions: &Spread,
        buckets: usize,
    ) -> Result<Table> {
        let memory = worker.reserve_for_keys("finding ids")?;
        let half = memory.bytes() / 2;
        let mut answers = Collector::new(worker, &worker.scratch);
        for bucket in worker.placement.buckets(buckets) {
            answers.expect(questions.rows_in(bucket));
            for stretch in steps(0..questions.rows_in(bucket), half / size_of::<u64>() as u64) {
                let found = self.rows_of(worker, offers, questions, bucket, stretch, half)?;
                for rows in found.chunks(worker.batch_rows(size_of::<u64>()) as usize) {
                    answers.push(bucket, &self.as_rows(rows.iter().copied()))?;
                }
            }
        }
        answers.finish_cut(Column::ids(&[""]), buckets)
    }

    /// The list's rows for a stretch of a bucket's questions. Where the bucket of the list does not
    /// fit in `room`, its parts take turns.
    fn rows_of(
        &self,
        worker: &Worker,
        offers: &Spread,
        questions: &Spread,
        bucket: usize,
        stretch: Range<u64>,
        room: u64,
    ) -> Result<Vec<u64>> {
        let mut found = vec![self.list.rows; length(&stretch) as usize];
        let mut listed = offers.read(worker, bucket).peekable();
        while listed.peek().is_some() {
            let (index, list_rows) = hold(&mut listed, offers.rows_in(bucket), room)?;
            let mut unanswered = found.iter_mut();
            for batch in questions.read_rows(worker, bucket, stretch.clone()) {
                let numbers = index.find(&Hashed::of(&batch?.0)?);
                for (number, row) in numbers.into_iter().zip(&mut unanswered) {
                    *row = list_rows.get(number as usize).copied().unwrap_or(*row);
                }
            }
        }
        Ok(found)
    }
}

/// Values, of which there are at `most` so many, until `room` is full, and the row of each.
fn hold(
    batches: impl Iterator<Item = Result<Batch>>,
    most: u64,
    room: u64,
) -> Result<(KeyIndex, Vec<u64>)> {
    /// For its slots and its entry, if the key is short.
    const BYTES_A_KEY: u64 = 128;
    let mut index = KeyIndex::with_capacity(most.min(room / BYTES_A_KEY) as usize);
    let mut all_rows = Vec::new();
    for batch in batches {
        let (keys, rows) = keys_and_rows(batch?)?;
        index.extend_distinct(&keys);
        all_rows.extend(rows);
        if (index.bytes() + size_of_val(&all_rows[..])) as u64 > room {
            break;
        }
    }
    Ok((index, all_rows))
}
