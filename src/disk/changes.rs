//! Commits and removals that a rank does not wait for, since each would cost a round trip to a bucket.
//! A file system makes them at once.
//!
//! A commit is a record that makes other files unnecessary. So no later commit or removal of the same
//! rank begins before it is in place.

use std::path::Path;

use super::durability::Durability;
use super::operations::REQUESTS_AT_ONCE;
use super::rank::{self, Changes};
use super::storages::storage;
use crate::error::{InFile, Result};

fn with_changes<T>(work: impl FnOnce(&mut Changes) -> T) -> T {
    rank::with(|rank| work(&mut rank.changes.borrow_mut()))
}

/// Starts to replace a small file atomically.
pub fn commit(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    finish_commit()?;
    let put = storage(path).start_replacing(path, bytes, durability)?;
    with_changes(|changes| changes.commit = put.map(|put| (path.to_owned(), put)));
    Ok(())
}

/// Waits until this rank's last commit is in place.
pub fn finish_commit() -> Result<()> {
    let Some((path, put)) = with_changes(|changes| changes.commit.take()) else { return Ok(()) };
    let held_back = with_changes(|changes| std::mem::take(&mut changes.held_back));
    put.wait().writing(&path)?;
    held_back.iter().try_for_each(|path| remove_later(path))
}

/// For a run that has failed: a stage that it has finished stays so, and the next run tidies up.
pub fn finish_commit_after_failure() {
    with_changes(|changes| changes.held_back.clear());
    // The first error is the one to tell.
    let _ = finish_commit();
}

/// Starts to remove what this run will neither read nor write again.
pub fn remove_later(path: &Path) -> Result<()> {
    if with_changes(|changes| changes.commit.is_some()) {
        with_changes(|changes| changes.held_back.push(path.to_owned()));
    } else if let Some(removal) = storage(path).start_removal(path)? {
        with_changes(|changes| changes.removals.push((path.to_owned(), removal)));
    }
    let waiting = with_changes(|changes| changes.held_back.len() + changes.removals.len());
    if waiting >= REQUESTS_AT_ONCE { finish_changes() } else { Ok(()) }
}

/// Waits for all of this rank's commits and removals.
pub fn finish_changes() -> Result<()> {
    finish_commit()?;
    for (path, removal) in with_changes(|changes| std::mem::take(&mut changes.removals)) {
        removal.wait().writing(&path)?;
    }
    Ok(())
}
