//! Exact ranges of keys, which cut rows into the same buckets on any ranks and with any budget.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};

use super::collect::Collector;
use super::order::{Keys, Order};
use super::sort::sort_into_table;
use super::splitters::{Rows, places, prefix_bytes, sample, sample_count};
use super::worker::Worker;
use crate::error::Result;
use crate::store::{read, read_batch};
use crate::table::{Batch, Column, Table, concat, take};

/// Ranges of keys that depend on the rows alone. Where the start of a long splitter does not decide,
/// the whole of it is read from disk.
pub struct KeyRanges {
    starts: Keys,
    prefix: usize,
    /// A scratch table of the sampled keys, ascending.
    samples: Table,
    /// Each splitter's row among the samples.
    places: Vec<u64>,
}

impl KeyRanges {
    pub fn new(worker: &Worker, rows: &Rows, order: &Order, buckets: usize) -> Result<Self> {
        let none = order.keys(&(rows.read)(0..0)?)?.into_array();
        let schema = vec![Column::new("", none.data_type().clone())];
        let mut collector = Collector::new(worker, &worker.scratch);
        for keys in sample(worker, rows, order, sample_count(rows.like.rows, buckets)) {
            collector.push(worker.comm.rank(), &Batch(vec![keys?.into_array()]))?;
        }
        let drawn = collector.finish(schema.clone())?;
        let unsorted = Rows { like: &drawn, read: &|rows| read_batch(&drawn, rows) };
        let samples =
            sort_into_table(worker, &worker.scratch, schema, &unsorted, &order.of_keys())?;
        worker.discard(&drawn)?;

        let places: Vec<_> = places(samples.rows as usize, buckets).map(|at| at as u64).collect();
        let prefix = prefix_bytes(worker, buckets);
        let mut starts: Vec<ArrayRef> = vec![none];
        for block in worker.blocks(&samples, 0..samples.rows) {
            let [from, to] =
                [block.start, block.end].map(|row| places.partition_point(|at| *at < row));
            if from < to {
                let chosen: Vec<_> = places[from..to].iter().map(|at| at - block.start).collect();
                let keys = Keys::from_array(&read(&samples.columns[0], block)?).truncated(prefix);
                starts.push(take(&keys.into_array(), &chosen)?);
            }
        }
        Ok(Self { starts: Keys::from_array(&concat(&starts)?), prefix, samples, places })
    }

    /// For each key, how many splitters do not come after it.
    pub fn buckets(&self, keys: &Keys) -> Result<Vec<u64>> {
        let (Keys::Bytes(keys), Keys::Bytes(starts)) = (keys, &self.starts) else {
            return Ok(keys.buckets(&self.starts));
        };
        let compare = |splitter: usize, key: &[u8]| -> Result<Ordering> {
            let start = starts.value(splitter);
            if start.len() < self.prefix || !key.starts_with(start) {
                return Ok(start.cmp(key));
            }
            let row = self.places[splitter];
            let whole = read(&self.samples.columns[0], row..row + 1)?;
            Ok(whole.as_binary::<i32>().value(0).cmp(key))
        };
        let bucket = |key: &[u8]| {
            let mut low = 0;
            let mut high = starts.len();
            while low < high {
                let middle = low.midpoint(high);
                if compare(middle, key)?.is_le() { low = middle + 1 } else { high = middle }
            }
            Ok(low as u64)
        };
        keys.iter().flatten().map(bucket).collect()
    }
}
