//! Columns of numbers as the rows of one tensor: several of scalars, or one of lists.

use std::fmt::Display;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Scalar, UInt64Array};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::DataType;

use crate::error::{Result, ensure, error};
use crate::formats::encode::as_text;
use crate::table::tensor::{Element, TensorType, raw_bytes, type_name};
use crate::table::{concat, ids, take};

/// The first row of an array that is wrong, and why.
pub type RowFault = (usize, String);

/// Integers from here on may have been rounded as float64.
pub const EXACT_IN_FLOAT64: u64 = 1 << 53;

fn broken(cause: impl Display) -> RowFault {
    (0, cause.to_string())
}

fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// The element of a column of numbers, or of lists of them.
pub fn element_of(data_type: &DataType) -> Option<Element> {
    item_type(data_type).map_or_else(|| Element::of(data_type), element_of)
}

/// A type that holds the values of all. With floats, it is the narrowest, as in NumPy.
pub fn common_element(elements: &[Element]) -> Element {
    let float_bytes = |element: &Element| match element {
        _ if element.is_float() => element.bytes(),
        _ => 2 * element.bytes(),
    };
    match elements.iter().map(float_bytes).max() {
        _ if elements.iter().all(|element| *element == elements[0]) => elements[0],
        _ if !elements.iter().any(|element| element.is_float()) => Element::Int64,
        Some(2) => Element::Float16,
        Some(4) => Element::Float32,
        _ => Element::Float64,
    }
}

/// The lengths of the first row that has lists all the way down.
pub fn list_lengths(array: &ArrayRef) -> Option<Vec<usize>> {
    if item_type(array.data_type()).is_none() {
        return Some(Vec::new());
    }
    (0..array.len()).filter(|row| array.is_valid(*row)).find_map(|row| {
        let items = array
            .as_list_opt::<i32>()
            .map_or_else(|| array.as_fixed_size_list().value(row), |l| l.value(row));
        Some(std::iter::once(items.len()).chain(list_lengths(&items)?).collect())
    })
}

/// The elements of all rows, end to end; a null list gives null elements. The error is the first
/// row with a list of another length.
pub fn flatten(array: &ArrayRef, lengths: &[usize]) -> Result<ArrayRef, RowFault> {
    let (Some((&length, inner)), Some(item)) =
        (lengths.split_first(), item_type(array.data_type()))
    else {
        return Ok(array.clone());
    };
    let lists = arrow_cast::cast(array, &DataType::new_list(item.clone(), true)).map_err(broken)?;
    let lists = lists.as_list::<i32>();
    let ragged = |row: &usize| lists.is_valid(*row) && lists.value_length(*row) as usize != length;
    if let Some(row) = (0..lists.len()).find(ragged) {
        return Err((
            row,
            format!("a list has {} values, but others have {length}", lists.value_length(row)),
        ));
    }
    let start = |row: usize| lists.value_offsets()[row] as usize;
    let items = if lists.null_count() == 0 {
        lists.values().slice(start(0), lists.len() * length)
    } else {
        let of_row =
            |row| (0..length).map(move |at| lists.is_valid(row).then(|| (start(row) + at) as u64));
        let positions: UInt64Array = (0..lists.len()).flat_map(of_row).collect();
        arrow_select::take::take(lists.values(), &positions, None).map_err(broken)?
    };
    flatten(&items, inner).map_err(|(item, cause)| (item / length.max(1), cause))
}

/// Scalar columns as the elements of rows, end to end.
pub fn side_by_side(columns: &[ArrayRef], element: Element) -> Result<ArrayRef, RowFault> {
    let cast = |column: &ArrayRef| cast_exactly(column, &element.data_type());
    let columns = columns.iter().map(cast).collect::<Result<Vec<_>, _>>()?;
    if let [only] = &columns[..] {
        return Ok(only.clone());
    }
    let rows = columns[0].len();
    let width = columns.len();
    if let Some(bytes) = columns.iter().map(|column| raw_bytes(column)).collect::<Option<Vec<_>>>()
    {
        let interleaved = match element.bytes() {
            1 => interleave::<u8>(&bytes, rows),
            2 => interleave::<u16>(&bytes, rows),
            4 => interleave::<u32>(&bytes, rows),
            _ => interleave::<u64>(&bytes, rows),
        };
        return Ok(TensorType::scalar(element).array(rows * width, interleaved));
    }
    let joined = concat(&columns).map_err(broken)?;
    let order: Vec<_> =
        (0..rows).flat_map(|row| (0..width).map(move |at| at * rows + row)).collect();
    take(&joined, &order).map_err(broken)
}

