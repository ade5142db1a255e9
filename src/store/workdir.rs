//! The layout of a work directory. Its entries all start with `shuffle`, so that a user's own files
//! are safe wherever it is put.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::Result;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkDir(pub PathBuf);

impl WorkDir {
    /// The plan and the settings of the last run, and how it ended.
    pub fn run_record(&self) -> PathBuf {
        self.0.join("shuffle-run.json")
    }

    pub fn stages(&self) -> PathBuf {
        self.0.join("shuffle-stages")
    }

    pub fn stage(&self, stage: &str) -> PathBuf {
        self.stages().join(stage)
    }

    pub fn manifest(&self, stage: &str) -> PathBuf {
        self.stage(stage).join("manifest.json")
    }

    /// The shards of one output.
    pub fn output(&self, stage: &str, output: &str) -> PathBuf {
        self.stage(stage).join(output)
    }

    /// Files that a stage needs only while it runs.
    pub fn scratch(&self, stage: &str) -> PathBuf {
        self.stage(stage).join("scratch")
    }

    /// What a stage keeps across crashes, as long as its key stays the same.
    pub fn journal(&self, stage: &str, key: &str) -> PathBuf {
        self.stage(stage).join(format!("journal-{key}"))
    }

    pub fn is_journal(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"journal-"))
    }

    pub fn stage_folders(&self) -> Result<Vec<PathBuf>> {
        disk::entries(&self.stages())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}
