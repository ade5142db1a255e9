//! The bytes of rows in memory, by which batches are cut.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait};
use arrow_schema::DataType;

use super::Batch;

/// The bytes of the array's own rows, not of the buffers that it may be a slice of.
pub fn array_bytes(array: &dyn Array) -> usize {
    bytes_in(array, 0..array.len())
}

/// The size of every row of a type whose rows all have one.
fn fixed_bytes(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean | DataType::Null => Some(1),
        DataType::FixedSizeBinary(bytes) => Some(*bytes as usize),
        DataType::FixedSizeList(item, length) => {
            Some(fixed_bytes(item.data_type())? * *length as usize)
        }
        other => other.primitive_width(),
    }
}

fn bytes_in(array: &dyn Array, rows: Range<usize>) -> usize {
    fn items<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let offsets = size_of::<i32>() * rows.len();
    match array.data_type() {
        DataType::Utf8 => offsets + items(array.as_string::<i32>().offsets(), &rows).len(),
        DataType::Binary => offsets + items(array.as_binary::<i32>().offsets(), &rows).len(),
        DataType::LargeUtf8 => 2 * offsets + items(array.as_string::<i64>().offsets(), &rows).len(),
        DataType::LargeBinary => {
            2 * offsets + items(array.as_binary::<i64>().offsets(), &rows).len()
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            offsets + bytes_in(lists.values(), items(lists.offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            2 * offsets + bytes_in(lists.values(), items(lists.offsets(), &rows))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            offsets + bytes_in(maps.entries(), items(maps.offsets(), &rows))
        }
        DataType::FixedSizeList(_, length) => {
            let length = *length as usize;
            bytes_in(array.as_fixed_size_list().values(), rows.start * length..rows.end * length)
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| bytes_in(field, rows.clone())).sum()
        }
        other => {
            let average = || array.get_buffer_memory_size().div_ceil(array.len().max(1));
            rows.len() * fixed_bytes(other).unwrap_or_else(average)
        }
    }
}

/// The size of each row of a batch.
pub enum RowSizes {
    Equal(usize),
    Each(Vec<u32>),
}

impl Batch {
    /// Its size in memory.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|array| array_bytes(array)).sum()
    }
}

impl RowSizes {
    pub fn of(batch: &Batch) -> Self {
        let fixed = batch.0.iter().filter_map(|array| fixed_bytes(array.data_type())).sum();
        let mut varying =
            batch.0.iter().filter(|array| fixed_bytes(array.data_type()).is_none()).peekable();
        if varying.peek().is_none() {
            return Self::Equal(fixed);
        }
        let narrow = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        let mut sizes = vec![narrow(fixed); batch.rows()];
        for array in varying {
            if let Some(strings) = array.as_string_opt::<i32>() {
                for (size, ends) in sizes.iter_mut().zip(strings.offsets().windows(2)) {
                    *size = size.saturating_add((ends[1] - ends[0]) as u32 + 4);
                }
                continue;
            }
            for (row, size) in sizes.iter_mut().enumerate() {
                *size = size.saturating_add(narrow(bytes_in(array, row..row + 1)));
            }
        }
        Self::Each(sizes)
    }

    pub fn get(&self, row: usize) -> usize {
        match self {
            Self::Equal(bytes) => *bytes,
            Self::Each(sizes) => sizes[row] as usize,
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::Equal(bytes) => Self::Equal(*bytes),
            Self::Each(sizes) => Self::Each(sizes[rows].to_vec()),
        }
    }

    pub fn largest(&self) -> usize {
        match self {
            Self::Equal(bytes) => *bytes,
            Self::Each(sizes) => sizes.iter().max().map_or(0, |bytes| *bytes as usize),
        }
    }

    /// Cuts a list of `count` rows, which `row_at` gives, into stretches of at most `bytes`. A
    /// larger row stands alone. No row counts for less than `least` bytes.
    pub fn cut(
        &self,
        count: usize,
        row_at: impl Fn(usize) -> usize,
        least: usize,
        bytes: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let fitting = match self {
                Self::Equal(size) => bytes / least.max(*size).max(1),
                Self::Each(_) => {
                    let mut taken = 0;
                    let fits = |at: &usize| {
                        taken += least.max(self.get(row_at(*at)));
                        taken <= bytes
                    };
                    (start..count).take_while(fits).count()
                }
            };
            let end = count.min(start + fitting.max(1));
            (start < end).then(|| std::mem::replace(&mut start, end)..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::ListArray;
    use arrow_array::types::Int64Type;

    use super::*;

    #[test]
    fn a_slice_of_lists_counts_its_own_items_and_a_long_row_stands_alone() {
        let lists = [1, 1, 1000, 1].map(|length| Some(vec![Some(0); length]));
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        assert_eq!(array_bytes(&lists.slice(0, 2)), 2 * (4 + 8));
        let sizes = RowSizes::of(&Batch(vec![Arc::new(lists)]));
        assert_eq!(Vec::from_iter(sizes.cut(4, |at| at, 0, 100)), [0..2, 2..3, 3..4]);
    }
}
