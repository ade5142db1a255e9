//! Time zones. A time that has one is an instant, and is computed in UTC.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use super::cast::with_zone;
use super::coerce::expect;
use super::types::{TIMESTAMP, is_moment, is_zoned};
use super::value::Value;
use crate::error::{Result, error, quoted};

/// The instant at which a zone's clocks show a time. As in DuckDB, a time that they show twice is
/// the later one, and one that they skip goes by the offset before.
fn instant(local: NaiveDateTime, zone: Tz) -> Option<NaiveDateTime> {
    if let Some(found) = zone.from_local_datetime(&local).latest() {
        return Some(found.naive_utc());
    }
    let before = zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?);
    local.checked_sub_offset(before.fix())
}

/// `AT TIME ZONE`: from an instant to the time on a zone's clocks, or from that to the instant.
pub fn at_time_zone(arguments: &[Value]) -> Result<ArrayRef> {
    let name = arguments[1].array.as_string_opt::<i32>().filter(|_| arguments[1].is_constant);
    let name = name.ok_or_else(|| error!(Plan, "expected a constant, such as 'Europe/Berlin'"))?;
    let zone = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name.value(0)));
    let zone = *zone.ok_or_else(|| {
        error!(
            Plan,
            "unknown time zone {}; name one such as 'Europe/Berlin'",
            quoted(name.value(0))
        )
    })?;
    let was_zoned = is_zoned(arguments[0].data_type());
    let convert = |count: i64| {
        let time = DateTime::from_timestamp_micros(count)?.naive_utc();
        let converted = match was_zoned {
            true => time.checked_add_offset(zone.offset_from_utc_datetime(&time).fix())?,
            false => instant(time, zone)?,
        };
        Some(converted.and_utc().timestamp_micros())
    };
    let times = expect(&arguments[0], is_moment, &TIMESTAMP)?.array;
    let times = times.as_primitive::<TimestampMicrosecondType>();
    let converted = times.try_unary::<_, TimestampMicrosecondType, _>(|count| {
        convert(count).ok_or_else(|| error!(Input, "a time is out of range"))
    })?;
    with_zone(&(Arc::new(converted) as ArrayRef), !was_zoned)
}
