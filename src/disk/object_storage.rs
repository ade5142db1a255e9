//! The buckets of any object store as a storage.
//!
//! A bucket has no folders to make and nothing to sync: a prefix stands for a folder.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::bucket::{self, LeaseObject, SparseIndex, SparseWriter, StreamedUpload, Upload};
use super::durability::Durability;
use super::input::Input;
use super::lease::Lease;
use super::lock::{self, FolderLock};
use super::peers::PeerFile;
use super::pending::Pending;
use super::rank;
use super::remote::{Origin, RemoteFile};
use super::sparse_cache::{Description, SparseCache};
use super::stamp::{Entry, Stamp};
use super::storage::{Properties, Storage, WriteAt, WriteContents, WrittenOutput};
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
        let file = open_object(path)?;
        Ok((Input::remote(file.clone()), file.bytes))
    }

    fn open_sparse(&self, path: &Path) -> io::Result<Input> {
        if let Some(file) = rank::remote_file(path) {
            return Ok(Input::remote(file));
        }
        let origin = SparseObjects::open(path)?;
        Ok(Input::remote(rank::remember(path, RemoteFile::new(origin.index.bytes(), origin))))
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
        let writer = SparseWriter::new(rank::transfer_allowance());
        Box::new(CachingWriter { path, writer, cache: own_cache() })
    }

    fn replace(&self, path: &Path, bytes: &[u8], _: Durability) -> Result<()> {
        bucket::put(path, bytes.to_vec()).writing(path)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        own_cache().forget_below(path);
        bucket::remove_all(path).wait().writing(path)
    }

    fn start_removal(&self, path: &Path) -> Result<Option<Pending<()>>> {
        own_cache().forget_below(path);
        Ok(Some(bucket::remove_all(path)))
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

    fn put_marker(&self, marker: &Path, _: &Path, bytes: &[u8], _: Durability) -> Result<()> {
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

fn own_cache() -> SparseCache {
    rank::with(|rank| rank.sparse_cache.clone())
}

/// Writes a sparse file, and puts its objects and its index in the cache.
struct CachingWriter {
    path: Arc<Path>,
    writer: SparseWriter,
    cache: SparseCache,
}

impl WriteAt for CachingWriter {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.writer.write_at(&self.path, offset, bytes).writing(&self.path)?;
        self.cache.insert(&self.path, self.writer.take_objects(), None);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let index = self.writer.close(&self.path).writing(&self.path)?;
        self.cache.insert(&self.path, self.writer.take_objects(), index);
        Ok(())
    }
}

/// A sparse file, whose bytes come from a rank's cache if they are there, and else from the bucket.
struct SparseObjects {
    path: Arc<Path>,
    index: Arc<SparseIndex>,
    cached_objects: Vec<u32>,
    /// The rank that caches the file, unless that is this rank.
    peer: Option<PeerFile>,
}

impl SparseObjects {
    fn open(path: &Path) -> io::Result<Self> {
        let uncached = || {
            io::Result::Ok(Description {
                index: SparseIndex::load(path)?,
                cached_objects: Vec::new(),
            })
        };
        let mut peer = None;
        let description = match rank::peers() {
            // Without peers, the file may be another rank's, and may have grown.
            None => uncached()?,
            Some(peers) => match (peers.cacher_of)(path) {
                None => own_cache().describe(path)?,
                Some(rank) => {
                    let peer = peer.insert(PeerFile::new(&peers, rank, path));
                    // A failure is met again here, with its kind and in the bucket's words.
                    peer.describe_sparse().or_else(|_| uncached())?
                }
            },
        };
        let Description { index, cached_objects } = description;
        Ok(Self { path: path.into(), index: Arc::new(index), cached_objects, peer })
    }
}

impl Origin for SparseObjects {
    fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes> {
        if let Some(inline) = self.index.assemble(bytes.clone(), |_| None) {
            return Pending::ready(Ok(inline.into()));
        }
        if !self.index.objects_in(&bytes).all(|object| self.cached_objects.contains(&object)) {
            return self.index.read(&self.path, bytes);
        }
        let cached = match &self.peer {
            Some(peer) => peer.read_cached(bytes.clone()),
            None => Pending::ready(own_cache().read(&self.path, bytes.clone()).map(Bytes::from)),
        };
        let (index, path) = (self.index.clone(), self.path.clone());
        cached.or_else(move || index.read(&path, bytes))
    }
}
