//! A row of nulls for each node that a table lacks. Transforms take these beside the table's own
//! rows, and so treat them as they do any other null.

use arrow_array::new_null_array;

use super::mentions::count_known;
use crate::features::{Feature, Method};
use crate::stages::prelude::*;

/// Makes the rows that one node table lacks.
#[derive(Serialize)]
pub struct AbsentRows {
    /// The table that has its numbers within `numbers`. A type's first table has none.
    pub numbers: Option<usize>,
}

pub static INTERFACE: Interface = Interface::new(
    "absent_rows",
    &[
        Port::one("columns", "From `take_columns`."),
        Port::one("ids", "From `number_ids`."),
        Port::optional("numbers", "Of the table's ids."),
    ],
    &[Port::one("columns", "")],
);

/// Whether a transform makes something of a null. A label is simply missing then.
pub fn takes_nulls(feature: &Feature) -> bool {
    feature.transform == Method::ToCategorical
        || feature.imputer.is_some()
        || feature.imputed.is_some()
        || feature.keep_nan
        || feature.plain.is_some()
}

fn planned(inputs: &Inputs, rows: u64) -> Table {
    let column = |column: &Column| {
        let row_bytes = column.tensor().map_or(8, |tensor| tensor.row_bytes() as u64);
        Column::planned(&column.name, column.data_type.clone(), rows, rows * row_bytes)
    };
    Table::new(rows, inputs.one("columns").tables[0].columns.iter().map(column).collect())
}

impl Operator for AbsentRows {
    fn access(&self) -> Access {
        Access::Scan
    }

    /// It reads no row of the `columns`.
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let rows = inputs.one("ids").rows().saturating_sub(inputs.one("columns").rows());
        Ok(Estimate::of([Dataset { estimated: true, ..Dataset::lone(planned(inputs, rows)) }]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let nodes = inputs.one("ids").rows();
        let listed = match self.numbers {
            Some(at) => count_known(worker, &inputs.one("numbers").tables[at].columns[0], nodes)?,
            None => inputs.one("columns").rows(),
        };
        let like = planned(inputs, nodes.saturating_sub(listed));
        let absent = worker.resumable("nulls", || {
            worker.compute_pure(&context.outputs[0], &like, like.schema(), |rows| {
                let rows = rows.count();
                Ok(Batch(
                    like.columns.iter().map(|of| new_null_array(&of.data_type, rows)).collect(),
                ))
            })
        })?;
        Ok(vec![Dataset::lone(absent)])
    }
}
