//! What a join is asked to do.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use crate::dataflow::Scan;
use crate::error::Result;
use crate::sql;
use crate::table::Batch;

/// What becomes of the left rows.
#[derive(Clone, Copy, PartialEq)]
pub enum How {
    Inner,
    Left,
    Semi,
    Anti,
}

impl How {
    /// Whether the result has columns of the right side.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Inner | Self::Left)
    }
}

/// One input of a join, with the positions of its key's columns.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub rows: &'a dyn Scan,
    pub keys: &'a [usize],
}

/// A join gives the left rows in their order, each with its matches in the order of the right rows.
#[derive(Clone, Copy)]
pub struct Join<'a> {
    /// The probe side.
    pub left: Side<'a>,
    /// The build side.
    pub right: Side<'a>,
    /// The types in which the keys of both sides are compared.
    pub key_types: &'a [DataType],
    /// The right columns that go beside the left ones.
    pub fetched: &'a [usize],
    pub how: How,
}

/// Turns joined rows, which have the left columns and then the fetched ones, into the result's.
pub type Project<'p> = &'p mut dyn FnMut(Batch) -> Batch;

impl Join<'_> {
    pub(super) fn keys_of(&self, batch: &Batch, keys: &[usize]) -> Result<Vec<ArrayRef>> {
        let cast = |(&at, to): (&usize, _)| sql::cast(&batch.0[at], to, false);
        keys.iter().zip(self.key_types).map(cast).collect()
    }

    /// The keys and then the values, of the rows whose key has no null.
    pub(super) fn matchable(
        &self,
        batch: &Batch,
        keys: &[usize],
        values: &[usize],
    ) -> Result<Batch> {
        let mut all = Batch(self.keys_of(batch, keys)?);
        let mut nulls = None;
        for key in &all.0 {
            nulls = NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref());
        }
        all.0.extend(values.iter().map(|&at| batch.0[at].clone()));
        match nulls {
            Some(nulls) => all.filter(&BooleanArray::new(nulls.into_inner(), None)),
            None => Ok(all),
        }
    }
}
