//! From a column as it is stored to the type that is wanted. No value changes on the way.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray, StringArray,
    make_array, new_null_array,
};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::cell::{self, Cell, is_gap};
use super::ids::spell_ids;
use super::moment::{Moment, SET_DATES, time_of_day};
use super::number::{DecimalMark, Number};
use super::options::Notation;
use super::text::json_field;
use crate::error::quoted;
use crate::formats::tensors::{EXACT_IN_FLOAT64, RowFault, cast_exactly, too_large, whole_number};
use crate::table::field_of;
use crate::table::tensor::type_name;

/// How a column is to be read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum As {
    Stored,
    /// As `Stored`, but strings in JSON keep their quotes, which tells them from numbers.
    Evidence,
    /// Text is parsed, and rounded as the type calls for.
    Type(DataType, Notation),
    /// As `Type`, where no integer may be rounded.
    Exactly(DataType, Notation),
    /// Strings of digits, among which a gap is null.
    Digits,
    /// Text becomes int64, or float64 in a batch that has a fraction.
    Number,
    /// Integers without nulls, which may be written as floats.
    Index,
    /// The field of a struct that these names lead to.
    Field(Vec<String>, Box<As>),
}

impl As {
    pub fn plain(data_type: DataType) -> Self {
        Self::Type(data_type, Notation::default())
    }
}

pub fn convert(array: ArrayRef, how: &As) -> Result<ArrayRef, RowFault> {
    let text = |notation| array.as_string_opt::<i32>().map(|strings| Text { strings, notation });
    match how {
        As::Stored | As::Evidence => Ok(array),
        As::Type(wanted, notation) | As::Exactly(wanted, notation) => match text(*notation) {
            _ if wanted == array.data_type() => Ok(array),
            _ if array.logical_null_count() == array.len() || *wanted == DataType::Null => {
                Ok(new_null_array(wanted, array.len()))
            }
            Some(text) => text.parse(wanted, matches!(how, As::Exactly(..))),
            None if *wanted == DataType::Utf8 => spell_ids(&array),
            None => cast_exactly(&in_zone_of(&array, wanted), wanted),
        },
        As::Digits => match text(Notation::default()) {
            Some(text) => Ok(Arc::new(text.each::<_, StringArray>(|field| Ok(field.to_owned()))?)),
            None => convert(array, &As::plain(DataType::Utf8)),
        },
        As::Number => match text(Notation::default()) {
            Some(text) => text.integers().or_else(|_| text.reals(true)),
            None => Ok(array),
        },
        As::Index => {
            if let Some(row) = array.logical_nulls().and_then(|n| n.iter().position(|v| !v)) {
                return Err((row, "the id is null".to_owned()));
            }
            match array.data_type().is_integer() {
                true => Ok(array),
                false => cast_exactly(&array, &DataType::Int64),
            }
        }
        As::Field(path, how) if let Some(objects) = array.as_string_opt() => {
            convert(json_field(objects, path, **how == As::Evidence)?, how)
        }
        As::Field(path, how) => {
            convert(field_of(&array, path).map_err(|cause| (0, cause.to_string()))?, how)
        }
    }
}

/// The same instants under the zone of `wanted`, where both have one. A cast would look it up.
fn in_zone_of(array: &ArrayRef, wanted: &DataType) -> ArrayRef {
    match (array.data_type(), wanted) {
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, zone @ Some(_))) => {
            relabel(array, DataType::Timestamp(*unit, zone.clone()))
        }
        _ => array.clone(),
    }
}

/// The same bits as a type of the same width.
fn relabel(array: &dyn Array, data_type: DataType) -> ArrayRef {
    let data = array.to_data().into_builder().data_type(data_type).build();
    make_array(data.expect("the types have one layout"))
}

/// A row number in text.
pub fn index(field: &[u8]) -> Result<i64, String> {
    let number = match Number::plain(str::from_utf8(field).unwrap_or_default()) {
        Some(Number::Integer(value)) => Ok(value),
        Some(Number::Real(value)) => whole_number(value, EXACT_IN_FLOAT64),
        None => Err("is not a number"),
    };
    number.map_err(|cause| format!("the id {} {cause}", quoted(field)))
}

struct Text<'a> {
    strings: &'a StringArray,
    notation: Notation,
}

fn is_not(field: &str, what: &str) -> String {
    format!("{} is not {what}", quoted(field))
}

fn nanoseconds_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

