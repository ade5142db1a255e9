//! Tasks that a plan spells out.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use serde_json::Value;

use crate::formats::document::Fault;

/// The name of the column of single values.
pub const VALUE: &str = "value";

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
