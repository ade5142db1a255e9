//! Object storage, through the `object_store` crate.

mod client;
mod http;
mod lease;
mod objects;
mod parts;
mod profile;
mod refusal;
mod settings;
mod sign;
mod sparse;
mod upload;

pub use client::choose_tls;
pub use lease::LeaseObject;
pub use objects::{
    entries, entry, matching, put, put_marker, read, read_range, remove, remove_all, size, stamp,
};
pub use parts::{Parts, PartsState};
pub use sparse::{SparseIndex, SparseWriter};
pub use upload::{StreamedUpload, Upload, UploadState, part_bytes};
