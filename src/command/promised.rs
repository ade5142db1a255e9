//! The files that a task must make.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::outcomes::first_missing;
use crate::error::Result;

/// A file's inode and the time of its last change of status, which any write sets.
type Version = (u64, i64, i64);

/// The files that a task must make, and their versions before it started.
pub struct Promised {
    pub files: Vec<PathBuf>,
    before: Vec<Option<Version>>,
}

/// A folder and an object have none: either may be made again and look the same.
fn version(file: &Path) -> Option<Version> {
    let found = file.metadata().ok().filter(|found| found.is_file())?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Promised {
    /// Comes before the task starts.
    pub fn new(files: Vec<PathBuf>) -> Self {
        Self { before: files.iter().map(|file| version(file)).collect(), files }
    }

    /// What the task has failed to do, if anything.
    pub fn breach(&self) -> Result<Option<String>> {
        if let Some(file) = first_missing(&self.files)? {
            return Ok(Some(format!("did not make {}", file.display())));
        }
        let mut files = self.files.iter().zip(&self.before);
        let old = files.find(|(file, before)| before.is_some() && version(file) == **before);
        Ok(old.map(|(file, _)| format!("left {} as it was before", file.display())))
    }
}
