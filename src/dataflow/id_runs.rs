//! Routing rows of ids into many buckets. A batch would give each bucket a slice too short to be worth its
//! cost, so the rows wait until their bucket has enough.

use super::runs::RunWriter;
use super::sums::Buckets;
use super::worker::Worker;
use crate::error::Result;
use crate::table::{Batch, ids};

/// Gathers rows by the bucket of their first id. That id leaves as its place within the bucket, which
/// takes fewer bytes.
pub struct IdRuns<const WIDTH: usize> {
    pub buckets: Buckets,
    /// The ids of each column are below these.
    bounds: [u64; WIDTH],
    /// Each bucket has `room` of these rows.
    rows: Vec<[u64; WIDTH]>,
    room: usize,
    filled: Vec<usize>,
}

impl<const WIDTH: usize> IdRuns<WIDTH> {
    /// The ids of each column must be below `bounds`.
    pub fn new(worker: &Worker, buckets: Buckets, mut bounds: [u64; WIDTH]) -> Self {
        bounds[0] = buckets.span();
        let rows = worker.budget.batch() / size_of::<[u64; WIDTH]>();
        // An odd room keeps the buckets out of each other's way in the cache.
        let room = (rows / buckets.count()) | 1;
        let rows = vec![[0; WIDTH]; room * buckets.count()];
        Self { buckets, bounds, rows, room, filled: vec![0; buckets.count()] }
    }

    #[inline(always)]
    pub fn push(&mut self, row: [u64; WIDTH], runs: &mut RunWriter) -> Result<()> {
        let bucket = self.buckets.of_one(row[0]);
        let filled = self.filled[bucket];
        self.rows[bucket * self.room + filled] = row;
        self.filled[bucket] = filled + 1;
        if filled + 1 == self.room { self.write(bucket, runs) } else { Ok(()) }
    }

    /// Writes all rows that wait.
    pub fn flush(&mut self, runs: &mut RunWriter) -> Result<()> {
        (0..self.filled.len()).try_for_each(|bucket| self.write(bucket, runs))
    }

    #[inline(never)]
    fn write(&mut self, bucket: usize, runs: &mut RunWriter) -> Result<()> {
        let rows = &self.rows[bucket * self.room..][..std::mem::take(&mut self.filled[bucket])];
        if rows.is_empty() {
            return Ok(());
        }
        let first = self.buckets.range(bucket).start;
        let mut columns = vec![ids::narrow(rows.iter().map(|row| row[0] - first), self.bounds[0])];
        for at in 1..WIDTH {
            columns.push(ids::narrow(rows.iter().map(|row| row[at]), self.bounds[at]));
        }
        runs.push_to(bucket, &Batch(columns))
    }
}
