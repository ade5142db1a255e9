//! Keeps two runs out of one folder.
//!
//! On a file system the locks are the kernel's, so they end with their process however it ends. In a
//! bucket the lock is a lease.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Disks, Site};
use crate::comm::Comm;
use crate::disk::{self, Durability, Lease};
use crate::error::{Error, InFile, Result, bail, ensure, error};

/// The lock of the rank that keeps the disk.
const RUN: &str = "shuffle.lock";

/// Every rank shares this one, because ranks of a killed run can outlive their keeper.
const RANKS: &str = "shuffle-ranks.lock";

/// Says who holds the locks. On SMB, nobody else could read it from a locked file.
const HOLDER: &str = "shuffle-holder";

/// How long stragglers get to die, and someone who only looks at the lock to let go of it.
const STRAGGLERS: Duration = Duration::from_secs(5);
const ONLOOKERS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Lock {
    /// On a keeper.
    holder_file: Option<PathBuf>,
    files: Vec<File>,
    lease: Option<Lease>,
}

impl Drop for Lock {
    /// Without its holder's name, an output folder is the same after every run.
    fn drop(&mut self) {
        let _ = self.holder_file.as_ref().map(std::fs::remove_file);
    }
}

impl Lock {
    pub const FILES: [&str; 3] = [RUN, RANKS, HOLDER];

    /// All ranks call it. `what` names the folder in messages.
    pub fn acquire(
        comm: &Comm,
        site: &Site,
        disks: &Disks,
        folder: &Path,
        what: &str,
        durability: Durability,
    ) -> Result<Self> {
        let name = folder.display();
        let busy = |holder: &str| error!(Busy, "{what} {name} is in use by another run ({holder})");
        let holder = format!("process {} on {}", std::process::id(), site.host_name(comm.rank()));
        let mut lock = Self::default();
        if disk::is_object(folder) {
            comm.on_root(|| {
                let taken = Lease::take(&folder.join(RUN), &holder).writing(folder)?;
                lock.lease = Some(taken.map_err(|other| busy(&other))?);
                Ok(())
            })?;
            return Ok(lock);
        }
        disks.on_each(comm, || {
            disk::create_folder(folder, durability)?;
            lock.own(folder, &holder, busy)
        })?;
        let ranks = open(&folder.join(RANKS))?;
        ensure!(
            eventually(STRAGGLERS, folder, || ranks.try_lock_shared())?,
            Busy,
            "{what} {name} is in use by another run"
        );
        lock.files.push(ranks);
        let is_on_another_host = site.hosts.is_keeper() && !disks.is_keeper();
        let gets_in = is_on_another_host && open(&folder.join(RUN))?.try_lock_shared().is_ok();
        if comm.any(gets_in)? && comm.is_root() {
            tracing::warn!(
                "locks in {name} hold only on their own host, as under NFS's `nolock` or Lustre's \
                 `localflock`, so a second run from other hosts would not be refused"
            );
        }
        Ok(lock)
    }

    fn own(&mut self, folder: &Path, holder: &str, busy: impl Fn(&str) -> Error) -> Result<()> {
        let lock = open(&folder.join(RUN))?;
        let ranks = open(&folder.join(RANKS))?;
        if !eventually(ONLOOKERS, folder, || lock.try_lock())?
            || !eventually(STRAGGLERS, folder, || ranks.try_lock())?
        {
            return Err(busy(&holder_named_in(folder)));
        }
        self.files.push(lock);
        let path = self.holder_file.insert(folder.join(HOLDER));
        std::fs::write(&path, holder).writing(path)
    }

    /// Who holds the folder, if anyone does.
    pub fn holder(folder: &Path) -> Result<Option<String>> {
        let path = folder.join(RUN);
        if disk::is_object(folder) {
            return Lease::holder(&path).reading(&path);
        }
        // On NFS, only a shared lock can be had through a descriptor for reading.
        let attempt = File::open(path).map(|lock| lock.try_lock_shared());
        Ok(matches!(attempt, Ok(Err(TryLockError::WouldBlock))).then(|| holder_named_in(folder)))
    }
}

fn holder_named_in(folder: &Path) -> String {
    let named = std::fs::read_to_string(folder.join(HOLDER)).ok();
    named.filter(|name| !name.is_empty()).unwrap_or("starting".to_owned())
}

fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    disk::open_new(path, &options).map_err(disk::with_advice).writing(path)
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
                disk::with_advice(cause)
            ),
        }
    }
}
