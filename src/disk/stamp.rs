//! What stands for a file's contents where reading them would cost too much.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A file's size and time, by which a change to it is noticed.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// Seconds and nanoseconds; or a digest, and -1.
    pub modified: (i64, i64),
}

/// What is at a path.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File { bytes: u64 },
    Folder,
}

impl Stamp {
    /// For a file that is known by its contents, not by its time.
    pub fn of_digest(bytes: u64, digest: u64) -> Self {
        Self { bytes, modified: (digest as i64, -1) }
    }

    /// Reads all of a local file.
    pub fn of_contents(path: &Path) -> io::Result<Self> {
        let mut digest = xxhash_rust::xxh3::Xxh3::new();
        let bytes = io::copy(
            &mut io::BufReader::with_capacity(1 << 18, fs::File::open(path)?),
            &mut digest,
        )?;
        Ok(Self::of_digest(bytes, digest.digest()))
    }

    /// Whether a file with this size and time may be the one that was stamped.
    pub fn admits(self, seen: Self) -> bool {
        self == seen || self.modified.1 == -1 && self.bytes == seen.bytes
    }

    pub fn of_local(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        if !found.is_file() {
            // Pipes and devices would block or change, and cannot be read by several ranks.
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self::from(&found))
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(found: &fs::Metadata) -> Self {
        Self { bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()) }
    }
}

/// Asks the file's server for its size and times. An NFS client would keep them for up to a minute,
/// and for a folder also which names it lacks.
pub fn refresh(path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    match statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS) {
        // Kernels before 4.11 cannot be asked.
        Ok(_) | Err(rustix::io::Errno::NOSYS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Whether an error says that nothing is at a path, and not that it cannot be looked at.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// None if nothing is at the path.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absence(&error) => Ok(None),
        result => result.map(Some),
    }
}
