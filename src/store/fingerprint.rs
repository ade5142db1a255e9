//! Telling two files of the same size and time apart, without reading all of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::disk::Stamp;

/// A sample is this many blocks, spread evenly from a file's start to its end.
const BLOCKS: u64 = 16;
const BLOCK_BYTES: u64 = 16 << 10;

/// Digests that tell two files of the same size and modification time apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A digest of the whole of a small file, or of a sample of a large one.
    digest: u64,
    /// For a large file, a digest of its inode and of the time of its last change of status.
    /// Neither an archive nor a copy can bring those back.
    identity: Option<u64>,
}

impl Fingerprint {
    pub fn of_sample(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let found = file.metadata()?;
        if found.len() <= BLOCKS * BLOCK_BYTES {
            return Self::of_contents(path);
        }
        let mut digest = Xxh3::new();
        let mut block = vec![0; BLOCK_BYTES as usize];
        for at in 0..BLOCKS {
            file.read_exact_at(&mut block, (found.len() - BLOCK_BYTES) * at / (BLOCKS - 1))?;
            digest.update(&block);
        }
        // A mounted bucket has one time for both, and numbers its inodes anew with each mount.
        let changed = (found.ctime(), found.ctime_nsec());
        let inode = if changed == Stamp::from(&found).modified { 0 } else { found.ino() };
        let identity = xxh3_64(format!("{inode} {changed:?}").as_bytes());
        Ok(Self { digest: digest.digest(), identity: Some(identity) })
    }

    pub fn of_contents(path: &Path) -> io::Result<Self> {
        Ok(Self { digest: Stamp::of_contents(path)?.modified.0 as u64, identity: None })
    }

    /// For a file that each host may have a copy of.
    pub fn of_any_copy(self) -> Self {
        Self { identity: None, ..self }
    }

    fn agrees_with(self, other: Self) -> bool {
        let identities = self.identity.zip(other.identity);
        self.digest == other.digest && identities.is_none_or(|(one, other)| one == other)
    }
}

/// The fingerprints of a stage's files, which tell versions apart where their stamps do not. Two
/// sets are compared, and not hashed, since each may know more than the other.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    /// The local files among the recipe's sources.
    pub sources: BTreeMap<PathBuf, Fingerprint>,
    /// The scripts that the stage's commands name.
    pub scripts: BTreeMap<PathBuf, Fingerprint>,
    /// For a stage that runs commands: a digest of the keys of the stages before it that write files.
    pub writers: Option<String>,
}

impl Fingerprints {
    /// The first thing that has changed since `old`, in words. A script that was not there before
    /// is one that the commands have made.
    pub fn change_since(&self, old: &Self) -> Option<String> {
        if let Some(name) = first_changed(&old.sources, &self.sources) {
            return Some(format!("{name} is another file of the same size and time"));
        }
        if let Some(name) = first_changed(&old.scripts, &self.scripts) {
            return Some(format!("{name} changed"));
        }
        if old.writers.is_some() && self.writers != old.writers {
            return Some("a stage before it writes other files".to_owned());
        }
        None
    }
}

fn first_changed(
    old: &BTreeMap<PathBuf, Fingerprint>,
    new: &BTreeMap<PathBuf, Fingerprint>,
) -> Option<String> {
    for (path, now) in new {
        if old.get(path).is_some_and(|before| !before.agrees_with(*now)) {
            return Some(path.file_name().unwrap_or_default().display().to_string());
        }
    }
    None
}
