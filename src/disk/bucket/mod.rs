//! Object stores, through the `object_store` crate.
//!
//! Only `s3` knows one store from another. Another store is a file that implements `Service`, and
//! its entry in `SERVICES`.

mod client;
mod http;
mod lease;
mod objects;
mod parts;
mod refusal;
mod s3;
mod service;
mod sparse;
mod upload;

pub use client::{SERVICES, normalise, service};
pub use http::choose_tls;
pub use lease::LeaseObject;
pub use objects::{
    entries, entry, matching, put, put_marker, read, read_range, read_start, remove, remove_all,
    size, stamp,
};
pub use parts::{Parts, PartsState};
pub use sparse::{Closed, SparseIndex, SparseWriter};
pub use upload::{StreamedUpload, Upload, UploadState, part_bytes};
