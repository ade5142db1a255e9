//! What becomes of the nulls in a table's `features`. In a mask a null is 0, and in a label it says
//! that there is none. Any other needs the plan's word, since one NaN spoils a model's weights.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int32Array, Scalar};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use super::features::elements_in;
use super::masks::to_mask;
use crate::dataflow::Worker;
use crate::formats::tensors::{convert, without_nulls};
use crate::stages::params::{Fill, is_default};
use crate::stages::prelude::*;
use crate::stages::source::{fault_in_row, fault_in_table};
use crate::store::read_ids;
use crate::table::Storage;
use crate::table::graph::is_mask;
use crate::table::tensor::Element;

#[derive(Serialize)]
pub struct Nulls {
    pub fill_nulls: Fill,
    /// Whether the plan asks for NaN.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_nan: bool,
    /// The plan's `labels`.
    #[serde(skip_serializing_if = "is_default")]
    pub named_labels: Names,
    /// The features that tasks name as masks.
    #[serde(skip_serializing_if = "is_default")]
    pub named_masks: Vec<String>,
}

pub const REVISION: Revision = Revision {
    why: "masks have one byte a row and no NaN, and other nulls are filled or refused",
    may_change: |stored| {
        let mut columns = stored.outputs[0].tables.values().flat_map(|table| &table.columns);
        let may_hold_nan = |column: &Column| column.tensor().is_some_and(|t| t.element.is_float());
        columns.any(|column| is_mask(&column.name) || may_hold_nan(column))
    },
};

/// An output of `take_features`, in which a refused null can be traced to its file.
pub struct Taken<'a> {
    pub features: &'a Dataset,
    /// A row is dropped if its number in this column reaches the bound.
    pub dropped: Option<(&'a Column, u64)>,
}

pub fn is_label(named: &Names, feature: &str) -> bool {
    const USUAL_LABELS: [&str; 5] = ["label", "labels", "class", "target", "y"];
    match &named.0[..] {
        [] => USUAL_LABELS.iter().any(|name| name.eq_ignore_ascii_case(feature)),
        named => named.iter().any(|name| name == feature),
    }
}

/// Which values are neither null nor NaN; `None` if all are.
fn present(values: &ArrayRef) -> Option<NullBuffer> {
    let are_numbers = match values.data_type() {
        DataType::Float16 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float16Type>(), |v| !v.is_nan()))
        }
        DataType::Float32 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float32Type>(), |v| !v.is_nan()))
        }
        DataType::Float64 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float64Type>(), |v| !v.is_nan()))
        }
        _ => None,
    };
    let are_numbers = are_numbers.map(|flags| NullBuffer::new(flags.values().clone()));
    NullBuffer::union(values.nulls(), are_numbers.as_ref()).filter(|all| all.null_count() > 0)
}

impl Nulls {
    /// Writes the features of one type, without nulls, to the first output. All ranks call it.
    pub fn resolve(
        &self,
        context: &Context,
        type_name: &str,
        table: &Table,
        sources: &[Taken],
    ) -> Result<Table> {
        let mut all = Table::new(table.rows, Vec::new());
        for column in &table.columns {
            let name = &column.name;
            let what = format!("feature `{name}` of `{type_name}`");
            if is_mask(name) || self.named_masks.contains(name) {
                all.columns.push(to_mask(&context.worker, &context.outputs[0], column)?);
            } else if self.keeps_nan || is_label(&self.named_labels, name) {
                all.columns.push(with_nan(context, &what, column, self.fill_nulls)?);
            } else {
                let fill = self.fill_nulls.0;
                let (column, nulls) = filled(context, &what, column, fill.unwrap_or(0))?;
                match fill {
                    _ if nulls == 0 => {}
                    None => return refuse(&context.worker, &what, name, sources),
                    Some(fill) => {
                        context.warn(format!("{what} has {nulls} nulls; they became {fill}"));
                    }
                }
                all.columns.push(column);
            }
        }
        Ok(all)
    }
}

