//! The one way to storage: this host's file system, the disks of other hosts, and object stores.
//!
//! A path names its storage, and `storage(path)` returns it as a `Storage`. Code above this module
//! has that value do the work, or reads one of its `Properties`. What a rank remembers between two
//! calls is a `RankState`.
//!
//! Every local write, close, sync, rename and removal goes through `fault`, so that tests can fail
//! each in turn.

mod address;
mod allowance;
mod bucket;
mod changes;
mod checksum;
mod clerk;
mod draft;
mod durability;
mod fault;
mod file;
mod file_system;
mod input;
mod lease;
mod lease_file;
mod local;
mod lock;
mod object_storage;
mod operations;
mod peers;
mod pending;
mod rank;
mod read_ahead;
mod reclaim;
mod remote;
mod sink;
mod sparse;
mod sparse_cache;
mod sparse_objects;
mod stamp;
mod storage;
mod storages;
mod write_back;

pub use crate::meter::count_read;
pub use address::parent;
pub use allowance::{cache_share, transfer_share};
pub use bucket::{Parts, PartsState, Upload, UploadState, choose_tls};
pub use changes::{
    commit, finish_changes, finish_commit, finish_commit_after_failure, remove_later,
};
pub use checksum::Checksum;
pub use draft::draft_of;
pub use durability::Durability;
pub use file::File;
pub use file_system::promote_draft;
pub use input::{Input, InputReader, SeekableInput};
pub use local::{MATCHING, is_there_afresh};
pub use lock::FolderLock;
pub use operations::{
    absent_input, create_folder, create_subfolder, each_in, entries, exists, expect_header,
    expect_stamp, find, find_each, find_visible, is_file, is_folder, matching, memory_for_parts,
    open, read, read_own, remove, remove_empty_folder, remove_file, replace, size, source_stamp,
    stamp, sync, sync_all, sync_way_to,
};
pub use peers::{OnReply, Peers};
pub use rank::{
    allow_backlog, allow_transfers, forget_all, forget_below, forget_growing_files,
    free_read_ahead, keeping_inputs_open, lone_prefetch_room, peer_server, prefetch_room,
    read_for_next_stage, transfer_allowance, uncache, with_peers,
};
pub use sink::{Buffering, Sink};
pub use sparse::SparseFile;
pub use sparse_objects::store_closed_files;
pub use stamp::{Entry, Stamp, if_present, is_absence, refresh};
pub use storage::WrittenOutput;
pub use storages::{join, properties, storage};
pub use write_back::LEAST_BACKLOG;
