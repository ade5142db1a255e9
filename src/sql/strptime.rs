//! Parsing times by a format, as `strptime` does.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, TimestampMicrosecondArray};
use chrono::format::{Fixed, Item, Parsed, StrftimeItems, parse};

use super::cast::with_zone;
use super::coerce::{constant_text, strings};
use super::types::SECOND;
use super::value::Value;
use crate::error::{Result, bail, ensure, quoted};

/// The fields that the format lacks are those of midnight on the first of January 1900.
fn microseconds(text: &str, format: &[Item]) -> Option<i64> {
    let mut fields = Parsed::new();
    parse(&mut fields, text.trim(), format.iter()).ok()?;
    match (fields.year(), fields.year_mod_100()) {
        (None, Some(short)) => {
            fields.set_year((short + if short < 69 { 2000 } else { 1900 }).into())
        }
        (None, None) if fields.isoyear().is_none() => fields.set_year(1900),
        _ => Ok(()),
    }
    .ok()?;
    let weeks =
        [fields.ordinal(), fields.isoweek(), fields.week_from_mon(), fields.week_from_sun()];
    // A field that has been parsed refuses another value, and keeps its own.
    if weeks.iter().all(Option::is_none) {
        let _ = (fields.set_month(1), fields.set_day(1));
    }
    let _ = (fields.set_ampm(false), fields.set_hour12(12), fields.set_minute(0));
    let local = fields.to_naive_date().ok()?.and_time(fields.to_naive_time().ok()?);
    Some(local.and_utc().timestamp_micros() - i64::from(fields.offset().unwrap_or(0)) * SECOND)
}

/// With `lenient`, text that does not fit the format gives null.
pub fn strptime(arguments: &[Value], lenient: bool) -> Result<ArrayRef> {
    let given = constant_text(&arguments[1], "the format")?;
    // These are DuckDB's spellings of fractions, and of an offset that may lack its minutes.
    let spellings = [(".%f", "%.f"), (".%g", "%.f"), ("%f", "%6f"), ("%g", "%3f"), ("%z", "%#z")];
    let mut parts = Vec::from_iter(given.split("%%").map(str::to_owned));
    for part in &mut parts {
        for (theirs, chronos) in spellings {
            *part = part.replace(theirs, chronos);
        }
    }
    let is_zoned = parts.iter().any(|part| part.contains("%#z") || part.contains("%:z"));
    let translated = parts.join("%%");
    let format = Vec::from_iter(StrftimeItems::new(&translated));
    ensure!(!format.contains(&Item::Error), Plan, "{} has an unknown field", quoted(&given));
    ensure!(
        !format.contains(&Item::Fixed(Fixed::TimezoneName))
            && !parts.iter().any(|part| part.contains("%s") || part.contains("%+")),
        Plan,
        "%Z, %s and %+ are not supported; see AT TIME ZONE and to_timestamp"
    );
    let mut times = Vec::new();
    for text in strings(&arguments[0])?.array.as_string::<i32>() {
        let time = text.and_then(|text| microseconds(text, &format));
        if let (Some(text), None, false) = (text, time, lenient) {
            let [text, given] = [text, &given].map(quoted);
            bail!(Input, "{text} does not fit {given}; `try_strptime` gives null for such text");
        }
        times.push(time);
    }
    with_zone(&(Arc::new(TimestampMicrosecondArray::from(times)) as ArrayRef), is_zoned)
}
