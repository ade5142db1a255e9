//! What a table remembers of the files that it was read from.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::formats::listing::Listed;
use crate::formats::reader::{Evidence, Options, Piece};

/// The files whose rows a table has, in their order. Errors name a row's file and line by it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub files: Vec<Listed>,
    /// The first row of each file, and then the end.
    pub firsts: Vec<u64>,
    /// The options with which the files were opened.
    pub options: Options,
    /// By column: how many nodes, numbered from 1, the files say that its ids are among.
    pub counted_nodes: Vec<Option<u64>>,
    /// The first pass over the files, which a later run with more files need not repeat.
    pub survey: Option<Survey>,
}

/// What the first pass over a table's files has found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    /// By file: a digest of the file, and of the columns that were looked at.
    pub file_keys: Vec<u64>,
    /// By file: its chunks, which together have all its rows.
    pub chunks: Vec<Vec<Chunk>>,
    /// What the values show, for each column that has no type of its own. An example's piece is
    /// its file.
    pub evidence: Vec<Evidence>,
}

/// A piece of a file whose rows have been counted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk {
    pub piece: Piece,
    pub rows: u64,
}

/// The rows of a table that follow from one file alone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileRows {
    /// A digest of the file, and of all that was done to its rows. Equal keys mean equal rows.
    pub key: u64,
    pub rows: u64,
}

impl Origin {
    /// The origin of a table with just these of the columns.
    pub fn of_columns(&self, positions: &[usize]) -> Arc<Self> {
        Arc::new(Self {
            files: self.files.clone(),
            firsts: self.firsts.clone(),
            options: self.options.clone(),
            counted_nodes: positions.iter().map(|&at| self.counted_nodes[at]).collect(),
            survey: None,
        })
    }

    /// The origin of a table with the same rows, and this many columns of any kind.
    pub fn of_other_columns(&self, count: usize) -> Arc<Self> {
        let origin = Arc::unwrap_or_clone(self.of_columns(&[]));
        Arc::new(Self { counted_nodes: vec![None; count], ..origin })
    }

    /// Each file, with the row after its last.
    pub fn file_ends(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.files.iter().map(|file| file.path.as_path()).zip(self.firsts[1..].iter().copied())
    }
}
