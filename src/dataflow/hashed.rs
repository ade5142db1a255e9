//! Keys of any types as bytes that are equal when the keys are, with their hashes.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use xxhash_rust::xxh3::xxh3_64;

use super::comparable;
use crate::error::Result;
use crate::random::scale;

/// The keys of a batch, each with its hash.
pub struct Hashed {
    pub hashes: Vec<u64>,
    bytes: Buffer,
    layout: Layout,
    /// For a key of one column. Among several, the bytes tell nulls from values.
    nulls: Option<NullBuffer>,
}

enum Layout {
    Fixed { width: usize },
    Varying(OffsetBuffer<i32>),
}

impl Hashed {
    /// The bytes depend on the columns' types, and not on the batch.
    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        let columns = columns.iter().map(comparable).collect::<Result<Vec<_>>>()?;
        let first = &columns[0];
        let mut nulls = first.logical_nulls();
        let (bytes, layout) = match first.data_type().primitive_width() {
            Some(width) if columns.len() == 1 => {
                let data = first.to_data();
                (data.buffers()[0].slice(data.offset() * width), Layout::Fixed { width })
            }
            _ if columns.len() == 1 && *first.data_type() == DataType::Utf8 => {
                let strings = first.as_string::<i32>();
                (strings.values().clone(), Layout::Varying(strings.offsets().clone()))
            }
            _ => {
                let fields = columns.iter().map(|array| SortField::new(array.data_type().clone()));
                let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
                let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
                nulls = None;
                (bytes, Layout::Varying(offsets))
            }
        };
        let mut keys = Self { hashes: Vec::new(), bytes, layout, nulls };
        keys.hashes = match (&keys.layout, &keys.nulls, keys.bytes.as_slice()) {
            (Layout::Varying(offsets), None, bytes) => {
                let key = |ends: &[i32]| &bytes[ends[0] as usize..ends[1] as usize];
                offsets.windows(2).map(key).map(xxh3_64).collect()
            }
            _ => (0..first.len()).map(|row| keys.get(row).map_or(0, xxh3_64)).collect(),
        };
        Ok(keys)
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.layout {
            Layout::Fixed { width } => &self.bytes[row * width..][..*width],
            Layout::Varying(offsets) => {
                &self.bytes[offsets[row] as usize..offsets[row + 1] as usize]
            }
        })
    }

    /// Each key's bucket, from its hash's high bits. An index uses the others.
    pub fn buckets(&self, count: usize) -> Vec<u64> {
        self.hashes.iter().map(|hash| ((hash >> 32) * count as u64) >> 32).collect()
    }

    /// A further division of one bucket.
    pub fn slices(&self, count: u64) -> impl Iterator<Item = u64> {
        self.hashes.iter().map(move |hash| scale(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15), count))
    }
}
