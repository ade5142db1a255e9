//! What `write_pyg` makes of a graph's features: the times of nodes, and the edges that masks mark.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray, Int64Array};
use arrow_schema::DataType;

use crate::dataflow::{TableWriter, Worker};
use crate::features::frame::NEVER;
use crate::formats::tensors::convert;
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::ids;
use crate::table::tensor::{Element, TensorType, elements, type_name};

/// A feature of times as whole seconds, with `NEVER` for NaN. Without a `worker` it is an estimate.
pub fn as_seconds(worker: Option<&Worker>, column: &Column) -> Result<Column> {
    let element = column.tensor().filter(|tensor| tensor.width() == 1).map(|tensor| tensor.element);
    ensure!(
        element
            .is_some_and(|element| element == Element::Float64 || element.data_type().is_integer()),
        Input,
        "the times in `{}` must be one integer or float64 a node, not {}",
        column.name,
        type_name(&column.data_type)
    );
    let like = Table::planned_ids(column.rows(), &[(&column.name, u64::MAX)]);
    let worker = match worker {
        _ if column.data_type == DataType::Int64 => return Ok(column.clone()),
        None => return Ok(like.columns[0].clone()),
        Some(worker) => worker,
    };
    let seconds = |rows: Range<u64>| {
        let array = read(column, rows)?;
        let seconds: ArrayRef = match elements(&array).as_primitive_opt::<Float64Type>() {
            Some(floats) => {
                let whole = |time: &f64| if time.is_nan() { NEVER } else { time.floor() as i64 };
                Arc::new(Int64Array::from_iter_values(floats.values().iter().map(whole)))
            }
            None => convert(elements(&array), Element::Int64)?,
        };
        Ok(Batch(vec![seconds]))
    };
    Ok(worker.compute_pure(&worker.scratch, &like, like.schema(), seconds)?.columns.remove(0))
}

/// Which rows a mask marks. A NaN marks none.
pub fn is_marked(mask: &ArrayRef) -> Result<BooleanArray> {
    let is_flat = TensorType::of(mask.data_type()).is_some_and(|tensor| tensor.width() == 1);
    ensure!(is_flat, Input, "a mask is one number an edge, not {}", type_name(mask.data_type()));
    let numbers = arrow_cast::cast(elements(mask), &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>().iter();
    Ok(numbers.map(|number| Some(number.is_some_and(|number| number.abs() > 0.0))).collect())
}

/// The source and the destination of each edge that the column at `mask` marks. Without a `worker` it
/// is an estimate. It is a resumable operation.
pub fn pairs_in(worker: Option<&Worker>, edges: &Table, mask: usize) -> Result<Column> {
    let tensor = TensorType { element: Element::Int64, shape: vec![2] };
    let Some(worker) = worker else {
        return Ok(Column::planned("", tensor.data_type(), edges.rows / 3, 0));
    };
    let needed = Table::new(edges.rows, [0, 1, mask].map(|at| edges.columns[at].clone()).into());
    let mut pairs = TableWriter::begin(worker, &worker.scratch, edges.rows)?;
    pairs.write_scan("listing seeds", &needed, |output, _, batch| {
        let marked = batch.filter(&is_marked(&batch.0[2])?)?;
        let ends = ids::widen(&marked.0[0]).into_iter().zip(ids::widen(&marked.0[1]));
        let flat = Vec::from_iter(
            ends.flat_map(|(source, destination)| [source as i64, destination as i64]),
        );
        output.push(&Batch(vec![tensor.nest(marked.rows(), Arc::new(Int64Array::from(flat)))]))
    })?;
    Ok(pairs.finish(vec![Column::new("", tensor.data_type())])?.columns.remove(0))
}

/// The edges that none of the columns at `masks` marks. It is a resumable operation.
pub fn without_marked(worker: &Worker, edges: &Table, masks: &[usize]) -> Result<Table> {
    let mut kept = TableWriter::begin(worker, &worker.scratch, edges.rows)?;
    kept.write_scan("holding out", edges, |output, _, batch| {
        let mut is_kept = BooleanArray::from(vec![true; batch.rows()]);
        for &mask in masks {
            is_kept = arrow_arith::boolean::and_not(&is_kept, &is_marked(&batch.0[mask])?)?;
        }
        output.push(&batch.filter(&is_kept)?)
    })?;
    kept.finish(edges.schema())
}
