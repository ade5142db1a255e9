//! What one rank remembers of storage between two calls.
//!
//! A rank is one thread, and its state is that thread's. So a reader of any format needs only a path.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::allowance::Allowance;
use super::bucket::SparseIndex;
use super::clerk::Clerk;
use super::durability::Durability;
use super::peers::{self, Peers};
use super::pending::{Change, Pending};
use super::read_ahead::ReadAhead;
use super::remote::{RemoteFile, RemoteFiles};
use super::sparse_cache::SparseCache;
use super::write_back::WriteBack;

/// All of one rank's state.
#[derive(Default)]
pub struct RankState {
    allowance: Cell<Allowance>,
    pub read_ahead: RefCell<ReadAhead>,
    /// Whether what has been read ahead is for the stage after the running one.
    reads_for_next_stage: Cell<bool>,
    pub changes: RefCell<Changes>,
    pub clerk: RefCell<Clerk>,
    pub unstored: RefCell<BTreeMap<Arc<Path>, Unstored>>,
    pub write_back: RefCell<WriteBack>,
    pub remote_files: RefCell<RemoteFiles>,
    pub sparse_cache: SparseCache,
    pub open_inputs: RefCell<Option<OpenInputs>>,
    peers: RefCell<Option<Arc<Peers>>>,
}

/// The changes that a rank has not waited for.
#[derive(Default)]
pub struct Changes {
    pub commit: Option<Change>,
    pub removals: Vec<Change>,
}

/// What a bucket lacks of a sparse file that has been closed.
pub struct Unstored {
    /// It is `None` once the file has been removed.
    pub index: Option<SparseIndex>,
    /// The puts of its objects, which are on their way.
    pub puts: Vec<Pending<()>>,
    /// Whether the bucket has an earlier index of it.
    pub replaces_index: bool,
}

/// The local files that stay open for a stage.
pub struct OpenInputs {
    /// The stage writes the files in this folder itself, so they are opened anew for each read.
    pub own_folder: PathBuf,
    pub files: Vec<(Arc<Path>, Arc<fs::File>)>,
}

/// Calls `work` with the state of this thread's rank.
pub fn with<T>(work: impl FnOnce(&RankState) -> T) -> T {
    thread_local! {
        static STATE: RankState = RankState::default();
    }
    STATE.with(work)
}

pub fn peers() -> Option<Arc<Peers>> {
    with(|rank| rank.peers.borrow().clone())
}

/// Returns the version of a remote file that this rank has opened, if it has.
pub fn remote_file(path: &Path) -> Option<Arc<RemoteFile>> {
    with(|rank| rank.remote_files.borrow().get(path))
}

pub fn remember(path: &Path, file: RemoteFile) -> Arc<RemoteFile> {
    with(|rank| rank.remote_files.borrow_mut().insert(path, file))
}

/// Sets the memory that this rank has from now on for transfers, and to cache its packs in a bucket.
pub fn allow_transfers(bytes: u64, cache_bytes: u64) {
    let allowance = Allowance::new(bytes);
    with(|rank| {
        rank.allowance.set(allowance);
        rank.read_ahead.borrow_mut().allow(allowance);
        rank.sparse_cache.set_room(cache_bytes);
    });
}

/// Drops a sparse file that nobody will read again from this rank's cache.
pub fn uncache(path: &Path) {
    with(|rank| rank.sparse_cache.forget_below(path));
}

pub fn transfer_allowance() -> Allowance {
    with(|rank| rank.allowance.get())
}

/// Sets how many bytes this rank may be ahead of the device from now on, and whether the run syncs them.
pub fn allow_backlog(bytes: u64, durability: Durability) {
    with(|rank| {
        let mut write_back = rank.write_back.borrow_mut();
        write_back.backlog = bytes;
        write_back.durability = durability;
    });
}

/// Returns how much to prefetch for one of several readers.
pub fn prefetch_room() -> u64 {
    with(|rank| rank.read_ahead.borrow().prefetch_room())
}

/// Likewise for a rank that reads one file at a time.
pub fn lone_prefetch_room() -> u64 {
    with(|rank| rank.read_ahead.borrow().lone_prefetch_room())
}

/// Frees all that this rank has read ahead, unless the next stage will want it.
pub fn free_read_ahead() {
    with(|rank| {
        if !rank.reads_for_next_stage.take() {
            rank.read_ahead.replace(ReadAhead::new(rank.allowance.get()));
        }
    });
}

/// For a stage that has read all that it needs: what `prefetch` requests outlasts the stage.
pub fn read_for_next_stage(prefetch: impl FnOnce()) {
    free_read_ahead();
    prefetch();
    with(|rank| rank.reads_for_next_stage.set(true));
}

/// Remote files below `folder` will be opened anew.
pub fn forget_below(folder: &Path) {
    with(|rank| rank.remote_files.borrow_mut().forget_below(folder));
}

/// The remote files that the running stage writes will be opened anew.
pub fn forget_growing_files() {
    with(|rank| {
        if let Some(inputs) = &*rank.open_inputs.borrow() {
            rank.remote_files.borrow_mut().forget_below(&inputs.own_folder);
        }
    });
}

/// All remote files will be opened anew.
pub fn forget_all() {
    with(|rank| {
        rank.remote_files.take();
        rank.sparse_cache.clear();
    });
}

/// During `work`, files outside `own_folder` are taken to be at rest, and stay open. On a network
/// file system, opening one is a round trip.
pub fn keeping_inputs_open<T>(own_folder: &Path, work: impl FnOnce() -> T) -> T {
    let inputs = OpenInputs { own_folder: own_folder.to_owned(), files: Vec::new() };
    with(|rank| rank.open_inputs.replace(Some(inputs)));
    let result = work();
    with(|rank| rank.open_inputs.take());
    result
}

/// Returns the function with which this rank's server thread replies to `Peers`.
pub fn peer_server() -> impl Fn(&[u8]) -> Vec<u8> + Send + Sync {
    let cache = with(|rank| rank.sparse_cache.clone());
    move |request| peers::serve(&cache, request)
}

/// During `work`, this rank may send requests to `peers`.
pub fn with_peers<T>(peers: Peers, work: impl FnOnce() -> T) -> T {
    with(|rank| rank.peers.replace(Some(Arc::new(peers))));
    let result = work();
    with(|rank| rank.peers.take());
    result
}
