//! Which rank takes which bucket.

use std::ops::Range;

use crate::comm::Comm;
use crate::table::share;

/// The ranks that take some buckets. No rank takes those that an earlier run has finished.
pub struct Takers {
    rank: usize,
    /// Pairs of a bucket and its taker, ascending.
    pairs: Vec<(usize, usize)>,
}

impl Takers {
    /// Deals the buckets in turn. Neighbours, which skew swells alike, go to different ranks.
    pub fn in_turn(comm: &Comm, buckets: &[Range<u64>]) -> Self {
        let pairs = list(buckets).into_iter().zip((0..comm.size()).cycle());
        Self { rank: comm.rank(), pairs: pairs.collect() }
    }

    /// Deals all of `count` buckets in turn.
    pub fn of_all(comm: &Comm, count: usize) -> Self {
        Self::in_turn(comm, std::slice::from_ref(&(0..count as u64)))
    }

    /// Gives each rank consecutive buckets, which can form one unit. That suits buckets by hash.
    pub fn by_share(comm: &Comm, buckets: &[Range<u64>]) -> Self {
        let buckets = list(buckets);
        let mut pairs = Vec::new();
        for rank in 0..comm.size() {
            let own = share(buckets.len() as u64, rank, comm.size());
            pairs.extend(own.map(|at| (buckets[at as usize], rank)));
        }
        Self { rank: comm.rank(), pairs }
    }

    pub fn of(&self, bucket: usize) -> Option<usize> {
        let at = self.pairs.binary_search_by_key(&bucket, |(bucket, _)| *bucket).ok()?;
        Some(self.pairs[at].1)
    }

    /// This rank's buckets, ascending.
    pub fn own(&self) -> impl Iterator<Item = usize> {
        self.pairs.iter().filter(|(_, rank)| *rank == self.rank).map(|(bucket, _)| *bucket)
    }
}

fn list(buckets: &[Range<u64>]) -> Vec<usize> {
    buckets.iter().cloned().flatten().map(|bucket| bucket as usize).collect()
}
