//! The header of NumPy's `.npy` files. Their rows are a [`RawArray`].

use std::path::Path;

use ndarray_npy::npy::header::{Header, Layout};
use py_literal::Value;

use super::{LARGEST_ROW, MOST_DIMENSIONS};
use crate::disk;
use crate::error::{InFile, Result};
use crate::table::tensor::{Element, TensorType};
use crate::table::{Encoding, RawArray, Shard};

/// Far above what an array of plain numbers needs.
const LONGEST_HEADER: u64 = 4096;

/// The magic string, the version and, in version 1, the length of the rest.
const PREFIX: usize = 10;

/// The type of a file's rows, and where they lie. Reads the header alone.
pub fn inspect(path: &Path) -> Result<(TensorType, Shard)> {
    inspect_as(path, false)
}

/// Like `inspect`, but an `edge_index` of shape 2 x N is seen as N x 2.
pub fn inspect_edges(path: &Path) -> Result<(TensorType, Shard)> {
    inspect_as(path, true)
}

/// A file's elements, its shape and its size. Its rows may be of any length.
pub fn locate(path: &Path) -> Result<(RawArray, Vec<u64>, u64)> {
    locate_as(path, false)
}

fn inspect_as(path: &Path, edges: bool) -> Result<(TensorType, Shard)> {
    let (array, shape, bytes) = locate_as(path, edges)?;
    let of_row = Vec::from_iter(shape[1..].iter().map(|length| *length as usize));
    let tensor = checked_tensor(array.element, &of_row).reading(path)?;
    Ok((tensor, Shard::in_place(path, shape[0], bytes, Encoding::Raw(array))))
}

fn locate_as(path: &Path, edges: bool) -> Result<(RawArray, Vec<u64>, u64)> {
    let (file, bytes) = disk::open(path)?;
    let start = file.read_at(0, bytes.min(LONGEST_HEADER) as usize).reading(path)?;
    let (array, shape) = parse(&start, bytes, edges).reading(path)?;
    Ok((array, shape, bytes))
}

fn parse(start: &[u8], file_bytes: u64, edges: bool) -> Result<(RawArray, Vec<u64>), String> {
    let (mut header, offset) = parse_header(start)?;
    if edges && matches!(header.shape[..], [2, columns] if columns != 2) {
        header.shape.reverse();
        let was_fortran = header.layout == Layout::Fortran;
        header.layout = if was_fortran { Layout::Standard } else { Layout::Fortran };
    }
    let Value::String(descriptor) = &header.type_descriptor else {
        return Err("its dtype has named fields; save plain numbers".to_owned());
    };
    let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
    let element = Element::from_code(code).ok_or_else(|| {
        format!("dtype {descriptor:?} is not a bool, an integer or a float of up to 64 bits")
    })?;
    let Some((&rows, shape)) = header.shape.split_first() else {
        return Err("it holds a single value, not rows".to_owned());
    };
    let width = shape.iter().fold(1u128, |width, length| width.saturating_mul(*length as u128));
    let claimed = width.saturating_mul(rows as u128 * element.bytes() as u128);
    let held = file_bytes - offset;
    if claimed != u128::from(held) {
        let shape = &header.shape;
        return Err(format!(
            "the header promises {claimed} bytes for shape {shape:?}, but {held} follow it"
        ));
    }
    let big_endian = descriptor.starts_with('>');
    let column_major = header.layout == Layout::Fortran && width > 1;
    let shape = header.shape.iter().map(|length| *length as u64).collect();
    Ok((RawArray { offset, element, big_endian, column_major }, shape))
}

/// The crate allocates whatever length a header claims, and takes exponential time on nested
/// brackets, so both are checked first.
fn parse_header(start: &[u8]) -> Result<(Header, u64), String> {
    let length = match *start {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => {
            PREFIX + usize::from(u16::from_le_bytes([a, b]))
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, ..] => {
            PREFIX + 2 + u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => return Err("not a NumPy .npy file".to_owned()),
    };
    let Some(mut header) = start.get(..length) else {
        return Err(format!(
            "the header of {length} bytes is cut short, or longer than {LONGEST_HEADER}"
        ));
    };
    if header[PREFIX..].iter().filter(|byte| b"([{".contains(byte)).count() > 4 {
        return Err("its dtype has named fields, or its header is damaged".to_owned());
    }
    let parsed =
        Header::from_reader(&mut header).map_err(|_| "the header is damaged".to_owned())?;
    Ok((parsed, length as u64))
}

/// The type of rows of this shape, if they are within the limits.
pub fn checked_tensor(element: Element, shape: &[usize]) -> Result<TensorType, String> {
    let bytes =
        shape.iter().fold(element.bytes(), |bytes, length| bytes.saturating_mul(*length.max(&1)));
    if shape.len() > MOST_DIMENSIONS || bytes > LARGEST_ROW {
        let mib = LARGEST_ROW >> 20;
        return Err(format!(
            "rows of shape {shape:?} are above the limit of {mib} MiB and {MOST_DIMENSIONS} \
             dimensions"
        ));
    }
    Ok(TensorType { element, shape: shape.to_vec() })
}

/// A header whose length does not depend on the first dimension, so that it can be written last.
pub fn header(element: Element, shape: &[u64]) -> Vec<u8> {
    let encode = |rows: Option<usize>| {
        let order = if element.bytes() == 1 { '|' } else { '<' };
        let header = Header {
            type_descriptor: Value::String(format!("{order}{}", element.code())),
            layout: Layout::Standard,
            shape: rows.into_iter().chain(shape.iter().skip(1).map(|&n| n as usize)).collect(),
        };
        header.to_bytes().expect("a plain header can be encoded")
    };
    let rows = shape.first().map(|&rows| rows as usize);
    let mut bytes = encode(rows);
    let longest = encode(rows.map(|_| usize::MAX));
    bytes.splice(bytes.len() - 1..bytes.len() - 1, vec![b' '; longest.len() - bytes.len()]);
    bytes[..PREFIX].copy_from_slice(&longest[..PREFIX]);
    bytes
}
