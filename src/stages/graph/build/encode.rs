//! One fitted feature, applied to each of the tables that it was fitted on.

use std::ops::Range;

use super::link::Fates;
use super::masks::{planned_mask, to_mask};
use crate::stages::features::apply::{apply, foresee};
use crate::stages::params::is_default;
use crate::stages::prelude::*;
use crate::store::read_ids;

#[derive(Serialize)]
pub struct Encode {
    /// The name of the output's table for each of the `rows`.
    pub tables: Vec<String>,
    /// With `fates`: the number of the edge table whose rows each has.
    pub edge_tables: Vec<usize>,
    /// Whether the feature is a mask that came as a column.
    #[serde(skip_serializing_if = "is_default")]
    pub is_mask: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "encode_feature",
    &[
        Port::many("rows", "From `take_columns`."),
        Port::one("state", "From `fit`."),
        Port::optional("fates", "From `link_edges`, if dropped edges must not count."),
    ],
    &[Port::one("features", "")],
);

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
        let dropped = |input: usize, rows: Range<u64>| {
            let fates = inputs.optional("fates").map(|all| Fates::of(all, self.edge_tables[input]));
            let Some(Fates { types, relations: Some(relations) }) = fates else {
                return Ok(Vec::new());
            };
            let relations = read_ids(relations, rows)?.into_iter();
            Ok(relations.map(|relation| relation == types.len() as u64).collect())
        };
        let mut tables = apply(context, inputs.one("state"), inputs.many("rows"), &dropped)?;
        if self.is_mask {
            for table in &mut tables {
                table.columns[0] =
                    to_mask(&context.worker, &context.outputs[0], &table.columns[0])?;
            }
        }
        Ok(vec![self.output(tables)])
    }
}
