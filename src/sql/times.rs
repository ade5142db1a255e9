//! The functions on dates and timestamps.

use std::sync::Arc;

use arrow_arith::temporal::{DatePart, date_part};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, DurationMicrosecondType, Float64Type, Int64Type, IntervalMonthDayNano,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, IntervalMonthDayNanoArray, StringArray};
use arrow_cast::display::FormatOptions;
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

use super::functions::{expect, floats};
use super::types::{TIMESTAMP, cast, is_moment};
use super::value::Value;
use super::zones::{is_zoned, with_zone};
use crate::error::{Result, bail, error, suggest};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

fn moments(value: &Value) -> Result<ArrayRef> {
    Ok(expect(value, |own| is_moment(own) || *own == DataType::Utf8, &TIMESTAMP)?.array)
}

/// A month counts as 30 days.
pub fn lengths(intervals: &IntervalMonthDayNanoArray) -> ArrayRef {
    Arc::new(intervals.unary_opt::<_, DurationMicrosecondType>(|span: IntervalMonthDayNano| {
        let days = 30 * i64::from(span.months) + i64::from(span.days);
        days.checked_mul(DAY)?.checked_add(span.nanoseconds / 1000)
    }))
}

pub fn part(value: &Value, part: DatePart) -> Result<ArrayRef> {
    let is_clock = matches!(value.data_type(), DataType::Time32(_) | DataType::Time64(_));
    let has_part = matches!(part, DatePart::Hour | DatePart::Minute | DatePart::Second);
    let times = if is_clock && has_part { value.array.clone() } else { moments(value)? };
    cast(&date_part(&times, part)?, &DataType::Int64, false)
}

/// Timestamps as DuckDB spells them: a fraction has no zeros at its end, and a zone is UTC's.
pub fn as_text(times: &ArrayRef) -> Result<ArrayRef> {
    let zone = if is_zoned(times.data_type()) { "+00" } else { "" };
    let format_options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.9f"));
    let options = arrow_cast::CastOptions { safe: false, format_options };
    let texts =
        arrow_cast::cast_with_options(&with_zone(times, false)?, &DataType::Utf8, &options)?;
    let shortened = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned() + zone;
    let texts = texts.as_string::<i32>().iter().map(|text| text.map(shortened));
    Ok(Arc::new(StringArray::from_iter(texts)))
}

pub fn epoch(arguments: &[Value]) -> Result<ArrayRef> {
    let microseconds = match &arguments[0] {
        span if matches!(span.data_type(), DataType::Duration(_) | DataType::Interval(_)) => {
            span.cast(&DataType::Duration(TimeUnit::Microsecond))?.array
        }
        moment => moments(moment)?,
    };
    let counts = arrow_cast::cast(&microseconds, &DataType::Int64)?;
    let seconds = |count: i64| count as f64 / SECOND as f64;
    Ok(Arc::new(counts.as_primitive::<Int64Type>().unary::<_, Float64Type>(seconds)))
}

pub fn from_epoch(arguments: &[Value]) -> Result<ArrayRef> {
    let microseconds = floats(&arguments[0])?.unary::<_, Float64Type>(|x| x * SECOND as f64);
    let counts = cast(&(Arc::new(microseconds) as ArrayRef), &DataType::Int64, false)?;
    with_zone(&arrow_cast::cast(&counts, &TIMESTAMP)?, true)
}

/// Advice for a number that is meant as a time.
pub const FROM_NUMBERS: &str =
    "::DATE takes digits such as 20250131, and to_timestamp() takes seconds since 1970";

/// Reads numbers as `YYYYMMDD`. One that is no such date is an error, or with `lenient` null.
pub fn dates_from_digits(numbers: &ArrayRef, lenient: bool) -> Result<ArrayRef> {
    let days = |number: f64| {
        if number.fract() != 0.0 || !(1e7..1e8).contains(&number) {
            return None;
        }
        let digits = number as u32;
        let date =
            NaiveDate::from_ymd_opt(digits as i32 / 10_000, digits / 100 % 100, digits % 100);
        date.map(Date32Type::from_naive_date)
    };
    let numbers = arrow_cast::cast(numbers, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let dates = numbers.unary_opt::<_, Date32Type>(days);
    if !lenient
        && let Some(row) = (0..dates.len()).find(|&row| dates.is_null(row) && numbers.is_valid(row))
    {
        bail!(Input, "{} cannot be cast to date; {FROM_NUMBERS}", numbers.value(row));
    }
    Ok(Arc::new(dates))
}

/// The start of the period of this many months that a moment lies in.
fn start_of_months(moment: i64, months: u32) -> Option<i64> {
    let date = DateTime::from_timestamp_micros(moment)?;
    let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)?;
    Some(first.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
}

/// Periods of this length follow one another from a Monday.
fn start_of(moment: i64, length: i64) -> Option<i64> {
    const FIRST_MONDAY: i64 = 4 * DAY;
    moment.checked_sub(moment.checked_sub(FIRST_MONDAY)?.rem_euclid(length))
}

pub fn truncate(arguments: &[Value]) -> Result<ArrayRef> {
    type Start = fn(i64) -> Option<i64>;
    const UNITS: [(&str, Start); 8] = [
        ("year", |moment| start_of_months(moment, 12)),
        ("quarter", |moment| start_of_months(moment, 3)),
        ("month", |moment| start_of_months(moment, 1)),
        ("week", |moment| start_of(moment, 7 * DAY)),
        ("day", |moment| start_of(moment, DAY)),
        ("hour", |moment| start_of(moment, 3600 * SECOND)),
        ("minute", |moment| start_of(moment, 60 * SECOND)),
        ("second", |moment| start_of(moment, SECOND)),
    ];
    let unit = arguments[0].array.as_string_opt::<i32>().filter(|_| arguments[0].is_constant);
    let unit = unit.map_or("", |unit| unit.value(0));
    let Some((_, start)) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) else {
        bail!(Plan, "expected a unit first; {}", suggest(unit, UNITS.map(|(name, _)| name)));
    };
    let start = |moment| start(moment).ok_or_else(|| error!(Input, "a time is out of range"));
    let moments = moments(&arguments[1])?;
    let moments = moments.as_primitive::<TimestampMicrosecondType>();
    let starts: ArrayRef = Arc::new(moments.try_unary::<_, TimestampMicrosecondType, _>(start)?);
    with_zone(&starts, is_zoned(arguments[1].data_type()))
}
