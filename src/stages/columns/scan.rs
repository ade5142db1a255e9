use super::numbers::{Fold, Number, numbers, numeric};
use crate::dataflow::{TableWriter, UnitWriter, Worker};
use crate::source::keys;
use crate::stages::prelude::*;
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
    &[Port::one("rows", "The rows, with the new column.").of(Holds::AsInput)],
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
        let blocks = rows.div_ceil(BLOCK);
        let batches = |block: u64| {
            let batches =
                steps(block * BLOCK..rows.min((block + 1) * BLOCK), worker.batch_rows(64));
            batches.map(|rows| {
                worker.advance(length(&rows)).and_then(|()| numbers::<N>(&read(column, rows)?))
            })
        };
        let begin = |phase: &str, share: &[std::ops::Range<u64>]| {
            worker.begin(phase, share.iter().map(length).sum::<u64>() * BLOCK, "rows");
        };

        let mut totals = UnitWriter::new(worker.units("totals", blocks)?, Vec::new());
        begin("adding up", &totals.share());
        for block in totals.share().into_iter().flatten() {
            totals.write(block..block + 1, |totals| {
                let mut total = None;
                for values in batches(block) {
                    total = values?.into_iter().fold(total, |a, b| fold.apply(a, b));
                }
                totals.push(total);
                Ok(())
            })?;
        }
        let mut before_blocks = vec![if fold == Fold::Sum { Some(N::default()) } else { None }];
        for total in totals.into_units()?.finish()?.into_iter().flat_map(|unit| unit.value.0) {
            before_blocks.push(fold.apply(before_blocks[before_blocks.len() - 1], total));
        }

        let mut scanned = TableWriter::begin(worker, &context.outputs[0], blocks)?;
        begin("scanning", &scanned.share());
        for block in scanned.share().into_iter().flatten() {
            let before = before_blocks[block as usize];
            scanned.write(block..block + 1, |output| {
                let mut within = None;
                for values in batches(block) {
                    let results = values?.into_iter().map(|value| {
                        let without = within;
                        within = fold.apply(without, value);
                        fold.apply(before, if self.exclusive { without } else { within })
                    });
                    let array = N::array(results, element)
                        .map_err(|error| error.within(format_args!("`{}`", self.into)))?;
                    output.push(&Batch(vec![array]))?;
                }
                Ok(())
            })?;
        }
        Ok(scanned.finish(vec![Column::new(&self.into, element.data_type())])?.columns)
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
