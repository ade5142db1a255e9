//! One fitted feature, applied to each of the tables that it was fitted on.

use super::masks::{planned_mask, to_mask};
use crate::stages::features::apply::{REVISIONS, apply, foresee};
use crate::stages::params::is_default;
use crate::stages::prelude::*;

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
