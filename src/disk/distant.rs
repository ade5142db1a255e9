//! Files that are read by request: objects, and those of other hosts. A rank remembers each one that
//! it has opened, and reads only that version of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::bucket::{self, SparseIndex};
use super::pending::Pending;
use super::{Stamp, peers};

pub struct Distant {
    /// No other version of any file has it.
    pub id: u64,
    pub path: PathBuf,
    pub bytes: u64,
    pub origin: Origin,
}

pub enum Origin {
    Object(Stamp),
    Sparse(Arc<SparseIndex>),
    /// The host of this rank.
    Peer(usize),
}

thread_local! {
    static KNOWN: RefCell<HashMap<PathBuf, Arc<Distant>>> = RefCell::default();
    static ASKED: RefCell<HashMap<PathBuf, Pending<Stamp>>> = RefCell::default();
}

impl Distant {
    fn remember(path: &Path, bytes: u64, origin: Origin) -> Arc<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let id = OPENED.fetch_add(1, Ordering::Relaxed);
        let file = Arc::new(Self { id, path: path.to_owned(), bytes, origin });
        KNOWN.with_borrow_mut(|known| known.insert(path.to_owned(), file.clone()));
        file
    }

    pub fn known(path: &Path) -> Option<Arc<Self>> {
        KNOWN.with_borrow(|known| known.get(path).cloned())
    }

    /// Starts what `object` would wait for.
    pub fn ask_for(path: &Path) {
        ASKED.with_borrow_mut(|asked| {
            asked.entry(path.to_owned()).or_insert_with(|| bucket::stamp(path));
        });
    }

    pub fn object(path: &Path) -> io::Result<Arc<Self>> {
        if let Some(known) = Self::known(path) {
            return Ok(known);
        }
        let asked = ASKED.with_borrow_mut(|asked| asked.remove(path));
        let stamp = asked.unwrap_or_else(|| bucket::stamp(path)).wait()?;
        Ok(Self::remember(path, stamp.bytes, Origin::Object(stamp)))
    }

    pub fn sparse(path: &Path) -> io::Result<Arc<Self>> {
        if let Some(known) = Self::known(path) {
            return Ok(known);
        }
        let index = SparseIndex::load(path)?;
        Ok(Self::remember(path, index.bytes(), Origin::Sparse(Arc::new(index))))
    }

    pub fn on_peer(path: &Path) -> io::Result<Option<Arc<Self>>> {
        if let known @ Some(_) = Self::known(path) {
            return Ok(known);
        }
        Ok(peers::holder(path)?
            .map(|(rank, bytes)| Self::remember(path, bytes, Origin::Peer(rank))))
    }

    pub fn stamp(&self) -> Option<Stamp> {
        if let Origin::Object(stamp) = self.origin { Some(stamp) } else { None }
    }

    pub fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes> {
        match &self.origin {
            Origin::Object(stamp) => bucket::read_range(&self.path, bytes, *stamp),
            Origin::Sparse(index) => index.read(&self.path, bytes),
            Origin::Peer(rank) => peers::read(*rank, &self.path, bytes),
        }
    }
}

/// From now on, reading the object fails unless it has this stamp.
pub fn pin(path: &Path, stamp: Stamp) {
    if Distant::known(path).is_none_or(|known| known.stamp() != Some(stamp)) {
        Distant::remember(path, stamp.bytes, Origin::Object(stamp));
    }
}

/// Files below `folder` will be opened anew.
pub fn forget_below(folder: &Path) {
    KNOWN.with_borrow_mut(|known| known.retain(|path, _| !path.starts_with(folder)));
}

pub fn forget_all() {
    KNOWN.take();
    ASKED.take();
}
