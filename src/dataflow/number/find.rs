//! The rows at which values stand in a list that has none twice.

use arrow_schema::DataType;

use super::buckets::{buckets_with_rows, keys_and_rows};
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::{ABSENT, KeyIndex};
use crate::dataflow::sort::buckets_for;
use crate::dataflow::{Buckets, Collector, Keyed, RowSums, Scan, Worker};
use crate::error::Result;
use crate::sql;
use crate::store::{Folder, read, read_ids};
use crate::table::{Batch, Column, Table, ids, length};

/// Both tables are one column without nulls.
pub struct Search<'a> {
    pub wanted: &'a Table,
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
        let from_end = self.in_buckets(worker)?;
        let rows = worker.compute(folder, &from_end, Column::ids(&[""]), |rows| {
            let from_end = read_ids(&from_end.columns[0], rows)?;
            let rows = from_end.into_iter().map(|distance| self.list.rows - distance);
            Ok(Batch(vec![ids::narrow(rows, self.list.rows + 1)]))
        })?;
        worker.discard(&from_end)?;
        Ok(rows)
    }

    fn in_held_list(&self, worker: &Worker, folder: &Folder) -> Result<Table> {
        let hashed = |values| Hashed::of(&[sql::cast(&values, self.key_type, false)?]);
        let mut index = KeyIndex::with_capacity(self.list.rows as usize);
        for rows in worker.blocks(self.list, 0..self.list.rows) {
            worker.comm.check()?;
            index.insert(&hashed(read(&self.list.columns[0], rows)?)?);
        }
        let mut collector = Collector::new(worker, folder);
        collector.expect(length(&worker.share(self.wanted.rows)));
        self.wanted.scan(worker, "finding ids", &mut |_, mut batch| {
            let found = index.find(&hashed(batch.0.remove(0))?);
            let rows = found.into_iter().map(|row| u64::from(row).min(self.list.rows));
            collector.push(worker.comm.rank(), &Batch(vec![ids::narrow(rows, self.list.rows + 1)]))
        })?;
        collector.finish(Column::ids(&[""]))
    }

    /// Counts the rows from the list's end, so that a value without one has 0.
    fn in_buckets(&self, worker: &Worker) -> Result<Table> {
        let buckets = buckets_for(worker, self.list);
        let offers = buckets_with_rows(worker, self.list, self.key_type, buckets)?;
        let requests = buckets_with_rows(worker, self.wanted, self.key_type, buckets)?;
        let by_row = Buckets::new(worker, self.wanted.rows, self.wanted.rows);
        let answer = |rows: Vec<u64>, from_end: Vec<u64>| Keyed {
            parts: by_row.of(rows.iter().copied()),
            batch: Batch(vec![
                ids::narrow(rows, self.wanted.rows),
                ids::narrow(from_end, self.list.rows + 1),
            ]),
        };
        let sums = RowSums::new(worker, by_row, 1, self.list.rows + 1);
        let from_end = sums.of_pushed(|push| {
            push(answer(Vec::new(), Vec::new()))?;
            let memory = worker.reserve_for_keys("finding ids")?;
            worker.begin("finding ids", requests.rows(), "rows");
            for bucket in worker.placement.buckets(buckets) {
                let mut listed = offers.read(worker, bucket).peekable();
                // Where a bucket of the list does not fit, its parts take turns.
                while listed.peek().is_some() {
                    let (index, list_rows) = hold(&mut listed, memory.bytes())?;
                    for batch in requests.read(worker, bucket) {
                        let (keys, rows) = keys_and_rows(batch?)?;
                        let found = rows.into_iter().zip(index.find(&keys));
                        let (rows, from_end) = found
                            .filter(|(_, number)| *number != ABSENT)
                            .map(|(row, number)| (row, self.list.rows - list_rows[number as usize]))
                            .unzip();
                        push(answer(rows, from_end))?;
                    }
                }
                worker.advance(requests.rows_in(bucket))?;
            }
            Ok(())
        })?;
        requests.discard(worker)?;
        offers.discard(worker)?;
        Ok(from_end)
    }
}

/// Values until `room` is full, and the row of each.
fn hold(batches: impl Iterator<Item = Result<Batch>>, room: u64) -> Result<(KeyIndex, Vec<u64>)> {
    let mut index = KeyIndex::new();
    let mut all_rows = Vec::new();
    for batch in batches {
        let (keys, rows) = keys_and_rows(batch?)?;
        index.insert(&keys);
        all_rows.extend(rows);
        if (index.bytes() + size_of_val(&all_rows[..])) as u64 > room {
            break;
        }
    }
    Ok((index, all_rows))
}
