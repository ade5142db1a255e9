//! Every write, close, sync, rename and removal goes through here, so that tests can fail each in turn.

mod checksum;
mod fault;
mod file;
mod sink;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{InFile, Result};
use crate::meter;
pub use crate::meter::count_read;
pub use checksum::Checksum;
use fault::Operation;
pub use file::File;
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
        Ok(Self::from(&found))
    }

    /// For a file that other hosts may just have written to.
    pub fn afresh(path: &Path) -> io::Result<Self> {
        refresh(path)?;
        Self::of(path)
    }

    pub fn matches(&self, path: &Path) -> bool {
        Self::afresh(path).is_ok_and(|found| found == *self)
    }
}

/// Asks the file's server for its size and times. An NFS client would keep them for up to a minute.
pub fn refresh(path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    match statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS) {
        // Kernels before 4.11 cannot be asked.
        Ok(_) | Err(rustix::io::Errno::NOSYS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(found: &fs::Metadata) -> Self {
        Self { bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()) }
    }
}

/// Whether an error says that nothing is at a path, and not that it cannot be looked at.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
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
        let start = |share| scope.spawn(move || (sync_each(share), meter::cpu_time()));
        let threads: Vec<_> = shares.map(start).collect();
        threads.into_iter().try_for_each(|thread| {
            let (result, time) = thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p));
            meter::count_help(time);
            result
        })
    })
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name of `path` durable, and that of each folder above it that a run can have made.
pub fn sync_way_to(path: &Path, durability: Durability) -> Result<()> {
    use rustix::fs::{Access, access};
    let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
    let own_device = device(path);
    let can_be_ours = |above: &&Path| {
        device(above) == own_device && access(*above, Access::READ_OK | Access::WRITE_OK).is_ok()
    };
    path.ancestors().skip(1).take_while(can_be_ours).try_for_each(|above| sync(above, durability))
}

/// Creates a folder and those above it. One that is there may stem from a run that did not sync it.
pub fn create_folder(path: &Path, durability: Durability) -> Result<()> {
    if path.is_dir() {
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
    match fault::guard(Operation::CreateFolder(path), || fs::create_dir(path)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => {}
        created => created.writing(path)?,
    }
    sync(parent(path), durability)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fault::guard(Operation::Rename(from, to), || fs::rename(from, to)).writing(to)
}

/// Removes a file, or a folder with all that it holds, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if is_absence(&error) => Ok(()),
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
    File::create(&draft_of(path))?.finish_with(bytes)?;
    promote_draft(path, durability)
}
