//! What a rank keeps in memory of sparse files in a bucket, to serve the other ranks from.
//!
//! In an exchange each rank reads from every other's file. If all asked the bucket, the requests would
//! grow with the square of the ranks. So they ask the file's writer for its index, and for as many
//! of its bytes as fit. A file that the bucket does not have yet is *pinned*. Anything else may be dropped.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::bucket::SparseIndex;

/// The least room. It is what the indexes of 16 small files take.
const LEAST_ROOM: u64 = 1 << 20;

/// A file's index, and the numbers of the objects that the cache held when it was asked.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub index: SparseIndex,
    pub cached_objects: Vec<u32>,
}

/// The cache of one rank, which its server thread shares.
#[derive(Clone, Default)]
pub struct SparseCache(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// The file that was written last comes last.
    files: IndexMap<PathBuf, CachedFile>,
    room: u64,
}

#[derive(Default)]
struct CachedFile {
    /// It is absent until the file has been closed.
    index: Option<SparseIndex>,
    objects: IndexMap<u32, Bytes>,
    is_pinned: bool,
}

impl CachedFile {
    fn bytes(&self) -> u64 {
        let objects = self.objects.values().map(|object| object.len() as u64);
        objects.sum::<u64>() + self.index.as_ref().map_or(0, SparseIndex::memory)
    }
}

impl SparseCache {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn set_room(&self, bytes: u64) {
        let mut contents = self.contents();
        contents.room = bytes;
        contents.evict();
    }

    /// Takes more objects of a file that this rank writes. Returns whether pinned files now overfill
    /// the cache.
    pub fn insert(&self, path: &Path, objects: Vec<(u32, Bytes)>) -> bool {
        if objects.is_empty() {
            return false;
        }
        let mut contents = self.contents();
        contents.latest(path).objects.extend(objects);
        contents.evict()
    }

    /// Takes the last objects of a file that has just been closed. If all of the file is here, that
    /// pins it under its new index. Returns whether it has, and the cache is not overfull.
    pub fn pin(&self, path: &Path, objects: Vec<(u32, Bytes)>, index: &SparseIndex) -> bool {
        let mut contents = self.contents();
        let file = contents.latest(path);
        file.objects.extend(objects);
        let is_whole =
            index.objects_in(&(0..index.bytes())).all(|at| file.objects.contains_key(&at));
        if is_whole {
            file.index = Some(index.clone());
            file.is_pinned = true;
        }
        let is_overfull = contents.evict();
        is_whole && !is_overfull
    }

    /// Takes the index of a file that the bucket has.
    pub fn set_index(&self, path: &Path, index: SparseIndex) {
        let mut contents = self.contents();
        contents.latest(path).index = Some(index);
        contents.evict();
    }

    /// Says that the bucket has all files that have been closed.
    pub fn unpin_all(&self) {
        let mut contents = self.contents();
        for file in contents.files.values_mut() {
            file.is_pinned = false;
        }
        contents.evict();
    }

    /// Reads the index from the bucket if it is not here, as for a file of an earlier run.
    pub fn describe(&self, path: &Path) -> io::Result<Description> {
        // The lock is held while loading, so that an old index cannot replace that of a later close.
        let mut contents = self.contents();
        let known = contents.files.get(path).and_then(|file| file.index.clone());
        let index = known.map_or_else(|| SparseIndex::load(path), Ok)?;
        let file = contents.files.entry(path.to_owned()).or_default();
        file.index.get_or_insert_with(|| index.clone());
        let cached_objects = file.objects.keys().copied().collect();
        contents.evict();
        Ok(Description { index, cached_objects })
    }

    /// Fails unless all of the bytes are in memory.
    pub fn read(&self, path: &Path, wanted: Range<u64>) -> io::Result<Vec<u8>> {
        let contents = self.contents();
        let read =
            |file: &CachedFile| file.index.as_ref()?.assemble(wanted, |at| file.objects.get(&at));
        contents.files.get(path).and_then(read).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn forget_below(&self, folder: &Path) {
        self.contents().files.retain(|path, _| !path.starts_with(folder));
    }

    pub fn clear(&self) {
        self.contents().files.clear();
    }
}

impl Contents {
    /// Makes a file the one that was written last.
    fn latest(&mut self, path: &Path) -> &mut CachedFile {
        let file = self.files.shift_remove(path).unwrap_or_default();
        self.files.entry(path.to_owned()).or_insert(file)
    }

    /// Drops the oldest objects, and then the oldest indexes but for the last, until the rest fits.
    /// Returns true if a pinned file is the next to go.
    fn evict(&mut self) -> bool {
        let room = self.room + LEAST_ROOM;
        let mut bytes: u64 = self.files.values().map(CachedFile::bytes).sum();
        for file in self.files.values_mut() {
            if bytes > room && file.is_pinned {
                return true;
            }
            while bytes > room
                && let Some((_, object)) = file.objects.shift_remove_index(0)
            {
                bytes -= object.len() as u64;
            }
        }
        while bytes > room && self.files.len() > 1 {
            let (_, file) = self.files.shift_remove_index(0).expect("there are several");
            bytes -= file.bytes();
        }
        false
    }
}
