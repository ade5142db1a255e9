//! Casts between types.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, DurationMicrosecondType, Float32Type, Float64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use arrow_array::{Array, ArrayRef, IntervalMonthDayNanoArray, StringArray, make_array};
use arrow_cast::display::FormatOptions;
use arrow_schema::DataType::{self, *};
use chrono::NaiveDate;

use super::types::{DAY, is_moment, is_zoned, name_of};
use crate::error::{Result, bail, ensure, quoted};
use crate::table::{UTC, floats_as_text, uuids_as_text};

/// Converts an array. A value that does not fit is an error, or with `lenient` null. Zoned times
/// count as in UTC.
pub fn cast(array: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    let from = array.data_type();
    let prepared: ArrayRef = match (from, to) {
        _ if from == to => return Ok(array.clone()),
        (Timestamp(..), Utf8) => return timestamps_as_text(array),
        (Timestamp(_, Some(_)), _) => return cast(&with_zone(array, false)?, to, lenient),
        (_, Timestamp(unit, Some(_))) if *from != Utf8 => {
            return with_zone(&cast(array, &Timestamp(*unit, None), lenient)?, true);
        }
        (FixedSizeBinary(16), Utf8) => {
            return Ok(Arc::new(uuids_as_text(array.as_fixed_size_binary())));
        }
        (_, Utf8) if let Some(floats) = floats_as_text(array) => return Ok(Arc::new(floats)),
        (Interval(_), Duration(_)) => lengths(array.as_primitive::<IntervalMonthDayNanoType>()),
        (_, Date32) if from.is_numeric() => return dates_from_digits(array, lenient),
        _ if is_moment(from) && to.is_numeric() => {
            let [from, to] = [from, to].map(name_of);
            bail!(Plan, "{from} cannot be cast to {to}; epoch() gives the seconds since 1970")
        }
        _ if from.is_numeric() && is_moment(to) => {
            let [from, to] = [from, to].map(name_of);
            bail!(Plan, "{from} cannot be cast to {to}; {}", FROM_NUMBERS)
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

/// The same counts of time since 1970, in UTC or without a zone.
pub fn with_zone(times: &ArrayRef, is_zoned: bool) -> Result<ArrayRef> {
    let Timestamp(unit, _) = times.data_type() else { return Ok(times.clone()) };
    let data_type = Timestamp(*unit, is_zoned.then(|| UTC.into()));
    Ok(make_array(times.to_data().into_builder().data_type(data_type).build()?))
}

/// The text of a time without its zone, which a date or a local time ignores.
fn without_offset(text: &str) -> &str {
    let Some(clock) = text.find(':') else { return text };
    let zone =
        text[clock..].find(|letter: char| !letter.is_ascii_digit() && !":.".contains(letter));
    let Some((time, zone)) = zone.map(|at| text.split_at(clock + at)) else { return text };
    let is_zone = ["Z", "UTC"].contains(&zone.trim()) || zone.trim().starts_with(['+', '-']);
    if is_zone { time } else { text }
}

/// Turns intervals into durations. A month counts as 30 days.
fn lengths(intervals: &IntervalMonthDayNanoArray) -> ArrayRef {
    Arc::new(intervals.unary_opt::<_, DurationMicrosecondType>(|span: IntervalMonthDayNano| {
        let days = 30 * i64::from(span.months) + i64::from(span.days);
        days.checked_mul(DAY)?.checked_add(span.nanoseconds / 1000)
    }))
}

/// Timestamps as DuckDB spells them: a fraction has no zeros at its end, and a zone is UTC's.
fn timestamps_as_text(times: &ArrayRef) -> Result<ArrayRef> {
    let zone = if is_zoned(times.data_type()) { "+00" } else { "" };
    let format_options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.9f"));
    let options = arrow_cast::CastOptions { safe: false, format_options };
    let texts = arrow_cast::cast_with_options(&with_zone(times, false)?, &Utf8, &options)?;
    let shortened = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned() + zone;
    let texts = texts.as_string::<i32>().iter().map(|text| text.map(shortened));
    Ok(Arc::new(StringArray::from_iter(texts)))
}

/// Advice for a number that is meant as a time.
const FROM_NUMBERS: &str =
    "::DATE takes digits such as 20250131, and to_timestamp() takes seconds since 1970";

/// Reads numbers as `YYYYMMDD`. One that is no such date is an error, or with `lenient` null.
fn dates_from_digits(numbers: &ArrayRef, lenient: bool) -> Result<ArrayRef> {
    let days = |number: f64| {
        if number.fract() != 0.0 || !(1e7..1e8).contains(&number) {
            return None;
        }
        let digits = number as u32;
        let date =
            NaiveDate::from_ymd_opt(digits as i32 / 10_000, digits / 100 % 100, digits % 100);
        date.map(Date32Type::from_naive_date)
    };
    let numbers = arrow_cast::cast(numbers, &Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let dates = numbers.unary_opt::<_, Date32Type>(days);
    if !lenient
        && let Some(row) = (0..dates.len()).find(|&row| dates.is_null(row) && numbers.is_valid(row))
    {
        bail!(Input, "{} cannot be cast to date; {FROM_NUMBERS}", numbers.value(row));
    }
    Ok(Arc::new(dates))
}
