//! Ids are text. But in a column of numbers, some texts are a fault and others a spelling.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::records::Record;
use crate::error::quoted;
use crate::formats::reader::cell::{Cell, is_spreadsheet_error};
use crate::formats::reader::number::is_shortened;
use crate::formats::tensors::{EXACT_IN_FLOAT64, whole_number};

/// The rule for reading one column of ids, which follows from its first rows and the settings.
#[derive(Clone, Serialize, Deserialize)]
pub struct IdRule {
    pub column: usize,
    /// Whether most of the first ids are numbers.
    pub numeric: bool,
    /// Whether those are all whole, so that `7.0` is `7`.
    pub whole: bool,
    pub has_fractions: bool,
    /// Whether the first line was taken for a header on the ground that words are no ids.
    pub guessed_header: bool,
    /// Whether the user has said that every text is an id.
    pub takes_all: bool,
}

/// Several numbers in one field: what a wrong delimiter leaves.
pub fn holds_separator(id: &str) -> bool {
    matches!(Cell::of(id), Cell::Vector | Cell::Grouped) && id.contains([' ', '\t', ',', ';'])
}

impl IdRule {
    pub fn of(column: usize, rows: &[Record]) -> Self {
        let cells = || rows.iter().map(|row| row.cell(column));
        let is_missing = |cell: &Cell| {
            matches!(cell, Cell::Empty | Cell::Gap) || matches!(cell, Cell::Real(r) if r.is_nan())
        };
        let numbers = cells().filter(|cell| cell.is_finite_number()).count();
        let others = cells().filter(|cell| !is_missing(cell)).count() - numbers;
        let numeric = numbers >= others;
        let is_other = |cell| matches!(cell, Cell::Real(real) if real.fract().abs() > 0.0);
        let has_fractions = numeric && cells().any(is_other);
        let whole = numeric && others <= 1 + numbers / 100 && !has_fractions;
        Self { column, numeric, whole, has_fractions, guessed_header: false, takes_all: false }
    }

    /// The id in its one spelling; none if it marks a missing value.
    #[inline]
    pub fn check<'a>(&self, id: &'a str) -> Result<Option<Cow<'a, str>>, String> {
        if !self.numeric || self.takes_all || id.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Some(id.into()));
        }
        let cause = match Cell::of(id) {
            Cell::Real(value) if value.is_nan() => return Ok(None),
            Cell::Gap => return Ok(None),
            Cell::Real(_) if self.whole && is_shortened(id) => "was rounded when it was saved",
            Cell::Real(value) if self.whole && id.contains(['.', '+']) => {
                match whole_number(value, EXACT_IN_FLOAT64) {
                    Ok(whole) => return Ok(Some(whole.to_string().into())),
                    Err(_) if value.fract() == 0.0 => "was rounded when it became a float",
                    Err(cause) => cause,
                }
            }
            _ if is_spreadsheet_error(id.as_bytes()) => "is a spreadsheet's error",
            _ if id.eq_ignore_ascii_case("total") => {
                "starts a row of totals, which `totals = true` leaves out if it is the last"
            }
            _ if self.whole && (holds_separator(id) || id.contains(char::is_whitespace)) => {
                "holds a separator"
            }
            _ if self.whole && id.chars().all(char::is_numeric) => "is in other digits than 0 to 9",
            Cell::Word | Cell::Flag(_) if self.guessed_header => "is a word",
            _ => return Ok(Some(id.into())),
        };
        Err(format!(
            "the id {} {cause}, and the others in its column are numbers; mend the line, or set \
             `text_ids` to true if it is an id as it stands",
            quoted(id)
        ))
    }
}
