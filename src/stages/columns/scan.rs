use super::numbers::{Fold, Number, numbers, numeric};
use super::running::Running;
use crate::dataflow::Worker;
use crate::source::keys;
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::tensor::Element;

/// Adds a column with the running sum, minimum or maximum of another. Nulls are skipped. Floats
/// give the same bits on any number of ranks, and integer overflow is an error.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Scan {
    /// A column with one number a row.
    column: String,
    /// The name of the new column.
    into: String,
    /// What to compute.
    #[serde(default = "sum")]
    function: Fold,
    /// Leave each row's own value out, as offsets do.
    #[serde(default)]
    exclusive: bool,
}

fn sum() -> Fold {
    Fold::Sum
}

pub static INTERFACE: Interface = Interface::new(
    "scan",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The rows, with the new column.").of(Holds::AsInput)],
);

impl Scan {
    /// Without a `worker`, the column has just its type.
    fn operand(
        &self,
        worker: Option<&Worker>,
        input: &Dataset,
        table: &Table,
    ) -> Result<(Column, Element)> {
        let column = keys::as_numbers(worker, input, table.column(&self.column)?)?;
        let tensor = numeric(&column)?;
        ensure!(
            tensor.shape.is_empty(),
            Plan,
            "column `{}` is {tensor}, not one number a row",
            self.column
        );
        Ok((column, tensor.element))
    }

    fn scan<N: Number>(
        &self,
        context: &Context,
        column: &Column,
        element: Element,
    ) -> Result<Vec<Column>> {
        let running = Running {
            rows: column.rows(),
            fold: self.function,
            exclusive: self.exclusive,
            steps: None,
            values: &|rows| numbers::<N>(&read(column, rows)?),
        };
        Ok(vec![running.write_as(&context.worker, &context.outputs[0], &self.into, element)?])
    }
}

impl Operator for Scan {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([inputs.one("rows").map(|_, table| {
            let element = self.function.result(self.operand(None, inputs.one("rows"), table)?.1);
            table.planned_copy().with_columns([Column::planned(
                &self.into,
                element.data_type(),
                table.rows,
                table.rows * element.bytes() as u64,
            )])
        })?]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let input = inputs.one("rows");
        let extend = |table: &Table| {
            let (column, element) = self.operand(Some(worker), input, table)?;
            let scan = if element.is_float() { Self::scan::<f64> } else { Self::scan::<i128> };
            let copy = worker.copy(&context.outputs[0], table)?;
            copy.with_columns(scan(self, context, &column, self.function.result(element))?)
        };
        Ok(vec![input.map(|at, table| worker.resumable(&format!("table {at}"), || extend(table)))?])
    }
}
