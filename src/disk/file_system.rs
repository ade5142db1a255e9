//! The file system as a storage. A file that this host lacks is read from another host that has it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::parent;
use super::bucket::Upload;
use super::draft::{draft_of, keep_access};
use super::durability::Durability;
use super::fault::{self, Operation};
use super::file::File;
use super::input::Input;
use super::lock::{self, FolderLock};
use super::pending::{Change, Pending};
use super::remote::RemoteFile;
use super::sink::{Buffering, Sink};
use super::stamp::{Entry, Stamp, is_absence, refresh};
use super::storage::{Contents, Properties, Storage, WriteAt, WriteContents, WrittenOutput};
use super::{local, rank, reclaim};
use crate::error::{InFile, Result};

/// The storage of every plain path.
pub struct FileSystem;

impl Storage for FileSystem {
    fn properties(&self) -> Properties {
        Properties {
            is_posix: true,
            is_remote: false,
            is_global: false,
            has_versions: false,
            needs_sync: true,
            can_append: true,
            takes_late_requests: false,
            removes_in_bulk: false,
            has_uploads: false,
        }
    }

    fn open(&self, path: &Path) -> io::Result<(Input, u64)> {
        match Stamp::of_local(path) {
            Ok(stamp) => Ok((Input::local(fs::File::open(path)?), stamp.bytes)),
            Err(error) => {
                let file = remembered_on_other_host(path, error)?;
                Ok((Input::remote(file.clone()), file.bytes))
            }
        }
    }

    fn open_sparse(&self, path: &Path) -> io::Result<Input> {
        if let Some(file) = rank::remote_file(path) {
            return Ok(Input::remote(file));
        }
        match local::open_new(path, fs::File::options().read(true)) {
            Ok(file) => Ok(Input::local(file)),
            Err(error) => remembered_on_other_host(path, error).map(Input::remote),
        }
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_own(path).or_else(|error| {
            let file = on_other_host(path, error)?;
            Ok(file.origin.fetch(0..file.bytes).wait()?.into())
        })
    }

    fn read_own(&self, path: &Path) -> io::Result<Vec<u8>> {
        Stamp::of_local(path)?;
        fs::read(path)
    }

    fn stamp(&self, path: &Path) -> io::Result<Stamp> {
        refresh(path)?;
        Stamp::of_local(path)
    }

    fn source_stamp(&self, path: &Path) -> io::Result<Stamp> {
        Stamp::of_local(path)
    }

    fn find(&self, path: &Path) -> Pending<Option<Entry>> {
        Pending::ready(match (local::entry(path), rank::peers()) {
            (None, Some(peers)) => peers.entry(path),
            (entry, _) => Ok(entry),
        })
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(path.symlink_metadata().is_ok())
    }

    fn entries(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(entries(folder))
    }

