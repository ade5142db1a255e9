//! The version of plans, and the limits on their size.

pub const VERSION: u64 = 1;
pub const MOST_STAGES: usize = 10_000;
/// Faults beyond these are not even listed.
pub const MOST_FAULTS: usize = 1000;
