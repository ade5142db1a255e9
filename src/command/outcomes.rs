//! The results of finished tasks, one line each in the order in which they came, so that a crash
//! loses none.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::Result;
use crate::store::journal;

/// The log, in the stage's journal, that holds the outcomes.
pub const LOG: &str = "results";

/// How the task of one row has ended.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub row: u64,
    pub status: i64,
    pub attempts: i64,
    pub output: String,
    /// The files that the task was to make, and did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made: Vec<PathBuf>,
}

impl Outcome {
    pub fn lost_file(&self) -> Result<Option<&PathBuf>> {
        first_missing(&self.made)
    }
}

pub fn first_missing(files: &[PathBuf]) -> Result<Option<&PathBuf>> {
    for file in files {
        if !disk::exists(file)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// The last outcome of each task, of all that is synced in a journal's folder. Damaged lines are
/// skipped, so their tasks run again.
pub fn replay(folder: &Path, mut visit: impl FnMut(Outcome) -> Result<()>) -> Result<()> {
    let paths = disk::entries(folder)?;
    let each = |visit: &mut dyn FnMut(Outcome) -> Result<()>| {
        for path in &paths {
            journal::replay(path, &mut *visit)?;
        }
        Result::<()>::Ok(())
    };
    let mut seen = Vec::new();
    let mut repeats = HashMap::<u64, u64>::new();
    each(&mut |Outcome { row, .. }| {
        seen.resize(seen.len().max(row as usize / 64 + 1), 0);
        if !mark(&mut seen, row) {
            *repeats.entry(row).or_default() += 1;
        }
        Ok(())
    })?;
    each(&mut |outcome| match repeats.get_mut(&outcome.row) {
        Some(later @ 1..) => {
            *later -= 1;
            Ok(())
        }
        _ => visit(outcome),
    })
}

/// Sets a row's bit, and says whether it was clear.
pub fn mark(bits: &mut [u64], row: u64) -> bool {
    let word = &mut bits[(row / 64) as usize];
    let bit = 1 << (row % 64);
    std::mem::replace(word, *word | bit) & bit == 0
}
