//! Sparse files in a bucket, as the ranks write and read them through their caches.
//!
//! Closing a file lets the other ranks read it. While its writer has all of it in the cache, that needs
//! nothing of the bucket. So the writer goes on, and the file is *stored* only when a record is about
//! to name it, or the cache needs its room.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::bucket::{Closed, SparseIndex, SparseWriter};
use super::peers::PeerFile;
use super::pending::Pending;
use super::rank::{self, Unstored};
use super::remote::{Origin, RemoteFile};
use super::sparse_cache::{Description, SparseCache};
use super::storage::WriteAt;
use crate::error::{InFile, Result};

/// Each put takes a connection.
const MOST_UNSTORED_PUTS: usize = 32;

fn own_cache() -> SparseCache {
    rank::with(|rank| rank.sparse_cache.clone())
}

/// Writes a sparse file, and puts its objects and its index in the cache.
pub struct CachingWriter {
    path: Arc<Path>,
    writer: SparseWriter,
    was_closed: bool,
}

impl CachingWriter {
    pub fn new(path: Arc<Path>) -> Self {
        Self { path, writer: SparseWriter::new(rank::transfer_allowance()), was_closed: false }
    }
}

impl WriteAt for CachingWriter {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.writer.write_at(&self.path, offset, bytes).writing(&self.path)?;
        let is_overfull = own_cache().insert(&self.path, self.writer.take_objects());
        if is_overfull { store_closed_files() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        let Some(Closed { index, puts }) = self.writer.close(&self.path) else { return Ok(()) };
        let is_cached = own_cache().pin(&self.path, self.writer.take_objects(), &index);
        let replaces_index = std::mem::replace(&mut self.was_closed, true);
        let puts_to_come: usize = rank::with(|rank| {
            let mut files = rank.unstored.borrow_mut();
            let new = Unstored { index: None, puts: Vec::new(), replaces_index };
            let file = files.entry(self.path.clone()).or_insert(new);
            file.index = Some(index.clone());
            file.puts.extend(puts);
            files.values().map(|file| file.puts.len() + 1).sum()
        });
        if !is_cached || puts_to_come >= MOST_UNSTORED_PUTS {
            store_closed_files()?;
            own_cache().set_index(&self.path, index);
        }
        Ok(())
    }
}

/// Waits until the bucket has all of the sparse files that this rank has closed.
pub fn store_closed_files() -> Result<()> {
    let mut all_puts = Vec::new();
    for (path, Unstored { index, mut puts, replaces_index }) in
        rank::with(|rank| rank.unstored.take())
    {
        if replaces_index {
            // A record may rely on the old index, so the new one must name no object that is missing.
            for put in puts.drain(..) {
                put.wait().writing(&path)?;
            }
        }
        puts.extend(index.map(|index| index.save(&path)));
        all_puts.extend(puts.into_iter().map(|put| (path.clone(), put)));
    }
    if all_puts.is_empty() {
        return Ok(());
    }
    for (path, put) in all_puts {
        put.wait().writing(&path)?;
    }
    own_cache().unpin_all();
    Ok(())
}

/// Drops the files at or below a path, which is being removed. Their puts are still waited for.
pub fn forget_below(folder: &Path) {
    own_cache().forget_below(folder);
    rank::with(|rank| {
        for (path, file) in rank.unstored.borrow_mut().iter_mut() {
            if path.starts_with(folder) {
                file.index = None;
            }
        }
    });
}

pub fn open(path: &Path) -> io::Result<RemoteFile> {
    let mut peer = None;
    let Description { index, cached_objects } = match rank::peers() {
        // Outside a run, all files have been stored.
        None => Description { index: SparseIndex::load(path)?, cached_objects: Vec::new() },
        Some(peers) => match (peers.cacher_of)(path) {
            None => own_cache().describe(path)?,
            Some(rank) => {
                let peer = peer.insert(PeerFile::new(&peers, rank, path));
                // A failure of the bucket is met again here, with its kind and in the bucket's words.
                peer.describe_sparse()
                    .map_err(|told| SparseIndex::load(path).err().unwrap_or(told))?
            }
        },
    };
    let bytes = index.bytes();
    let origin = SparseObjects { path: path.into(), index: Arc::new(index), cached_objects, peer };
    Ok(RemoteFile::new(bytes, origin))
}

/// A sparse file, whose bytes come from a rank's cache if they are there, and else from the bucket.
struct SparseObjects {
    path: Arc<Path>,
    index: Arc<SparseIndex>,
    cached_objects: Vec<u32>,
    /// The rank that caches the file, unless that is this rank.
    peer: Option<PeerFile>,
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
