//! How the texts of a table end: their counts of records, and their last rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::error::{Result, ensure};
use crate::formats::reader::{Fields, Passed, Piece, TableFile};

/// The record counts and the last rows of the text files that one rank has read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ends {
    /// By file.
    records: BTreeMap<usize, u64>,
    /// By file: the last row that this rank has read of it.
    pub last_rows: BTreeMap<usize, LastRow>,
}

/// The last row of a piece.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastRow {
    pub place: usize,
    pub piece: Piece,
    /// Its number in the piece.
    pub number: u64,
    pub fields: Fields,
}

impl Ends {
    /// Notes a piece that has been read. Pieces come in order.
    pub fn add(&mut self, file: usize, place: usize, piece: &Piece, passed: Passed) {
        *self.records.entry(file).or_default() += passed.records;
        if let Some(fields) = passed.last_row {
            let (piece, number) = (piece.clone(), passed.records - 1);
            self.last_rows.insert(file, LastRow { place, piece, number, fields });
        }
    }

    /// Adds the notes of a later unit.
    pub fn extend(&mut self, later: Self) {
        for (file, records) in later.records {
            *self.records.entry(file).or_default() += records;
        }
        self.last_rows.extend(later.last_rows);
    }

    /// Fails unless each file that was read has as many records as it says. All ranks call it.
    pub fn check_counts(&self, comm: &Comm, files: &[TableFile]) -> Result<()> {
        let is_stated = |file: &usize| files[*file].claims.records.is_some();
        let own = self.records.clone().into_iter().filter(|(file, _)| is_stated(file));
        let mut counts = BTreeMap::new();
        for (at, file) in files.iter().enumerate() {
            if file.rows == 0 {
                counts.insert(at, 0);
            }
        }
        for (file, records) in comm.all_concat(own.collect())? {
            *counts.entry(file).or_default() += records;
        }
        for (file, found) in counts {
            let path = files[file].path.display();
            let stated = files[file].claims.records.unwrap_or(found);
            ensure!(
                found == stated,
                Input,
                "{path}: its header promises {stated} entries, but it has {found}"
            );
        }
        Ok(())
    }
}
