//! A row of nulls for each node that a table lacks. Transforms take these beside the table's own
//! rows, and so treat them as they do any other null.

use arrow_array::new_null_array;

use crate::stages::features::{Feature, Method};
use crate::stages::prelude::*;
use crate::store::read_ids;

#[derive(Serialize)]
pub struct AbsentRows {
    /// The table's name among the `numbers`. None for a type's first table, which is in order.
    pub numbers: Option<String>,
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

/// The name of a table's absent rows among the outputs of `encode_feature`.
pub fn absent_from(table: &str) -> String {
    format!("{table}_absent")
}

/// Whether a transform makes something of a null. A label is simply missing then.
pub fn takes_nulls(feature: &Feature) -> bool {
    feature.transform == Method::ToCategorical
        || feature.imputer.is_some()
        || feature.imputed.is_some()
        || feature.keep_nan
}

fn planned(inputs: &Inputs, rows: u64) -> Table {
    let column = |column: &Column| {
        let row_bytes = column.tensor().map_or(8, |tensor| tensor.row_bytes() as u64);
        Column::planned(&column.name, column.data_type.clone(), rows, rows * row_bytes)
    };
    Table::new(rows, inputs.one("columns").tables[0].columns.iter().map(column).collect())
}

impl Operator for AbsentRows {
    /// It reads no row of the `columns`.
    fn streams(&self) -> bool {
        true
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let rows = inputs.one("ids").rows().saturating_sub(inputs.one("columns").rows());
        Ok(Estimate::of([Dataset { estimated: true, ..Dataset::lone(planned(inputs, rows)) }]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let nodes = inputs.one("ids").rows();
        let mut listed = inputs.one("columns").rows();
        if let Some(name) = &self.numbers {
            let numbers = inputs.one("numbers").table(name)?;
            let mut own = 0;
            for rows in worker.id_blocks(worker.share(numbers.rows)) {
                let numbers = read_ids(&numbers.columns[0], rows)?;
                own += numbers.into_iter().filter(|node| *node < nodes).count() as u64;
            }
            listed = worker.comm.sum(own)?;
        }
        let like = planned(inputs, nodes.saturating_sub(listed));
        let absent = worker.compute(&context.outputs[0], &like, like.schema(), |rows| {
            let rows = rows.count();
            Ok(Batch(like.columns.iter().map(|of| new_null_array(&of.data_type, rows)).collect()))
        })?;
        Ok(vec![Dataset::lone(absent)])
    }
}
