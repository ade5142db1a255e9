//! A column's values as numbers, times or words, whatever type it is stored in.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, ListArray, StringArray};
use arrow_schema::{DataType, Field, TimeUnit};

use super::schema::NEVER;
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::formats::tensors::RowFault;
use crate::sql;

fn of_all_rows(cause: impl Into<Error>) -> RowFault {
    (0, cause.into().to_string())
}

/// Casts an array. The fault names the first value that does not fit.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, RowFault> {
    let cast = sql::cast(array, to, true).map_err(of_all_rows)?;
    if cast.logical_null_count() == array.logical_null_count() {
        return Ok(cast);
    }
    let row = (0..cast.len()).find(|&row| cast.is_null(row) && array.is_valid(row)).unwrap_or(0);
    let text = as_text(&array.slice(row, 1)).map_err(of_all_rows)?;
    Err((row, format!("{} is no {}", quoted(text.value(0)), sql::name_of(to))))
}

pub fn as_floats(array: &ArrayRef) -> Result<Float64Array, RowFault> {
    // Arrow would convert from 128 bits, which takes several times as long.
    if let DataType::Decimal128(..=18, scale @ 0..) = array.data_type() {
        let unit = 10f64.powi(i32::from(*scale));
        return Ok(array
            .as_primitive::<Decimal128Type>()
            .unary(|value| value as i64 as f64 / unit));
    }
    Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

/// How finely `as_ticks` counts the times of a column of this type.
pub fn ticks_per_second(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Date32 | DataType::Timestamp(TimeUnit::Second, _) => 1,
        DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000_000,
        _ => 1_000_000,
    }
}

/// The ticks since 1970 in UTC, with `NEVER` for a null.
pub fn as_ticks(array: &ArrayRef) -> Result<Vec<i64>, RowFault> {
    const DAY: i64 = 24 * 60 * 60;
    let mut ticks = match array.data_type() {
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().values();
            Vec::from_iter(days.iter().map(|&day| i64::from(day) * DAY))
        }
        DataType::Date64 | DataType::Timestamp(..) => {
            let ticks = arrow_cast::cast(array, &DataType::Int64).map_err(of_all_rows)?;
            ticks.as_primitive::<Int64Type>().values().to_vec()
        }
        _ => return as_ticks(&cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?),
    };
    for (tick, is_valid) in ticks.iter_mut().zip(array.nulls().into_iter().flatten()) {
        if !is_valid {
            *tick = NEVER;
        }
    }
    Ok(ticks)
}

/// Scalars as text. NaN is null.
pub fn as_words(array: &ArrayRef) -> Result<StringArray, RowFault> {
    if !array.data_type().is_floating() {
        return as_text(array).map_err(of_all_rows);
    }
    let floats = as_floats(array)?.unary::<_, Float64Type>(|value| value + 0.0);
    let is_nan = BooleanArray::from_unary(&floats, f64::is_nan);
    as_text(&arrow_select::nullif::nullif(&floats, &is_nan).map_err(of_all_rows)?)
        .map_err(of_all_rows)
}

/// Each row's words: the items of a list, or the parts of a text without their blanks.
pub fn as_lists(array: &ArrayRef, separator: Option<&str>) -> Result<ListArray, RowFault> {
    if let DataType::List(item) | DataType::FixedSizeList(item, _) = array.data_type() {
        let lists = arrow_cast::cast(array, &DataType::List(item.clone())).map_err(of_all_rows)?;
        let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
        let word = Arc::new(Field::new_list_field(DataType::Utf8, true));
        return Ok(ListArray::new(word, offsets, Arc::new(as_words(&items)?), nulls));
    }
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in &as_words(array)? {
        if let Some((text, separator)) = text.zip(separator)
            && !text.trim().is_empty()
        {
            lists.values().extend(text.split(separator).map(|word| Some(word.trim())));
        }
        lists.append(text.is_some());
    }
    Ok(lists.finish())
}

/// The words of one row of `as_lists`, each once.
pub fn distinct_words(lists: &ListArray, row: usize) -> impl Iterator<Item = &str> {
    let words = lists.values().as_string::<i32>();
    let [start, end] = [row, row + 1].map(|at| lists.value_offsets()[at] as usize);
    let own = if lists.is_valid(row) { start..end } else { start..start };
    let own = own.filter(|&at| words.is_valid(at)).map(|at| words.value(at));
    indexmap::IndexSet::<&str, rustc_hash::FxBuildHasher>::from_iter(own).into_iter()
}
