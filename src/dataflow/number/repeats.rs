//! The rows of a column whose values have come before. Equal values meet in buckets by hash.

use arrow_array::{ArrayRef, BooleanArray};

use crate::dataflow::buckets::buckets_for;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::resume::name_by_content;
use crate::dataflow::spread::HashBuckets;
use crate::dataflow::{Rows, TableWriter, Worker, sum_by_id};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table, ids};

/// A scratch table, in no order: each repeat's row, and how many rows it comes after the first. It
/// is a resumable operation.
pub fn find_repeats(worker: &Worker, values: &Table) -> Result<Table> {
    worker.operation("repeats", || {
        let choose = || Ok(buckets_for(worker, values));
        worker.with_choice("buckets", choose, |count| repeats_in_buckets(worker, values, count))
    })
}

fn repeats_in_buckets(worker: &Worker, values: &Table, count: usize) -> Result<Table> {
    let schema = Column::ids(&["row", "distance"]);
    let mut repeats = TableWriter::begin(worker, &worker.scratch, count as u64)?;
    if repeats.is_complete() {
        return repeats.finish(schema);
    }
    let buckets = HashBuckets { count, takers: &repeats.takers_by_share(), keys: 1 };
    let spread = buckets.spread(worker, "spreading", values, |first, mut batch| {
        let rows = ids::narrow(first..first + batch.rows() as u64, values.rows);
        batch.0.truncate(1);
        Ok(batch.with(rows))
    })?;
    let memory = worker.reserve_for_keys("finding repeats")?;
    worker.begin("finding repeats", spread.rows(), "rows");
    for bucket in buckets.takers.own() {
        let rows = spread.rows_in(bucket);
        let bytes = KeyIndex::bytes_for(rows, spread.bytes_in(bucket)) + 8 * rows;
        // A bucket that does not fit is read several times, for a slice of its values each.
        let slices = bytes.div_ceil(memory.bytes().max(1));
        repeats.write_bucket(bucket, |output| {
            for slice in 0..slices {
                let mut seen = Seen::for_rows((rows / slices) as usize);
                for batch in spread.read(worker, bucket) {
                    output
                        .push(&seen.repeats_in(slice_of(batch?, slice, slices)?, values.rows)?)?;
                }
            }
            Ok(())
        })?;
        worker.advance(rows)?;
    }
    let repeats = repeats.finish(schema)?;
    spread.discard(worker)?;
    Ok(repeats)
}

/// For every row, how many rows it comes after the first with its value.
pub(super) fn distances(worker: &Worker, values: &Table) -> Result<Table> {
    worker.step_discarding("distances", || {
        let repeats = find_repeats(worker, values)?;
        Ok((by_row(worker, values, &repeats)?, repeats))
    })
}

/// Likewise, unless no value stands twice. It is a resumable operation.
pub fn distances_of_repeats(worker: &Worker, values: &Table) -> Result<Option<Column>> {
    let find = || {
        let repeats = find_repeats(worker, values)?;
        let distances =
            if repeats.rows > 0 { by_row(worker, values, &repeats)?.columns.pop() } else { None };
        Ok((distances, repeats))
    };
    worker.operation("distances", || worker.step_discarding("found", find))
}

/// Each repeat's distance in its row, and 0 in the other rows.
fn by_row(worker: &Worker, values: &Table, repeats: &Table) -> Result<Table> {
    let read = |rows| {
        let narrow = |column: &ArrayRef| ids::narrow(ids::widen(column), values.rows);
        Ok(Batch(read_batch(repeats, rows)?.0.iter().map(narrow).collect()))
    };
    let rows = Rows { like: repeats, read: &read };
    // Another run may have found the repeats in another order.
    worker.within(&name_by_content(repeats), || sum_by_id(worker, &rows, values.rows, values.rows))
}

fn slice_of(batch: Batch, slice: u64, slices: u64) -> Result<Batch> {
    if slices == 1 {
        return Ok(batch);
    }
    let keys = Hashed::of(&batch.0[..1])?;
    batch.filter(&BooleanArray::from(Vec::from_iter(keys.slices(slices).map(|own| own == slice))))
}

struct Seen {
    index: KeyIndex,
    /// Each value's first row, by its number in the index.
    first_rows: Vec<u64>,
}

impl Seen {
    fn for_rows(rows: usize) -> Self {
        Self { index: KeyIndex::with_capacity(rows), first_rows: Vec::new() }
    }

    /// The batch has values and their rows, which ascend and are below `bound`.
    fn repeats_in(&mut self, batch: Batch, bound: u64) -> Result<Batch> {
        let keys = Hashed::of(&batch.0[..1])?;
        let own_rows = ids::widen(&batch.0[1]);
        let mut rows = Vec::new();
        let mut distances = Vec::new();
        for (number, row) in self.index.insert(&keys).into_iter().zip(own_rows) {
            match self.first_rows.get(number as usize) {
                Some(first) => {
                    rows.push(row);
                    distances.push(row - first);
                }
                None => self.first_rows.push(row),
            }
        }
        Ok(Batch(vec![ids::narrow(rows, bound), ids::narrow(distances, bound)]))
    }
}
