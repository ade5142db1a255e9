//! Fitted features, applied to each of the tables that they were fitted on.

use super::masks::{planned_mask, to_mask};
use crate::features::apply::{REVISIONS, apply, foresee};
use crate::params::is_default;
use crate::stages::prelude::*;

/// Turns rows into tensors, in their own order.
#[derive(Serialize)]
pub struct Encode {
    /// The node type or the edge type, if the rows are in its order and so need no arranging.
    pub type_name: Option<String>,
    /// The features that are masks.
    #[serde(skip_serializing_if = "is_default")]
    pub masks: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "encode_feature",
    &[
        Port::many("rows", "From `take_columns`."),
        Port::one("state", "From `fit`.").of(Holds::State),
    ],
    &[Port::one("features", "A table for each of the `rows`.")],
)
.revised(&REVISIONS);

/// An output with a table for each input. The first is named by its type, if that is given.
pub fn by_input(type_name: &Option<String>, tables: Vec<Table>) -> Dataset {
    let numbers = (usize::from(type_name.is_some())..).map(|input| input.to_string());
    Dataset::of(type_name.iter().cloned().chain(numbers).zip(tables))
}

impl Encode {
    fn masks_in<'a>(&self, tables: &'a mut [Table]) -> impl Iterator<Item = &'a mut Column> {
        let columns = tables.iter_mut().flat_map(|table| &mut table.columns);
        columns.filter(|column| self.masks.contains(&column.name))
    }
}

impl Operator for Encode {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (mut tables, estimate) = foresee(inputs.one("state"), inputs.many("rows"))?;
        for column in self.masks_in(&mut tables) {
            *column = planned_mask(column, column.rows());
        }
        Ok(Estimate { outputs: vec![by_input(&self.type_name, tables)], ..estimate })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut tables = apply(context, inputs.one("state"), inputs.many("rows"))?;
        for column in self.masks_in(&mut tables) {
            *column = to_mask(&context.worker, &context.outputs[0], column)?;
        }
        Ok(vec![by_input(&self.type_name, tables)])
    }
}
