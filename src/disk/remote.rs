//! Files that are read by request: objects, and the files of other hosts.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::pending::Pending;
use super::stamp::Stamp;

/// Where the bytes of one remote file come from.
pub trait Origin: Send + Sync {
    /// Starts a request for some bytes.
    fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes>;

    /// Returns the CRC-32 of some bytes, if the origin can compute it without sending them.
    fn checksum(&self, _bytes: Range<u64>) -> Option<io::Result<u32>> {
        None
    }

    /// Returns the stamp that each request insists on, if there is one.
    fn stamp(&self) -> Option<Stamp> {
        None
    }
}

/// One version of a remote file.
pub struct RemoteFile {
    /// No other version of any file has this number.
    pub id: u64,
    pub bytes: u64,
    pub origin: Box<dyn Origin>,
}

impl RemoteFile {
    pub fn new(bytes: u64, origin: impl Origin + 'static) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { id: OPENED.fetch_add(1, Ordering::Relaxed), bytes, origin: Box::new(origin) }
    }
}

/// The remote files that a rank has opened. It reads only that version of each.
#[derive(Default)]
pub struct RemoteFiles {
    open: HashMap<PathBuf, Arc<RemoteFile>>,
    /// Stamps that were requested before their files are opened.
    pub requested_stamps: HashMap<PathBuf, Pending<Stamp>>,
}

impl RemoteFiles {
    pub fn get(&self, path: &Path) -> Option<Arc<RemoteFile>> {
        self.open.get(path).cloned()
    }

    /// Whether a file is open, or its stamp is on its way.
    pub fn knows(&self, path: &Path) -> bool {
        self.open.contains_key(path) || self.requested_stamps.contains_key(path)
    }

    pub fn insert(&mut self, path: &Path, file: RemoteFile) -> Arc<RemoteFile> {
        let file = Arc::new(file);
        self.open.insert(path.to_owned(), file.clone());
        file
    }

    pub fn forget_below(&mut self, folder: &Path) {
        self.open.retain(|path, _| !path.starts_with(folder));
    }
}
