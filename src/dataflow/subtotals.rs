//! Sums for a range of ids, in memory.

use crate::table::{Batch, ids};

/// The sums lie row by row. Their lowest bytes lie apart, since small amounts touch only those, and they
/// fit a cache that whole sums would not.
pub struct Subtotals {
    low: Vec<u8>,
    rest: Vec<u64>,
}

impl Subtotals {
    pub const BYTES_A_SUM: u64 = 9;

    pub fn new(sums: usize) -> Self {
        Self { low: vec![0; sums], rest: vec![0; sums] }
    }

    /// Adds rows of an id and its amounts. The range starts at `first`.
    pub fn add(&mut self, batch: &Batch, first: u64) {
        let width = batch.0.len() - 1;
        let ids = ids::widen(&batch.0[0]);
        let (low, rest) = (&mut self.low[..], &mut self.rest[..]);
        for (column, amounts) in batch.0[1..].iter().enumerate() {
            for (id, amount) in ids.iter().zip(ids::widen(amounts)) {
                let at = (id - first) as usize * width + column;
                let sum = u64::from(low[at]) + amount;
                low[at] = sum as u8;
                if sum > u8::MAX.into() {
                    rest[at] += sum & !u64::from(u8::MAX);
                }
            }
        }
    }

    /// Returns a sum, and starts it again.
    #[inline]
    pub fn take(&mut self, at: usize) -> u64 {
        let rest = self.rest[at];
        // A page that is only read takes no memory.
        if rest > 0 {
            self.rest[at] = 0;
        }
        rest + u64::from(std::mem::take(&mut self.low[at]))
    }
}