    fn matching(&self, folder: &Path, pattern: &str) -> io::Result<Vec<(PathBuf, Option<Entry>)>> {
        let mut paths = local::matching(folder, pattern)?;
        if let Some(peers) = rank::peers() {
            paths.extend(peers.matching(folder, pattern)?);
        }
        paths.sort();
        paths.dedup();
        Ok(paths.into_iter().map(|path| (path, None)).collect())
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => entries(path).iter().map(|at| self.size(at)).sum(),
            found => Ok(found.map_or(0, |found| found.len())),
        }
    }

    fn create_sparse(&self, path: Arc<Path>) -> Box<dyn WriteAt> {
        Box::new(LocalSparse { path, exists: false, open: None })
    }

    fn replace(&self, path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
        File::create(&draft_of(path))?.finish_with(bytes)?;
        promote_draft(path, durability)
    }

    fn start_replacing(
        &self,
        path: &Path,
        contents: Contents,
        durability: Durability,
    ) -> Result<Option<Change>> {
        // A sync must first wait for this rank's own writes.
        if durability == Durability::Synced {
            return self.replace(path, &contents()?, durability).map(|()| None);
        }
        let path = path.to_owned();
        hand_to_clerk(move || Self.replace(&path, &contents()?, durability))
    }

    fn sync(&self, path: &Path, durability: Durability) -> Result<()> {
        if durability == Durability::Unsynced {
            return Ok(());
        }
        rank::with(|rank| rank.write_back.borrow_mut().finish())?;
        fault::guard(Operation::Sync(path), || fs::File::open(path)?.sync_all()).writing(path)
    }

    fn sync_way_to(&self, path: &Path, durability: Durability) -> Result<()> {
        use rustix::fs::{Access, access};
        let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
        let own_device = device(path);
        for above in path.ancestors().skip(1) {
            if device(above) != own_device
                || access(above, Access::READ_OK | Access::WRITE_OK).is_err()
            {
                break;
            }
            self.sync(above, durability)?;
        }
        Ok(())
    }

    fn create_folder(&self, path: &Path, durability: Durability) -> Result<()> {
        if !path.is_dir() {
            self.create_folder(parent(path), durability)?;
            return self.create_subfolder(path, durability);
        }
        // The folder may stem from a run that did not sync it.
        if durability == Durability::Synced { self.sync_way_to(path, durability) } else { Ok(()) }
    }

    fn create_subfolder(&self, path: &Path, durability: Durability) -> Result<()> {
        // NFS remembers that a name was absent, although another host has made it since.
        let is_there = || path.is_dir() || refresh(parent(path)).is_ok() && path.is_dir();
        match fault::guard(Operation::CreateFolder(path), || fs::create_dir(path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && is_there() => {}
            created => created.writing(path)?,
        }
        self.sync(parent(path), durability)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        match fs::symlink_metadata(path) {
            Err(error) if is_absence(&error) => Ok(()),
            Ok(found) if found.is_dir() => {
                for entry in entries(path) {
                    self.remove(&entry)?;
                }
                self.remove_empty_folder(path).writing(path)
            }
            found => {
                let bytes = found.map_or(0, |found| found.len());
                match fault::guard(Operation::Remove(path), || reclaim::remove_file(path, bytes)) {
                    // Two columns may share a file, and another rank may be quicker.
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                    removed => removed.writing(path),
                }
            }
        }
    }

    fn start_removal(&self, path: &Path) -> Result<Option<Change>> {
        // A file goes at once, since the next may need its space.
        if path.is_file() {
            return self.remove(path).map(|()| None);
        }
        let path = path.to_owned();
        hand_to_clerk(move || Self.remove(&path))
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        if path.is_dir() { Ok(()) } else { self.remove(path) }
    }

    fn remove_empty_folder(&self, path: &Path) -> io::Result<()> {
        fault::guard(Operation::RemoveFolder(path), || fs::remove_dir(path))
    }

    fn waiting_path(&self, _: &Path, draft: PathBuf) -> PathBuf {
        draft
    }

    fn begin_output(&self, path: &Path, bytes: u64) -> Result<Option<Upload>> {
        let file = File::create(path)?;
        file.allocate(bytes)?;
        file.close()?;
        Ok(None)
    }

    fn write_output(
        &self,
        path: &Path,
        durability: Durability,
        write: WriteContents,
    ) -> Result<WrittenOutput> {
        let mut sink = Sink::create(path, Buffering::AMPLE)?;
        write(&mut sink)?;
        let bytes = sink.position();
        Ok(WrittenOutput { bytes, checksum: sink.finish(durability)?, upload: None })
    }

    fn put_in_place(
        &self,
        waiting: &Path,
        place: &Path,
        _: Option<&Upload>,
    ) -> Result<Option<Stamp>> {
        if waiting != place {
            self.create_folder(parent(place), Durability::Unsynced)?;
            rename(waiting, place)?;
        }
        Ok(None)
    }

    fn withdraw_marker(&self, marker: &Path, draft: &Path, durability: Durability) -> Result<()> {
        if marker.is_file() {
            // The draft keeps the marker's mode and group while it is away.
            File::create(draft)?.close()?;
            keep_access(marker, draft, 0o600)?;
        }
        self.remove_file(marker)?;
        self.sync(parent(marker), durability)
    }

    fn put_marker(
        &self,
        marker: &Path,
        draft: &Path,
        bytes: &[u8],
        durability: Durability,
    ) -> Result<Stamp> {
        File::create(draft)?.finish_with(bytes)?;
        promote(draft, marker, durability)?;
        self.stamp(marker).writing(marker)
    }

    fn lock(&self, folder: &Path, holder: &str) -> Result<Result<FolderLock, String>> {
        FolderLock::take_files(folder, holder)
    }

    fn share_lock(&self, folder: &Path, lock: &mut FolderLock) -> Result<bool> {
        lock.share_files(folder)
    }

    fn remove_lock(&self, folder: &Path, mut lock: FolderLock) -> Result<()> {
        if let Some(lease) = lock.lease.take() {
            lease.remove();
        }
        self.remove(&folder.join(lock::RUN))?;
        self.remove(&folder.join(lock::RANKS))
    }

    fn lock_holder(&self, folder: &Path) -> Result<Option<String>> {
        FolderLock::holder_of_files(folder)
    }
}

fn hand_to_clerk(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Option<Change>> {
    rank::with(|rank| rank.clerk.borrow_mut().hand(work)).map(Some)
}

/// Returns what a folder holds, in name order.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(found.map(|entry| entry.path()));
    paths.sort();
    paths
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    keep_access(to, from, 0)?;
    fault::guard(Operation::Rename(from, to), || fs::rename(from, to)).writing(to)
}

fn promote(draft: &Path, place: &Path, durability: Durability) -> Result<()> {
    FileSystem.sync(draft, durability)?;
    rename(draft, place)?;
    FileSystem.sync(parent(place), durability)
}

/// Puts the finished draft of a local file in its place.
pub fn promote_draft(path: &Path, durability: Durability) -> Result<()> {
    promote(&draft_of(path), path, durability)
}

/// Opens a file on another host, if `local_error` says that this host lacks it.
fn on_other_host(path: &Path, local_error: io::Error) -> io::Result<RemoteFile> {
    match rank::peers() {
        Some(peers) if is_absence(&local_error) => peers.open(path)?.ok_or(local_error),
        _ => Err(local_error),
    }
}

fn remembered_on_other_host(path: &Path, local_error: io::Error) -> io::Result<Arc<RemoteFile>> {
    match rank::remote_file(path) {
        Some(file) if is_absence(&local_error) => Ok(file),
        _ => Ok(rank::remember(path, on_other_host(path, local_error)?)),
    }
}

struct LocalSparse {
    path: Arc<Path>,
    exists: bool,
    open: Option<File>,
}

impl WriteAt for LocalSparse {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = match self.open.take() {
            Some(file) => file,
            None if self.exists => File::reopen(&self.path)?,
            None => {
                FileSystem.create_folder(parent(&self.path), Durability::Unsynced)?;
                File::create(&self.path)?
            }
        };
        self.exists = true;
        file.write_at(offset, bytes)?;
        if !file.may_stay_open() {
            return file.close();
        }
        self.open = Some(file);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), File::close)
    }
}
