//! A table whose files grow in number. The rows of each file that is still the same are taken from
//! the stage's previous result, where they stay.

use std::collections::HashMap;
use std::ops::Range;

use crate::dataset::{Dataset, FileRows};
use crate::table::{Column, Table, length};

/// Which files' rows a previous result has.
pub struct Reuse<'a> {
    keys: Vec<u64>,
    previous: Option<&'a Table>,
    /// By file: its rows in the previous table.
    found: Vec<Option<Range<u64>>>,
}

impl<'a> Reuse<'a> {
    /// `keys` are those that the files' rows will have.
    pub fn find(previous: Option<&'a Dataset>, keys: Vec<u64>) -> Self {
        let previous = previous.filter(|previous| previous.is_stored());
        let mut known = HashMap::new();
        let mut start = 0;
        for file in previous.iter().flat_map(|previous| &previous.by_file) {
            known.insert(file.key, start..start + file.rows);
            start += file.rows;
        }
        let found = keys.iter().map(|key| known.get(key).cloned()).collect();
        Self {
            keys,
            previous: previous.and_then(|previous| previous.tables.values().next()),
            found,
        }
    }

    /// The positions of the files that must be worked on.
    pub fn new_files(&self) -> Vec<usize> {
        (0..self.found.len()).filter(|&at| self.found[at].is_none()).collect()
    }

    /// Puts the whole table together. `new` has the rows of the new files, and `new_rows` counts
    /// them by file.
    pub fn merge(&self, new: Table, new_rows: &[u64]) -> (Table, Vec<FileRows>) {
        // Each is a range of the previous table, or of the new one.
        let mut ranges: Vec<(bool, Range<u64>)> = Vec::new();
        let mut by_file = Vec::new();
        let mut next = 0;
        for (at, found) in self.found.iter().enumerate() {
            let rows = found.clone().unwrap_or(next..next + new_rows[at]);
            let is_old = found.is_some();
            next += if is_old { 0 } else { length(&rows) };
            by_file.push(FileRows { key: self.keys[at], rows: length(&rows) });
            match ranges.last_mut() {
                Some((was_old, last)) if *was_old == is_old && last.end == rows.start => {
                    last.end = rows.end;
                }
                _ => ranges.push((is_old, rows)),
            }
        }
        let Some(previous) = self.previous.filter(|_| self.found.iter().any(Option::is_some))
        else {
            return (new, by_file);
        };
        let previous = previous.with_spellings_apart();
        let schema: Vec<Column> = new.schema();
        let mut whole = Table::new(0, schema);
        for (is_old, rows) in ranges {
            whole.append(&if is_old { &previous } else { &new }.slice(rows));
        }
        (whole, by_file)
    }
}
