//! What every kind of storage can do, and the properties in which the kinds differ.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::Upload;
use super::checksum::Checksum;
use super::durability::Durability;
use super::input::Input;
use super::lock::FolderLock;
use super::pending::{Change, Pending};
use super::stamp::{Entry, Stamp};
use crate::error::Result;

/// The ways in which a storage behaves that its users must allow for.
#[derive(Clone, Copy)]
pub struct Properties {
    /// `std::fs` and other programs can use its paths, and its files have modes, inodes and links.
    pub is_posix: bool,
    /// Each operation is a request, which takes long and holds its bytes in memory.
    pub is_remote: bool,
    /// Every host sees the same files, and they outlast any host.
    pub is_global: bool,
    /// A file's stamp stands for its contents, and each read checks it.
    pub has_versions: bool,
    /// What is written may be lost or damaged by a power cut until it is synced.
    pub needs_sync: bool,
    /// A file can grow after it has been written.
    pub can_append: bool,
    /// A write of a run that has died may still arrive.
    pub takes_late_requests: bool,
    /// Removing a folder takes about as long as removing one of its files.
    pub removes_in_bulk: bool,
    /// An output is an upload to its final path, and not a file that is renamed there.
    pub has_uploads: bool,
}

/// The writer of a sparse file.
pub trait WriteAt {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Lets the other ranks read what has been written, and other runs too after
    /// `store_closed_files`. More may follow.
    fn close(&mut self) -> Result<()>;
}

/// Writes the contents of an output from front to back.
pub type WriteContents<'a> = Box<dyn FnOnce(&mut (dyn Write + Send)) -> Result<()> + 'a>;

/// Makes the bytes of a small file, on any thread.
pub type Contents = Box<dyn FnOnce() -> Result<Vec<u8>> + Send>;

/// An output that has been written, and waits to be put in place.
pub struct WrittenOutput {
    pub bytes: u64,
    pub checksum: Checksum,
    pub upload: Option<Upload>,
}

/// A kind of storage. The methods that have a default are those that it may have no need of.
pub trait Storage {
    fn properties(&self) -> Properties;

    /// Returns the one spelling of a whole path, or why it cannot be used.
    fn normalise(&self, path: PathBuf) -> Result<PathBuf, String> {
        Ok(path)
    }

    // Reading files.

    /// Opens a regular file, and tells its length.
    fn open(&self, path: &Path) -> io::Result<(Input, u64)>;

    /// Opens what `create_sparse` has written.
    fn open_sparse(&self, path: &Path) -> io::Result<Input>;

    /// Reads a small file as it is now, from any host that has it.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_own(path)
    }

    /// Reads a small file as it is now. Other hosts are not asked for it.
    fn read_own(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Returns a file's stamp as it is now, although other hosts may just have written to it.
    fn stamp(&self, path: &Path) -> io::Result<Stamp>;

    /// Returns the stamp of the version of a user's file that this rank reads.
    fn source_stamp(&self, path: &Path) -> io::Result<Stamp>;

    /// Hints that the file will be stamped or opened soon.
    fn expect_stamp(&self, _path: &Path) {}

    /// From now on, this rank's reads of the file fail unless it has this stamp. See `has_versions`.
    fn pin(&self, _path: &Path, _stamp: Stamp) {}

    // Looking into folders.

    /// Starts to find out what is at a path, on any host.
    fn find(&self, path: &Path) -> Pending<Option<Entry>>;

    /// Whether anything has this name here, a broken link included.
    fn exists(&self, path: &Path) -> io::Result<bool>;

    /// Returns what a folder holds, in name order; nothing if it is not there.
    fn entries(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;

    /// Returns what a pattern finds below a folder, and what each is if the listing tells.
    fn matching(&self, folder: &Path, pattern: &str) -> io::Result<Vec<(PathBuf, Option<Entry>)>>;

    /// Returns the bytes in a file, or in all files below a folder.
    fn size(&self, path: &Path) -> io::Result<u64>;

    // Writing and removing.

    fn create_sparse(&self, path: Arc<Path>) -> Box<dyn WriteAt>;

    /// Replaces a small file atomically.
    fn replace(&self, path: &Path, bytes: &[u8], durability: Durability) -> Result<()>;

    /// Like `replace`. It returns the change, unless that is complete already.
    fn start_replacing(&self, path: &Path, _: Contents, _: Durability) -> Result<Option<Change>>;

    /// Makes a file's contents, or a folder's entries, durable.
    fn sync(&self, _path: &Path, _: Durability) -> Result<()> {
        Ok(())
    }

    /// Makes the name of `path` durable, and that of each folder above it that a run can have made.
    fn sync_way_to(&self, _path: &Path, _: Durability) -> Result<()> {
        Ok(())
    }

    /// Creates a folder and those above it.
    fn create_folder(&self, _path: &Path, _: Durability) -> Result<()> {
        Ok(())
    }

    /// Creates a folder in one that is durable already.
    fn create_subfolder(&self, _path: &Path, _: Durability) -> Result<()> {
        Ok(())
    }

    /// Removes a file, or a folder with all that it holds, if it is there.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Like `remove`. It returns the change, unless that is complete already.
    fn start_removal(&self, path: &Path) -> Result<Option<Change>>;

    /// Removes a file if it is there, and leaves a folder of that name alone.
    fn remove_file(&self, path: &Path) -> Result<()>;

    fn remove_empty_folder(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    // Outputs, which nobody sees until they are put in place.

    /// Returns the path to write an output to. That is `draft`, unless the output is an upload.
    fn waiting_path(&self, place: &Path, draft: PathBuf) -> PathBuf;

    /// Returns the size of the parts in which an output of this size is written, if it has parts.
    fn part_bytes(&self, _file_bytes: u64) -> Option<u64> {
        None
    }

    /// Begins an output of `bytes` zeros at its waiting path, which any ranks may then fill.
    fn begin_output(&self, path: &Path, bytes: u64) -> Result<Option<Upload>>;

    /// Writes a whole output at its waiting path.
    fn write_output(&self, path: &Path, _: Durability, _: WriteContents) -> Result<WrittenOutput>;

    /// Makes an output appear at `place`, unless it has. Returns its stamp if that has changed.
    fn put_in_place(
        &self,
        waiting: &Path,
        place: &Path,
        upload: Option<&Upload>,
    ) -> Result<Option<Stamp>>;

    /// Aborts every upload to a path.
    fn abort_uploads(&self, _path: &Path) -> Result<()> {
        Ok(())
    }

    /// Removes the file that says that an output is complete. `draft` is free for the storage's use.
    fn withdraw_marker(&self, marker: &Path, draft: &Path, _: Durability) -> Result<()>;

    /// Writes a marker that was withdrawn with the same `draft`, and returns its stamp.
    fn put_marker(&self, marker: &Path, draft: &Path, bytes: &[u8], _: Durability)
    -> Result<Stamp>;

    // The lock that keeps other runs out of a folder.

    /// Takes the lock, on one rank. The inner error names the run that holds it.
    fn lock(&self, folder: &Path, holder: &str) -> Result<Result<FolderLock, String>>;

    /// Every rank calls this after `lock`. Returns false if another run is in the way.
    fn share_lock(&self, _folder: &Path, _: &mut FolderLock) -> Result<bool> {
        Ok(true)
    }

    /// Gives up the lock, and leaves nothing of it in the folder.
    fn remove_lock(&self, folder: &Path, lock: FolderLock) -> Result<()>;

    /// Names the run that holds the lock, if one does.
    fn lock_holder(&self, folder: &Path) -> Result<Option<String>>;
}
