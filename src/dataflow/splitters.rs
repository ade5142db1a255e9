//! The keys that cut rows into buckets of about equal size, from a sample of the rows.
//!
//! Every rank holds them, so of long keys it holds only the starts.

use std::ops::Range;

use arrow_array::{Array, BinaryArray};
use arrow_buffer::Buffer;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::order::{Keys, Order};
use super::wire;
use super::worker::Worker;
use crate::error::Result;
use crate::random::Draws;
use crate::table::{Batch, Table, concat, length, share, take};

/// Rows of which any rank can read any range.
pub struct Rows<'a> {
    /// A table with as many rows and about as many columns, whose rows are about as large.
    pub like: &'a Table,
    pub read: &'a dyn Fn(Range<u64>) -> Result<Batch>,
}

/// How many rows to sample.
pub fn sample_count(rows: u64, buckets: usize) -> u64 {
    const SAMPLES_A_BUCKET: u64 = 16;
    rows.min((SAMPLES_A_BUCKET * buckets as u64).max(1024)) * u64::from(buckets > 1)
}

/// The keys of this rank's share of `count` samples, one by one.
pub fn sample(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    count: u64,
) -> impl Iterator<Item = Result<Keys>> {
    let draws = Draws::new(0, "splitters");
    worker.share(count).map(move |sample| {
        let range = share(rows.like.rows, sample as usize, count as usize);
        let row = range.start + draws.below(sample, length(&range));
        worker.comm.check()?;
        order.keys(&(rows.read)(row..row + 1)?)
    })
}

/// How many bytes of each key to hold, of this many keys.
pub fn prefix_bytes(worker: &Worker, keys: usize) -> usize {
    (worker.budget.inbox() / keys.max(1)).max(128)
}

/// The places of the splitters among the sorted samples.
pub fn places(samples: usize, buckets: usize) -> impl Iterator<Item = usize> {
    (1..buckets).map(move |bucket| bucket * samples / buckets).filter(move |at| *at < samples)
}

/// Splitters for a sort, whose result does not depend on them. Keys that differ only after a long
/// common start share a bucket.
#[derive(Serialize, Deserialize)]
pub struct Splitters {
    pub buckets: usize,
    keys: StoredKeys,
}

#[derive(Serialize, Deserialize)]
enum StoredKeys {
    Words(Vec<u64>),
    Bytes(Vec<Bytes>),
}

impl Splitters {
    /// Chooses them from `count` samples. All ranks call it.
    pub fn sample(
        worker: &Worker,
        rows: &Rows,
        order: &Order,
        buckets: usize,
        count: u64,
    ) -> Result<Self> {
        let keys = match choose(worker, rows, order, buckets, count)? {
            Keys::Words(words) => StoredKeys::Words(words),
            Keys::Bytes(keys) => {
                let key = |at| Bytes::copy_from_slice(keys.value(at));
                StoredKeys::Bytes((0..keys.len()).map(key).collect())
            }
        };
        Ok(Self { buckets, keys })
    }

    pub fn keys(&self) -> Keys {
        match &self.keys {
            StoredKeys::Words(words) => Keys::Words(words.clone()),
            StoredKeys::Bytes(keys) => Keys::Bytes(BinaryArray::from_iter_values(keys)),
        }
    }
}

fn choose(worker: &Worker, rows: &Rows, order: &Order, buckets: usize, count: u64) -> Result<Keys> {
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
