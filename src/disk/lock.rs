//! The lock that keeps two runs out of one folder.
//!
//! In a bucket the lock is a lease. On a file system the locks are the kernel's, so they end with their
//! process however it ends. Some hold on one host only, so a lease there keeps out runs on other hosts.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::lease::Lease;
use super::lease_file::LeaseFile;
use super::local::{open_new, with_advice};
use crate::error::{InFile, Result, bail};

/// The lock of the rank that keeps the disk.
pub const RUN: &str = "shuffle.lock";

/// Every rank shares this one, because ranks of a killed run can outlive their keeper.
pub const RANKS: &str = "shuffle-ranks.lock";

/// The lease, which also says who holds the locks. On SMB, nobody else could read it from a locked file.
const HOLDER: &str = "shuffle-holder";

/// How long stragglers get to die, and someone who only looks at the lock to let go of it.
const STRAGGLERS: Duration = Duration::from_secs(5);
const ONLOOKERS: Duration = Duration::from_millis(100);

/// One rank's hold on a folder, which ends when it is dropped.
#[derive(Default)]
pub struct FolderLock {
    /// Only a keeper has the lease. It ends before the files are unlocked.
    pub(super) lease: Option<Lease>,
    files: Vec<File>,
}

impl FolderLock {
    pub(super) fn of_lease(lease: Lease) -> Self {
        Self { lease: Some(lease), files: Vec::new() }
    }

    /// Takes a local folder's lock for its keeper. The inner error names the run that holds it.
    pub(super) fn take_files(folder: &Path, holder: &str) -> Result<Result<Self, String>> {
        let lock = open(&folder.join(RUN))?;
        let ranks = open(&folder.join(RANKS))?;
        if !eventually(ONLOOKERS, folder, || lock.try_lock())?
            || !eventually(STRAGGLERS, folder, || ranks.try_lock())?
        {
            return Ok(Err(holder_named_in(folder)));
        }
        let path = folder.join(HOLDER);
        let taken = LeaseFile::new(&path, &folder.join(RUN)).and_then(|at| Lease::take(at, holder));
        Ok(taken.writing(&path)?.map(|lease| Self { lease: Some(lease), files: vec![lock] }))
    }

    /// Adds this rank's share of a local folder's lock. Returns false if another run is in the way.
    pub(super) fn share_files(&mut self, folder: &Path) -> Result<bool> {
        let ranks = open(&folder.join(RANKS))?;
        let is_locked = eventually(STRAGGLERS, folder, || ranks.try_lock_shared())?;
        self.files.push(ranks);
        Ok(is_locked)
    }

    /// Names the run that holds a local folder, if one does.
    pub(super) fn holder_of_files(folder: &Path) -> Result<Option<String>> {
        let path = folder.join(RUN);
        // On NFS, only a shared lock can be had through a descriptor for reading.
        match File::open(&path).map(|lock| lock.try_lock_shared()) {
            Err(_) => Ok(None),
            Ok(Err(TryLockError::WouldBlock)) => Ok(Some(holder_named_in(folder))),
            Ok(_) => {
                let lease = LeaseFile::new(&folder.join(HOLDER), &path);
                lease.and_then(|lease| Lease::holder(&lease)).reading(folder)
            }
        }
    }
}

fn holder_named_in(folder: &Path) -> String {
    let text = std::fs::read_to_string(folder.join(HOLDER)).unwrap_or_default();
    text.lines().next().unwrap_or("starting").to_owned()
}

fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    open_new(path, &options).map_err(with_advice).writing(path)
}

fn eventually(
    patience: Duration,
    folder: &Path,
    attempt: impl Fn() -> Result<(), TryLockError>,
) -> Result<bool> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if start.elapsed() > patience => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(cause)) => bail!(
                Environment,
                "cannot lock {}, which must be on a file system with `flock`: {}",
                folder.display(),
                with_advice(cause)
            ),
        }
    }
}
