//! The buckets of any object store as a storage.
//!
//! A bucket has no folders to make and nothing to sync: a prefix stands for a folder.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::bucket::{self, LeaseObject, StreamedUpload, Upload};
use super::durability::Durability;
use super::input::Input;
use super::lease::Lease;
use super::lock::{self, FolderLock};
use super::pending::{Change, Pending};
use super::rank;
use super::read_ahead::LEAST_REQUEST;
use super::remote::{Origin, RemoteFile};
use super::sparse_objects::{self, CachingWriter};
use super::stamp::{Entry, Stamp};
use super::storage::{Contents, Properties, Storage, WriteAt, WriteContents, WrittenOutput};
use crate::error::{InFile, Result};

/// The storage of every path whose scheme is that of a `Service`.
pub struct ObjectStorage;

impl Storage for ObjectStorage {
    fn properties(&self) -> Properties {
        Properties {
            is_posix: false,
            is_remote: true,
            is_global: true,
            has_versions: true,
            needs_sync: false,
            can_append: false,
            takes_late_requests: true,
            removes_in_bulk: true,
            has_uploads: true,
        }
    }

    fn normalise(&self, path: PathBuf) -> Result<PathBuf, String> {
        bucket::normalise(&path)
    }

    fn open(&self, path: &Path) -> io::Result<(Input, u64)> {
        let file = open_with_start(path)?;
        Ok((Input::remote(file.clone()), file.bytes))
    }

    fn open_sparse(&self, path: &Path) -> io::Result<Input> {
        if let Some(file) = rank::remote_file(path) {
            return Ok(Input::remote(file));
        }
        Ok(Input::remote(rank::remember(path, sparse_objects::open(path)?)))
    }

    fn read_own(&self, path: &Path) -> io::Result<Vec<u8>> {
        bucket::read(path).map(Vec::from)
    }

    fn stamp(&self, path: &Path) -> io::Result<Stamp> {
        bucket::stamp(path).wait()
    }

    fn source_stamp(&self, path: &Path) -> io::Result<Stamp> {
        open_object(path)?.origin.stamp().ok_or_else(|| io::Error::other("not a regular file"))
    }

    fn expect_stamp(&self, path: &Path) {
        if rank::remote_file(path).is_none() {
            rank::with(|rank| {
                let stamps = &mut rank.remote_files.borrow_mut().requested_stamps;
                stamps.entry(path.to_owned()).or_insert_with(|| bucket::stamp(path));
            });
        }
    }

    fn pin(&self, path: &Path, stamp: Stamp) {
        if rank::remote_file(path).is_none_or(|file| file.origin.stamp() != Some(stamp)) {
            remember_version(path, stamp);
        }
    }

    fn find(&self, path: &Path) -> Pending<Option<Entry>> {
        bucket::entry(path)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(bucket::entry(path).wait()?.is_some())
    }

    fn entries(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(bucket::entries(folder)?.into_keys().collect())
    }

    fn matching(&self, folder: &Path, pattern: &str) -> io::Result<Vec<(PathBuf, Option<Entry>)>> {
        let found = bucket::matching(folder, pattern)?;
        Ok(found.into_iter().map(|(path, entry)| (path, Some(entry))).collect())
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        bucket::size(path)
    }

    fn create_sparse(&self, path: Arc<Path>) -> Box<dyn WriteAt> {
        Box::new(CachingWriter::new(path))
    }

    fn replace(&self, path: &Path, bytes: &[u8], _: Durability) -> Result<()> {
        bucket::put(path, bytes.to_vec()).wait().writing(path)
    }

    fn start_replacing(
        &self,
        path: &Path,
        contents: Contents,
        _: Durability,
    ) -> Result<Option<Change>> {
        Ok(Some(Change::by_request(bucket::put(path, contents()?), path)))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        start_removal(path).wait().writing(path)
    }

