//! File formats: bytes to and from batches. Nothing here knows about ranks.

pub mod assignment;
pub mod chunked;
pub mod document;
pub mod encode;
pub mod file_group;
pub mod glob;
pub mod ipc;
pub mod npy;
pub mod numeric;
pub mod parquet;
pub mod partition;
pub mod raw;
mod recut;
pub mod text;

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most dimensions in a row of a tensor.
pub const MOST_DIMENSIONS: usize = 16;

/// The most bytes in a row of a tensor, or in a line of text.
pub const LARGEST_ROW: usize = 16 << 20;

/// A stretch of one file that one rank reads by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Bytes of a text file, row groups of a Parquet file, or rows of a NumPy file.
    pub span: Range<u64>,
    /// About how much work it is.
    pub bytes: u64,
}

#[cfg(test)]
mod any_bytes;
