//! The memory that a rank may fill with bytes on their way from or to a bucket or another host.

use std::cell::Cell;

use crate::budget::MIB;

/// This much fits in what a process has beyond its budget.
const LEAST: u64 = 16 * MIB;

/// More requests in flight move nothing faster.
const MOST: u64 = 192 * MIB;

thread_local! {
    static BYTES: Cell<u64> = const { Cell::new(LEAST) };
}

/// What transfers get of the memory that a stage could do without.
pub fn share_of(spare: u64) -> u64 {
    (spare / 3).min(MOST)
}

/// What it takes beyond that to upload a file so large that its parts are too.
pub fn for_parts_of(file_bytes: u64) -> u64 {
    3 * (super::part_bytes(file_bytes) - super::part_bytes(0))
}

/// For this rank, from now on.
pub fn set(bytes: u64) {
    BYTES.set(bytes.max(LEAST));
}

pub(super) fn for_reading() -> u64 {
    BYTES.get() / 3
}

pub(super) fn for_writing() -> u64 {
    BYTES.get() - for_reading()
}
