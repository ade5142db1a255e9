use super::numbers::{Fold, Number, numbers, numeric};
use crate::dataflow::{Collector, Worker};
use crate::stages::prelude::*;
use crate::stages::source::keys;
use crate::store::read;
use crate::table::tensor::Element;
use crate::table::{length, steps};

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
    &[Port::one("rows", "The rows, with the new column.")],
);

/// A result is the total of the earlier blocks plus that within its own, so floats add up in one
/// order.
const BLOCK: u64 = 1 << 16;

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
        let worker = &context.worker;
        let fold = self.function;
        let rows = column.rows();
        let own = worker.share(rows.div_ceil(BLOCK));
        let batches = |block: u64| {
            let batches =
                steps(block * BLOCK..rows.min((block + 1) * BLOCK), worker.batch_rows(64));
            batches.map(|rows| {
                worker.advance(length(&rows)).and_then(|()| numbers::<N>(&read(column, rows)?))
            })
        };
        worker.begin("scanning", 2 * length(&own) * BLOCK, "rows");
        let total = |block| {
            batches(block).try_fold(None, |total, values| {
                Ok(values?.into_iter().fold(total, |a, b| fold.apply(a, b)))
            })
        };
        let totals: Vec<Option<N>> =
            worker.comm.all_concat(own.clone().map(total).collect::<Result<_>>()?)?;

        let nothing = (fold == Fold::Sum).then(N::default);
        let mut before =
            totals[..own.start as usize].iter().fold(nothing, |a, b| fold.apply(a, *b));
        let mut collector = Collector::new(worker, &context.outputs[0]);
        for block in own {
            let mut within = None;
            for values in batches(block) {
                let results = values?.into_iter().map(|value| {
                    let without = within;
                    within = fold.apply(without, value);
                    fold.apply(before, if self.exclusive { without } else { within })
                });
                let array = N::array(results, element)
                    .map_err(|error| error.within(format_args!("`{}`", self.into)))?;
                collector.push(worker.comm.rank(), &Batch(vec![array]))?;
            }
            before = fold.apply(before, within);
        }
        Ok(collector.finish(vec![Column::new(&self.into, element.data_type())])?.columns)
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
        Ok(vec![inputs.one("rows").map(|_, table| {
            let (column, element) =
                self.operand(Some(&context.worker), inputs.one("rows"), table)?;
            let scan = if element.is_float() { Self::scan::<f64> } else { Self::scan::<i128> };
            context.worker.copy(&context.outputs[0], table)?.with_columns(scan(
                self,
                context,
                &column,
                self.function.result(element),
            )?)
        })?])
    }
}
