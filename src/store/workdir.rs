//! The layout of a work directory. Its entries all start with `shuffle`, so that a user's own files
//! are safe wherever it is put.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::keys::split_key;
use crate::disk;
use crate::error::{InFile, Result};

const GITIGNORE: &str = "# shuffle keeps raw ids and settings here.\n*\n";

/// The folder in which a plan's results and the record of its last run are kept.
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

    /// The folder for a new result. Only the key counts; the stage's name is there for people.
    pub fn result_folder(&self, stage: &str, key: &str) -> ResultFolder {
        ResultFolder(self.stages().join(format!("{stage}.{key}")))
    }

    /// The folders of the results on this rank's disk.
    pub fn result_folders(&self) -> Result<Vec<ResultFolder>> {
        let mut folders = disk::entries(&self.stages())?;
        folders.retain(|path| !path.ends_with(".gitignore"));
        Ok(folders.into_iter().map(ResultFolder).collect())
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

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// The folder of one result, finished or not.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResultFolder(PathBuf);

impl ResultFolder {
    /// The name of the output in which a stage remembers the results of a function.
    pub const MEMO: &str = "memo";

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The stage that began it.
    pub fn first_stage(&self) -> &str {
        split_key(self.name()).map_or(self.name(), |(stage, _)| stage)
    }

    /// The key in its name, if that has one.
    pub fn key(&self) -> Option<&str> {
        split_key(self.name()).map(|(_, key)| key)
    }

    pub fn manifest(&self) -> PathBuf {
        self.0.join("manifest.json")
    }

    /// The packs of one output.
    pub fn output(&self, output: &str) -> PathBuf {
        self.0.join(output)
    }

    /// The packs that the stage needs only while it runs.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// The journal of the units that were made from source files with this digest.
    pub fn units(&self, sources: u64) -> PathBuf {
        self.0.join(format!("units-{sources:016x}"))
    }

    /// Whether an entry of such a folder is a journal of units.
    pub fn is_unit_journal(path: &Path) -> bool {
        is_named_from(path, "units-")
    }

    /// The journal of the outcomes of commands.
    pub fn task_journal(&self) -> PathBuf {
        self.0.join("journal-tasks")
    }

    /// Whether an entry of such a folder holds the outcomes of commands.
    pub fn is_task_journal(path: &Path) -> bool {
        is_named_from(path, "journal-")
    }
}

fn is_named_from(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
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
