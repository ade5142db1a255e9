//! A table's features as they were given, free text too, in the order of its nodes.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::{DataType, TimeUnit};

use super::dated::Moment;
use super::take_times::{Arrangement, ROWS, TIMES, Times, table_of};
use crate::dataflow::Scan;
use crate::features::frame::{Choice, Chosen, NEVER, Stype, TIME, as_floats, as_lists};
use crate::formats::tensors::RowFault;
use crate::source::{Stream, fault_in_row};
use crate::sql::{self, is_moment};
use crate::stages::prelude::*;

#[derive(Serialize)]
pub struct OrderValues {
    pub choice: Choice,
}

pub static INTERFACE: Interface = Interface::new(
    "order_values",
    &[ROWS, TIMES],
    &[Port::one(
        "values",
        "Any `time` in nanoseconds, with `NEVER` for a null, and then the features.",
    )],
);

/// The type in which pandas and PyTorch Frame can use a feature.
fn usable_type(column: &Column, stype: Option<Stype>) -> DataType {
    let own = &column.data_type;
    match stype {
        _ if own.is_decimal() => DataType::Float64,
        Some(Stype::Numerical) if !own.is_numeric() => DataType::Float64,
        Some(Stype::Timestamp) if !is_moment(own) => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        Some(Stype::Multicategorical) if !own.is_nested() => {
            DataType::new_list(DataType::Utf8, true)
        }
        _ => own.clone(),
    }
}

impl OrderValues {
    /// The positions of the features, and an estimate of them in their new types.
    fn choose(&self, inputs: &Inputs) -> Result<(Vec<usize>, Table)> {
        let (input, table) = table_of(inputs)?;
        let mut positions = Vec::new();
        let mut planned = Table::new(table.rows, Vec::new());
        for Chosen { position, stype, .. } in self.choice.resolve(table, input.estimated)? {
            let column = &table.columns[position];
            positions.push(position);
            let data_type = usable_type(column, stype);
            planned.columns.push(Column::planned(
                &column.name,
                data_type,
                table.rows,
                column.bytes(),
            ));
        }
        Ok((positions, planned))
    }

    fn convert(&self, array: ArrayRef, to: &DataType) -> Result<ArrayRef, RowFault> {
        Ok(match to {
            _ if array.data_type() == to => array,
            DataType::Float64 => Arc::new(as_floats(&array)?),
            DataType::List(_) => Arc::new(as_lists(&array, self.choice.separator.as_deref())?),
            _ => sql::cast(&array, to, false).map_err(|cause| (0, cause.to_string()))?,
        })
    }
}

fn with_time(inputs: &Inputs, features: &Table) -> Table {
    let mut table = features.clone();
    if inputs.optional("times").is_some() {
        table.columns.splice(0..0, Table::planned_ids(table.rows, &[(TIME, u64::MAX)]).columns);
    }
    table
}

fn into_nanoseconds(times: &Times, mut batch: Batch) -> Result<Batch> {
    let factor = 1_000_000_000 / times.per_second;
    let nanoseconds =
        batch.0[0].as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|tick| {
            if tick == NEVER {
                return Ok(NEVER);
            }
            tick.checked_mul(factor).ok_or_else(|| {
                let time = Moment(times.second_of(tick));
                error!(
                    Input,
                    "a row's time is {time}, but RelBench's must lie in the years 1678 to 2261"
                )
            })
        })?;
    batch.0[0] = Arc::new(nanoseconds);
    Ok(batch)
}

impl Operator for OrderValues {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (positions, features) = self.choose(inputs)?;
        let values = with_time(inputs, &features);
        let spill = if inputs.optional("times").is_some() { values.bytes() } else { 0 };
        let readers = Stream::memory(inputs.one("rows"), &positions);
        let values = Dataset { estimated: true, ..Dataset::lone(values) };
        Ok(Estimate::of([values]).holding_beside_work(readers).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (input, table) = table_of(inputs)?;
        let (positions, features) = self.choose(inputs)?;
        let times = Times::of(inputs)?;
        let stream;
        let rows: &dyn Scan = match &times {
            None if positions.is_empty() => return Ok(vec![Dataset::lone(features)]),
            Some(times) if positions.is_empty() => times.table,
            _ => {
                stream = Stream::open(worker, input, table, &positions)?;
                &stream
            }
        };
        let make = &|first: u64, batch: Batch| {
            let mut converted = Vec::new();
            for (array, column) in batch.0.into_iter().zip(&features.columns) {
                converted.push(self.convert(array, &column.data_type).map_err(
                    |(row, cause)| {
                        fault_in_row(
                            input,
                            first + row as u64,
                            &format!("column `{}`: {cause}", column.name),
                        )
                    },
                )?);
            }
            Ok(converted)
        };
        let schema = with_time(inputs, &features).schema();
        let arrangement = Arrangement { times: times.as_ref(), rows, like: features.clone(), make };
        Ok(vec![Dataset::lone(arrangement.run(
            worker,
            &context.outputs[0],
            schema,
            into_nanoseconds,
        )?)])
    }
}