fn interleave<T: ArrowNativeType>(columns: &[Buffer], rows: usize) -> Buffer {
    let columns = Vec::from_iter(columns.iter().map(Buffer::typed_data::<T>));
    let mut values = Vec::with_capacity(rows * columns.len());
    (0..rows).for_each(|row| values.extend(columns.iter().map(|column| column[row])));
    Buffer::from_vec(values)
}

/// A float that stands for a whole number, such as `1.000000000000000000e+00`.
pub fn whole_number(value: f64, exact_below: u64) -> Result<i64, &'static str> {
    match value {
        _ if value.fract() != 0.0 => Err("is not a whole number"),
        _ if value.abs() >= exact_below as f64 => Err("is too large"),
        _ => Ok(value as i64),
    }
}

pub fn too_large(value: impl Display) -> String {
    format!(
        "{value} does not fit float64, which nulls or fractions beside it call for; for nulls in a \
         feature, set `fill_nulls`"
    )
}

/// Scalars as another type, which must hold each of them exactly.
pub fn cast_exactly(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, RowFault> {
    let stored = values.data_type();
    let fault = |row: usize, cause: &dyn Fn(&str) -> String| {
        let text = as_text(&values.slice(row, 1)).map_err(broken)?;
        Err((row, cause(text.value(0))))
    };
    let first_float = |is_wrong: &dyn Fn(f64) -> bool| {
        let floats = arrow_cast::cast(values, &DataType::Float64).map_err(broken)?;
        Ok(floats.as_primitive::<Float64Type>().iter().position(|v| v.is_some_and(is_wrong)))
    };
    if stored.is_floating() && wanted.is_integer() {
        let exact_below = match stored {
            DataType::Float16 => 1 << 11,
            DataType::Float32 => 1 << 24,
            _ => EXACT_IN_FLOAT64,
        };
        if let Some(row) = first_float(&|value| whole_number(value, exact_below).is_err())? {
            let stored = type_name(stored);
            return fault(row, &|v| {
                format!("{v} is not a whole number that {stored} holds exactly")
            });
        }
    } else if *wanted == DataType::Float64
        && matches!(stored, DataType::Int64 | DataType::UInt64)
        && let Some(row) = first_float(&|value| value.abs() >= EXACT_IN_FLOAT64 as f64)?
    {
        return fault(row, &|value| too_large(value));
    }
    let cast = arrow_cast::cast(values, wanted).map_err(broken)?;
    if cast.logical_null_count() == values.logical_null_count() {
        return Ok(cast);
    }
    let row = (0..cast.len()).find(|&row| cast.is_null(row) && values.is_valid(row));
    fault(row.unwrap_or(0), &|value| format!("{value} does not fit {}", type_name(wanted)))
}

/// Like [`cast_exactly`], where the row would tell users nothing.
pub fn convert(values: &ArrayRef, element: Element) -> Result<ArrayRef> {
    // Narrow ids always fit, and Arrow would check each.
    let are_ids =
        matches!(values.data_type(), DataType::UInt8 | DataType::UInt16 | DataType::UInt32);
    if are_ids && element == Element::Int64 && values.null_count() == 0 {
        let wide = Buffer::from_vec(ids::widen(values));
        return Ok(TensorType::scalar(element).array(values.len(), wide));
    }
    cast_exactly(values, &element.data_type()).map_err(|(_, cause)| error!(Input, "{cause}"))
}

/// The values with their nulls replaced; none if that takes a NaN that their type cannot hold.
pub fn without_nulls(values: ArrayRef, fill: Option<i32>) -> Result<Option<ArrayRef>> {
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(Some(values));
    };
    let data_type = values.data_type();
    let is_float = values.data_type().is_floating();
    let Some(fill) = is_float.then_some(f64::NAN).or(fill.map(f64::from)) else { return Ok(None) };
    let stand_in = arrow_cast::cast(&Float64Array::from(vec![fill]), data_type)?;
    let kept = arrow_cast::cast(&stand_in, &DataType::Float64)?;
    let fits = is_float || kept.as_primitive::<Float64Type>().iter().eq([Some(fill)]);
    ensure!(fits, Input, "`fill_nulls` = {fill} is not a value of type {}", type_name(data_type));
    let valid = BooleanArray::from(nulls.inner().clone());
    Ok(Some(arrow_select::zip::zip(&valid, &values, &Scalar::new(stand_in))?))
}
