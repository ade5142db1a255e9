//! Keeping folders: syncing, making, listing and removing, on this host's disk or in a bucket.
//!
//! A bucket has no folders to make and nothing to sync: a prefix stands for a folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::fault::{self, Operation};
use super::{Durability, File, Stamp, bucket, is_absence, is_object, keep_access, parent, refresh};
use crate::error::{InFile, Result};
use crate::meter;

/// Makes a file's contents, or a folder's entries, durable.
pub fn sync(path: &Path, durability: Durability) -> Result<()> {
    if durability == Durability::Unsynced || is_object(path) {
        return Ok(());
    }
    super::behind::finish()?;
    fault::guard(Operation::Sync(path), || fs::File::open(path)?.sync_all()).writing(path)
}

/// Syncs many paths side by side, which lets the file system share its commits among them.
pub fn sync_all(paths: &[PathBuf], durability: Durability) -> Result<()> {
    if durability == Durability::Synced {
        super::behind::finish()?;
    }
    let are_many = paths.len() >= SYNCS_AT_ONCE && durability == Durability::Synced;
    side_by_side(paths, if are_many { SYNCS_AT_ONCE } else { 1 }, |path| sync(path, durability))
        .map(drop)
}

/// Does small jobs in a folder. In a bucket they run side by side, since each waits for its requests.
pub fn each_in<I: Sync, T: Send>(
    folder: &Path,
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    side_by_side(items, if is_object(folder) { REQUESTS_AT_ONCE } else { 1 }, work)
}

const SYNCS_AT_ONCE: usize = 16;
const REQUESTS_AT_ONCE: usize = 64;

fn side_by_side<I: Sync, T: Send>(
    items: &[I],
    threads: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let each = |share: &[I]| share.iter().map(&work).collect::<Result<Vec<_>>>();
    if threads.min(items.len()) <= 1 {
        return each(items);
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads));
        let start = |share| scope.spawn(move || (each(share), meter::cpu_time()));
        let mut all = Vec::new();
        for thread in Vec::from_iter(shares.map(start)) {
            let (results, time) = thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p));
            meter::count_help(time);
            all.extend(results?);
        }
        Ok(all)
    })
}

/// Makes the name of `path` durable, and that of each folder above it that a run can have made.
pub fn sync_way_to(path: &Path, durability: Durability) -> Result<()> {
    use rustix::fs::{Access, access};
    if is_object(path) {
        return Ok(());
    }
    let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
    let own_device = device(path);
    let can_be_ours = |above: &&Path| {
        device(above) == own_device && access(*above, Access::READ_OK | Access::WRITE_OK).is_ok()
    };
    path.ancestors().skip(1).take_while(can_be_ours).try_for_each(|above| sync(above, durability))
}

/// Creates a folder and those above it. One that is there may stem from a run that did not sync it.
pub fn create_folder(path: &Path, durability: Durability) -> Result<()> {
    if is_object(path) || path.is_dir() {
        return if durability == Durability::Synced {
            sync_way_to(path, durability)
        } else {
            Ok(())
        };
    }
    create_folder(parent(path), durability)?;
    create_subfolder(path, durability)
}

/// Creates a folder in one that is durable already.
pub fn create_subfolder(path: &Path, durability: Durability) -> Result<()> {
    if is_object(path) {
        return Ok(());
    }
    // NFS remembers that a name was absent, although another host has made it since.
    let is_there = || path.is_dir() || refresh(parent(path)).is_ok() && path.is_dir();
    match fault::guard(Operation::CreateFolder(path), || fs::create_dir(path)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && is_there() => {}
        created => created.writing(path)?,
    }
    sync(parent(path), durability)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    keep_access(to, from, 0)?;
    fault::guard(Operation::Rename(from, to), || fs::rename(from, to)).writing(to)
}

/// Removes a file, or a folder with all that it holds, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    if is_object(path) {
        return bucket::remove_all(path).writing(path);
    }
    match fs::symlink_metadata(path) {
        Err(error) if is_absence(&error) => Ok(()),
        Ok(found) if found.is_dir() => {
            entries(path)?.iter().try_for_each(|entry| remove(entry))?;
            remove_empty_folder(path).writing(path)
        }
        _ => match fault::guard(Operation::Remove(path), || fs::remove_file(path)) {
            // Two columns may share a file, and another rank may be quicker.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.writing(path),
        },
    }
}

/// Removes a file if it is there, and leaves a folder of that name alone.
pub fn remove_file(path: &Path) -> Result<()> {
    match is_object(path) {
        true => bucket::remove(path).writing(path),
        false if path.is_dir() => Ok(()),
        false => remove(path),
    }
}

pub fn remove_empty_folder(path: &Path) -> io::Result<()> {
    if is_object(path) {
        return Ok(());
    }
    fault::guard(Operation::RemoveFolder(path), || fs::remove_dir(path))
}

/// Whether anything has this name, a broken link included.
pub fn exists(path: &Path) -> Result<bool> {
    match is_object(path) {
        true => Ok(bucket::entry(path).wait().reading(path)?.is_some()),
        false => Ok(path.symlink_metadata().is_ok()),
    }
}

/// What a folder holds, in name order; nothing if it is not there.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = match is_object(folder) {
        true => bucket::entries(folder).reading(folder)?.into_keys().collect(),
        false => fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()).collect(),
    };
    paths.sort();
    Ok(paths)
}

/// The bytes in a file, or in all files below a folder.
pub fn size(path: &Path) -> Result<u64> {
    if is_object(path) {
        return bucket::size(path).reading(path);
    }
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => entries(path)?.iter().map(|entry| size(entry)).sum(),
        found => Ok(found.map_or(0, |found| found.len())),
    }
}

/// The stamp of a file as it is now, although other hosts may just have written to it.
pub fn stamp(path: &Path) -> io::Result<Stamp> {
    match is_object(path) {
        true => bucket::stamp(path).wait(),
        false => refresh(path).and_then(|()| Stamp::of_local(path)),
    }
}

/// The whole of a small file as it is now. Other hosts are not asked for it.
pub fn read_own(path: &Path) -> io::Result<Vec<u8>> {
    match is_object(path) {
        true => bucket::read(path).map(Vec::from),
        false => Stamp::of_local(path).and_then(|_| fs::read(path)),
    }
}

/// Where a file is written before it is renamed to `path`.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.shuffle-draft"))
}

/// The file that `path` is the draft of, if it is one.
pub(super) fn drafted_in(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?.strip_prefix('.')?.strip_suffix(".shuffle-draft")?;
    Some(path.with_file_name(name))
}

/// Puts a finished draft in the place of `path`.
pub fn promote_draft(path: &Path, durability: Durability) -> Result<()> {
    sync(&draft_of(path), durability)?;
    rename(&draft_of(path), path)?;
    sync(parent(path), durability)
}

/// Writes the object that says that an output in a bucket is complete.
pub fn put_marker(path: &Path, bytes: &[u8]) -> Result<()> {
    bucket::put_marker(path, bytes).writing(path)
}

/// Replaces a small file at one stroke.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    if is_object(path) {
        return bucket::put(path, bytes.to_vec()).writing(path);
    }
    File::create(&draft_of(path))?.finish_with(bytes)?;
    promote_draft(path, durability)
}
