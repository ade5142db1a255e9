//! A feature's columns as rows of float64, in which NaN is a missing number, and back to tensors.

use std::sync::Arc;

use arrow_array::builder::ListBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};

use super::columns::Slice;
use super::state::Fitted;
use super::words::Words;
use crate::error::Result;
use crate::formats::reader::{As, convert};
use crate::formats::tensors::{RowFault, cast_exactly, flatten};
use crate::table::tensor::{Element, TensorType};

fn broken(cause: impl ToString) -> RowFault {
    (0, cause.to_string())
}

/// Whether text spells lists, as JSON and NumPy do.
pub fn has_brackets(array: &ArrayRef) -> bool {
    let mut texts = array.as_string_opt::<i32>().into_iter().flatten().flatten();
    texts.any(|text| text.trim_start().starts_with('['))
}

/// Text becomes numbers, or lists of them.
pub fn parsed(array: &ArrayRef, separator: Option<&str>) -> Result<ArrayRef, RowFault> {
    let to = |data_type, text: ArrayRef| convert(text, &As::plain(data_type));
    let item = match array.data_type() {
        DataType::List(item) => item.data_type(),
        scalar => scalar,
    };
    match array.data_type() {
        _ if *item != DataType::Utf8 => Ok(array.clone()),
        DataType::Utf8 if separator.is_none() && has_brackets(array) => {
            to(DataType::new_list(DataType::Float64, true), array.clone())
        }
        DataType::Utf8 if separator.is_none() => to(DataType::Float64, array.clone()),
        _ => {
            let words = Words::of(array, separator)?;
            let numbers = to(DataType::Float64, Arc::new(words.all.clone()))
                .map_err(|(word, cause)| (words.row_of(word), cause))?;
            let item = Arc::new(Field::new_list_field(DataType::Float64, true));
            let offsets = OffsetBuffer::from_lengths(words.rows().map(|row| row.len()));
            let has_words = words.rows().map(|row| !row.is_empty()).collect();
            Ok(Arc::new(ListArray::new(item, offsets, numbers, Some(has_words))))
        }
    }
}

fn padded(array: &ArrayRef, length: usize) -> Result<ArrayRef, RowFault> {
    let lists = arrow_cast::cast(array, &DataType::new_list(DataType::Float64, true));
    let mut filled = ListBuilder::new(Float64Array::builder(array.len() * length));
    for list in lists.map_err(broken)?.as_list::<i32>().iter() {
        if let Some(items) = &list {
            filled.values().append_array(items.as_primitive());
            filled.values().append_value_n(0.0, length.saturating_sub(items.len()));
        }
        filled.append(list.is_some());
    }
    Ok(Arc::new(filled.finish()))
}

impl Fitted {
    /// The elements of one column's rows, before truncation.
    fn column_numbers(&self, array: &ArrayRef, column: usize) -> Result<Vec<f64>, RowFault> {
        let shape = &self.shapes[column];
        let count = array.len() * shape.iter().product::<usize>();
        let mut lists = parsed(array, self.feature.separator.as_deref())?;
        if lists.logical_null_count() == lists.len() {
            return Ok(vec![f64::NAN; count]);
        }
        if let ([length], true) = (&shape[..], self.feature.pad) {
            lists = padded(&lists, *length)?;
        }
        let advice =
            if shape.len() == 1 { "; `pad` fills the shorter ones with zeros" } else { "" };
        let flat = flatten(&lists, shape).map_err(|(row, cause)| (row, cause + advice))?;
        if flat.len() != count || flat.data_type().is_nested() {
            let row = (0..lists.len()).find(|&row| lists.is_valid(row)).unwrap_or(0);
            return Err((row, format!("other rows have the shape {shape:?}, and this one not")));
        }
        let floats = if self.feature.transform.is_label() {
            cast_exactly(&flat, &DataType::Float64)
                .map_err(|(element, cause)| (element * array.len() / count, cause))?
        } else {
            arrow_cast::cast(&flat, &DataType::Float64).map_err(broken)?
        };
        let floats = floats.as_primitive::<Float64Type>();
        Ok(match floats.null_count() {
            0 => floats.values().to_vec(),
            _ => floats.iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
        })
    }

    /// Rows of `components` numbers each, end to end.
    pub fn numbers(&self, slice: &Slice) -> Result<Vec<f64>> {
        let read = |column| slice.read(column, |array| self.column_numbers(array, column));
        let mut columns = (0..self.shapes.len()).map(read).collect::<Result<Vec<_>>>()?;
        let rows = slice.batch.rows();
        let components = self.components();
        if columns.len() == 1 && columns[0].len() == rows * components {
            return Ok(columns.remove(0));
        }
        let mut all = vec![0.0; rows * components];
        let mut start = 0;
        for (column, numbers) in columns.iter().enumerate() {
            let kept: usize = self.kept_shape(column).iter().product();
            let whole = numbers.chunks_exact(numbers.len() / rows);
            for (row, whole) in all.chunks_exact_mut(components).zip(whole) {
                row[start..start + kept].copy_from_slice(&whole[..kept]);
            }
            start += kept;
        }
        Ok(all)
    }

    /// The column that a component comes from.
    pub fn column_of(&self, component: usize) -> usize {
        let mut end = 0;
        let reaches = |column: &usize| {
            end += self.kept_shape(*column).iter().product::<usize>();
            end > component
        };
        (0..self.shapes.len()).find(reaches).unwrap_or(0)
    }
}

/// Rows of a tensor from their elements. A fault names an element that the type cannot hold.
pub fn tensor(numbers: Vec<f64>, to: &TensorType) -> Result<ArrayRef, RowFault> {
    let rows = numbers.len() / to.width();
    let largest = match to.element {
        Element::Float16 => 65_504.0,
        Element::Float32 => f64::from(f32::MAX),
        _ => f64::MAX,
    };
    if let Some(at) = numbers.iter().position(|value| value.abs() > largest && value.is_finite()) {
        return Err((at, format!("{} is too large for {}", numbers[at], to.element)));
    }
    let floats = Float64Array::from(numbers);
    let flat: ArrayRef = match to.element {
        // The bits of a computed NaN differ between processors.
        Element::Float32 => Arc::new(floats.unary::<_, arrow_array::types::Float32Type>(|value| {
            if value.is_nan() { f32::NAN } else { value as f32 }
        })),
        element if element.is_float() => {
            let plain = |value: f64| if value.is_nan() { f64::NAN } else { value };
            let floats = floats.unary::<_, Float64Type>(plain);
            arrow_cast::cast(&floats, &element.data_type()).map_err(broken)?
        }
        element => {
            if let Some(at) = floats.values().iter().position(|value| value.fract() != 0.0) {
                return Err((at, format!("{} is not a value of {element}", floats.value(at))));
            }
            cast_exactly(&(Arc::new(floats) as ArrayRef), &element.data_type())?
        }
    };
    Ok(to.nest(rows, flat))
}
