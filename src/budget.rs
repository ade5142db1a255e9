//! A rank's memory: reserve before allocating, and spill or shard when refused.

use std::cell::Cell;
use std::rc::Rc;

use bytesize::ByteSize;

use crate::error::{Result, error};
use crate::hooks::HOOKS;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// The least budget of any stage.
pub const LEAST: u64 = 2 * MIB;

/// The share of the budget that is set aside for batches on their way through a stage. They come
/// and go too quickly to be reserved one by one.
const STREAMING_SHARE: u64 = 4;
const BATCHES_IN_FLIGHT: u64 = 16;

/// Batches this size stay in cache, and larger messages move no faster.
const USUAL_BATCH: u64 = MIB;
const WORTHWHILE_SLICE: u64 = 8 * KIB;

/// The memory that one rank may use, and how much of it is not yet reserved.
pub struct Budget {
    limit: u64,
    free: Rc<Cell<u64>>,
}

/// Bytes taken from a [`Budget`]. Dropping the reservation gives them back.
#[must_use]
pub struct Reservation {
    bytes: u64,
    free: Rc<Cell<u64>>,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, free: Rc::new(Cell::new(limit - limit / STREAMING_SHARE)) }
    }

    /// The least budget of which `bytes` can be reserved at once.
    pub fn needed_for(bytes: u64) -> u64 {
        let with_streaming = bytes.div_ceil(STREAMING_SHARE - 1).saturating_mul(STREAMING_SHARE);
        with_streaming.max(LEAST).div_ceil(MIB).saturating_mul(MIB)
    }

    pub fn free(&self) -> u64 {
        self.free.get()
    }

    /// The bytes that a batch should hold.
    pub fn batch(&self) -> usize {
        self.batch_for(1)
    }

    /// Likewise, if it will be cut into this many slices, each of which has a cost of its own.
    pub fn batch_for(&self, slices: usize) -> usize {
        let fitting = self.limit / STREAMING_SHARE / BATCHES_IN_FLIGHT;
        let wanted = (slices as u64 * WORTHWHILE_SLICE).clamp(USUAL_BATCH, 16 * USUAL_BATCH);
        HOOKS.batch.unwrap_or(fitting.min(wanted) as usize)
    }

    /// The bytes that may have arrived from other ranks and wait their turn.
    pub fn inbox(&self) -> usize {
        4 * self.batch()
    }

    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        self.free.set(self.free.get().checked_sub(bytes)?);
        if bytes > 16 * MIB {
            release_freed_memory();
        }
        Some(Reservation { bytes, free: self.free.clone() })
    }

    /// Reserves memory that the caller cannot do without.
    pub fn reserve(&self, bytes: u64, purpose: &str) -> Result<Reservation> {
        self.try_reserve(bytes).ok_or_else(|| {
            let reserved = self.limit - self.limit / STREAMING_SHARE - self.free();
            error!(
                Memory,
                "{purpose} needs {}, which does not fit in {}; use --memory {}MiB or more",
                ByteSize(bytes),
                ByteSize(self.limit),
                Self::needed_for(reserved.saturating_add(bytes)) / MIB
            )
        })
    }

    /// Reserves half of what is free, but no more than `wanted`.
    pub fn reserve_some(&self, wanted: u64) -> Reservation {
        self.try_reserve(wanted.min(self.free() / 2)).expect("half of what is free is free")
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives back what is above `bytes`.
    pub fn shrink_to(&mut self, bytes: u64) {
        let excess = self.bytes.saturating_sub(bytes);
        self.bytes -= excess;
        self.free.set(self.free.get() + excess);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.free.set(self.free.get() + self.bytes);
    }
}

/// Makes the allocator reuse batch-sized blocks, and map larger ones on their own so that they go
/// back to the system when freed. By default it would fault every batch's pages in anew.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets thresholds, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 5 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 24 << 20);
    }
}

/// Gives freed memory back to the system, so that the next reservation does not come on top of it.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` touches only free blocks, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_budget_for_a_reservation_grants_it_and_a_smaller_one_does_not() {
        for bytes in [5 * MIB, 100 * MIB + 1, 3 << 40] {
            let least = Budget::needed_for(bytes);
            assert!(Budget::new(least).try_reserve(bytes).is_some());
            assert!(Budget::new(least - MIB).try_reserve(bytes).is_none());
        }
    }

    #[test]
    fn a_dropped_reservation_is_free_again() {
        let budget = Budget::new(8 * MIB);
        let held = budget.try_reserve(4 * MIB);
        assert!(held.is_some() && budget.try_reserve(4 * MIB).is_none());
        drop(held);
        assert!(budget.try_reserve(4 * MIB).is_some());
    }
}
