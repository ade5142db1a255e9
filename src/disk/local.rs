//! Reading this host's own files, for itself or for another.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::stamp::{Entry, is_absence, refresh};

/// Reads exactly `bytes` bytes from `offset`.
pub fn read_at(file: &fs::File, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
    let mut read = Vec::with_capacity(bytes);
    while read.len() < bytes {
        let position = offset + read.len() as u64;
        let fill = || rustix::io::pread(file, rustix::buffer::spare_capacity(&mut read), position);
        if rustix::io::retry_on_intr(fill)? == 0 {
            return Err(ends_early(position));
        }
    }
    read.truncate(bytes);
    Ok(read)
}

pub fn ends_early(position: u64) -> io::Error {
    io::Error::other(format!("the file ends early, at byte {position}"))
}

/// Opens a file that another host may have made a moment ago.
pub fn open_new(path: &Path, options: &fs::OpenOptions) -> io::Result<fs::File> {
    options.open(path).or_else(|error| {
        if !is_absence(&error) {
            return Err(error);
        }
        // The file, its folder or its stage's folder may be remembered as absent.
        let above = Vec::from_iter(path.ancestors().skip(1).take(3));
        above.into_iter().rev().for_each(|folder| drop(refresh(folder)));
        options.open(path)
    })
}

/// Mounts of buckets refuse to rename a file, or to write one twice or out of order.
pub fn with_advice(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EPERM) => io::Error::new(
            error.kind(),
            format!("{error}; if this is a mount of a bucket, give its `s3://` address instead"),
        ),
        _ => error,
    }
}

/// Whether there is a file that another host may have made a moment ago.
pub fn is_there_afresh(path: &Path) -> bool {
    open_new(path, fs::File::options().read(true)).is_ok()
}

/// The CRC-32 of `bytes` bytes from `offset`, which `read` gives in steps.
pub fn checksum(
    offset: u64,
    bytes: u64,
    read: impl Fn(u64, usize) -> io::Result<Vec<u8>>,
) -> io::Result<u32> {
    const STEP: u64 = 1 << 18;
    let mut crc = crc32fast::Hasher::new();
    for done in (0..bytes).step_by(STEP as usize) {
        crc.update(&read(offset + done, (bytes - done).min(STEP) as usize)?);
    }
    Ok(crc.finalize())
}

/// What cannot be looked at counts as absent, and fails when it is opened. The size of a link is
/// its own.
pub fn entry(path: &Path) -> Option<Entry> {
    let found = path.symlink_metadata().ok()?;
    let is_folder =
        if found.is_symlink() { path.metadata().ok()?.is_dir() } else { found.is_dir() };
    Some(if is_folder { Entry::Folder } else { Entry::File { bytes: found.len() } })
}

/// How every pattern is matched: a wildcard matches no `/`, and no dot at the start of a name.
pub const MATCHING: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub fn matching(folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    let paths = glob::glob_with(&pattern, MATCHING).map_err(io::Error::other)?;
    let checked = |path: glob::GlobResult| match path.map_err(io::Error::other)? {
        // Other names can be neither sent to a rank nor put in a key.
        path if path.to_str().is_none() => {
            Err(io::Error::other(format!("{}: the name is not UTF-8", path.display())))
        }
        path => Ok(path),
    };
    paths.map(checked).collect()
}

/// Opens a file or a folder, unless it may lie beyond a network.
pub(super) fn open_if_on_own_device(path: &Path) -> Option<fs::File> {
    /// These are ext4, XFS and Btrfs.
    const LOCAL_FILE_SYSTEMS: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
    let file = fs::File::open(path).ok()?;
    let kind = rustix::fs::fstatfs(&file).ok()?.f_type;
    LOCAL_FILE_SYSTEMS.contains(&(kind as u32)).then_some(file)
}
