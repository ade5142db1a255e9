//! Which types meet in which, and casts.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, IntervalMonthDayNanoType};
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;

use super::times;
use super::value::Value;
use super::zones::{is_zoned, with_zone, without_offset};
use crate::error::{Result, bail, ensure, error, quoted};
use crate::table::tensor::type_name;
use crate::table::{UTC, floats_as_text, uuids_as_text};

pub const TIMESTAMP: DataType = Timestamp(TimeUnit::Microsecond, None);

/// It holds every integer.
const WHOLE: DataType = Decimal128(20, 0);

pub fn name_of(data_type: &DataType) -> String {
    match data_type {
        Utf8 => "string".to_owned(),
        Date32 | Date64 => "date".to_owned(),
        Timestamp(_, None) => "timestamp".to_owned(),
        Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        Time32(_) | Time64(_) => "time".to_owned(),
        Interval(_) | Duration(_) => "interval".to_owned(),
        other => type_name(other),
    }
}

pub fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, Date32 | Date64 | Timestamp(..))
}

pub fn precision_and_scale(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => Some((precision, scale)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// The type in which values of two types are compared, if they can be.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let both = |holds: fn(&DataType) -> bool| holds(a) && holds(b);
    let zone = (is_zoned(a) || is_zoned(b)).then(|| UTC.into());
    Some(match (a, b) {
        (Timestamp(one, _), Timestamp(other, _)) => Timestamp(*one.max(other), zone),
        (Timestamp(unit, _), other) | (other, Timestamp(unit, _))
            if is_moment(other) || matches!(other, Utf8 | Null) =>
        {
            Timestamp(*unit.max(&TimeUnit::Microsecond), zone)
        }
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (FixedSizeBinary(16), Utf8) | (Utf8, FixedSizeBinary(16)) => Utf8,
        (Date32 | Date64, Date32 | Date64 | Utf8) | (Utf8, Date32 | Date64) => Date32,
        (Duration(_) | Interval(_), Duration(_) | Interval(_)) => Duration(TimeUnit::Microsecond),
        _ if both(DataType::is_unsigned_integer) => UInt64,
        (UInt64, _) | (_, UInt64) if both(DataType::is_integer) => WHOLE,
        _ if both(DataType::is_integer) => Int64,
        (Float64, _) | (_, Float64) if both(DataType::is_numeric) => Float64,
        (Float16 | Float32, _) | (_, Float16 | Float32) if both(DataType::is_numeric) => Float32,
        _ => {
            let [a, b] = [precision_and_scale(a)?, precision_and_scale(b)?];
            let scale = a.1.max(b.1);
            let digits = (a.0 as i8 - a.1).max(b.0 as i8 - b.1);
            Decimal128((digits + scale).min(38) as u8, scale)
        }
    })
}

/// The type of a constant beside values of another type, which it takes on if it can.
fn adapted(constant: &Value, other: &DataType) -> DataType {
    let fits = || cast(&constant.array, other, false).is_ok();
    match constant.data_type() {
        Utf8 if !other.is_nested()
            && !is_moment(other)
            && *other != FixedSizeBinary(16)
            && *other != Null
            && fits() =>
        {
            other.clone()
        }
        Float64 | Decimal128(..)
            if matches!(other, Float16 | Float32) && constant.cast(&Float32).is_ok() =>
        {
            Float32
        }
        own if own.is_integer() && other.is_integer() && fits() => other.clone(),
        own => own.clone(),
    }
}

/// Lets guessed columns take the type of what they meet: text beside strings, numbers beside
/// numbers. With `to_any_string`, also beside a constant that their own type cannot hold.
pub fn give_way(values: &mut [Value], to_any_string: bool) -> Result<()> {
    for at in (0..values.len()).filter(|&at| values[at].guess.is_some()).collect::<Vec<_>>() {
        let own = values[at].data_type().clone();
        let is_text = |other: &Value| {
            let fits =
                || cast(&other.array, &own, false).is_ok_and(|as_own| as_own.null_count() == 0);
            // The digits of a code count, so '250.1' is not 250.10.
            let is_code = own.is_floating() && values[at].is_spelt();
            *other.data_type() == Utf8
                && (!other.is_constant || to_any_string && (is_code || !fits()))
        };
        let is_number = |other: &Value| other.data_type().is_numeric() && other.guess.is_none();
        if own != Utf8 && values.iter().any(is_text) {
            values[at] = values[at].as_text()?;
        } else if own == Utf8 && values.iter().any(is_number) {
            values[at] = values[at].as_number()?;
        }
    }
    Ok(())
}

pub fn common_type_of(values: &[Value]) -> Result<DataType> {
    let mut common = Null;
    let mut constants_last = Vec::from_iter(values);
    constants_last.sort_by_key(|value| (value.is_constant, *value.data_type() == Utf8));
    let has_rows = values.iter().any(|value| !value.is_constant);
    for value in constants_last {
        let adapts = value.is_constant && (has_rows || *value.data_type() == Utf8);
        let own = if adapts { adapted(value, &common) } else { value.data_type().clone() };
        common = common_type(&common, &own).ok_or_else(|| {
            let [a, b] = [&common, &own].map(name_of);
            error!(Plan, "{a} and {b} do not go together; convert one with CAST")
        })?;
    }
    Ok(common)
}

pub fn unified<const N: usize>(values: [Value; N]) -> Result<[Value; N]> {
    let common = common_type_of(&values)?;
    let mut values = values;
    for value in &mut values {
        *value = value.cast(&common)?;
    }
    Ok(values)
}

/// A string as Arrow needs it to parse a value of type `to`; none if it is blank.
fn for_parsing<'a>(text: &'a str, to: &DataType) -> Option<Cow<'a, str>> {
    let text = Some(text.trim()).filter(|text| !text.is_empty())?;
    Some(match to {
        Timestamp(_, Some(_)) => match text.strip_suffix("UTC") {
            Some(time) => format!("{}Z", time.trim_end()).into(),
            None => text.into(),
        },
        _ if is_moment(to) && text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]).into()
        }
        _ if is_moment(to) => without_offset(text).into(),
        _ => text.into(),
    })
}

