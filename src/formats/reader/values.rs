//! From a column as it is stored to the type that is wanted. No value changes on the way.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, ListArray, StringArray};
use arrow_schema::DataType;

use super::cell::{Cell, vector};
use crate::error::quoted;
use crate::formats::tensors::{EXACT_IN_FLOAT64, RowFault, cast_exactly, too_large, whole_number};
use crate::table::tensor::type_name;

/// How a column is to be read.
#[derive(Clone, PartialEq)]
pub enum As {
    Stored,
    /// As `Stored`, but strings in JSON keep their quotes, which tells them from numbers.
    Evidence,
    /// Text is parsed, and rounded as the type calls for.
    Type(DataType),
    /// As `Type`, where no integer may be rounded.
    Exactly(DataType),
    /// Text becomes int64, or float64 in a batch that has a fraction.
    Number,
    /// Integers without nulls, which may be written as floats.
    Index,
}

pub fn convert(array: ArrayRef, how: &As, decimal_comma: bool) -> Result<ArrayRef, RowFault> {
    let text = array.as_string_opt::<i32>().map(|strings| Column { strings, decimal_comma });
    match (how, text) {
        (As::Stored | As::Evidence, _) | (As::Number, None) => Ok(array),
        (As::Type(wanted) | As::Exactly(wanted), _) if wanted == array.data_type() => Ok(array),
        (As::Type(wanted) | As::Exactly(wanted), None) => cast_exactly(&array, wanted),
        (As::Type(wanted), Some(text)) => text.parse(wanted, false),
        (As::Exactly(wanted), Some(text)) => text.parse(wanted, true),
        (As::Number, Some(text)) => text.integers().or_else(|_| text.reals(true)),
        (As::Index, _) => {
            if let Some(row) = array.logical_nulls().and_then(|n| n.iter().position(|v| !v)) {
                return Err((row, "the id is null".to_owned()));
            }
            match array.data_type().is_integer() {
                true => Ok(array),
                false => cast_exactly(&array, &DataType::Int64),
            }
        }
    }
}

/// A row number in text.
pub fn index(field: &[u8]) -> Result<i64, String> {
    let number = match Cell::of(str::from_utf8(field).unwrap_or_default(), false) {
        Cell::Integer(value) => Ok(value),
        Cell::Real(value) => whole_number(value, EXACT_IN_FLOAT64),
        _ => Err("is not a number"),
    };
    number.map_err(|cause| format!("the id {} {cause}", quoted(field)))
}

struct Column<'a> {
    strings: &'a StringArray,
    decimal_comma: bool,
}

impl Column<'_> {
    /// Empty fields and gaps are nulls. `value` says what is wrong with a field that it refuses.
    fn each<T, A: FromIterator<Option<T>>>(
        &self,
        value: impl Fn(&str, Cell) -> Result<T, String>,
    ) -> Result<A, RowFault> {
        let parse = |(row, field): (usize, Option<&str>)| {
            let field = field.unwrap_or_default().trim();
            match Cell::of(field, self.decimal_comma) {
                Cell::Empty | Cell::Gap => Ok(None),
                cell => value(field, cell).map(Some).map_err(|cause| (row, cause)),
            }
        };
        self.strings.iter().enumerate().map(parse).collect()
    }

    fn integers(&self) -> Result<ArrayRef, RowFault> {
        let integers: Int64Array = self.each(|field, cell| match cell {
            Cell::Integer(value) => Ok(value),
            Cell::Real(_) => Err(format!("{} is not of type int64", quoted(field))),
            _ => Err(no_number(field, cell)),
        })?;
        Ok(Arc::new(integers))
    }

    fn reals(&self, exact: bool) -> Result<ArrayRef, RowFault> {
        let reals: Float64Array = self.each(|field, cell| match cell {
            Cell::Integer(value) if exact && value.unsigned_abs() >= EXACT_IN_FLOAT64 => {
                Err(too_large(value))
            }
            Cell::Integer(value) => Ok(value as f64),
            Cell::Real(value) => Ok(value),
            _ => Err(no_number(field, cell)),
        })?;
        Ok(Arc::new(reals))
    }

    fn parse(&self, wanted: &DataType, exact: bool) -> Result<ArrayRef, RowFault> {
        match wanted {
            DataType::Int64 => self.integers(),
            DataType::Float64 => self.reals(exact),
            DataType::List(_) => {
                let lists: Vec<_> = self.each(|field, _| {
                    let items = vector(field).map(|item| item.map(Some));
                    let items: Option<Vec<_>> = items.collect();
                    items.ok_or_else(|| format!("{} is not a list of numbers", quoted(field)))
                })?;
                Ok(Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists)))
            }
            _ => {
                let plain: StringArray = self.each(|field, cell| match cell {
                    Cell::Real(_) => Ok(field.replace(',', ".")),
                    _ => Ok(field.to_owned()),
                })?;
                let parsed = arrow_cast::cast(&plain, wanted).map_err(|e| (0, e.to_string()))?;
                let unfit =
                    (0..plain.len()).find(|&row| parsed.is_null(row) && plain.is_valid(row));
                unfit.map_or(Ok(parsed), |row| {
                    let value = quoted(self.strings.value(row));
                    Err((row, format!("{value} is not of type {}", type_name(wanted))))
                })
            }
        }
    }
}

fn no_number(field: &str, cell: Cell) -> String {
    let advice = match cell {
        Cell::Grouped => "; set `decimal` to \",\" for decimal commas, and separate no thousands",
        _ => "",
    };
    format!("{} is not a number{advice}", quoted(field))
}
