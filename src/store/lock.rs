//! Keeps two runs out of one folder.
//!
//! In a bucket the lock is a lease. On a file system the locks are the kernel's, so they end with their
//! process however it ends. Some hold on one host only, so a lease there keeps out runs on other hosts.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Disks, Site};
use crate::comm::Comm;
use crate::disk::{self, Durability, Lease, LeaseFile, LeaseObject};
use crate::error::{Error, InFile, Result, bail, ensure, error};

/// The lock of the rank that keeps the disk.
const RUN: &str = "shuffle.lock";

/// Every rank shares this one, because ranks of a killed run can outlive their keeper.
const RANKS: &str = "shuffle-ranks.lock";

/// The lease, which also says who holds the locks. On SMB, nobody else could read it from a locked file.
const HOLDER: &str = "shuffle-holder";

/// How long stragglers get to die, and someone who only looks at the lock to let go of it.
const STRAGGLERS: Duration = Duration::from_secs(5);
const ONLOOKERS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Lock {
    /// On a keeper. It ends before the files are unlocked.
    lease: Option<Lease>,
    files: Vec<File>,
}

impl Lock {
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
                let taken = Lease::take(LeaseObject::new(&folder.join(RUN)), &holder);
                let taken = taken.writing(folder)?;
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
        // No rank writes before all have their lock.
        comm.barrier()?;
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
        let path = folder.join(HOLDER);
        let taken = LeaseFile::new(&path, &folder.join(RUN)).and_then(|at| Lease::take(at, holder));
        self.lease = Some(taken.writing(&path)?.map_err(|other| busy(&other))?);
        Ok(())
    }

    /// Gives up the lock on `folder`, and leaves nothing of it there.
    pub fn remove(mut self, folder: &Path) -> Result<()> {
        if let Some(lease) = self.lease.take() {
            lease.remove();
        }
        if disk::is_object(folder) {
            return Ok(());
        }
        [RUN, RANKS].iter().try_for_each(|name| disk::remove(&folder.join(name)))
    }

    /// Who holds the folder, if anyone does.
    pub fn holder(folder: &Path) -> Result<Option<String>> {
        let path = folder.join(RUN);
        if disk::is_object(folder) {
            return Lease::holder(&LeaseObject::new(&path)).reading(&path);
        }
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
