//! Keeps two runs out of one folder.

use std::path::Path;

use super::disks::Disks;
use super::site::Site;
use crate::comm::Comm;
use crate::disk::{self, Durability, FolderLock};
use crate::error::{Result, ensure, error};

/// One rank's part of the lock that a run holds on a folder.
pub struct Lock(FolderLock);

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
        let storage = disk::storage(folder);
        let name = folder.display();
        let busy =
            |holder: String| error!(Busy, "{what} {name} is in use by another run ({holder})");
        let holder = format!("process {} on {}", std::process::id(), site.host_name(comm.rank()));
        let mut lock = FolderLock::default();
        disks.on_each(comm, || {
            storage.create_folder(folder, durability)?;
            lock = storage.lock(folder, &holder)?.map_err(busy)?;
            Ok(())
        })?;
        let is_shared = storage.share_lock(folder, &mut lock)?;
        ensure!(is_shared, Busy, "{what} {name} is in use by another run");
        // No rank writes before all have their lock.
        comm.barrier()?;
        Ok(Self(lock))
    }

    /// Gives up the lock on `folder`, and leaves nothing of it there.
    pub fn remove(self, folder: &Path) -> Result<()> {
        disk::storage(folder).remove_lock(folder, self.0)
    }

    /// Names the run that holds the folder, if one does.
    pub fn holder(folder: &Path) -> Result<Option<String>> {
        disk::storage(folder).lock_holder(folder)
    }
}
