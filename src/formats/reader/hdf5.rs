//! An HDF5 file as a table: each dataset of its root group is a column.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use hdf5_reader::{ByteOrder, Dataset, Datatype, H5Type, Hdf5File, OpenOptions};
use hdf5_reader::{RangeRequestStorage, SliceInfo, SliceInfoElem, StringSize, VarLenKind};
use serde::{Deserialize, Serialize};

use super::header::Opened;
use super::piece::Emit;
use super::{As, Heading};
use crate::disk;
use crate::error::{InFile, Result, ensure, error};
use crate::formats::npy::checked_tensor;
use crate::table::length;
use crate::table::tensor::{Element, TensorType};

/// Of all chunks that the rows of one batch reach into.
const LARGEST_CHUNKS: u64 = 1 << 30;

/// The datasets in the root group of an HDF5 file, one for each column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Datasets(Vec<Stored>);

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    name: String,
    /// None for strings.
    tensor: Option<TensorType>,
    /// Of the chunks that one row lies in.
    chunk_bytes: u64,
}

/// An element's bytes, little-endian if it is a number.
#[derive(Clone)]
struct Bytes<const N: usize>([u8; N]);

/// The same, of any length.
#[derive(Clone)]
struct Text(Vec<u8>);

fn is_big_endian(stored: &Datatype) -> bool {
    match stored {
        Datatype::FixedPoint { byte_order, .. } | Datatype::FloatingPoint { byte_order, .. } => {
            *byte_order == ByteOrder::BigEndian
        }
        _ => false,
    }
}

impl<const N: usize> H5Type for Bytes<N> {
    fn hdf5_type() -> Datatype {
        u8::hdf5_type()
    }

    fn from_bytes(bytes: &[u8], stored: &Datatype) -> hdf5_reader::error::Result<Self> {
        let mut own: [u8; N] = std::array::from_fn(|at| bytes[at]);
        if is_big_endian(stored) {
            own.reverse();
        }
        Ok(Self(own))
    }

    fn element_size(_: &Datatype) -> usize {
        N
    }
}

