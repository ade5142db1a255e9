//! The table of tasks, which is an input or is spelt out in the plan.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use serde_json::Value;

use crate::stages::prelude::*;
use crate::table::length;

/// The name of the column of single values.
const VALUE: &str = "value";

/// The plan's values as columns, each of the one type that holds them all.
pub fn listed_columns(values: &[Value]) -> Result<Vec<(String, ArrayRef)>, Fault> {
    let lone = |value: &Value| serde_json::Map::from_iter([(VALUE.to_owned(), value.clone())]);
    let rows: Vec<_> = values
        .iter()
        .map(|value| value.as_object().cloned().unwrap_or_else(|| lone(value)))
        .collect();
    let names: Vec<&String> = rows.first().into_iter().flat_map(|row| row.keys()).collect();
    let is_single = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    let fits = |row: &serde_json::Map<_, _>| {
        !row.is_empty()
            && row.len() == names.len()
            && names.iter().all(|name| row.get(*name).is_some_and(is_single))
    };
    if let Some(at) = rows.iter().position(|row| !fits(row)) {
        return Err(Fault::new(
            &["values", &at.to_string()],
            "expected the keys of the first entry, each with a string, a number or a boolean",
        ));
    }
    let column = |name: &str| -> ArrayRef {
        let cells = rows.iter().map(|row| &row[name]);
        match cells {
            _ if cells.clone().all(Value::is_i64) => {
                Arc::new(cells.map(Value::as_i64).collect::<Int64Array>())
            }
            _ if cells.clone().all(Value::is_f64) => {
                Arc::new(cells.map(Value::as_f64).collect::<Float64Array>())
            }
            _ if cells.clone().all(Value::is_boolean) => {
                Arc::new(cells.map(Value::as_bool).collect::<BooleanArray>())
            }
            _ => Arc::new(StringArray::from_iter_values(
                cells.map(|cell| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned)),
            )),
        }
    };
    Ok(if rows.is_empty() { vec![VALUE] } else { names.iter().map(|name| name.as_str()).collect() }
        .into_iter()
        .map(|name| (name.to_owned(), column(name)))
        .collect())
}

/// Returns the table of tasks. `make` writes it, given an estimate and the source of its batches.
pub fn task_table(
    inputs: &Inputs,
    values: Option<&[Value]>,
    range: Option<[i64; 2]>,
    make: impl FnOnce(Table, &dyn Fn(Range<u64>) -> Result<Batch>) -> Result<Table>,
) -> Result<Table> {
    match (inputs.optional("rows"), values, range) {
        (Some(input), None, None) => {
            let table = &input.choose(None)?.with_spellings_apart();
            let made = make(table.planned_copy(), &|rows| crate::store::read_batch(table, rows));
            made.map(Table::with_spellings_joined)
        }
        (None, Some(values), None) => {
            let columns = listed_columns(values).expect("the values were checked");
            let count = values.len() as u64;
            let planned = columns.iter().map(|(name, array)| {
                Column::planned(
                    name,
                    array.data_type().clone(),
                    count,
                    array.get_array_memory_size() as u64,
                )
            });
            let batch = Batch(columns.iter().map(|(_, array)| array.clone()).collect());
            make(Table::new(count, planned.collect()), &|rows| {
                Ok(batch.slice(rows.start as usize, length(&rows) as usize))
            })
        }
        (None, None, Some([first, end])) => {
            make(Table::planned_ids(end.abs_diff(first), &[(VALUE, u64::MAX)]), &|rows| {
                Ok(Batch(vec![Arc::new(Int64Array::from_iter_values(
                    rows.map(|row| first + row as i64),
                ))]))
            })
        }
        _ => bail!(
            Plan,
            "the tasks must come from exactly one of the input `rows`, `values` and `range`"
        ),
    }
}