/// A value that does not fit is an error, or with `lenient` null. Zoned times count as in UTC.
pub fn cast(array: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    let from = array.data_type();
    let prepared: ArrayRef = match (from, to) {
        _ if from == to => return Ok(array.clone()),
        (Timestamp(..), Utf8) => return times::as_text(array),
        (Timestamp(_, Some(_)), _) => return cast(&with_zone(array, false)?, to, lenient),
        (_, Timestamp(unit, Some(_))) if *from != Utf8 => {
            return with_zone(&cast(array, &Timestamp(*unit, None), lenient)?, true);
        }
        (FixedSizeBinary(16), Utf8) => {
            return Ok(Arc::new(uuids_as_text(array.as_fixed_size_binary())));
        }
        (_, Utf8) if let Some(floats) = floats_as_text(array) => return Ok(Arc::new(floats)),
        (Interval(_), Duration(_)) => {
            times::lengths(array.as_primitive::<IntervalMonthDayNanoType>())
        }
        (_, Date32) if from.is_numeric() => return times::dates_from_digits(array, lenient),
        _ if is_moment(from) && to.is_numeric() => {
            let [from, to] = [from, to].map(name_of);
            bail!(Plan, "{from} cannot be cast to {to}; epoch() gives the seconds since 1970")
        }
        _ if from.is_numeric() && is_moment(to) => {
            let [from, to] = [from, to].map(name_of);
            bail!(Plan, "{from} cannot be cast to {to}; {}", times::FROM_NUMBERS)
        }
        (Utf8, Binary) => array.clone(),
        (Utf8, _) => {
            let texts = array.as_string::<i32>().iter();
            Arc::new(StringArray::from_iter(texts.map(|text| for_parsing(text?, to))))
        }
        _ if from.is_floating() && to.is_integer() => {
            let floats = arrow_cast::cast(array, &Float64)?;
            Arc::new(
                floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
            )
        }
        _ if from.is_decimal() && to.is_integer() => arrow_cast::cast(array, &Decimal128(38, 0))?,
        _ => array.clone(),
    };
    let can = !from.is_nested() && arrow_cast::can_cast_types(prepared.data_type(), to);
    ensure!(can, Plan, "{} cannot be cast to {}", name_of(from), name_of(to));
    let result = match prepared.as_primitive_opt::<Float64Type>().filter(|_| *to == Float32) {
        // Arrow would give infinity.
        Some(wide) => Arc::new(wide.unary_opt::<_, Float32Type>(|x| {
            Some(x as f32).filter(|narrow| narrow.is_finite() || !x.is_finite())
        })),
        None => arrow_cast::cast(&prepared, to)?,
    };
    if lenient || result.logical_null_count() <= prepared.logical_null_count() {
        return Ok(result);
    }
    let unfit = (0..result.len()).find(|&row| result.is_null(row) && prepared.is_valid(row));
    let text = arrow_cast::display::array_value_to_string(array, unfit.unwrap_or(0))?;
    bail!(Input, "{} cannot be cast to {}", quoted(text), name_of(to))
}