/// A null becomes NaN, or among integers the `fill` if there is one.
fn with_nan(context: &Context, what: &str, column: &Column, fill: Fill) -> Result<Column> {
    let worker = &context.worker;
    let tensor = column.tensor().expect("features are tensors");
    let alone = Table::new(column.rows(), vec![column.clone()]);
    let mut nulls = 0;
    if column.shards.iter().any(|shard| matches!(shard.storage, Storage::Ipc(_))) {
        for rows in worker.blocks(&alone, worker.share(alone.rows)) {
            nulls += elements_in(column, rows)?.null_count() as u64;
        }
        nulls = worker.comm.sum(nulls)?;
    }
    let widens = nulls > 0 && fill.0.is_none() && !tensor.element.is_float();
    let result = tensor.with_element(if widens { Element::Float64 } else { tensor.element });
    if nulls > 0 {
        context.warn(fill.warning(what, nulls, result.element));
    }
    let schema = vec![Column::new(&column.name, result.data_type())];
    let mut made = worker.compute(&context.outputs[0], &alone, schema, |rows| {
        let values = convert(&elements_in(column, rows.clone())?, result.element)
            .and_then(|values| without_nulls(values, fill.0))
            .map_err(|error| error.within(what))?;
        let values = values.expect("the type holds what nulls become");
        Ok(Batch(vec![result.nest(rows.count(), values)]))
    })?;
    Ok(made.columns.remove(0))
}

/// The column with `fill` in place of each null and NaN, and how many of those there were.
fn filled(context: &Context, what: &str, column: &Column, fill: i32) -> Result<(Column, u64)> {
    let worker = &context.worker;
    let tensor = column.tensor().expect("features are tensors");
    let alone = Table::new(column.rows(), vec![column.clone()]);
    let mut nulls = 0;
    let mut made = worker.compute(&context.outputs[0], &alone, alone.schema(), |rows| {
        let mut values = elements_in(column, rows.clone())?;
        if let Some(present) = present(&values) {
            nulls += present.null_count() as u64;
            values = if tensor.element.is_float() {
                let fill = arrow_cast::cast(&Int32Array::from(vec![fill]), values.data_type())?;
                let present = BooleanArray::from(present.into_inner());
                arrow_select::zip::zip(&present, &values, &Scalar::new(fill))?
            } else {
                let values = without_nulls(values, Some(fill)).map_err(|e| e.within(what))?;
                values.expect("a number was given")
            };
        }
        Ok(Batch(vec![tensor.nest(rows.count(), values)]))
    })?;
    Ok((made.columns.remove(0), worker.comm.sum(nulls)?))
}

impl Taken<'_> {
    /// The first row that is kept and has a null or NaN in a feature. All ranks call it.
    fn first_null(&self, worker: &Worker, name: &str) -> Result<Option<u64>> {
        let Ok(alone) = self.features.tables[0].select(&[name]) else { return Ok(None) };
        let column = &alone.columns[0];
        let width = column.tensor().map_or(1, |tensor| tensor.width());
        let mut first = None;
        for rows in worker.blocks(&alone, worker.share(alone.rows)) {
            let Some(present) = present(&elements_in(column, rows.clone())?) else { continue };
            let mut nulls = (0..present.len()).filter(|&at| present.is_null(at));
            let found = match self.dropped {
                None => nulls.next(),
                Some((numbers, bound)) => {
                    let numbers = read_ids(numbers, rows.clone())?;
                    nulls.find(|at| numbers[at / width] < bound)
                }
            };
            if let Some(at) = found {
                first = Some(rows.start + (at / width) as u64);
                break;
            }
        }
        worker.comm.all_reduce(first, Option::or)
    }
}

fn refuse<T>(worker: &Worker, what: &str, name: &str, sources: &[Taken]) -> Result<T> {
    const ADVICE: &str = "set `fill_nulls` to the number that stands in, name the feature in \
                          `labels` if it is one, or make it a transform with an `imputer`";
    for source in sources {
        if let Some(row) = source.first_null(worker, name)? {
            let cause = format!("feature `{name}` has a null or NaN; {ADVICE}");
            return Err(fault_in_row(source.features, row, &cause));
        }
    }
    let cause = format!("{what} is null for the nodes that have no row here; {ADVICE}");
    Err(fault_in_table(sources[0].features, &cause))
}
