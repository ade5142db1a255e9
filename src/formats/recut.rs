//! Cutting a stream of rows into batches that depend on the rows alone, as a file's bytes must.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::error::Result;
use crate::table::Batch;
use crate::table::tensor::TensorType;

/// The usual size of a batch.
pub const BATCH_BYTES: usize = 256 << 10;

/// Each column of a batch has a cost of its own, so a wide table's batches are larger.
const COLUMN_BYTES: usize = 256;

/// What a row counts for in a column of any other type than a tensor's, beside its contents.
const CELL_BYTES: usize = 64;

/// About the size of a row's strings and lists. What a null hides does not count.
fn contents(array: &dyn Array, row: usize) -> usize {
    let of_items = |items: &dyn Array| match items.data_type().is_primitive() {
        true => 8 * items.len(),
        false => (0..items.len()).map(|item| 8 + contents(items, item)).sum(),
    };
    match array.data_type() {
        _ if array.is_null(row) => 0,
        DataType::Utf8 => array.as_string::<i32>().value(row).len(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).len(),
        DataType::Utf8View => array.as_string_view().value(row).len(),
        DataType::Binary => array.as_binary::<i32>().value(row).len(),
        DataType::LargeBinary => array.as_binary::<i64>().value(row).len(),
        DataType::BinaryView => array.as_binary_view().value(row).len(),
        DataType::FixedSizeBinary(bytes) => (*bytes as usize).saturating_sub(CELL_BYTES),
        DataType::List(_) => of_items(&array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => of_items(&array.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => of_items(&array.as_fixed_size_list().value(row)),
        DataType::Map(..) => of_items(&array.as_map().value(row)),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| contents(field, row)).sum()
        }
        _ => 0,
    }
}

/// What each row of a batch counts for.
fn sizes(batch: &Batch) -> Vec<usize> {
    let tensor = |array: &ArrayRef| TensorType::of(array.data_type());
    let fixed = |array: &ArrayRef| tensor(array).map_or(CELL_BYTES, |tensor| tensor.row_bytes());
    let mut sizes = vec![batch.0.iter().map(fixed).sum::<usize>().max(1); batch.rows()];
    for array in &batch.0 {
        if let Some(strings) = array.as_string_opt::<i32>().filter(|all| all.null_count() == 0) {
            for (size, bytes) in sizes.iter_mut().zip(strings.offsets().lengths()) {
                *size += bytes;
            }
        } else if tensor(array).is_none() && !array.data_type().is_primitive() {
            for (row, size) in sizes.iter_mut().enumerate() {
                *size += contents(array, row);
            }
        }
    }
    sizes
}

/// Gives `emit` the rows that `batches` passes on.
pub fn recut(
    batch_bytes: usize,
    batches: impl FnOnce(&mut dyn FnMut(Batch) -> Result<()>) -> Result<()>,
    mut emit: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut slices = Vec::new();
    let mut bytes = 0;
    batches(&mut |batch| {
        let room = batch_bytes.max(COLUMN_BYTES * batch.0.len());
        let mut start = 0;
        for (row, size) in sizes(&batch).into_iter().enumerate() {
            bytes += size;
            if bytes >= room {
                slices.push(batch.slice(start, row + 1 - start));
                emit(Batch::concat(&std::mem::take(&mut slices))?)?;
                (start, bytes) = (row + 1, 0);
            }
        }
        if start < batch.rows() {
            slices.push(batch.slice(start, batch.rows() - start));
        }
        Ok(())
    })?;
    if slices.is_empty() { Ok(()) } else { emit(Batch::concat(&slices)?) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;

    use super::*;

    #[test]
    fn the_cuts_do_not_depend_on_those_that_came_in_and_long_rows_come_in_few() {
        let mut rng = fastrand::Rng::with_seed(1);
        let strings = (0..300).map(|_| "x".repeat(rng.usize(..100_000)));
        let all = Batch(vec![Arc::new(StringArray::from_iter_values(strings))]);
        let cuts = |step: usize| {
            let mut batches = Vec::new();
            recut(
                BATCH_BYTES,
                |take| (0..300).step_by(step).try_for_each(|start| take(all.slice(start, step))),
                |batch| {
                    batches.push(batch);
                    Ok(())
                },
            )
            .unwrap();
            assert_eq!(Batch::concat(&batches).unwrap().0, all.0);
            assert!(batches.iter().all(|batch| batch.bytes() < BATCH_BYTES + 101_000));
            batches.iter().map(Batch::rows).collect::<Vec<_>>()
        };
        assert!(cuts(1) == cuts(300) && cuts(1) == cuts(20));
    }
}
