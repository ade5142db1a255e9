//! The one seam to storage. Behind it are this host's disk, buckets, and the disks of other hosts.
//!
//! Every local write, close, sync, rename and removal goes through `fault`, so that tests can fail
//! each in turn.

mod access;
mod address;
mod ahead;
pub mod allowance;
mod behind;
mod bucket;
mod checksum;
mod distant;
mod fault;
mod file;
mod folder;
mod input;
mod lease;
mod local;
pub mod peers;
mod pending;
mod sink;
mod sparse;
mod stamp;

pub use crate::meter::count_read;
pub use access::keep_access;
pub use address::{is_object, join, parent};
pub use ahead::{clear as free_read_ahead, window as prefetch_room};
pub use behind::{LEAST_BACKLOG, allow_backlog};
pub use bucket::{
    LeaseObject, Parts, PartsState, StreamedUpload, Upload, UploadState, choose_tls, part_bytes,
};
pub use checksum::Checksum;
pub use distant::{forget_all, forget_below, pin};
pub use file::File;
pub use folder::{
    create_folder, create_subfolder, draft_of, each_in, entries, exists, promote_draft, put_marker,
    read_own, remove, remove_empty_folder, remove_file, rename, replace, size, stamp, sync,
    sync_all, sync_way_to,
};
pub use input::{
    Input, InputReader, expect_header, expect_stamp, find, find_each, find_visible, is_folder,
    matching, open, read, source_stamp,
};
pub use lease::{Lease, LeaseFile};
pub use local::{is_there_afresh, open_new, with_advice};
pub use sink::{Buffering, Sink};
pub use sparse::SparseFile;
pub use stamp::{Entry, Stamp, if_present, is_absence, refresh};

/// Whether what is written must survive a power cut, or only a kill.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Durability {
    Synced,
    Unsynced,
}