impl H5Type for Text {
    fn hdf5_type() -> Datatype {
        u8::hdf5_type()
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> hdf5_reader::error::Result<Self> {
        Ok(Self(bytes.to_vec()))
    }

    fn element_size(stored: &Datatype) -> usize {
        const REFERENCE: usize = 16;
        fixed_length(stored).unwrap_or(REFERENCE)
    }
}

fn fixed_length(stored: &Datatype) -> Option<usize> {
    match stored {
        Datatype::String { size: StringSize::Fixed(length), .. } => Some(*length as usize),
        _ => None,
    }
}

fn file(path: &Path, cache_bytes: u64) -> Result<Hdf5File> {
    let (input, bytes) = disk::open(path)?;
    let storage = RangeRequestStorage::new(bytes, move |at, count| Ok(input.read_at(at, count)?));
    let options = OpenOptions::default().with_chunk_cache_bytes(cache_bytes as usize);
    Hdf5File::from_storage_with_options(Arc::new(storage), options).reading(path)
}

fn element(stored: &Datatype) -> Option<Element> {
    match stored {
        Datatype::FixedPoint { size, signed, .. } => {
            Element::from_code(&format!("{}{size}", if *signed { 'i' } else { 'u' }))
        }
        Datatype::FloatingPoint { size, .. } => Element::from_code(&format!("f{size}")),
        // That is how h5py stores booleans.
        Datatype::Enum { base, members } if members.len() == 2 && members[0].name == "FALSE" => {
            element(base).filter(|element| element.bytes() == 1).map(|_| Element::Bool)
        }
        _ => None,
    }
}

fn describe(dataset: &Dataset) -> Result<Stored, String> {
    let shape = Vec::from_iter(dataset.shape()[1..].iter().map(|length| *length as usize));
    let tensor = match dataset.dtype() {
        Datatype::String { .. } | Datatype::VarLen { kind: VarLenKind::String, .. }
            if shape.is_empty() && dataset.vlen_reference_size() == 16 =>
        {
            None
        }
        stored => {
            let element = element(stored).ok_or("it holds neither numbers nor one string a row")?;
            Some(checked_tensor(element, &shape).map_err(|cause| cause.to_string())?)
        }
    };
    let element_bytes = dataset.raw_element_size().map_err(|cause| cause.to_string())? as u64;
    let chunk = dataset.chunks().unwrap_or_default().into_iter().map(|side| u64::from(side.max(1)));
    let covered = chunk
        .zip([1].iter().chain(&shape))
        .map(|(side, length)| (*length as u64).next_multiple_of(side));
    let chunk_bytes = covered.fold(element_bytes, u64::saturating_mul);
    if chunk_bytes > LARGEST_CHUNKS {
        return Err(
            "a row lies in chunks of over 1 GiB; save it with fewer rows a chunk".to_owned()
        );
    }
    Ok(Stored { name: dataset.name().trim_start_matches('/').to_owned(), tensor, chunk_bytes })
}

pub fn open(path: &Path) -> Result<Opened<Datasets>> {
    let name = path.display();
    let mut datasets =
        file(path, 0)?.root_group().and_then(|root| root.datasets()).reading(path)?;
    datasets.retain(|dataset| dataset.ndim() > 0);
    datasets.sort_by(|a, b| a.name().cmp(b.name()));
    ensure!(!datasets.is_empty(), Input, "{name}: there are no datasets in its root group");
    let rows = datasets[0].shape()[0];
    let mut all = Vec::new();
    for dataset in &datasets {
        let own = dataset.name();
        let first = datasets[0].name();
        let found = dataset.shape()[0];
        ensure!(found == rows, Input, "{name}: `{own}` has {found} rows, but `{first}` has {rows}");
        all.push(describe(dataset).map_err(|cause| error!(Input, "{name}: `{own}`: {cause}"))?);
    }
    const USUAL_STRING: usize = 64;
    let row_bytes =
        all.iter().map(|of| of.tensor.as_ref().map_or(USUAL_STRING, TensorType::row_bytes));
    let heading = |Stored { name, tensor, .. }: &Stored| Heading {
        name: name.clone(),
        stored: Some(tensor.as_ref().map_or(DataType::Utf8, TensorType::data_type)),
    };
    let columns = all.iter().map(heading).collect();
    let row_bytes = row_bytes.sum::<usize>().max(1);
    Ok(Opened::new(columns, rows, row_bytes as u64, Datasets(all)))
}

fn slice<T: H5Type>(dataset: &Dataset, rows: &Range<u64>) -> Result<Vec<T>, String> {
    let mut wanted = SliceInfo::all(dataset.ndim());
    wanted.selections[0] = SliceInfoElem::Slice { start: rows.start, end: rows.end, step: 1 };
    let found = dataset.read_slice::<T>(&wanted).map_err(|cause| cause.to_string())?;
    Ok(found.into_raw_vec_and_offset().0)
}

fn numbers<const N: usize>(dataset: &Dataset, rows: &Range<u64>) -> Result<Vec<u8>, String> {
    Ok(slice::<Bytes<N>>(dataset, rows)?.into_iter().flat_map(|Bytes(own)| own).collect())
}

fn column(dataset: &Dataset, stored: &Stored, rows: &Range<u64>) -> Result<ArrayRef, String> {
    let Some(tensor) = &stored.tensor else {
        let string = |Text(own)| {
            let bytes = match fixed_length(dataset.dtype()) {
                Some(_) => own,
                None => dataset.resolve_vlen_reference_bytes(&own, 1).map_err(|e| e.to_string())?,
            };
            let text = String::from_utf8(bytes).map_err(|_| "a string is not UTF-8")?;
            Ok(Some(text.trim_end_matches('\0').to_owned()))
        };
        let strings = slice(dataset, rows)?.into_iter().map(string);
        return Ok(Arc::new(strings.collect::<Result<StringArray, String>>()?));
    };
    let bytes = match tensor.element.bytes() {
        1 => numbers::<1>(dataset, rows),
        2 => numbers::<2>(dataset, rows),
        4 => numbers::<4>(dataset, rows),
        _ => numbers::<8>(dataset, rows),
    };
    Ok(tensor.array(length(rows) as usize, Buffer::from_vec(bytes?)))
}

impl Datasets {
    /// The chunks that are kept unpacked from one batch to the next, and those being unpacked.
    pub fn reader_bytes(&self, column: usize) -> u64 {
        self.0.get(column).map_or(0, |stored| 3 * stored.chunk_bytes)
    }

    pub fn read(
        &self,
        path: &Path,
        blocks: impl Iterator<Item = Range<u64>>,
        wanted: &[(usize, As)],
        emit: Emit,
    ) -> Result<()> {
        let stored = Vec::from_iter(wanted.iter().map(|(at, _)| &self.0[*at]));
        let file = file(path, stored.iter().map(|stored| 2 * stored.chunk_bytes).sum())?;
        let datasets = stored.iter().map(|stored| file.dataset(&stored.name).reading(path));
        let datasets = datasets.collect::<Result<Vec<_>>>()?;
        for rows in blocks {
            let read = |(dataset, stored): (&Dataset, &&Stored)| {
                let found = column(dataset, stored, &rows);
                found.map_err(|cause| format!("`{}`: {cause}", stored.name)).reading(path)
            };
            let columns = datasets.iter().zip(&stored).map(read).collect::<Result<_>>()?;
            if !emit(length(&rows) as usize, columns)? {
                break;
            }
        }
        Ok(())
    }
}
