//! The keys that cut rows into buckets of about equal size, from a sample of the rows.
//!
//! Every rank holds them, so of long keys it holds only the starts.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::Buffer;
use bytes::Bytes;

use super::{Collector, Keys, Order, Rows, Worker, sort_into_table, wire};
use crate::error::Result;
use crate::random::Draws;
use crate::store::{read, read_batch};
use crate::table::{Batch, Column, Table, concat, length, share, take};

/// How many rows to sample.
pub fn sample_count(rows: u64, buckets: usize) -> u64 {
    const SAMPLES_A_BUCKET: u64 = 16;
    rows.min((SAMPLES_A_BUCKET * buckets as u64).max(1024)) * u64::from(buckets > 1)
}

/// The keys of this rank's share of `count` samples, one by one.
fn sample(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    count: u64,
) -> impl Iterator<Item = Result<Keys>> {
    let draws = Draws::new(0, "splitters");
    worker.share(count).map(move |sample| {
        let stretch = share(rows.like.rows, sample as usize, count as usize);
        let row = stretch.start + draws.below(sample, length(&stretch));
        worker.comm.check()?;
        order.keys(&(rows.read)(row..row + 1)?)
    })
}

/// How many bytes of each key to hold, of this many keys.
fn prefix_bytes(worker: &Worker, keys: usize) -> usize {
    (worker.budget.inbox() / keys.max(1)).max(128)
}

/// The places of the splitters among the sorted samples.
fn places(samples: usize, buckets: usize) -> impl Iterator<Item = usize> {
    (1..buckets).map(move |bucket| bucket * samples / buckets).filter(move |at| *at < samples)
}

/// Splitters for a sort, whose result does not depend on them. Keys that differ only after a long
/// common start share a bucket.
pub fn rough_splitters(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    buckets: usize,
    count: u64,
) -> Result<Keys> {
    let prefix = prefix_bytes(worker, count as usize);
    let none = order.keys(&(rows.read)(0..0)?)?.into_array();
    let mut own = vec![none.clone()];
    for keys in sample(worker, rows, order, count) {
        own.push(keys?.truncated(prefix).into_array());
        if own.len() == 1024 {
            own = vec![concat(&own)?];
        }
    }
    let own = wire::pack(&Batch(vec![concat(&own)?]))?;
    let all = worker.comm.all_gather(Bytes::from(own.to_vec()))?;
    let like = Batch(vec![none]);
    let samples = all.into_iter().map(|bytes| wire::unpack(&Buffer::from(&bytes[..]), &like));
    let samples = Batch::concat(&samples.collect::<Result<Vec<_>>>()?)?.0.remove(0);
    let sorted = Keys::from_array(&samples).sorted();
    let chosen: Vec<u32> = places(sorted.len(), buckets).map(|at| sorted[at]).collect();
    Ok(Keys::from_array(&take(&samples, &chosen)?))
}

/// Ranges of keys that depend on the rows alone. Where the start of a long splitter does not decide,
/// the whole of it is read from disk.
pub struct KeyRanges {
    starts: Keys,
    prefix: usize,
    /// In scratch, ascending.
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
