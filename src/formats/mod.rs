//! File formats: bytes to and from batches. Nothing here knows about ranks.

pub mod arrays;
pub mod assignment;
pub mod chunked;
pub mod document;
pub mod encode;
pub mod file_group;
pub mod formulas;
pub mod glob_overlap;
pub mod ipc;
pub mod listing;
pub mod npy;
pub mod partition;
pub mod pattern;
pub mod raw;
pub mod reader;
mod recut;
pub mod saved_matrix;
pub mod tensors;

/// The most dimensions in a row of a tensor.
pub const MOST_DIMENSIONS: usize = 16;

/// The most bytes in a row of a tensor, or in a line of text.
pub const LARGEST_ROW: usize = 16 << 20;

#[cfg(test)]
mod any_bytes;
