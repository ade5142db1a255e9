use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef, Decimal128Array};
use arrow_schema::DataType;
use indexmap::IndexMap;

use super::formula::Formula;
use super::numbers::{Fold, numbers, numeric};
use super::operands::Operands;
use super::ordering::{Ordering, TIE};
use super::running::{Running, row_numbers};
use super::totals::Function;
use crate::params::Sql;
use crate::sql::{self, parse_call};
use crate::stages::prelude::*;
use crate::store::{read, read_ids};
use crate::table::tensor::Element;

/// Adds each row's rank or running total [within its key](tables.md#within-a-key). The result ascends
/// by the key, and then goes by `order`. Rows that tie keep their order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The new columns, each as `row_number`, `rank`, `dense_rank`, or a running `sum(x)`, `min(x)`,
    /// `max(x)` or `count(x)`, where `x` is a column or an expression.
    compute: IndexMap<String, Sql>,
    /// The key's columns. If left out, all rows have one key.
    #[serde(default)]
    by: Names,
    /// The columns that order a key's rows, as for `sort`. If left out, they are in the input's order.
    #[serde(default)]
    order: Names,
}

pub static INTERFACE: Interface = Interface::new(
    "window",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The rows in order, with the new columns.").of(Holds::AsInput)],
);

/// What one new column holds.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    RowNumber,
    Rank,
    DenseRank,
    Count,
    Total(Fold),
}

/// Also gives the formula whose operand the measure needs.
fn parse(text: &str) -> Result<(Measure, Formula), String> {
    const EXPECTED: &str =
        "expected `row_number`, `rank`, `dense_rank`, `sum`, `min`, `max` or `count`";
    let call = parse_call(text)?;
    let count = Formula { function: Function::Count, argument: None };
    match (call.function.to_lowercase().as_str(), call.argument) {
        ("row_number", None) | ("count", None) => Ok((Measure::RowNumber, count)),
        ("rank", None) => Ok((Measure::Rank, count)),
        ("dense_rank", None) => Ok((Measure::DenseRank, count)),
        _ => match Formula::parse(text) {
            Ok(formula @ Formula { function: Function::Count, .. }) => {
                Ok((Measure::Count, formula))
            }
            Ok(formula @ Formula { function: Function::Fold(fold), .. }) => {
                Ok((Measure::Total(fold), formula))
            }
            _ => Err(EXPECTED.to_owned()),
        },
    }
}

fn type_of_total(fold: Fold, operand: &Column) -> Result<DataType> {
    if let DataType::Decimal32(_, scale)
    | DataType::Decimal64(_, scale)
    | DataType::Decimal128(_, scale) = operand.data_type
    {
        return Ok(DataType::Decimal128(38, scale));
    }
    let tensor = numeric(operand)?;
    let name = &operand.name;
    ensure!(tensor.shape.is_empty(), Plan, "column `{name}` is {tensor}, not one number a row");
    Ok(fold.result(tensor.element).data_type())
}

/// Decimals without their points. They must be so small that no sum of them has over 38 digits.
fn unscaled(decimals: &ArrayRef, wide: &DataType) -> Result<Vec<Option<i128>>> {
    const MOST_DIGITS: u32 = 23;
    let values = Vec::from_iter(sql::cast(decimals, wide, false)?.as_primitive::<Decimal128Type>());
    let fit = values.iter().flatten().all(|value| value.unsigned_abs() < 10u128.pow(MOST_DIGITS));
    ensure!(fit, Input, "a decimal has more than {MOST_DIGITS} digits; CAST it to DOUBLE");
    Ok(values)
}

/// The running total of `operand` as the `result`, which has no rows yet.
fn total(
    context: &Context,
    fold: Fold,
    operand: &Column,
    steps: &Column,
    result: Column,
) -> Result<Column> {
    let (worker, folder) = (&context.worker, &context.outputs[0]);
    let (rows, steps) = (steps.rows(), Some(steps));
    let data_type = result.data_type.clone();
    match Element::of(&data_type) {
        Some(element) if element.is_float() => {
            let values = &|rows| numbers::<f64>(&read(operand, rows)?);
            Running { rows, fold, exclusive: false, steps, values }.write_as(
                worker,
                folder,
                &result.name,
                element,
            )
        }
        Some(element) => {
            let values = &|rows| numbers::<i128>(&read(operand, rows)?);
            Running { rows, fold, exclusive: false, steps, values }.write_as(
                worker,
                folder,
                &result.name,
                element,
            )
        }
        None => {
            let values = &|rows| unscaled(&read(operand, rows)?, &data_type);
            Running { rows, fold, exclusive: false, steps, values }.write(
                worker,
                folder,
                result,
                |totals| {
                    Ok(Arc::new(Decimal128Array::from(totals).with_data_type(data_type.clone())))
                },
            )
        }
    }
}

