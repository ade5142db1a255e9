//! How many buckets to route rows into.

use super::worker::Worker;
use crate::table::Table;

/// How many buckets suit this many rows and bytes.
pub fn bucket_count(worker: &Worker, rows: u64, bytes: u64) -> usize {
    const MOST_A_RANK: u64 = 256;
    const MOST: u64 = 4096;
    let ranks = worker.comm.size() as u64;
    let batch = worker.budget.batch() as u64;
    let wanted = (rows / (batch / 4).max(1)).max(bytes / (16 * batch));
    let most = MOST_A_RANK.min(MOST / ranks).min(batch / 64).max(1);
    (wanted.div_ceil(ranks).clamp(1, most) * ranks) as usize
}

/// How many buckets suit a table. A wide one gets fewer, since each column of each bucket
/// becomes a shard that all ranks list.
pub fn buckets_for(worker: &Worker, like: &Table) -> usize {
    const MOST_SHARDS: usize = 1 << 14;
    let ranks = worker.comm.size();
    let most = (MOST_SHARDS / like.columns.len().max(1) / ranks).max(1) * ranks;
    bucket_count(worker, like.rows, like.bytes()).min(most)
}
