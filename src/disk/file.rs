//! A file that is being written, and hints to the system on how.

use std::fs;
use std::io;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::Advice;

use super::draft::{drafted_in, keep_access};
use super::fault::{self, Operation};
use super::local::{open_new, with_advice};
use crate::error::{InFile, Result};
use crate::meter;

/// Ranks that are threads share the process's descriptors. A new one is the lowest that is free, so
/// its number tells how many are taken.
const HIGHEST_KEPT_DESCRIPTOR: i32 = 256;

pub(super) fn is_spare(file: &fs::File) -> bool {
    file.as_raw_fd() <= HIGHEST_KEPT_DESCRIPTOR
}

/// A local file that is open for writing.
#[must_use = "only `close` tells whether the writes succeeded"]
pub struct File {
    handle: fs::File,
    path: PathBuf,
}

impl File {
    /// Creates the file, or empties it.
    pub fn create(path: &Path) -> Result<Self> {
        meter::count_file();
        let handle = fault::guard(Operation::Create(path), || fs::File::create(path));
        let handle = handle.writing(path)?;
        // Nobody may read a draft who may not read the file that it will replace.
        if let Some(original) = drafted_in(path) {
            keep_access(&original, path, 0o600)?;
        }
        Ok(Self { handle, path: path.to_owned() })
    }

    pub fn reopen(path: &Path) -> Result<Self> {
        let handle = open_new(path, fs::File::options().write(true));
        let handle = handle.map_err(with_advice).writing(path)?;
        Ok(Self { handle, path: path.to_owned() })
    }

    /// A network file system may report only now that a write failed.
    pub fn close(self) -> Result<()> {
        let Self { handle, path } = self;
        let close = || {
            // SAFETY: the descriptor is open, and `into_raw_fd` leaves it no other owner.
            let status = unsafe { libc::close(handle.into_raw_fd()) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        fault::guard(Operation::Close(&path), close).writing(&path)
    }

    /// Writes the start of the file, and closes it.
    pub fn finish_with(self, start: &[u8]) -> Result<()> {
        self.write_at(0, start)?;
        self.close()
    }

    fn descriptor(&self) -> i32 {
        self.handle.as_raw_fd()
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        meter::count_written(bytes.len() as u64);
        let write = |length: usize| self.handle.write_all_at(&bytes[..length], offset);
        fault::guard_write(&self.path, offset, bytes.len(), write).writing(&self.path)
    }

    /// Whether the process has descriptors to spare.
    pub fn may_stay_open(&self) -> bool {
        is_spare(&self.handle)
    }

    /// Makes an empty file `bytes` zeros long. Claims its space where the file system can, which
    /// makes writing it cheaper.
    pub fn allocate(&self, bytes: u64) -> Result<()> {
        let _ = rustix::fs::fallocate(&self.handle, rustix::fs::FallocateFlags::empty(), 0, bytes);
        self.handle.set_len(bytes).writing(&self.path)
    }

    /// Asks the system to start writing bytes out, so that a later sync finds little to do.
    pub(super) fn start_write_back(&self, bytes: Range<u64>) -> Result<()> {
        self.sync_range(&bytes, libc::SYNC_FILE_RANGE_WRITE).writing(&self.path)
    }

    /// Waits until bytes whose write-back has been started are out, and frees their pages.
    pub(super) fn evict(&self, bytes: Range<u64>) -> Result<()> {
        self.sync_range(&bytes, libc::SYNC_FILE_RANGE_WAIT_BEFORE).writing(&self.path)?;
        if let length @ Some(_) = NonZero::new(bytes.end - bytes.start) {
            let _ = rustix::fs::fadvise(&self.handle, bytes.start, length, Advice::DontNeed);
        }
        Ok(())
    }

    fn sync_range(&self, bytes: &Range<u64>, flags: u32) -> io::Result<()> {
        let offset = bytes.start as _;
        let length = (bytes.end - bytes.start) as _;
        // SAFETY: the call takes no pointers, and the descriptor is open.
        let status = unsafe { libc::sync_file_range(self.descriptor(), offset, length, flags) };
        if status == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) }
    }
}