    fn start_removal(&self, path: &Path) -> Result<Option<Change>> {
        Ok(Some(Change::by_request(start_removal(path), path)))
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        bucket::remove(path).writing(path)
    }

    fn waiting_path(&self, place: &Path, _: PathBuf) -> PathBuf {
        place.to_owned()
    }

    fn part_bytes(&self, file_bytes: u64) -> Option<u64> {
        Some(bucket::part_bytes(file_bytes))
    }

    fn begin_output(&self, path: &Path, _: u64) -> Result<Option<Upload>> {
        Upload::begin(path).map(Some).writing(path)
    }

    fn write_output(
        &self,
        path: &Path,
        _: Durability,
        write: WriteContents,
    ) -> Result<WrittenOutput> {
        let mut upload = StreamedUpload::begin(path, rank::transfer_allowance()).writing(path)?;
        write(&mut upload)?;
        let (upload, bytes, checksum) = upload.finish().writing(path)?;
        Ok(WrittenOutput { bytes, checksum, upload: Some(upload) })
    }

    fn put_in_place(
        &self,
        _: &Path,
        place: &Path,
        upload: Option<&Upload>,
    ) -> Result<Option<Stamp>> {
        upload.map(|upload| upload.complete(place).writing(place)).transpose()
    }

    fn abort_uploads(&self, path: &Path) -> Result<()> {
        Upload::abort_all(path).writing(path)
    }

    fn withdraw_marker(&self, marker: &Path, _: &Path, _: Durability) -> Result<()> {
        self.remove_file(marker)
    }

    fn put_marker(&self, marker: &Path, _: &Path, bytes: &[u8], _: Durability) -> Result<Stamp> {
        bucket::put_marker(marker, bytes).writing(marker)
    }

    fn lock(&self, folder: &Path, holder: &str) -> Result<Result<FolderLock, String>> {
        let taken = Lease::take(LeaseObject::new(&folder.join(lock::RUN)), holder);
        Ok(taken.writing(folder)?.map(FolderLock::of_lease))
    }

    fn remove_lock(&self, _: &Path, lock: FolderLock) -> Result<()> {
        if let Some(lease) = lock.lease {
            lease.remove();
        }
        Ok(())
    }

    fn lock_holder(&self, folder: &Path) -> Result<Option<String>> {
        let path = folder.join(lock::RUN);
        Lease::holder(&LeaseObject::new(&path)).reading(&path)
    }
}

fn start_removal(path: &Path) -> Pending<()> {
    sparse_objects::forget_below(path);
    bucket::remove_all(path)
}

/// One version of an object.
struct Version {
    path: PathBuf,
    stamp: Stamp,
}

impl Origin for Version {
    fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes> {
        bucket::read_range(&self.path, bytes, self.stamp)
    }

    fn stamp(&self) -> Option<Stamp> {
        Some(self.stamp)
    }
}

fn remember_version(path: &Path, stamp: Stamp) -> Arc<RemoteFile> {
    rank::remember(path, RemoteFile::new(stamp.bytes, Version { path: path.to_owned(), stamp }))
}

fn open_object(path: &Path) -> io::Result<Arc<RemoteFile>> {
    if let Some(file) = rank::remote_file(path) {
        return Ok(file);
    }
    let requested = rank::with(|rank| rank.remote_files.borrow_mut().requested_stamps.remove(path));
    Ok(remember_version(path, requested.unwrap_or_else(|| bucket::stamp(path)).wait()?))
}

/// Like `open_object`. If that takes a request, the object's first bytes come with its stamp.
fn open_with_start(path: &Path) -> io::Result<Arc<RemoteFile>> {
    if rank::with(|rank| rank.remote_files.borrow().knows(path)) {
        return open_object(path);
    }
    let (stamp, start) = bucket::read_start(path, LEAST_REQUEST).wait()?;
    let file = remember_version(path, stamp);
    rank::with(|rank| rank.read_ahead.borrow_mut().keep_start(&file, start));
    Ok(file)
}
