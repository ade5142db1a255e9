//! What a grouping computes for each group.

use arrow_array::ArrayRef;

use crate::error::Result;

/// The aggregates of some groups. Their results must not depend on the order of the rows.
pub trait Summing {
    /// The least that a group takes. It is 0 if there are no aggregates.
    fn group_bytes(&self) -> usize;
    /// What all groups take now.
    fn bytes(&self) -> usize;
    /// Adds each row to its group, of `count` so far.
    fn add(&mut self, operands: &[ArrayRef], groups: &[u32], count: usize) -> Result<()>;
    /// The subtotal of this many rows of one group, as bytes. The groups do not change.
    fn subtotal(&self, operands: &[ArrayRef], rows: usize) -> Result<Vec<u8>>;
    /// Adds a subtotal to a group that has a row.
    fn add_subtotal(&mut self, group: u32, subtotal: &[u8]) -> Result<()>;
    /// The results of all groups, which are then forgotten.
    fn take(&mut self) -> Result<Vec<ArrayRef>>;
    fn forget(&mut self);
}

/// No aggregates, as for `distinct`.
impl Summing for () {
    fn group_bytes(&self) -> usize {
        0
    }

    fn bytes(&self) -> usize {
        0
    }

    fn add(&mut self, _: &[ArrayRef], _: &[u32], _: usize) -> Result<()> {
        Ok(())
    }

    fn subtotal(&self, _: &[ArrayRef], _: usize) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn add_subtotal(&mut self, _: u32, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }

    fn forget(&mut self) {}
}
