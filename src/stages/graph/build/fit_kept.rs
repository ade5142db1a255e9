//! `fit` for the ranks of edges, among which those that `link_edges` drops must not count.

use std::ops::Range;

use super::link::Fates;
use crate::stages::features::fit::Fit;
use crate::stages::prelude::*;
use crate::store::read_ids;

#[derive(Serialize)]
pub struct FitKept {
    #[serde(flatten)]
    pub fit: Fit,
    /// For each of the `rows`, the number of its edge table.
    pub edge_tables: Vec<usize>,
}

pub static INTERFACE: Interface = Interface::new(
    "fit_kept_edges",
    &[Port::many("rows", "From `take_columns`."), Port::one("fates", "From `link_edges`.")],
    &[Port::one("state", "")],
);

impl Operator for FitKept {
    fn streams(&self) -> bool {
        true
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
        let dropped = |input: usize, rows: Range<u64>| {
            let fates = Fates::of(inputs.one("fates"), self.edge_tables[input]);
            let Fates { types, relations: Some(relations) } = fates else { return Ok(Vec::new()) };
            let relations = read_ids(relations, rows)?.into_iter();
            Ok(relations.map(|relation| relation == types.len() as u64).collect())
        };
        Ok(vec![self.fit.fit(context, inputs, &dropped)?])
    }
}
