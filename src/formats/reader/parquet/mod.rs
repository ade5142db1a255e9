//! Parquet files, read a row group at a time.

mod chunks;
mod decoding;
mod footer;
mod open;
mod outline;
mod pages;
mod pandas;
mod statistics;
mod thrift;
mod types;

pub(super) use decoding::decoding;
pub use open::open;
pub use outline::Outline;
pub use pages::USUAL_READER_BYTES;
pub use types::into_plain;
pub(super) use types::plain;
