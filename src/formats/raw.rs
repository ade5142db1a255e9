//! Rows of a plain array that lies inside a file.

use std::io;
use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;

use crate::disk::Input;
use crate::table::tensor::TensorType;
use crate::table::{RawArray, length};

/// Reads `rows` of an array that has `total` rows of this shape.
pub fn read(
    file: &Input,
    array: &RawArray,
    shape: &[usize],
    total: u64,
    rows: Range<u64>,
) -> io::Result<ArrayRef> {
    let tensor = TensorType { element: array.element, shape: shape.to_vec() };
    let count = length(&rows) as usize;
    let size = array.element.bytes();
    let row_bytes = tensor.row_bytes();
    let mut bytes = if array.column_major {
        let mut bytes = vec![0; count * row_bytes];
        for position in 0..tensor.width() {
            let first = column_major_position(shape, position) as u64 * total + rows.start;
            let column = file.read_at(array.offset + first * size as u64, count * size)?;
            for (row, element) in bytes.chunks_exact_mut(row_bytes).zip(column.chunks_exact(size)) {
                row[position * size..][..size].copy_from_slice(element);
            }
        }
        bytes
    } else {
        file.read_at(array.offset + rows.start * row_bytes as u64, count * row_bytes)?
    };
    if array.big_endian {
        bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    Ok(tensor.array(count, Buffer::from_vec(bytes)))
}

/// Where Fortran order puts the element that C order puts at `position`.
fn column_major_position(shape: &[usize], mut position: usize) -> usize {
    shape.iter().rev().fold(0, |found, length| {
        let index = position % length;
        position /= length;
        found * length + index
    })
}
