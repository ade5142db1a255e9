//! Commits and removals that a rank does not wait for.
//!
//! A commit is a record that makes other files unnecessary. No later commit of the same rank begins
//! before it is in place, and its caller removes those files only after `finish_commit`.

use std::path::Path;

use super::durability::Durability;
use super::operations::REQUESTS_AT_ONCE;
use super::pending::Change;
use super::rank::{self, Changes};
use super::storage::Contents;
use super::storages::storage;
use crate::error::Result;

fn with_changes<T>(work: impl FnOnce(&mut Changes) -> T) -> T {
    rank::with(|rank| work(&mut rank.changes.borrow_mut()))
}

/// Starts to replace a small file atomically.
pub fn commit(path: &Path, contents: Contents, durability: Durability) -> Result<()> {
    finish_commit()?;
    let commit = storage(path).start_replacing(path, contents, durability)?;
    with_changes(|changes| changes.commit = commit);
    Ok(())
}

/// Waits until this rank's last commit is in place.
pub fn finish_commit() -> Result<()> {
    with_changes(|changes| changes.commit.take()).map_or(Ok(()), Change::wait)
}

/// For a run that has failed: a stage that it has finished stays so, and the next run tidies up.
pub fn finish_commit_after_failure() {
    rank::with(|rank| rank.clerk.take()).dismiss();
    // The first error is the one to tell.
    let _ = std::panic::catch_unwind(finish_commit);
}

/// Starts to remove what this run will neither read nor write again.
pub fn remove_later(path: &Path) -> Result<()> {
    let removal = storage(path).start_removal(path)?;
    with_changes(|changes| changes.removals.extend(removal));
    let waiting = with_changes(|changes| changes.removals.len());
    if waiting >= REQUESTS_AT_ONCE { finish_changes() } else { Ok(()) }
}

/// Waits for all of this rank's commits and removals.
pub fn finish_changes() -> Result<()> {
    finish_commit()?;
    with_changes(|changes| std::mem::take(&mut changes.removals))
        .into_iter()
        .try_for_each(Change::wait)
}
