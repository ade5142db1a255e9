//! Counts the values of a sorted column that lie below each of some ascending keys.

use crate::dataflow::Worker;
use crate::error::Result;
use crate::store::read_ids;
use crate::table::Column;

/// A cursor in a sorted column.
pub struct Counter<'a> {
    column: &'a Column,
    batch_rows: u64,
    /// The values that have been read but not passed, the next one last.
    ahead: Vec<u64>,
    /// How many values lie below the last key; `None` before the first.
    passed: Option<u64>,
}

impl<'a> Counter<'a> {
    pub fn new(worker: &Worker, column: &'a Column) -> Self {
        let batch_rows = worker.batch_rows(4 * size_of::<u64>());
        Self { column, batch_rows, ahead: Vec::new(), passed: None }
    }

    pub fn below(&mut self, key: u64) -> Result<u64> {
        let mut passed = self.passed.map_or_else(|| self.search(key), Ok)?;
        loop {
            if self.ahead.is_empty() {
                let end = self.column.rows().min(passed + self.batch_rows);
                self.ahead = read_ids(self.column, passed..end)?;
                self.ahead.reverse();
            }
            if self.ahead.pop_if(|value| *value < key).is_none() {
                return Ok(*self.passed.insert(passed));
            }
            passed += 1;
        }
    }

    /// A row at most a batch before the key's place.
    fn search(&self, key: u64) -> Result<u64> {
        let mut rows = 0..self.column.rows();
        while rows.end - rows.start > self.batch_rows {
            let middle = rows.start.midpoint(rows.end);
            if read_ids(self.column, middle..middle + 1)?[0] < key {
                rows.start = middle + 1;
            } else {
                rows.end = middle;
            }
        }
        Ok(rows.start)
    }
}
