//! Dates and times as databases, spreadsheets and people write them.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

pub const SET_DATES: &str = "set `dates` to \"day-first\" or \"month-first\"";

/// How a date such as `03/04/2024` is meant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

const SECOND: i64 = 1_000_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date, perhaps with a time of day and a zone.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// The days since 1970 if the day comes first, and if the month does.
    days: [Option<i32>; 2],
    /// The nanoseconds since midnight.
    pub clock: Option<i64>,
    /// The seconds by which its zone is ahead of UTC.
    pub offset: Option<i64>,
    /// Whether its century is not written.
    pub has_short_year: bool,
}

/// What is left of a field.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn skip(&mut self, among: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| among.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn skip_word(&mut self, word: &str) -> bool {
        let found =
            self.0.get(..word.len()).is_some_and(|at| at.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    /// A number of up to `most` digits, and how many it has.
    #[inline]
    fn number(&mut self, most: usize) -> Option<(u32, usize)> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        let value = digits.iter().fold(0, |value, digit| 10 * value + u32::from(digit - b'0'));
        (count > 0).then_some((value, count))
    }

    #[inline]
    fn two_digits(&mut self, below: u32) -> Option<i64> {
        let (value, count) = self.number(2)?;
        (count == 2 && value < below).then_some(value.into())
    }

    /// A month by its English name, whole or in three letters.
    fn month(&mut self) -> Option<u32> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at_checked(count).filter(|_| count >= 3)?;
        let is_it = |name: &&str| {
            [3, name.len()].contains(&count) && name.as_bytes()[..count].eq_ignore_ascii_case(word)
        };
        let month = MONTHS.iter().position(is_it)?;
        self.0 = rest;
        Some(month as u32 + 1)
    }

    /// A date as ISO 8601 writes it, which is by far the commonest.
    #[inline]
    fn iso_date(&mut self) -> Option<Moment> {
        let (&[y, e, a, r, b'-', m, n, b'-', d, t], rest) = self.0.split_first_chunk()? else {
            return None;
        };
        if ![y, e, a, r, m, n, d, t].iter().all(u8::is_ascii_digit) {
            return None;
        }
        let pair = |tens: u8, ones: u8| u32::from(10 * (tens - b'0') + (ones - b'0'));
        let found = days(100 * pair(y, e) + pair(a, r), pair(m, n), pair(d, t))?;
        self.0 = rest;
        Some(Moment { days: [Some(found); 2], ..Moment::default() })
    }

    fn date(&mut self) -> Option<Moment> {
        let (year, [day, month], may_swap) = if let Some(month) = self.month() {
            self.skip(b" ")?;
            let (day, _) = self.number(2)?;
            self.skip(b",");
            self.skip(b" ")?;
            (self.number(4)?, [day, month], false)
        } else {
            let (first, digits) = self.number(4)?;
            let separator = [self.skip(b"-/. ")?];
            let name = self.month();
            let (second, _) = name.map(|month| (month, 2)).or_else(|| self.number(2))?;
            self.skip(&separator).filter(|_| name.is_some() || separator != *b" ")?;
            match (digits, self.number(4)?) {
                (4, (day, 1 | 2)) => ((first, 4), [day, second], false),
                // `1.2.10` is a version, and `24-01-05` may start with its year.
                (1 | 2, (_, 2)) if name.is_none() && separator == *b"-" => return None,
                (1, (_, 2)) if separator == *b"." => return None,
                (1 | 2, year) => (year, [first, second], name.is_none()),
                _ => return None,
            }
        };
        let (year, has_short_year) = match year {
            (year, 4) => (year, false),
            (year @ ..69, 2) => (2000 + year, true),
            (year, 2) => (1900 + year, true),
            _ => return None,
        };
        let day_first = days(year, month, day);
        let month_first = if may_swap { days(year, day, month) } else { day_first };
        day_first.or(month_first)?;
        Some(Moment { days: [day_first, month_first], has_short_year, ..Moment::default() })
    }

    fn clock(&mut self) -> Option<i64> {
        let mut hour = i64::from(self.number(2)?.0);
        self.skip(b":")?;
        let mut nanoseconds = 60 * SECOND * self.two_digits(60)?;
        if self.skip(b":").is_some() {
            nanoseconds += SECOND * self.two_digits(60)?;
            if self.skip(b".,").is_some() {
                let (fraction, digits) = self.number(9)?;
                nanoseconds += i64::from(fraction) * 10i64.pow(9 - digits as u32);
            }
        }
        for (half, later) in [(" AM", 0), (" PM", 12), ("AM", 0), ("PM", 12)] {
            if !self.0.is_empty() && self.skip_word(half) {
                hour = Some(hour).filter(|hour| *hour <= 12)? % 12 + later;
            }
        }
        (hour < 24).then_some(3600 * SECOND * hour + nanoseconds)
    }

    fn offset(&mut self) -> Option<i64> {
        self.skip(b" ");
        let is_named = self.skip_word("Z") || self.skip_word("UTC") || self.skip_word("GMT");
        let Some(sign) = self.skip(b"+-") else { return is_named.then_some(0) };
        let mut seconds = 3600 * self.two_digits(24)?;
        if self.skip(b":").is_some() || !self.0.is_empty() {
            seconds += 60 * self.two_digits(60)?;
        }
        Some(if sign == b'-' { -seconds } else { seconds })
    }
}

fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    Some(NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days())
}

/// The nanoseconds since midnight of a time of day by itself.
pub fn time_of_day(field: &str) -> Option<i64> {
    let mut cursor = Cursor(field.as_bytes());
    cursor.clock().filter(|_| cursor.0.is_empty())
}

impl Moment {
    #[inline]
    pub fn parse(field: &str) -> Option<Self> {
        let mut cursor = Cursor(field.as_bytes());
        let mut moment = cursor.iso_date().or_else(|| cursor.date())?;
        if !cursor.0.is_empty() {
            cursor.skip(b",");
            cursor.skip(b"T ")?;
            moment.clock = Some(cursor.clock()?);
        }
        if !cursor.0.is_empty() {
            moment.offset = Some(cursor.offset()?);
        }
        cursor.0.is_empty().then_some(moment)
    }

    /// Reads `20240115`, which is a date only for whoever asks for one.
    pub fn of_digits(field: &str) -> Option<Self> {
        let digits = field.parse::<u32>().ok().filter(|_| field.len() == 8)?;
        let found = days(digits / 10_000, digits / 100 % 100, digits % 100)?;
        Some(Self { days: [Some(found); 2], ..Self::default() })
    }

    /// The days since 1970. Without an order, a date has them only if it leaves no doubt.
    pub fn days(&self, order: Option<DateOrder>) -> Option<i32> {
        match (order, self.days) {
            (Some(order), days) => days[order as usize],
            (None, _) if self.has_short_year => None,
            (None, [Some(one), Some(other)]) if one != other => None,
            (None, [one, other]) => one.or(other),
        }
    }

    /// The nanoseconds since 1970, in UTC if it has a zone.
    pub fn nanoseconds(&self, order: Option<DateOrder>) -> Option<i128> {
        let seconds = 86_400 * i64::from(self.days(order)?) - self.offset.unwrap_or(0);
        Some(i128::from(seconds) * i128::from(SECOND) + i128::from(self.clock.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_give_one_instant() {
        let instant = |field| Moment::parse(field).and_then(|moment| moment.nanoseconds(None));
        let afternoon = i128::from(1_711_375_500 * SECOND);
        for field in [
            "2024-03-25T14:05:00",
            "2024/3/25 14:05",
            "25.03.2024, 14:05:00.000",
            "3/25/2024 2:05 PM",
            "25-MAR-2024 14:05:00",
            "March 25, 2024 2:05pm",
            "2024-03-25 14:05:00 UTC",
            "2024-03-25 15:05:00+01",
            "2024-03-25T08:35:00-0530",
        ] {
            assert_eq!(instant(field), Some(afternoon), "{field}");
        }
        for field in
            ["03/04/2024", "3/25/24", "2023-02-29", "1.2.10", "2024-03-25 25:00", "1 2 2024"]
        {
            assert_eq!(instant(field), None, "{field}");
        }
    }
}
