//! A file of checkpoints, which is written at any offsets and may have holes.

use std::path::Path;
use std::sync::Arc;

use super::storage::WriteAt;
use super::storages::storage;
use crate::error::Result;

/// A sparse file on any storage. It comes into being with its first write.
pub struct SparseFile(Box<dyn WriteAt>);

impl SparseFile {
    pub fn new(path: Arc<Path>) -> Self {
        Self(storage(&path).create_sparse(path))
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.write_at(offset, bytes)
    }

    /// Lets the other ranks read what has been written, and other runs too after
    /// `store_closed_files`. More may follow.
    pub fn close(&mut self) -> Result<()> {
        self.0.close()
    }
}
