//! One feature of a graph: applied to each of the tables that it was fitted on, and fitted without
//! the edges that are dropped.

use std::ops::Range;

use super::link::Fates;
use super::masks::{planned_mask, to_mask};
use crate::stages::features::apply::{REVISIONS, apply, foresee};
use crate::stages::features::fit::Fit;
use crate::stages::params::is_default;
use crate::stages::prelude::*;
use crate::store::read_ids;

#[derive(Serialize)]
pub struct Encode {
    /// The name of the output's table for each of the `rows`.
    pub tables: Vec<String>,
    /// Stored keys have this empty list.
    pub edge_tables: [usize; 0],
    /// Whether the feature is a mask that came as a column.
    #[serde(skip_serializing_if = "is_default")]
    pub is_mask: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "encode_feature",
    &[Port::many("rows", "From `take_columns`."), Port::one("state", "From `fit`.")],
    &[Port::one("features", "")],
)
.revised(&REVISIONS);

impl Encode {
    fn output(&self, tables: Vec<Table>) -> Dataset {
        Dataset::of(self.tables.iter().cloned().zip(tables))
    }
}

impl Operator for Encode {
    fn streams(&self) -> bool {
        true
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (mut tables, estimate) = foresee(inputs.one("state"), inputs.many("rows"))?;
        if self.is_mask {
            for table in &mut tables {
                table.columns[0] = planned_mask(&table.columns[0], table.rows);
            }
        }
        Ok(Estimate { outputs: vec![self.output(tables)], ..estimate })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut tables = apply(context, inputs.one("state"), inputs.many("rows"))?;
        if self.is_mask {
            for table in &mut tables {
                table.columns[0] =
                    to_mask(&context.worker, &context.outputs[0], &table.columns[0])?;
            }
        }
        Ok(vec![self.output(tables)])
    }
}

/// `fit` for the ranks of edges, among which those that `link_edges` drops must not count.
#[derive(Serialize)]
pub struct FitKept {
    #[serde(flatten)]
    pub fit: Fit,
    /// For each of the `rows`, the number of its edge table.
    pub edge_tables: Vec<usize>,
}

pub static FIT_KEPT: Interface = Interface::new(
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