/// A measure that is a count of rows.
fn count(
    context: &Context,
    measure: Measure,
    operand: Option<&Column>,
    steps: &Column,
) -> Result<Column> {
    let (worker, folder) = (&context.worker, &context.outputs[0]);
    let numbers = match measure {
        Measure::RowNumber => return row_numbers(worker, folder, steps),
        Measure::Rank => Some(row_numbers(worker, &worker.scratch, steps)?),
        _ => None,
    };
    // A rank is the greatest row number so far at which the order has moved on.
    let values = |rows: Range<u64>| {
        if let Some(operand) = operand {
            let nulls = read(operand, rows.clone())?.logical_nulls();
            let is_there = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            return Ok((0..rows.count()).map(|row| Some(i128::from(is_there(row)))).collect());
        }
        let mut values = match &numbers {
            Some(numbers) => read_ids(numbers, rows.clone())?,
            None => vec![1; rows.clone().count()],
        };
        for (value, step) in values.iter_mut().zip(read_ids(steps, rows)?) {
            if step == TIE {
                *value = 0;
            }
        }
        Ok(values.into_iter().map(|value| Some(i128::from(value))).collect())
    };
    let fold = if measure == Measure::Rank { Fold::Max } else { Fold::Sum };
    let running =
        Running { rows: steps.rows(), fold, exclusive: false, steps: Some(steps), values: &values };
    running.write_as(worker, folder, "", Element::Int64)
}

impl Window {
    fn ordering(&self) -> Ordering<'_> {
        Ordering { by: &self.by.0, order: &self.order.0, descending: false }
    }

    fn measures(&self) -> (Vec<Measure>, Vec<(&String, Formula)>) {
        let parsed = self.compute.iter().map(|(name, Sql(text))| {
            let (measure, formula) = parse(text).expect("it was checked");
            (measure, (name, formula))
        });
        parsed.unzip()
    }

    /// The new columns, without rows.
    fn schema(&self, operands: &Operands) -> Result<Vec<Column>> {
        let mut schema = Vec::new();
        let named = self.compute.keys().zip(self.measures().0);
        for ((name, measure), operand) in named.zip(&operands.columns) {
            let data_type = match (measure, operand) {
                (Measure::Total(fold), Some(at)) => {
                    type_of_total(fold, &operands.table.columns[*at])?
                }
                _ => DataType::Int64,
            };
            schema.push(Column::new(name, data_type));
        }
        Ok(schema)
    }

    fn extend(&self, context: &Context, input: &Dataset, table: &Table) -> Result<Table> {
        let worker = &context.worker;
        let (measures, formulas) = self.measures();
        let sorted = self.ordering().sort(worker, &context.outputs[0], input, table)?;
        let ranks = measures.iter().any(|of| matches!(of, Measure::Rank | Measure::DenseRank));
        let steps = sorted.steps(worker, ranks)?;
        let table = sorted.table.with_spellings_joined();
        let in_order = Dataset::default();
        let operands = Operands::of(Some(worker), &in_order, &table, &formulas)?;
        let mut columns = Vec::new();
        for (at, result) in self.schema(&operands)?.into_iter().enumerate() {
            let name = result.name.clone();
            let operand = operands.columns[at].map(|at| &operands.table.columns[at]);
            let column =
                worker.step(&format!("column {at}"), || match (measures[at], operand) {
                    (Measure::Total(fold), Some(operand)) => {
                        total(context, fold, operand, &steps, result)
                    }
                    (measure, _) => count(context, measure, operand, &steps),
                })?;
            columns.push(Column { name, ..column });
        }
        Table { cuts: None, ..table }.with_columns(columns)
    }
}

impl Operator for Window {
    fn check(&self) -> Result<(), Fault> {
        Names(self.compute.keys().cloned().collect()).require("compute")?;
        for (name, Sql(text)) in &self.compute {
            let fault = |cause| Fault::new(&["compute", name], cause);
            let (measure, _) = parse(text).map_err(fault)?;
            if matches!(measure, Measure::Rank | Measure::DenseRank) && self.order.0.is_empty() {
                return Err(fault("a rank needs an `order`".to_owned()));
            }
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let output = input.map(|_, table| {
            self.ordering().check(inputs, table)?;
            let schema = self.schema(&Operands::of(None, input, table, &self.measures().1)?)?;
            let planned =
                |column: Column| column.planned_as(&column.name, table.rows, 8 * table.rows);
            Table { cuts: None, ..table.planned_copy() }
                .with_columns(schema.into_iter().map(planned))
        })?;
        let largest = input.tables.values().map(Table::bytes).max().unwrap_or(0);
        Ok(Estimate::of([output.without_alignment()]).spilling(largest))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let extend = |at: usize, table: &Table| {
            context.worker.resumable(&format!("table {at}"), || self.extend(context, input, table))
        };
        Ok(vec![input.map(extend)?.without_alignment()])
    }
}
