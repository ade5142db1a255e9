//! Masks that come as columns of a table, in the form in which DGL samples and splits by them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType;

use crate::dataflow::Worker;
use crate::stages::prelude::*;
use crate::store::{Folder, read};
use crate::table::tensor::{Element, TensorType, elements};

/// One byte a value, and one dimension if a row has one value.
fn mask_type(column: &Column) -> TensorType {
    let tensor = column.tensor().expect("features are tensors");
    let element = if tensor.element == Element::Bool { Element::Bool } else { Element::Int8 };
    TensorType { element, shape: if tensor.width() == 1 { Vec::new() } else { tensor.shape } }
}

/// An estimate of what `to_mask` gives.
pub fn planned_mask(column: &Column, rows: u64) -> Column {
    let mask = mask_type(column);
    let bytes = rows.saturating_mul(mask.row_bytes() as u64);
    Column::planned(&column.name, mask.data_type(), rows, bytes)
}

/// Anything but 0, NaN and null becomes 1. All ranks call it.
pub fn to_mask(worker: &Worker, folder: &Folder, column: &Column) -> Result<Column> {
    let mask = mask_type(column);
    let alone = Table::new(column.rows(), vec![column.clone()]);
    let schema = vec![Column::new(&column.name, mask.data_type())];
    let mut made = worker.compute(folder, &alone, schema, |rows| {
        let values = arrow_cast::cast(elements(&read(column, rows.clone())?), &DataType::Float64)?;
        let is_marked = |value: Option<f64>| Some(value.is_some_and(|value| value.abs() > 0.0));
        let marks: BooleanArray =
            values.as_primitive::<Float64Type>().iter().map(is_marked).collect();
        let marks = arrow_cast::cast(&(Arc::new(marks) as ArrayRef), &mask.element.data_type())?;
        Ok(Batch(vec![mask.nest(rows.count(), marks)]))
    })?;
    Ok(made.columns.remove(0))
}
