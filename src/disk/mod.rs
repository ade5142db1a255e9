//! Every write, sync, rename and removal goes through here, so that tests can fail each in turn.

mod fault;
mod sink;

use std::cell::Cell;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{InFile, Result};
use fault::Operation;
pub use sink::{Buffering, Sink};

/// Whether what is written must survive a power cut, or only a kill.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Durability {
    Synced,
    Unsynced,
}

/// What stands for a file's contents where reading them would cost too much.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    pub modified: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        if !found.is_file() {
            // Pipes and devices would block or change, and cannot be read by several ranks.
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self { bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()) })
    }

    pub fn matches(&self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|found| found == *self)
    }
}

thread_local! {
    static READ: Cell<u64> = const { Cell::new(0) };
    static WRITTEN: Cell<u64> = const { Cell::new(0) };
}

/// The bytes that this thread has read and written since it last asked.
pub fn take_traffic() -> (u64, u64) {
    (READ.take(), WRITTEN.take())
}

pub fn count_read(bytes: u64) {
    READ.set(READ.get() + bytes);
}

/// Opens a regular file for reading, and tells its length.
pub fn open(path: &Path) -> Result<(fs::File, u64)> {
    let bytes = Stamp::of(path).reading(path)?.bytes;
    Ok((fs::File::open(path).reading(path)?, bytes))
}

/// Reads exactly `bytes` bytes from `offset`.
pub fn read_at(file: &fs::File, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
    count_read(bytes as u64);
    let mut read = Vec::with_capacity(bytes);
    while read.len() < bytes {
        let position = offset + read.len() as u64;
        let fill = || rustix::io::pread(file, rustix::buffer::spare_capacity(&mut read), position);
        if rustix::io::retry_on_intr(fill)? == 0 {
            return Err(io::Error::other(format!("the file ends early, at byte {position}")));
        }
    }
    read.truncate(bytes);
    Ok(read)
}

/// The CRC-32 of `bytes` bytes from `offset`.
pub fn checksum(path: &Path, offset: u64, bytes: u64) -> io::Result<u32> {
    const STEP: u64 = 1 << 18;
    let (file, mut crc) = (fs::File::open(path)?, crc32fast::Hasher::new());
    for done in (0..bytes).step_by(STEP as usize) {
        crc.update(&read_at(&file, offset + done, (bytes - done).min(STEP) as usize)?);
    }
    Ok(crc.finalize())
}

/// A file that is open for writing.
pub struct File {
    handle: fs::File,
    path: PathBuf,
}

impl File {
    /// Creates the file, or empties it.
    pub fn create(path: &Path) -> Result<Self> {
        let handle = fault::guard(Operation::Create(path), || fs::File::create(path));
        Ok(Self { handle: handle.writing(path)?, path: path.to_owned() })
    }

    pub fn reopen(path: &Path) -> Result<Self> {
        let handle = fs::File::options().write(true).open(path).writing(path)?;
        Ok(Self { handle, path: path.to_owned() })
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        WRITTEN.set(WRITTEN.get() + bytes.len() as u64);
        let write = |length: usize| self.handle.write_all_at(&bytes[..length], offset);
        fault::guard_write(&self.path, offset, bytes.len(), write).writing(&self.path)
    }

    /// Makes an empty file `bytes` zeros long. Claims its space where the file system can, which
    /// makes writing it cheaper.
    pub fn allocate(&self, bytes: u64) -> Result<()> {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fallocate(&self.handle, rustix::fs::FallocateFlags::empty(), 0, bytes);
        self.handle.set_len(bytes).writing(&self.path)
    }

    /// Asks the system to start writing the file out, so that a later sync finds little to do.
    pub fn start_write_back(&self, durability: Durability) {
        if durability == Durability::Synced {
            self.start_range_write_back(0, 0);
        }
    }

    /// No bytes stand for all to the end.
    fn start_range_write_back(&self, offset: u64, bytes: u64) {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointers, and the descriptor is open. It is only a hint: the
        // sync that follows reports any error.
        unsafe {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.handle);
            libc::sync_file_range(descriptor, offset as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE);
        }
    }
}

/// Makes a file's contents, or a folder's entries, durable.
pub fn sync(path: &Path, durability: Durability) -> Result<()> {
    if durability == Durability::Unsynced {
        return Ok(());
    }
    fault::guard(Operation::Sync(path), || fs::File::open(path)?.sync_all()).writing(path)
}

/// Syncs many paths side by side, which lets the file system share its commits among them.
pub fn sync_all(paths: &[PathBuf], durability: Durability) -> Result<()> {
    const SIDE_BY_SIDE: usize = 16;
    let sync_each = |paths: &[PathBuf]| paths.iter().try_for_each(|path| sync(path, durability));
    if paths.len() < SIDE_BY_SIDE || durability == Durability::Unsynced {
        return sync_each(paths);
    }
    std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(SIDE_BY_SIDE));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || sync_each(share))).collect();
        let mut results = threads.into_iter().map(|thread| thread.join());
        results.try_for_each(|result| result.unwrap_or_else(|p| std::panic::resume_unwind(p)))
    })
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Creates a folder and those above it.
pub fn create_folder(path: &Path, durability: Durability) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_folder(parent(path), durability)?;
    match fault::guard(Operation::CreateFolder(path), || fs::create_dir(path)) {
        Err(_) if path.is_dir() => Ok(()),
        created => created.writing(path).and_then(|()| sync(parent(path), durability)),
    }
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fault::guard(Operation::Rename(from, to), || fs::rename(from, to)).writing(to)
}

/// Removes a file, or a folder with all that it holds, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        Ok(found) if found.is_dir() => {
            entries(path).iter().try_for_each(|entry| remove(entry))?;
            remove_empty_folder(path).writing(path)
        }
        _ => match fault::guard(Operation::Remove(path), || fs::remove_file(path)) {
            // Two columns may share a file, and another rank may be quicker.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.writing(path),
        },
    }
}

pub fn remove_empty_folder(path: &Path) -> io::Result<()> {
    fault::guard(Operation::RemoveFolder(path), || fs::remove_dir(path))
}

/// What a folder holds, in name order; nothing if it cannot be listed.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The bytes in a file, or in all files below a folder.
pub fn size(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => entries(path).iter().map(|entry| size(entry)).sum(),
        found => found.map_or(0, |found| found.len()),
    }
}

/// Where a file is written before it is renamed to `path`.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.shuffle-draft"))
}

/// Puts a finished draft in the place of `path`.
pub fn promote_draft(path: &Path, durability: Durability) -> Result<()> {
    sync(&draft_of(path), durability)?;
    rename(&draft_of(path), path)?;
    sync(parent(path), durability)
}

/// Replaces a small file at one stroke.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    File::create(&draft_of(path))?.write_at(0, bytes)?;
    promote_draft(path, durability)
}
