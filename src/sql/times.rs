//! The functions on dates and timestamps.

use std::sync::Arc;

use arrow_arith::arity::try_binary;
use arrow_arith::temporal::{DatePart, date_part};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

use super::cast::{cast, with_zone};
use super::coerce::{constant_text, expect, floats};
use super::types::{DAY, SECOND, TIMESTAMP, is_moment, is_zoned};
use super::value::Value;
use crate::error::{Result, bail, error, suggest};

fn moments(value: &Value) -> Result<ArrayRef> {
    Ok(expect(value, |own| is_moment(own) || *own == DataType::Utf8, &TIMESTAMP)?.array)
}

pub fn part(value: &Value, part: DatePart) -> Result<ArrayRef> {
    let is_clock = matches!(value.data_type(), DataType::Time32(_) | DataType::Time64(_));
    let has_part = matches!(part, DatePart::Hour | DatePart::Minute | DatePart::Second);
    let times = if is_clock && has_part { value.array.clone() } else { moments(value)? };
    cast(&date_part(&times, part)?, &DataType::Int64, false)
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

fn months_since_year_zero(moment: i64) -> Option<i64> {
    let date = DateTime::from_timestamp_micros(moment)?;
    Some(12 * i64::from(date.year()) + i64::from(date.month0()))
}

/// How many boundaries of a unit lie between two times. Weeks are whole spans of seven days.
pub fn difference(arguments: &[Value]) -> Result<ArrayRef> {
    /// The number of the period that a moment lies in.
    type Period = fn(i64) -> Option<i64>;
    const UNITS: [(&str, Period); 10] = [
        ("year", |moment| Some(months_since_year_zero(moment)?.div_euclid(12))),
        ("quarter", |moment| Some(months_since_year_zero(moment)?.div_euclid(3))),
        ("month", months_since_year_zero),
        ("week", |moment| Some(moment.div_euclid(DAY))),
        ("day", |moment| Some(moment.div_euclid(DAY))),
        ("hour", |moment| Some(moment.div_euclid(3600 * SECOND))),
        ("minute", |moment| Some(moment.div_euclid(60 * SECOND))),
        ("second", |moment| Some(moment.div_euclid(SECOND))),
        ("millisecond", |moment| Some(moment.div_euclid(1000))),
        ("microsecond", Some),
    ];
    let unit = constant_text(&arguments[0], "the unit")?.to_lowercase();
    let unit = unit.strip_suffix('s').unwrap_or(&unit);
    let Some((_, period)) = UNITS.iter().find(|(name, _)| *name == unit) else {
        bail!(Plan, "expected a unit first; {}", suggest(unit, UNITS.map(|(name, _)| name)));
    };
    let periods_a_unit = if unit == "week" { 7 } else { 1 };
    let ends = [&arguments[1], &arguments[2]].map(|end| Ok(Value::from([end], moments(end)?)));
    let ends = Value::aligned(&ends.into_iter().collect::<Result<Vec<_>>>()?)?;
    let [starts, ends] = [0, 1].map(|at| ends[at].as_primitive::<TimestampMicrosecondType>());
    let between = |start, end| {
        let periods =
            period(end).zip(period(start)).and_then(|(end, start)| end.checked_sub(start));
        let out_of_range = || ArrowError::ComputeError("a time is out of range".to_owned());
        Ok(periods.ok_or_else(out_of_range)? / periods_a_unit)
    };
    let differences: Int64Array = try_binary(starts, ends, between)?;
    Ok(Arc::new(differences))
}
