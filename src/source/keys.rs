//! Keys that came from text, which compare by their spelling; and floats that are no keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::DataType;

use super::origin::fault_in_row;
use super::stream::Stream;
use crate::dataflow::{Scan, Worker};
use crate::dataset::Dataset;
use crate::error::{Result, quoted};
use crate::formats::reader::is_shortened;
use crate::plan::Revision;
use crate::sql;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table};

/// For the operators that have keys.
pub const FLOATS_ARE_NO_KEYS: Revision = Revision {
    why: "a float that has lost digits is no key",
    may_change: |stored| {
        let mut columns = stored.outputs[0].tables.values().flat_map(|table| &table.columns);
        let keys = stored.recipe.params.get("by").and_then(|keys| keys.as_array());
        let keys = Vec::from_iter(keys.into_iter().flatten().filter_map(|key| key.as_str()));
        let is_key = |name: &str| keys.iter().any(|key| key.eq_ignore_ascii_case(name));
        // The right key of a join is not in its result.
        stored.recipe.op == "join" || columns.any(|c| c.data_type.is_floating() && is_key(&c.name))
    },
};

/// The type in which two keys are compared, if they can be. A type that was guessed from text gives
/// way.
pub fn comparison_type(left: &Column, right: &Column) -> Option<DataType> {
    let sides = [[left, right], [right, left]];
    let meets_text = |[one, other]: &[&Column; 2]| {
        one.is_guessed && one.data_type != DataType::Utf8 && other.data_type == DataType::Utf8
    };
    let meets_numbers = |[one, other]: &[&Column; 2]| {
        type_as_numbers(one).is_some() && other.data_type.is_integer()
    };
    if sides.iter().any(meets_text) {
        return Some(DataType::Utf8);
    } else if sides.iter().any(meets_numbers) {
        return Some(DataType::Int64);
    }
    Some(match sql::common_type(&left.data_type, &right.data_type)? {
        DataType::Null => DataType::Utf8,
        // Large ids would meet in a narrow float.
        common if common.is_floating() => DataType::Float64,
        common => common,
    })
}

/// Whether a column's equal numbers may have been written in several ways, as 250.1 and 250.10 are.
pub fn has_spelt_numbers(column: &Column) -> bool {
    column.data_type.is_numeric() && column.spelling.is_some()
}

/// The column, and then its spelling if it has one.
fn with_spelling(column: &Column) -> Table {
    Table::new(column.rows(), vec![column.clone()]).with_spellings_apart()
}

/// Each value as it was written; null where the value is. `batch` is of `with_spelling`.
fn texts(batch: &Batch) -> Result<StringArray> {
    let texts = match &batch.0[..] {
        [values, spellings] => {
            arrow_select::nullif::nullif(spellings, &arrow_arith::boolean::is_null(values)?)?
        }
        _ => sql::cast(&batch.0[0], &DataType::Utf8, false)?,
    };
    Ok(texts.as_string().clone())
}

/// A scratch column of what `rewrite` makes of each value's text. All ranks call it.
fn rewritten(
    worker: &Worker,
    column: &Column,
    name: &str,
    rewrite: impl Fn(&str) -> String,
) -> Result<Column> {
    let table = with_spelling(column);
    let schema = vec![Column::new(name, DataType::Utf8)];
    let mut made = worker.compute_pure(&worker.scratch, &table, schema, |rows| {
        let texts = texts(&read_batch(&table, rows)?)?;
        let texts = StringArray::from_iter(texts.iter().map(|text| text.map(&rewrite)));
        Ok(Batch(vec![Arc::new(texts)]))
    })?;
    Ok(made.columns.remove(0))
}

/// `table`, with a further column for each of its `keys` whose spelling tells equal values apart.
/// Those join the `keys`, under the names of spellings. All ranks call it.
pub fn with_spelt_keys(worker: &Worker, table: &Table, keys: &mut Vec<usize>) -> Result<Table> {
    let mut extended = table.clone();
    for key in keys.clone() {
        let column = &table.columns[key];
        if has_spelt_numbers(column) {
            keys.push(extended.columns.len());
            let name = column.for_spelling().name;
            extended.columns.push(rewritten(worker, column, &name, str::to_owned)?);
            extended.columns[key].spelling = None;
        }
    }
    Ok(extended)
}

/// Just the digits of each number and any plus, which are the same in every country's notation.
/// With `is_exact` false, 7.0 has those of 7.
pub fn digits(worker: &Worker, column: &Column, is_exact: bool) -> Result<Column> {
    rewritten(worker, column, "", |text| {
        let whole = text.strip_suffix(".0").or(text.strip_suffix(",0")).filter(|_| !is_exact);
        whole.unwrap_or(text).replace(|letter: char| !letter.is_ascii_digit() && letter != '+', "")
    })
}

