//! How many bytes `replace` may add to the strings of some rows. All else that an expression
//! computes is bounded by the size of its operands.

use std::cell::Cell;

use crate::error::{Result, bail};

/// What may be added to one row, whatever the budget. It fits the memory beyond the budget, so a
/// row can be measured before it is refused.
pub const MOST_GROWTH: u64 = 16 << 20;

pub struct Growth {
    allowed: u64,
    added: Cell<u64>,
    was_refused: Cell<bool>,
}

impl Growth {
    pub fn up_to(allowed: u64) -> Self {
        Self { allowed, added: Cell::new(0), was_refused: Cell::new(false) }
    }

    /// Counts bytes before they are allocated.
    pub(super) fn add(&self, bytes: u64) -> Result<()> {
        let added = self.added.get().saturating_add(bytes);
        if added > self.allowed {
            self.was_refused.set(true);
            bail!(Input, "`replace` would add more than the limit of {} MiB", MOST_GROWTH >> 20);
        }
        self.added.set(added);
        Ok(())
    }

    pub fn added(&self) -> u64 {
        self.added.get()
    }

    pub fn was_refused(&self) -> bool {
        self.was_refused.get()
    }
}
