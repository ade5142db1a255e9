//! A batch as a parcel for another rank. Plain columns go as they lie in memory.

use arrow_buffer::Buffer;

use crate::error::Result;
use crate::formats::ipc;
use crate::table::Batch;
use crate::table::tensor::{TensorType, raw_bytes};

/// A header, then one piece a column. `numbers` ride along in the header.
pub fn pack(batch: &Batch, numbers: &[u32]) -> Result<Vec<Buffer>> {
    if batch.rows() == 0 {
        return Ok(Vec::new());
    }
    let (mut header, mut parcel) = (vec![batch.rows() as u32], Vec::new());
    for array in &batch.0 {
        let plain = raw_bytes(array);
        header.push(u32::from(plain.is_some()));
        parcel.push(plain.map_or_else(|| ipc::encode(array), Ok)?);
    }
    header.extend(numbers);
    parcel.insert(0, Buffer::from_vec(header));
    Ok(parcel)
}

/// `like` is any batch with the same columns.
pub fn unpack(parcel: Vec<Buffer>, like: &Batch) -> Result<(Batch, Vec<u32>)> {
    let mut pieces = parcel.into_iter();
    let Some(header) = pieces.next() else { return Ok((like.slice(0, 0), Vec::new())) };
    let mut header: Vec<u32> = bytemuck::pod_collect_to_vec(&header);
    let numbers = header.split_off(1 + like.0.len());
    let column = |(at, piece): (usize, Buffer)| match TensorType::of(like.0[at].data_type()) {
        Some(tensor) if header[1 + at] == 1 => Ok(tensor.array(header[0] as usize, piece)),
        _ => ipc::decode(piece),
    };
    Ok((Batch(pieces.enumerate().map(column).collect::<Result<_>>()?), numbers))
}
