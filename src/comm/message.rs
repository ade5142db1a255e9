//! Values as bytes, and bytes as chunks.

use arrow_buffer::Buffer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, error};

/// The most bytes in one message of the transport.
pub const CHUNK: usize = 1 << 20;

/// The most chunks that a rank has on their way to one peer.
pub const WINDOW: usize = 4;

/// Cuts bytes into chunks. The last one is never full, so that the receiver knows it for the last.
pub fn terminated_chunks(bytes: &Buffer) -> impl Iterator<Item = Buffer> {
    let chunk = |start: usize| bytes.slice_with_length(start, CHUNK.min(bytes.len() - start));
    (0..=bytes.len()).step_by(CHUNK).map(chunk)
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Buffer> {
    let bytes = rmp_serde::to_vec_named(value);
    Ok(Buffer::from_vec(bytes.map_err(|cause| error!(Other, "cannot send a value: {cause}"))?))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| error!(Other, "the ranks disagree on the type of a message: {cause}"))
}
