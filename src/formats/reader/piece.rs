//! The parts of a file that ranks read, and what reading one gives.

use std::ops::Range;

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A stretch of one file that one rank reads by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Bytes of a text file, row groups of a Parquet file, batches of an Arrow file, or else rows.
    pub(super) span: Range<u64>,
    /// About how much work it is.
    pub bytes: u64,
}

impl Piece {
    /// Joins the units of a file, which have these sizes, into pieces of about `bytes` each.
    pub(super) fn runs_of(sizes: impl Iterator<Item = u64>, bytes: u64) -> Vec<Self> {
        let mut pieces: Vec<Self> = Vec::new();
        for (at, size) in (0..).zip(sizes) {
            let unit = Self { span: at..at + 1, bytes: size };
            match pieces.last_mut().filter(|last| last.bytes.saturating_add(size) <= bytes) {
                Some(last) => last.extend(&unit),
                None => pieces.push(unit),
            }
        }
        pieces
    }

    pub fn precedes(&self, next: &Self) -> bool {
        self.span.end == next.span.start
    }

    /// Takes in the piece that follows it in its file.
    pub fn extend(&mut self, next: &Self) {
        self.span.end = next.span.end;
        self.bytes = self.bytes.saturating_add(next.bytes);
    }
}

/// Some fields of one row as text, each with its column's position.
pub type Fields = Vec<(usize, String)>;

/// The count of records in a piece of text that has been read, and its last row.
#[derive(Default)]
pub struct Passed {
    pub records: u64,
    /// The first fields of the last record, unless the text is a graph in a format of its own.
    pub last_row: Option<Fields>,
}

/// A callback that takes some rows, and says whether to go on.
pub type Emit<'e> = &'e mut dyn FnMut(usize, Vec<ArrayRef>) -> Result<bool>;
