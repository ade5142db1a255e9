//! Sorting a bucket of ids in memory, by counting.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow_schema::DataType;

use super::worker::Worker;
use crate::budget::Reservation;
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Table, ids};

/// A bucket in order.
pub struct Counted {
    /// How many rows each key has.
    pub counts: Vec<u32>,
    /// All columns but the keys.
    pub values: Batch,
    _memory: Reservation,
}

/// Sorts rows of ids stably by their first column, whose keys are below `bound`. It returns `None` if they
/// do not fit in memory.
pub fn sort_by_counting(worker: &Worker, bucket: &Table, bound: u64) -> Result<Option<Counted>> {
    let bytes = 2 * bucket.bytes() + 2 * bound * size_of::<u32>() as u64;
    let memory = worker.reserve_for_speed(bytes, 0).filter(|_| bucket.rows <= u32::MAX.into());
    let Some(_memory) = memory else { return Ok(None) };
    let mut counts = vec![0; bound as usize];
    let mut batches = Vec::new();
    for rows in worker.id_blocks(0..bucket.rows) {
        worker.advance(rows.end - rows.start)?;
        let batch = read_batch(bucket, rows)?;
        for key in ids::widen(&batch.0[0]) {
            counts[key as usize] += 1;
        }
        batches.push(batch);
    }
    let mut values = Vec::new();
    for (at, column) in bucket.columns.iter().enumerate().skip(1) {
        values.push(match column.data_type {
            DataType::UInt8 => place::<UInt8Type>(&batches, at, &counts),
            DataType::UInt16 => place::<UInt16Type>(&batches, at, &counts),
            DataType::UInt32 => place::<UInt32Type>(&batches, at, &counts),
            _ => place::<UInt64Type>(&batches, at, &counts),
        });
    }
    Ok(Some(Counted { counts, values: Batch(values), _memory }))
}

/// One column of the batches, in the order of their keys.
fn place<T: ArrowPrimitiveType>(batches: &[Batch], column: usize, counts: &[u32]) -> ArrayRef {
    let mut rows = 0;
    let mut cursors = Vec::with_capacity(counts.len());
    for count in counts {
        cursors.push(rows);
        rows += count;
    }
    let mut sorted = vec![T::Native::default(); rows as usize];
    for batch in batches {
        let values = batch.0[column].as_primitive::<T>().values();
        for (key, &value) in ids::widen(&batch.0[0]).into_iter().zip(values) {
            let cursor = &mut cursors[key as usize];
            sorted[*cursor as usize] = value;
            *cursor += 1;
        }
    }
    Arc::new(PrimitiveArray::<T>::new(sorted.into(), None))
}
