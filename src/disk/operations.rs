//! Shorthands for the methods of `Storage`, and operations on many paths at once.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use super::durability::Durability;
use super::input::Input;
use super::rank;
use super::read_ahead::LEAST_REQUEST;
use super::stamp::{Entry, Stamp};
use super::storages::{properties, storage};
use crate::error::{Error, InFile, Kind, Result};
use crate::meter;

const SYNCS_AT_ONCE: usize = 16;
pub const REQUESTS_AT_ONCE: usize = 64;

impl Input {
    /// Opens a regular file, and tells its length.
    pub fn open(path: &Path) -> io::Result<(Self, u64)> {
        storage(path).open(path)
    }
}

/// Opens a user's regular file, and tells its length.
pub fn open(path: &Path) -> Result<(Input, u64)> {
    match Input::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(absent_input(path, cause)),
        opened => opened.reading(path),
    }
}

/// Returns the error for input that is not there.
pub fn absent_input(path: &Path, cause: impl Display) -> Error {
    let kind = if properties(path).is_global { Kind::Input } else { Kind::AbsentOnHost };
    Error::new(kind, format!("{}: {cause}", path.display()))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    storage(path).read(path)
}

pub fn read_own(path: &Path) -> io::Result<Vec<u8>> {
    storage(path).read_own(path)
}

pub fn stamp(path: &Path) -> io::Result<Stamp> {
    storage(path).stamp(path)
}

pub fn source_stamp(path: &Path) -> io::Result<Stamp> {
    storage(path).source_stamp(path)
}

pub fn expect_stamp(path: &Path) {
    storage(path).expect_stamp(path);
}

/// Hints that the file's header, or its footer, will be read soon.
pub fn expect_header(path: &Path) {
    expect_stamp(path);
    let Some(file) = rank::remote_file(path) else { return };
    let bytes = file.bytes;
    let input = Input::remote(file);
    input.expect(0..LEAST_REQUEST);
    if path.extension().is_some_and(|ending| ending == "parquet") {
        input.expect(bytes.saturating_sub(LEAST_REQUEST)..bytes);
    }
}

pub fn find(path: &Path) -> Result<Option<Entry>> {
    storage(path).find(path).wait().reading(path)
}

/// Returns what is at each of the paths.
pub fn find_each(paths: &[PathBuf]) -> Result<Vec<Option<Entry>>> {
    look_at(paths).map(|(path, found)| found.reading(path)).collect()
}

/// Like `find_each`, but what a bucket's policy hides counts as absent, as it does on a disk.
pub fn find_visible(paths: &[PathBuf]) -> Result<Vec<Option<Entry>>> {
    let visible = |(path, found): (&PathBuf, io::Result<_>)| match found {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        found => found.reading(path),
    };
    look_at(paths).map(visible).collect()
}

fn look_at(paths: &[PathBuf]) -> impl Iterator<Item = (&PathBuf, io::Result<Option<Entry>>)> {
    let requests = Vec::from_iter(paths.iter().map(|path| storage(path).find(path)));
    paths.iter().zip(requests).map(|(path, request)| (path, request.wait()))
}

/// Whether this rank reads an object at this path. Knowing that saves a request.
fn is_open_object(path: &Path) -> bool {
    rank::remote_file(path).is_some_and(|file| file.origin.stamp().is_some())
}

pub fn is_folder(path: &Path) -> Result<bool> {
    Ok(!is_open_object(path) && find(path)? == Some(Entry::Folder))
}

/// Whether there is a file to be opened at a path.
pub fn is_file(path: &Path) -> Result<bool> {
    Ok(is_open_object(path) || matches!(find(path)?, Some(Entry::File { .. })))
}

pub fn exists(path: &Path) -> Result<bool> {
    storage(path).exists(path).reading(path)
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    storage(folder).entries(folder).reading(folder)
}

pub fn matching(folder: &Path, pattern: &str) -> Result<Vec<(PathBuf, Option<Entry>)>> {
    storage(folder).matching(folder, pattern).reading(folder)
}

pub fn size(path: &Path) -> Result<u64> {
    storage(path).size(path).reading(path)
}

pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    storage(path).replace(path, bytes, durability)
}

pub fn sync(path: &Path, durability: Durability) -> Result<()> {
    storage(path).sync(path, durability)
}

/// Syncs many paths side by side, which lets the file system share its commits among them.
pub fn sync_all(paths: &[PathBuf], durability: Durability) -> Result<()> {
    if durability == Durability::Unsynced {
        return Ok(());
    }
    rank::with(|rank| rank.write_back.borrow_mut().finish())?;
    let threads = if paths.len() >= SYNCS_AT_ONCE { SYNCS_AT_ONCE } else { 1 };
    side_by_side(paths, threads, |path| sync(path, durability)).map(drop)
}

pub fn sync_way_to(path: &Path, durability: Durability) -> Result<()> {
    storage(path).sync_way_to(path, durability)
}

pub fn create_folder(path: &Path, durability: Durability) -> Result<()> {
    storage(path).create_folder(path, durability)
}

pub fn create_subfolder(path: &Path, durability: Durability) -> Result<()> {
    storage(path).create_subfolder(path, durability)
}

pub fn remove(path: &Path) -> Result<()> {
    storage(path).remove(path)
}

pub fn remove_file(path: &Path) -> Result<()> {
    storage(path).remove_file(path)
}

pub fn remove_empty_folder(path: &Path) -> io::Result<()> {
    storage(path).remove_empty_folder(path)
}

/// Returns the further memory that transfers need for an output in `folder` that is so large that
/// its parts are too.
pub fn memory_for_parts(folder: &Path, file_bytes: u64) -> u64 {
    let part_bytes = |bytes| storage(folder).part_bytes(bytes).unwrap_or(0);
    3 * (part_bytes(file_bytes) - part_bytes(0))
}

/// Does small jobs in a folder. They run side by side where each would wait for its requests.
pub fn each_in<I: Sync, T: Send>(
    folder: &Path,
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    side_by_side(items, if properties(folder).is_remote { REQUESTS_AT_ONCE } else { 1 }, work)
}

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
