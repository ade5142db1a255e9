//! The files that an operator reads.

use std::path::PathBuf;

use crate::formats::listing::{Listed, largest};

/// Every file that a stage reads.
#[derive(Default)]
pub struct Listing {
    /// The files that parameters or other files name outright.
    pub named: Vec<PathBuf>,
    /// The files that patterns find, by table.
    pub tables: Vec<Vec<Listed>>,
}

impl Listing {
    pub fn of_named(named: Vec<PathBuf>) -> Self {
        Self { named, tables: Vec::new() }
    }

    pub fn of_tables(tables: Vec<Vec<Listed>>) -> Self {
        Self { named: Vec::new(), tables }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.iter().chain(self.tables.iter().flatten().map(|file| &file.path))
    }

    /// Just the largest file of each table.
    pub fn sample(&self) -> Self {
        Self::of_tables(self.tables.iter().map(|files| vec![largest(files).clone()]).collect())
    }
}
