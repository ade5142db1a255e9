//! A batch as one message for another rank. Plain columns go as they lie in memory.

use arrow_buffer::{Buffer, MutableBuffer};

use crate::error::Result;
use crate::formats::ipc;
use crate::table::Batch;
use crate::table::tensor::{TensorType, raw_bytes};

/// Columns start at multiples of this, so that they can be used where they arrive.
const ALIGNMENT: usize = 64;

/// The count of rows, each column's length and whether it is plain, then the columns.
pub fn pack(batch: &Batch) -> Result<Buffer> {
    let mut header = vec![batch.rows()];
    let mut columns = Vec::new();
    for array in &batch.0 {
        let plain = raw_bytes(array);
        let is_plain = plain.is_some();
        let column = plain.map_or_else(|| ipc::encode(array), Ok)?;
        header.extend([column.len(), usize::from(is_plain)]);
        columns.push(column);
    }
    let pieces = [bytemuck::cast_slice(&header)].into_iter().chain(columns.iter().map(|c| &c[..]));
    let bytes = pieces.clone().map(|piece| piece.len().next_multiple_of(ALIGNMENT)).sum();
    let mut message = MutableBuffer::new(bytes);
    for piece in pieces {
        message.resize(message.len().next_multiple_of(ALIGNMENT), 0);
        message.extend_from_slice(piece);
    }
    Ok(message.into())
}

/// `like` is any batch with the same columns.
pub fn unpack(message: &Buffer, like: &Batch) -> Result<Batch> {
    let mut end = size_of::<usize>() * (1 + 2 * like.0.len());
    let header: Vec<usize> = bytemuck::pod_collect_to_vec(&message[..end]);
    let mut columns = Vec::new();
    for (&[length, is_plain], like) in header[1..].as_chunks().0.iter().zip(&like.0) {
        let start = end.next_multiple_of(ALIGNMENT);
        let piece = message.slice_with_length(start, length);
        end = start + length;
        columns.push(match TensorType::of(like.data_type()) {
            Some(tensor) if is_plain == 1 => tensor.array(header[0], piece),
            _ => ipc::decode(piece)?,
        });
    }
    Ok(Batch(columns))
}
