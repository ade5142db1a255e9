//! The rows of a column whose values have come before. Equal values meet in buckets by hash.

use arrow_array::BooleanArray;

use super::buckets::{buckets_with_rows, keys_and_rows};
use crate::dataflow::buckets::buckets_for;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::{Buckets, Collector, Keyed, RowSums, Worker};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table, ids};

/// A scratch table, in no order: each repeat's row, and how many rows it comes after the first.
pub fn find_repeats(worker: &Worker, values: &Table) -> Result<Table> {
    let buckets = buckets_for(worker, values);
    let spread = buckets_with_rows(worker, values, &values.columns[0].data_type, buckets)?;
    let memory = worker.reserve_for_keys("finding repeats")?;
    let mut repeats = Collector::new(worker, &worker.scratch);
    worker.begin("finding repeats", spread.rows(), "rows");
    for bucket in worker.placement.buckets(buckets) {
        let rows = spread.rows_in(bucket);
        let bytes = KeyIndex::bytes_for(rows, spread.bytes_in(bucket)) + 8 * rows;
        // A bucket that does not fit is read several times, for a slice of its values each.
        let slices = bytes.div_ceil(memory.bytes().max(1));
        for slice in 0..slices {
            let mut seen = Seen::for_rows((rows / slices) as usize);
            for batch in spread.read(worker, bucket) {
                let batch = slice_of(batch?, slice, slices)?;
                repeats.push(worker.comm.rank(), &seen.repeats_in(batch, values.rows)?)?;
            }
        }
        worker.advance(rows)?;
    }
    spread.discard(worker)?;
    repeats.finish(Column::ids(&["row", "distance"]))
}

/// For every row, how many rows it comes after the first with its value.
pub(super) fn distances(worker: &Worker, values: &Table) -> Result<Table> {
    let repeats = find_repeats(worker, values)?;
    let buckets = Buckets::new(worker, values.rows, repeats.rows);
    let share = worker.own_blocks(&repeats).map(|rows| {
        let columns = read_batch(&repeats, rows)?.0;
        let [rows, distances] = [0, 1].map(|at| ids::widen(&columns[at]));
        let parts = buckets.of(rows.iter().copied());
        let batch = Batch([rows, distances].map(|ids| ids::narrow(ids, values.rows)).into());
        Ok(Keyed { parts, batch })
    });
    let distances = RowSums::new(worker, buckets, 1, values.rows).of_rows(share)?;
    worker.discard(&repeats)?;
    Ok(distances)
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
    /// By a value's number in the index.
    first_rows: Vec<u64>,
}

impl Seen {
    fn for_rows(rows: usize) -> Self {
        Self { index: KeyIndex::with_capacity(rows), first_rows: Vec::new() }
    }

    /// The batch has values and their rows, which ascend and are below `bound`.
    fn repeats_in(&mut self, batch: Batch, bound: u64) -> Result<Batch> {
        let (keys, own_rows) = keys_and_rows(batch)?;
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
