//! The memory that a rank may fill with bytes on their way from or to a bucket or another host.

use crate::budget::MIB;

/// This much fits in what a process has beyond its budget.
const LEAST: u64 = 16 * MIB;

/// More requests in flight move nothing faster.
const MOST: u64 = 192 * MIB;

/// Returns what transfers get of the memory that a stage could do without.
pub fn transfer_share(spare: u64) -> u64 {
    (spare / 3).min(MOST)
}

/// Likewise for the cache of the packs in a bucket, each of which is read at least once.
pub fn cache_share(spare: u64) -> u64 {
    /// Transfers leave freed blocks behind, for which a smaller budget has no room beside a full cache.
    const AMPLE: u64 = 256 * MIB;
    spare / 32 + spare.saturating_sub(AMPLE) / 3
}

/// A rank's memory for transfers, and how it is divided.
#[derive(Clone, Copy)]
pub struct Allowance(u64);

impl Default for Allowance {
    fn default() -> Self {
        Self(LEAST)
    }
}

impl Allowance {
    pub fn new(bytes: u64) -> Self {
        Self(bytes.max(LEAST))
    }

    pub fn for_reading(self) -> u64 {
        self.0 / 3
    }

    pub fn for_writing(self) -> u64 {
        self.0 - self.0 / 3
    }
}