/// A guessed column as the text that it was.
pub fn as_text(worker: &Worker, column: &Column) -> Result<Column> {
    without_point_zero(worker, column, column.has_bare_wholes && column.spelling.is_none())
}

/// Whether a column has floats that are not whole. All ranks call it.
pub fn has_fractions(worker: &Worker, column: &Column) -> Result<bool> {
    if !column.data_type.is_floating() {
        return Ok(false);
    }
    let table = Table::new(column.rows(), vec![column.clone()]);
    let mut has_any = false;
    for rows in worker.own_blocks(&table) {
        let floats = arrow_cast::cast(&read_batch(&table, rows)?.0[0], &DataType::Float64)?;
        let mut values = floats.as_primitive::<Float64Type>().iter().flatten();
        has_any = has_any || values.any(|value| value.fract() != 0.0);
    }
    worker.comm.any(has_any)
}

/// As `as_text`, where 7.0 is 7, since pandas writes ids so if others are null.
pub fn as_whole_ids(worker: &Worker, column: &Column) -> Result<Column> {
    without_point_zero(worker, column, column.data_type.is_floating())
}

fn without_point_zero(worker: &Worker, column: &Column, is_cut: bool) -> Result<Column> {
    rewritten(worker, column, &column.name, |text| {
        text.strip_suffix(".0").filter(|_| is_cut).unwrap_or(text).to_owned()
    })
}

/// The first float that stands for an integer which it is too coarse to hold.
fn first_rounded(
    floats: &ArrayRef,
    spellings: Option<&ArrayRef>,
) -> Result<Option<(usize, String)>> {
    const LARGEST_ID: f64 = u64::MAX as f64;
    let exact_below = match floats.data_type() {
        DataType::Float64 => 1u64 << f64::MANTISSA_DIGITS,
        _ => 1 << f32::MANTISSA_DIGITS,
    };
    let wide = arrow_cast::cast(floats, &DataType::Float64)?;
    for (row, value) in wide.as_primitive::<Float64Type>().iter().enumerate() {
        let Some(value) = value else { continue };
        let spelt = spellings.map(|texts| texts.as_string::<i32>().value(row));
        let was_cut = value.abs() >= 1e11 && spelt.is_some_and(is_shortened);
        if was_cut || (exact_below as f64..=LARGEST_ID).contains(&value.abs()) {
            return Ok(Some((row, spelt.map_or_else(|| format!("{value:e}"), quoted))));
        }
    }
    Ok(None)
}

/// Fails if a key of floats has lost digits, so that it would match other rows than its own.
/// `table` is that of `input`. All ranks call it.
pub fn refuse_rounded(worker: &Worker, input: &Dataset, table: &Table, key: usize) -> Result<()> {
    let column = &table.columns[key];
    if !column.data_type.is_floating() {
        return Ok(());
    }
    let table = table.with_spellings_apart();
    let columns = Vec::from_iter([key].into_iter().chain(table.spelling_of(key)));
    let mut found = None;
    Stream::open(worker, input, &table, &columns)?.scan(
        worker,
        "checking",
        &mut |first, batch| {
            if found.is_none() {
                let own = first_rounded(&batch.0[0], batch.0.get(1))?;
                found = own.map(|(row, value)| (first + row as u64, value));
            }
            Ok(())
        },
    )?;
    let Some((row, value)) = worker.comm.all_reduce(found, Option::or)? else { return Ok(()) };
    let cause = format!(
        "column `{}`: {value} is a float that has lost digits, so it is no key; save the column as \
         integers or text, or CAST it in a `select`",
        column.name
    );
    Err(fault_in_row(input, row, &cause))
}

/// The type of a column that is used as numbers, if its own gives way to that.
pub fn type_as_numbers(column: &Column) -> Option<DataType> {
    let gives_way =
        column.data_type.is_null() || column.is_guessed && column.data_type == DataType::Utf8;
    gives_way.then_some(DataType::Int64)
}

/// A column of `input` as numbers: strings of digits, or a column without values. Without a
/// `worker`, and where the rows are still in their files, only its type changes.
pub fn as_numbers(worker: Option<&Worker>, input: &Dataset, column: &Column) -> Result<Column> {
    let Some(data_type) = type_as_numbers(column) else { return Ok(column.clone()) };
    let Some(worker) = worker.filter(|_| input.is_stored()) else {
        return Ok(Column { data_type, ..column.clone() });
    };
    let table = Table::new(column.rows(), vec![column.clone()]);
    let schema = vec![Column::new(&column.name, data_type.clone())];
    let mut made = worker.compute_pure(&worker.scratch, &table, schema, |rows| {
        Ok(Batch(vec![sql::cast(&read_batch(&table, rows)?.0[0], &data_type, true)?]))
    })?;
    Ok(made.columns.remove(0))
}
