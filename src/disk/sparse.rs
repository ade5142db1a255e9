//! A file of checkpoints, which is written at any offsets and may have holes.

use std::path::Path;
use std::sync::Arc;

use super::bucket::SparseWriter;
use super::{Durability, File, create_folder, is_object, parent};
use crate::error::{InFile, Result};

/// It comes into being with its first write.
pub struct SparseFile {
    path: Arc<Path>,
    state: State,
}

enum State {
    Absent,
    Closed,
    Open(File),
    InBucket(SparseWriter),
}

impl SparseFile {
    pub fn new(path: Arc<Path>) -> Self {
        let state =
            if is_object(&path) { State::InBucket(SparseWriter::default()) } else { State::Absent };
        Self { path, state }
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let path = &self.path;
        if let State::InBucket(writer) = &mut self.state {
            return writer.write_at(path, offset, bytes).writing(path);
        }
        let file = match std::mem::replace(&mut self.state, State::Closed) {
            State::Open(file) => file,
            State::Closed => File::reopen(path)?,
            _ => create_folder(parent(path), Durability::Unsynced)
                .and_then(|()| File::create(path))?,
        };
        file.write_at(offset, bytes)?;
        if !file.may_stay_open() {
            return file.close();
        }
        self.state = State::Open(file);
        Ok(())
    }

    /// Others may read what has been written. More may follow.
    pub fn close(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Open(file) => return file.close(),
            other => self.state = other,
        }
        match &mut self.state {
            State::InBucket(writer) => writer.close(&self.path).writing(&self.path),
            _ => Ok(()),
        }
    }
}
