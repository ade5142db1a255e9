//! What a finished stage leaves to be deleted. That must wait until its manifest is in place on every
//! disk, since a run that resumes needs it until then.
//!
//! The ranks do not wait for the manifest. They go on, and delete the leftovers when they meet at the
//! end of the next stage. Only large leftovers go at once, because that stage may need their space.

use std::path::PathBuf;

use super::references::References;
use super::runner::Runner;
use crate::budget::MIB;
use crate::disk;
use crate::error::Result;

/// Leftovers are large above so many bytes a rank. To make that much takes far longer than a commit.
pub const LARGE: u64 = 32 * MIB;

/// One rank's share of the leftovers.
#[derive(Default)]
pub struct Leftovers {
    /// The packs that fall to this rank.
    pub packs: Vec<PathBuf>,
    /// On a keeper: the folders to sweep once all ranks have removed their packs.
    pub folders: Vec<PathBuf>,
    /// It is the same on all ranks.
    pub are_large: bool,
}

impl Leftovers {
    /// Every keeper must have finished its commit.
    pub fn remove_packs(&mut self) -> Result<()> {
        self.packs.drain(..).try_for_each(|pack| disk::remove(&pack))
    }

    /// All ranks of this disk must have removed their packs.
    pub fn sweep_folders(&mut self, runner: &Runner, references: &References) -> Result<()> {
        references.sweep_later(runner.work.path(), &std::mem::take(&mut self.folders))
    }

    /// Waits for the last commit, and deletes them all. All ranks call it.
    pub fn delete(&mut self, runner: &Runner, references: &References) -> Result<()> {
        disk::finish_commit()?;
        runner.comm.barrier()?;
        self.remove_packs()?;
        runner.comm.barrier()?;
        self.sweep_folders(runner, references)?;
        self.are_large = false;
        disk::finish_changes()
    }

    /// Likewise, if their space is worth the wait. A bucket never runs out of space.
    pub fn delete_if_large(&mut self, runner: &Runner, references: &References) -> Result<()> {
        if self.are_large && !disk::properties(runner.work.path()).is_remote {
            self.delete(runner, references)?;
        }
        Ok(())
    }
}