impl Text<'_> {
    /// Empty fields and gaps are nulls. `value` says what is wrong with a field that it refuses.
    fn each<T, A: FromIterator<Option<T>>>(
        &self,
        value: impl Fn(&str) -> Result<T, String>,
    ) -> Result<A, RowFault> {
        let parse = |(row, field): (usize, Option<&str>)| match field.map(cell::trim) {
            None | Some("") => Ok(None),
            Some(field) if is_gap(field) => Ok(None),
            Some(field) => value(field).map(Some).map_err(|cause| (row, cause)),
        };
        self.strings.iter().enumerate().map(parse).collect()
    }

    #[inline]
    fn number(&self, field: &str) -> Result<Number, String> {
        Number::parse(field, self.notation.mark).ok_or_else(|| self.why_no_number(field))
    }

    #[cold]
    fn why_no_number(&self, field: &str) -> String {
        match Cell::of(field) {
            Cell::Grouped if self.notation.mark.is_none() => {
                is_not(field, "a plain number; set `decimal` where the table is read")
            }
            Cell::Grouped if field.contains([',', '.']) => {
                is_not(field, "a number under the `decimal` mark of its column")
            }
            _ => is_not(field, "a number"),
        }
    }

    fn integers(&self) -> Result<ArrayRef, RowFault> {
        let in_notation = |field: &str| match self.number(field)? {
            Number::Integer(value) => Ok(value),
            Number::Real(_) => Err(is_not(field, "of type int64")),
        };
        let integers: Int64Array =
            self.each(|field| field.parse().or_else(|_| in_notation(field)))?;
        Ok(Arc::new(integers))
    }

    fn reals(&self, exact: bool) -> Result<ArrayRef, RowFault> {
        let reals: Float64Array = self.each(|field| match self.number(field)? {
            Number::Integer(value) if exact && value.unsigned_abs() >= EXACT_IN_FLOAT64 => {
                Err(too_large(value))
            }
            number => Ok(number.real()),
        })?;
        Ok(Arc::new(reals))
    }

    #[inline]
    fn moment(&self, field: &str) -> Result<Moment, String> {
        let moment = Moment::parse(field).or_else(|| Moment::of_digits(field));
        let moment = moment.ok_or_else(|| is_not(field, "a date"))?;
        match (moment.days(self.notation.order), self.notation.order) {
            (Some(_), _) => Ok(moment),
            (None, Some(_)) => Err(is_not(field, "a date in the order of its column")),
            (None, None) => Err(format!("{} has several readings; {SET_DATES}", quoted(field))),
        }
    }

    fn dates(&self) -> Result<ArrayRef, RowFault> {
        let dates: Date32Array = self.each(|field| {
            let moment = self.moment(field)?;
            let days = moment.days(self.notation.order).filter(|_| moment.clock.unwrap_or(0) == 0);
            days.ok_or_else(|| is_not(field, "a date alone; it has a time of day"))
        })?;
        Ok(Arc::new(dates))
    }

    /// Times of day, or timestamps, which `nanoseconds` reads.
    fn times(
        &self,
        wanted: &DataType,
        unit: TimeUnit,
        nanoseconds: impl Fn(&str) -> Result<i128, String>,
    ) -> Result<ArrayRef, RowFault> {
        let counts: Int64Array = self.each(|field| {
            let count = nanoseconds(field)?.div_euclid(nanoseconds_in(unit));
            i64::try_from(count).map_err(|_| is_not(field, "within the years 1677 to 2262"))
        })?;
        Ok(relabel(&counts, wanted.clone()))
    }

    fn parse(&self, wanted: &DataType, exact: bool) -> Result<ArrayRef, RowFault> {
        match wanted {
            DataType::Int64 => self.integers(),
            DataType::Float64 => self.reals(exact),
            DataType::Boolean => {
                let flags: BooleanArray = self.each(|field| match (cell::flag(field), field) {
                    (Some((value, _)), _) => Ok(value),
                    (None, "0" | "1") => Ok(field == "1"),
                    _ => Err(is_not(field, "of type bool")),
                })?;
                Ok(Arc::new(flags))
            }
            DataType::Date32 => self.dates(),
            DataType::Timestamp(unit, _) => self.times(wanted, *unit, |field| {
                Ok(self.moment(field)?.nanoseconds(self.notation.order).unwrap_or_default())
            }),
            DataType::Time64(unit) => self.times(wanted, *unit, |field| {
                time_of_day(field).map(i128::from).ok_or_else(|| is_not(field, "a time of day"))
            }),
            DataType::List(_) => {
                let lists: Vec<_> = self.each(|field| {
                    let items = cell::vector(field).map(|item| item.map(Some));
                    items
                        .collect::<Option<Vec<_>>>()
                        .ok_or_else(|| is_not(field, "a list of numbers"))
                })?;
                Ok(Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists)))
            }
            _ => self.by_arrow(wanted),
        }
    }

    /// For the other types, which Arrow parses once their numbers are plain.
    fn by_arrow(&self, wanted: &DataType) -> Result<ArrayRef, RowFault> {
        let plain: StringArray = self.each(|field| {
            let mark = if self.notation.mark == Some(DecimalMark::Comma) { ',' } else { '.' };
            let fraction =
                field.split_once(mark).map_or("", |(_, digits)| digits.trim_end_matches('0'));
            if let DataType::Decimal128(_, scale) = wanted
                && fraction.len() as i64 > i64::from(*scale)
            {
                return Err(is_not(
                    field,
                    &format!("of type {}, as in the other files", type_name(wanted)),
                ));
            }
            let is_plain =
                self.notation.mark != Some(DecimalMark::Comma) && Number::plain(field).is_some();
            Ok(match Number::parse(field, self.notation.mark).filter(|_| !is_plain) {
                Some(Number::Integer(value)) => value.to_string(),
                Some(Number::Real(value)) if field.contains([',', '.']) => format!("{value:?}"),
                _ => field.to_owned(),
            })
        })?;
        let parsed = arrow_cast::cast(&plain, wanted).map_err(|cause| (0, cause.to_string()))?;
        match (0..plain.len()).find(|&row| parsed.is_null(row) && plain.is_valid(row)) {
            Some(row) => {
                let what = format!("of type {}", type_name(wanted));
                Err((row, is_not(self.strings.value(row), &what)))
            }
            None => Ok(parsed),
        }
    }
}
