//! Moments and spans of time, as a description spells them.

use chrono::Utc;
use serde::{Deserialize, Serialize};

use crate::error::quoted;

/// Seconds since 1970 in UTC.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Moment(pub i64);
crate::params::schema!(Moment, {"type": "string"});

impl TryFrom<String> for Moment {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match arrow_cast::parse::string_to_datetime(&Utc, text.trim()) {
            Ok(time) if time.timestamp_subsec_nanos() == 0 => Ok(Self(time.timestamp())),
            _ => Err(format!(
                "expected a date such as 2025-01-31, or a time in whole seconds, not {}",
                quoted(text)
            )),
        }
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        moment.to_string()
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match chrono::DateTime::from_timestamp(self.0, 0) {
            Some(time) => write!(out, "{:?}", time.naive_utc()),
            None => write!(out, "{} seconds after 1970", self.0),
        }
    }
}

/// A length of time in seconds, above zero.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub i64);
crate::params::schema!(Span, {"type": "string"});

/// From the longest.
const UNITS: [(&str, i64); 5] =
    [("week", 604_800), ("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1)];

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let spelt = text.trim().to_lowercase();
        let (count, unit) = spelt.split_at(spelt.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let unit = UNITS.iter().find(|(name, _)| *name == unit.trim().trim_end_matches('s'));
        match (count.parse::<u32>(), unit) {
            (Ok(count @ 1..), Some((_, seconds))) => Ok(Self(i64::from(count) * seconds)),
            _ => Err(format!(
                "expected whole weeks, days, hours, minutes or seconds, such as \"30 days\", not {}; \
                 months and years have no fixed length",
                quoted(text)
            )),
        }
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        // pandas reads no "weeks".
        let whole = UNITS[1..].iter().find(|(_, seconds)| self.0 % seconds == 0);
        let (name, seconds) = whole.unwrap_or(&UNITS[4]);
        write!(out, "{} {name}s", self.0 / seconds)
    }
}
