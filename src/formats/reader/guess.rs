//! The type of a column that has none in its file, from all of its values.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::cell::{Cell, is_shortened};
use crate::formats::tensors::EXACT_IN_FLOAT64;

/// The kinds of value that a column has shown, as bits.
const FLAG: u16 = 1;
const INTEGER: u16 = 1 << 1;
const REAL: u16 = 1 << 2;
const GAP: u16 = 1 << 3;
const GROUPED: u16 = 1 << 4;
const VECTOR: u16 = 1 << 5;
const CODE: u16 = 1 << 6;
const WORD: u16 = 1 << 7;
/// Digits that a number would lose: the zeros of `007`, or the end of a very long code.
const DIGITS: u16 = 1 << 8;
/// An integer that float64 would round.
const HUGE: u16 = 1 << 9;
/// A number that would be written back otherwise, such as `1.10`.
const SPELT: u16 = 1 << 10;
const TIME: u16 = 1 << 11;
/// A time that nanoseconds in 64 bits do not reach.
const FAR_TIME: u16 = 1 << 12;
const TEXT: u16 = GROUPED | VECTOR | CODE | WORD | DIGITS;

/// Only the commonest of the words for a row of totals, since every word is compared with them.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "subtotal"];

/// A value and where it stands. Of two, the earlier is the less.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Example {
    pub piece: usize,
    pub row: u64,
    pub value: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guess {
    seen: u16,
    /// How many more numbers than texts there are.
    lead: i64,
    first_text: Option<Example>,
    first_huge: Option<Example>,
    total: Option<Example>,
}

fn kind(field: &str, cell: Cell) -> u16 {
    let digits = field.trim_start_matches(['-', '+']);
    let padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let spelt_if = |spelt: bool| if spelt || field.starts_with('+') { SPELT } else { 0 };
    match cell {
        Cell::Empty => 0,
        Cell::Integer(_) if padded => DIGITS,
        Cell::Integer(value) if value.unsigned_abs() >= EXACT_IN_FLOAT64 => INTEGER | HUGE,
        Cell::Integer(_) => INTEGER | spelt_if(field == "-0"),
        Cell::Real(_) if digits.bytes().all(|byte| byte.is_ascii_digit()) => DIGITS,
        Cell::Real(value) => REAL | spelt_if(padded || is_spelt(field, value)),
        Cell::Flag(_) => FLAG,
        Cell::Gap => GAP | SPELT,
        Cell::Grouped => GROUPED,
        Cell::Vector => VECTOR,
        Cell::Code => CODE,
        Cell::Word => WORD,
    }
}

/// Whether a float's text says more than its value.
fn is_spelt(field: &str, value: f64) -> bool {
    const ALWAYS_KEPT: usize = 16;
    match field.split_once(['e', 'E']) {
        Some(_) if is_shortened(field) => true,
        // `2310009E13` names a gene.
        Some((mantissa, exponent)) => !mantissa.contains('.') && !exponent.starts_with(['-', '+']),
        None if field.len() > ALWAYS_KEPT => value.to_string() != field.trim_end_matches(".0"),
        None => field.contains(',') || field.ends_with('0') && !field.ends_with(".0"),
    }
}

impl Guess {
    /// Looks at some rows as they are stored, of which the first is `first` in its `piece`.
    pub fn observe(&mut self, column: &ArrayRef, piece: usize, first: u64, decimal_comma: bool) {
        if let Some(times) = column.as_primitive_opt::<TimestampMicrosecondType>() {
            let far = times.iter().flatten().any(|time| time.checked_mul(1000).is_none());
            self.seen |= if far { TIME | FAR_TIME } else { TIME };
            return;
        }
        for (field, row) in column.as_string::<i32>().iter().zip(first..) {
            let field = field.unwrap_or_default().trim();
            let kind = kind(field, Cell::of(field, decimal_comma));
            let example = || Example { piece, row, value: field.chars().take(64).collect() };
            self.seen |= kind;
            self.lead +=
                i64::from(kind & (INTEGER | REAL) != 0) - i64::from(kind & TEXT & !GROUPED != 0);
            if kind == WORD && TOTALS.iter().any(|word| word.eq_ignore_ascii_case(field)) {
                self.total.get_or_insert_with(example);
            }
            if kind & TEXT != 0 {
                self.first_text.get_or_insert_with(example);
            } else if kind & HUGE != 0 {
                self.first_huge.get_or_insert_with(example);
            }
        }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            seen: self.seen | other.seen,
            lead: self.lead + other.lead,
            first_text: self.first_text.into_iter().chain(other.first_text).min(),
            first_huge: self.first_huge.into_iter().chain(other.first_huge).min(),
            total: self.total.into_iter().chain(other.total).min(),
        }
    }

    fn has(&self, kinds: u16) -> bool {
        self.seen & kinds != 0
    }

    pub fn is_blank(&self) -> bool {
        self.seen == 0
    }

    /// For an estimate: a column that is empty so far may yet hold what later stages need.
    pub fn or_numbers(self) -> Self {
        Self { seen: if self.has(FLAG) { self.seen } else { self.seen | INTEGER }, ..self }
    }

    /// The narrowest type that changes no value.
    pub fn data_type(&self) -> DataType {
        match (self.has(FLAG), self.has(INTEGER), self.has(REAL)) {
            _ if self.has(FAR_TIME) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ if self.has(TIME) => DataType::Timestamp(TimeUnit::Nanosecond, None),
            _ if self.has(TEXT) => DataType::Utf8,
            (true, false, false) => DataType::Boolean,
            (false, true, false) => DataType::Int64,
            (false, _, true) if !self.has(HUGE) => DataType::Float64,
            _ => DataType::Utf8,
        }
    }

    /// The type for a column that must hold numbers. Reading it finds the values that are none.
    pub fn feature_type(&self) -> DataType {
        match self.data_type() {
            DataType::Utf8 if self.has(VECTOR) => DataType::new_list(DataType::Float64, true),
            DataType::Utf8 if self.has(REAL) || !self.has(INTEGER | DIGITS) => DataType::Float64,
            DataType::Utf8 => DataType::Int64,
            other => other,
        }
    }

    /// Whether its text is worth keeping beside its values.
    pub fn has_spelling(&self) -> bool {
        self.has(SPELT) && self.data_type() != DataType::Utf8
    }

    /// The first value that makes text of a column that also has numbers.
    pub fn spoiler(&self) -> Option<&Example> {
        let mixed = self.has(INTEGER | REAL) || self.seen & TEXT == GROUPED;
        let first = self.first_text.as_ref().or(self.first_huge.as_ref());
        first.filter(|_| mixed && self.data_type() == DataType::Utf8)
    }

    /// Whether it is text that people take for numbers, and would want in their order.
    pub fn looks_numeric(&self) -> bool {
        // Whole numbers among codes are codes too.
        let are_codes = self.has(CODE | DIGITS | VECTOR) && !self.has(REAL);
        let mostly_numbers = !self.has(TEXT & !GROUPED) || self.lead > 0;
        self.spoiler().is_some() && mostly_numbers && !are_codes
    }

    /// The word that may start a row of totals.
    pub fn total(&self) -> Option<&Example> {
        self.total.as_ref()
    }
}
