//! Some rows of a table, in memory.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Date32Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Date32Array, UInt64Array, new_null_array};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::DataType;
use arrow_select::filter::FilterBuilder;

use super::pieces::{Joined, SHORT, take_strings};
use super::scattered;
use super::tensor::{TensorType, raw_bytes};
use crate::error::Result;

/// A row number, of whichever width its list has.
pub trait Position: Copy {
    fn index(self) -> usize;
}

macro_rules! positions {
    ($($integer:ty),+) => {$(
        impl Position for $integer {
            fn index(self) -> usize {
                self as usize
            }
        }
    )+};
}
positions!(u32, u64, usize);

/// One Arrow array for each column; there is at least one. Names stay with the table.
#[derive(Clone, Debug)]
pub struct Batch(pub Vec<ArrayRef>);

impl Batch {
    pub fn rows(&self) -> usize {
        self.0[0].len()
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        Self(self.0.iter().map(|array| array.slice(start, rows)).collect())
    }

    pub fn take<I: Position>(&self, rows: &[I]) -> Result<Self> {
        Ok(Self(self.0.iter().map(|array| take(array, rows)).collect::<Result<_>>()?))
    }

    /// The rows for which `truth` is true, and not null.
    pub fn filter(&self, truth: &BooleanArray) -> Result<Self> {
        let filter = FilterBuilder::new(truth).optimize().build();
        Ok(Self(self.0.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?))
    }

    pub fn with(mut self, array: ArrayRef) -> Self {
        self.0.push(array);
        self
    }

    /// Joins one or more batches.
    pub fn concat(batches: &[Batch]) -> Result<Self> {
        let join = |at: usize| concat(&batches.iter().map(|b| b.0[at].clone()).collect::<Vec<_>>());
        Ok(Self((0..batches[0].0.len()).map(join).collect::<Result<_>>()?))
    }
}

/// The same rows in buffers of their own, where a slice would keep larger ones alive.
pub fn copy_rows(array: &dyn Array) -> Result<ArrayRef> {
    // A lone array would come back as it is.
    Ok(arrow_select::concat::concat(&[array, &array.slice(0, 0)])?)
}

pub fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    match arrays {
        [only] => Ok(only.clone()),
        _ => {
            Ok(arrow_select::concat::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        }
    }
}

/// Whether it is a binary column of nulls alone, as the subtotals of a grouping mostly are.
pub fn is_absent_binary(array: &dyn Array) -> bool {
    *array.data_type() == DataType::Binary && array.null_count() == array.len()
}

/// The given rows, in the given order.
pub fn take<I: Position>(array: &dyn Array, rows: &[I]) -> Result<ArrayRef> {
    const CACHED_BYTES: usize = 512 << 10;
    fn scalars<T: ArrowNativeType, I: Position>(bytes: &Buffer, rows: &[I]) -> Buffer {
        let values: &[T] = bytes.typed_data();
        Buffer::from_vec(match bytes.len() <= CACHED_BYTES {
            true => rows.iter().map(|row| values[row.index()]).collect(),
            false => scattered::visit(values, rows, I::index).map(|(_, value)| *value).collect(),
        })
    }
    if let Some(strings) = array.as_string_opt().filter(|_| array.null_count() == 0) {
        return Ok(Arc::new(take_strings(strings, rows.iter().map(|row| row.index()))?));
    }
    if is_absent_binary(array) {
        return Ok(new_null_array(&DataType::Binary, rows.len()));
    }
    if let Some(days) = array.as_primitive_opt::<Date32Type>().filter(|_| array.null_count() == 0) {
        return Ok(Arc::new(Date32Array::new(
            scalars::<i32, I>(days.values().inner(), rows).into(),
            None,
        )));
    }
    // Arrow would gather a tensor's rows element by element.
    let Some((tensor, bytes)) = TensorType::of(array.data_type()).zip(raw_bytes(array)) else {
        let rows = UInt64Array::from_iter_values(rows.iter().map(|row| row.index() as u64));
        return Ok(arrow_select::take::take(array, &rows, None)?);
    };
    let size = tensor.row_bytes();
    let taken = match (tensor.width(), size) {
        (1, 1) => scalars::<u8, I>(&bytes, rows),
        (1, 2) => scalars::<u16, I>(&bytes, rows),
        (1, 4) => scalars::<u32, I>(&bytes, rows),
        (1, 8) => scalars::<u64, I>(&bytes, rows),
        (_, ..=SHORT) => {
            let (bytes, mut taken) = (bytes.as_slice(), Joined::new(rows.len() * size));
            for row in rows {
                taken.push(&bytes[row.index() * size..], size);
            }
            taken.finish()
        }
        _ => {
            let mut taken = Vec::with_capacity(rows.len() * size);
            for row in rows {
                taken.extend_from_slice(&bytes[row.index() * size..][..size]);
            }
            Buffer::from_vec(taken)
        }
    };
    Ok(tensor.array(rows.len(), taken))
}
