//! What one field of text looks like, for finding a table's delimiter, header and ids.

use super::number::{DecimalMark, Number};

/// The kind of value that one field of text appears to hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Empty,
    /// A word for a missing value, such as `NA`.
    Gap,
    Flag(bool),
    Integer(i64),
    Real(f64),
    /// A number whose meaning depends on the country, such as `12,5` or `1 200`; or one with a sign
    /// of money or of per cent.
    Grouped,
    /// Several numbers.
    Vector,
    /// Any other text with a digit.
    Code,
    Word,
}

/// As `str::trim`, but quick for a field without padding.
#[inline]
pub fn trim(field: &str) -> &str {
    match field.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => field,
        _ => field.trim(),
    }
}

/// Whether a word marks a missing value among numbers, dates or booleans.
#[inline]
pub fn is_gap(field: &str) -> bool {
    matches!(field, "NA" | "N/A" | "n/a" | "null" | "None" | "NaT") || is_null_mark(field)
}

/// Whether a word marks a missing value among words too, since only programs write it.
#[inline]
pub fn is_null_mark(field: &str) -> bool {
    matches!(field, "\\N" | "NULL" | "<NA>" | "(null)")
}

/// A boolean, and whether it is spelt out as `true` or `false`.
pub fn flag(field: &str) -> Option<(bool, bool)> {
    const WORDS: [[&str; 2]; 4] = [["false", "true"], ["f", "t"], ["no", "yes"], ["n", "y"]];
    if field.len() > "false".len() {
        return None;
    }
    WORDS.iter().enumerate().find_map(|(at, pair)| {
        let value = pair.iter().position(|word| word.eq_ignore_ascii_case(field))?;
        Some((value == 1, at == 0))
    })
}

/// A number under the usual mark or else the other, perhaps with a sign of money or of per cent.
pub fn amount(field: &str, usual: DecimalMark) -> Option<f64> {
    let bare = field.trim_matches(['$', '€', '£', '¥', '%']).trim();
    let marks = [usual, DecimalMark::Point, DecimalMark::Comma];
    let number = marks.into_iter().find_map(|mark| Number::parse(bare, Some(mark)))?;
    Some(number.real()).filter(|value| value.is_finite())
}

impl Cell {
    /// `field` has no blanks around it.
    pub fn of(field: &str) -> Self {
        let has_digit = || field.bytes().any(|byte| byte.is_ascii_digit());
        match (Number::plain(field), flag(field)) {
            (Some(Number::Integer(value)), _) => Self::Integer(value),
            (Some(Number::Real(value)), _) => Self::Real(value),
            (_, Some((value, true))) => Self::Flag(value),
            _ if field.is_empty() => Self::Empty,
            _ if is_gap(field) => Self::Gap,
            _ if !has_digit() || is_spreadsheet_error(field.as_bytes()) => Self::Word,
            _ if amount(field, DecimalMark::Point).is_some() => Self::Grouped,
            _ if vector(field).all(|item| item.is_some()) => Self::Vector,
            _ => Self::Code,
        }
    }

    /// Not so `nan` and `inf`, which may as well be names.
    pub fn is_finite_number(self) -> bool {
        matches!(self, Self::Integer(_)) || matches!(self, Self::Real(real) if real.is_finite())
    }
}

/// The items of `[0.5, 1.5]`, `0.5 1.5` and the like; none for one that is no number.
pub fn vector(field: &str) -> impl Iterator<Item = Option<f64>> {
    let items = field.trim_matches(['[', ']', '(', ')']).split([',', ';']);
    items.flat_map(|item| {
        let gap = item.trim().is_empty().then_some(None);
        item.split_ascii_whitespace().map(|number| number.parse().ok()).chain(gap)
    })
}

/// What spreadsheets put in a cell whose formula failed. It only looks like a comment.
pub fn is_spreadsheet_error(text: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"];
    ERRORS.iter().any(|error| text.starts_with(error.as_bytes()))
}
