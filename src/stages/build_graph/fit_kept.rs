//! `fit` for a table whose rows may be dropped, because one of their ids is of no node.

use std::ops::Range;

use crate::stages::features::fit::Fit;
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::length;

/// Fits features on the rows that are kept.
#[derive(Serialize)]
pub struct FitKept {
    #[serde(flatten)]
    pub fit: Fit,
    /// For each of the `numbers`: which of the `rows` they are of, and their table within the input.
    pub numbers: Vec<(usize, usize)>,
}

pub static INTERFACE: Interface = Interface::new(
    "fit_kept_rows",
    &[
        Port::many("rows", "From `take_columns`."),
        Port::many("numbers", "One for each column of their ids."),
        Port::many("ids", "From `number_ids`, for each of the `numbers`."),
    ],
    &[Port::one("state", "").of(Holds::State)],
);

impl FitKept {
    /// Whether each of some rows of one input is dropped.
    fn dropped(&self, inputs: &Inputs, input: usize, rows: Range<u64>) -> Result<Vec<bool>> {
        let mut dropped = vec![false; length(&rows) as usize];
        for (at, &(of, table)) in self.numbers.iter().enumerate() {
            if of != input {
                continue;
            }
            let nodes = inputs.many("ids")[at].rows();
            let numbers = &inputs.many("numbers")[at].tables[table].columns[0];
            for (is_dropped, number) in dropped.iter_mut().zip(read_ids(numbers, rows.clone())?) {
                *is_dropped |= number >= nodes;
            }
        }
        Ok(dropped)
    }
}

impl Operator for FitKept {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.fit.list(comm)
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        self.fit.open(comm, listing)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.fit.describe(inputs)
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let dropped = |input, rows| self.dropped(inputs, input, rows);
        Ok(vec![self.fit.fit(context, inputs, &[], &dropped)?])
    }
}
