//! The layout of a work directory. Its entries all start with `shuffle`, so that a user's own files
//! are safe wherever it is put.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{InFile, Result};

const GITIGNORE: &str = "# shuffle keeps raw ids and settings here.\n*\n";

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

    /// The record that names a journal which a stage has taken over from another key.
    pub fn inheritance(&self, stage: &str) -> PathBuf {
        self.stage(stage).join("inheritance.json")
    }

    /// Closes what shuffle keeps here to other users and to git, since it holds raw ids and
    /// settings. The folder itself is closed only if it holds nothing else, and none of `outputs`.
    pub fn make_private<'a>(&self, mut outputs: impl Iterator<Item = &'a Path>) -> Result<()> {
        if !disk::properties(&self.0).is_posix {
            return Ok(());
        }
        let is_ours = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let name = name.trim_start_matches('.');
            name.starts_with("shuffle-") || name == "shuffle.lock" || is_our_gitignore(path)
        };
        let is_all_ours = disk::entries(&self.0)?.iter().all(is_ours)
            && !outputs.any(|output| output.starts_with(&self.0));
        let folder = if is_all_ours { self.0.clone() } else { self.stages() };
        restrict(&folder, 0o700)?;
        restrict(&self.run_record(), 0o600)?;
        let gitignore = folder.join(".gitignore");
        if !is_our_gitignore(&gitignore) {
            std::fs::write(&gitignore, GITIGNORE).writing(&gitignore)?;
        }
        Ok(())
    }

    pub fn is_journal(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"journal-"))
    }

    pub fn stage_folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = disk::entries(&self.stages())?;
        folders.retain(|path| !path.ends_with(".gitignore"));
        Ok(folders)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

fn is_our_gitignore(path: &Path) -> bool {
    path.ends_with(".gitignore")
        && std::fs::read_to_string(path).is_ok_and(|text| text == GITIGNORE)
}

/// The mode of another user's folder, or on a file system without modes, is not ours to set.
fn restrict(path: &Path, mode: u32) -> Result<()> {
    match std::fs::set_permissions(path, Permissions::from_mode(mode)) {
        Err(cause)
            if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        set => set.writing(path),
    }
}
