//! Keeps two runs out of one folder, and proves that all ranks see the same folder.
//!
//! The locks are the kernel's, so they end with their process however it ends.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use crate::comm::Comm;
use crate::disk::{self, Durability};
use crate::error::{InFile, Result, bail, ensure};

/// Rank 0's lock, which also says who holds it.
const OWNER: &str = "shuffle.lock";

/// Every rank shares this one, because ranks of a killed run can outlive their rank 0.
const RANKS: &str = "shuffle-ranks.lock";

/// How long stragglers get to die, and a network file system to show a new file.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Lock {
    /// On rank 0.
    owner: Option<File>,
    _ranks: File,
}

impl Drop for Lock {
    /// Without its holder's name, an output folder is the same after every run.
    fn drop(&mut self) {
        let _ = self.owner.as_ref().map(|owner| owner.set_len(0));
    }
}

impl Lock {
    pub const FILES: [&str; 2] = [OWNER, RANKS];

    /// `what` names the folder in messages.
    pub fn acquire(comm: &Comm, folder: &Path, what: &str, durability: Durability) -> Result<Self> {
        let (mut held, name) = (None, folder.display());
        let hosts = comm.host_names()?;
        let token = comm.on_root(|| {
            disk::create_folder(folder, durability)?;
            let (owner, ranks) = (open(&folder.join(OWNER))?, open(&folder.join(RANKS))?);
            if !took(owner.try_lock(), folder)? || !eventually(|| took(ranks.try_lock(), folder))? {
                let holder = std::fs::read_to_string(folder.join(OWNER)).unwrap_or_default();
                bail!(
                    Busy,
                    "{what} {name} is in use by another run ({})",
                    holder.lines().next().unwrap_or("starting")
                );
            }
            let token = format!(
                "process {} on {}\n{:?}\n",
                std::process::id(),
                hosts[0],
                SystemTime::now()
            );
            let written = owner.set_len(0).and_then(|()| owner.write_all_at(token.as_bytes(), 0));
            // Other hosts see the token only once it has left this one's cache.
            let alone = hosts.iter().all(|host| *host == hosts[0]);
            written
                .and_then(|()| if alone { Ok(()) } else { owner.sync_data() })
                .writing(&folder.join(OWNER))?;
            held = Some(owner);
            Ok(token)
        })?;
        let shared = eventually(|| {
            Ok(std::fs::read_to_string(folder.join(OWNER)).is_ok_and(|seen| seen == token))
        })?;
        let (rank, host) = (comm.rank(), &hosts[comm.rank()]);
        ensure!(
            shared,
            Environment,
            "{what} {name} is not on a file system that all ranks share: rank {rank} on {host} \
             does not see what rank 0 wrote there"
        );
        let ranks = open(&folder.join(RANKS))?;
        ensure!(
            eventually(|| took(ranks.try_lock_shared(), folder))?,
            Busy,
            "{what} {name} is in use by another run"
        );
        comm.barrier()?;
        Ok(Self { owner: held, _ranks: ranks })
    }

    /// Who holds the folder, if anyone does. A run that starts meanwhile only waits a moment.
    pub fn holder(folder: &Path) -> Option<String> {
        let held = matches!(
            File::open(folder.join(RANKS)).ok()?.try_lock(),
            Err(TryLockError::WouldBlock)
        );
        let token = std::fs::read_to_string(folder.join(OWNER)).ok().filter(|_| held)?;
        token.lines().next().map(str::to_owned)
    }
}

fn open(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).writing(path)
}

fn took(attempt: Result<(), TryLockError>, folder: &Path) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => {
            bail!(
                Environment,
                "cannot lock {}: {cause}; it must be on a file system with `flock`",
                folder.display()
            )
        }
    }
}

fn eventually(mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > PATIENCE {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(true)
}
