//! What the cells of a column of text show: which readings fit them, and what else they hold.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};

use super::cell::{self, Cell};
use super::moment::{DateOrder, Moment, time_of_day};
use super::number::{DecimalMark, Number, is_shortened};
use crate::formats::tensors::EXACT_IN_FLOAT64;

/// A way to read every cell of a column.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Flags,
    Point,
    Comma,
    DayFirst,
    MonthFirst,
    Clock,
}

impl Reading {
    pub const ALL: [Self; 6] =
        [Self::Flags, Self::Point, Self::Comma, Self::DayFirst, Self::MonthFirst, Self::Clock];

    const fn bit(self) -> u8 {
        1 << self as u8
    }
}

const NUMBERS: u8 = Reading::Point.bit() | Reading::Comma.bit();

/// What a cell may show beside its readings, as bits.
pub mod sign {
    /// A word for a missing value.
    pub const GAP: u32 = 1;
    /// A value that would be written back otherwise, such as `1.10`.
    pub const SPELT: u32 = 1 << 1;
    /// A number that is plain digits, and one that ends in `.0`.
    pub const WHOLE: u32 = 1 << 2;
    pub const POINT_ZERO: u32 = 1 << 3;
    /// A number that is no integer under a decimal point, or under a decimal comma.
    pub const REAL_BY_POINT: u32 = 1 << 4;
    pub const REAL_BY_COMMA: u32 = 1 << 5;
    /// The two readings of a number differ, as for `1.200` and for `1,200`.
    pub const POINT_MATTERS: u32 = 1 << 6;
    pub const COMMA_MATTERS: u32 = 1 << 7;
    /// Digits that a number would lose: the zeros of `007`, or the end of a very long code.
    pub const PADDED: u32 = 1 << 8;
    pub const LONG: u32 = 1 << 9;
    /// An integer that float64 would round.
    pub const HUGE: u32 = 1 << 10;
    /// `t`, `yes` and the like, by their value.
    pub const SHORT_TRUE: u32 = 1 << 11;
    pub const SHORT_FALSE: u32 = 1 << 12;
    pub const ORDER_MATTERS: u32 = 1 << 13;
    pub const SHORT_YEAR: u32 = 1 << 14;
    /// A date with a time of day that has no zone, or has one.
    pub const LOCAL_TIME: u32 = 1 << 15;
    pub const ZONED_TIME: u32 = 1 << 16;
    /// A time that microseconds do not hold, and one that nanoseconds in 64 bits do not reach.
    pub const NANOSECONDS: u32 = 1 << 17;
    pub const FAR: u32 = 1 << 18;
    /// Parquet's INT96, which is no text.
    pub const STORED_TIME: u32 = 1 << 19;
    /// What the first cell that no reading fits is: several numbers, a code, an amount, or a word.
    pub const VECTOR: u32 = 1 << 20;
    pub const CODE: u32 = 1 << 21;
    pub const AMOUNT: u32 = 1 << 22;
    pub const WORD: u32 = 1 << 23;
    /// The words of a boolean, whole or by their first letter.
    pub const TRUE_OR_FALSE: u32 = 1 << 24;
    pub const YES_OR_NO: u32 = 1 << 25;

    pub const TEXT: u32 = VECTOR | CODE | AMOUNT | WORD;
    /// The signs that a message may have to name a cell for.
    pub const NAMED: [u32; 8] = [
        GAP,
        POINT_MATTERS | COMMA_MATTERS,
        HUGE,
        LONG,
        ORDER_MATTERS,
        SHORT_YEAR,
        LOCAL_TIME,
        TEXT,
    ];
}
use sign::*;

/// Only the commonest of the words for a row of totals, since every word is compared with them.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "subtotal"];

/// A cell's value and its position. Examples are ordered by position.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Example {
    pub piece: usize,
    pub row: u64,
    pub value: String,
}

/// Counts and examples of a text column's cells, from which its type is inferred.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// The cells that are neither null nor a gap.
    pub values: u64,
    /// By reading: how many of them it fits, and the first that it does not.
    fitted: [u64; 6],
    first_unfit: [Option<Box<Example>>; 6],
    /// The bits of the readings that this rank has found a cell against.
    unfit: u8,
    signs: u32,
    /// The first cell with each of the `NAMED` signs.
    first_signed: [Option<Box<Example>>; NAMED.len()],
    total: Option<Box<Example>>,
}

/// The readings that fit a cell, and its signs.
fn examine(field: &str) -> (u8, u32) {
    if let Some(found) = examine_short(field) {
        return found;
    }
    // No number has a dash after four digits.
    if let [b'0'..=b'9', _, _, b'0'..=b'9', b'-', ..] = field.as_bytes() {
        return Moment::parse(field).map_or((0, 0), |moment| examine_moment(field, moment));
    }
    let starts_like_number = !field.as_bytes()[0].is_ascii_alphabetic();
    if let Some(number) = Number::plain(field) {
        return examine_plain(field, number);
    }
    if !starts_like_number && let Some((value, is_spelt_out)) = cell::flag(field) {
        let short = if value { SHORT_TRUE } else { SHORT_FALSE };
        let words = if field.starts_with(['y', 'Y', 'n', 'N']) { YES_OR_NO } else { TRUE_OR_FALSE };
        return (Reading::Flags.bit(), if is_spelt_out { words } else { words | short | SPELT });
    }
    if let Some(moment) = Moment::parse(field) {
        return examine_moment(field, moment);
    }
    if !starts_like_number {
        return (0, 0);
    }
    if let Some(nanoseconds) = time_of_day(field) {
        return (
            Reading::Clock.bit(),
            SPELT | if nanoseconds % 1000 == 0 { 0 } else { NANOSECONDS },
        );
    }
    examine_local(field)
}

/// As `examine`, for the commonest numbers, whose signs show without their value: a few digits
/// that start with no zero, and perhaps a fraction that could not be a group of thousands.
#[inline]
fn examine_short(field: &str) -> Option<(u8, u32)> {
    const LONGEST: usize = 15;
    let bytes = field.as_bytes();
    let whole = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if bytes.len() > LONGEST || whole == 0 || whole > 1 && bytes[0] == b'0' {
        return None;
    }
    let [b'.', fraction @ ..] = &bytes[whole..] else {
        return (whole == bytes.len()).then_some((NUMBERS, WHOLE));
    };
    let ending = match fraction {
        _ if !fraction.iter().all(u8::is_ascii_digit) => return None,
        [] | [_, _, _] => return None,
        [b'0'] => POINT_ZERO,
        [.., b'0'] => SPELT,
        _ => 0,
    };
    Some((Reading::Point.bit(), REAL_BY_POINT | ending))
}

fn examine_plain(field: &str, number: Number) -> (u8, u32) {
    let digits = field.trim_start_matches(['-', '+']);
    let is_padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let signed = if field.starts_with('+') || field == "-0" { SPELT } else { 0 };
    let value = match number {
        Number::Integer(_) if is_padded => return (NUMBERS, PADDED),
        Number::Integer(value) if value.unsigned_abs() >= EXACT_IN_FLOAT64 => {
            return (NUMBERS, WHOLE | HUGE | signed);
        }
        Number::Integer(_) => return (NUMBERS, WHOLE | signed),
        Number::Real(value) => value,
    };
    let mut signs = REAL_BY_POINT | signed;
    if is_padded || is_spelt(field, value) {
        signs |= SPELT;
    }
    match digits.bytes().position(|byte| !byte.is_ascii_digit()) {
        None => (NUMBERS, LONG),
        Some(_) if !digits.contains('.') => (NUMBERS, signs | REAL_BY_COMMA),
        Some(point @ 1..=3) if digits.len() == point + 4 && !digits.starts_with('0') => {
            let is_grouped = digits.bytes().skip(point + 1).all(|byte| byte.is_ascii_digit());
            if is_grouped {
                (NUMBERS, signs | POINT_MATTERS)
            } else {
                (Reading::Point.bit(), signs)
            }
        }
        Some(_) if digits.ends_with(".0") => (Reading::Point.bit(), signs | POINT_ZERO),
        Some(_) => (Reading::Point.bit(), signs),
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
        None => field.ends_with('0') && !field.ends_with(".0"),
    }
}

fn examine_local(field: &str) -> (u8, u32) {
    let marks = [
        (DecimalMark::Point, Reading::Point, REAL_BY_POINT),
        (DecimalMark::Comma, Reading::Comma, REAL_BY_COMMA),
    ];
    let numbers = marks.map(|(mark, ..)| Number::parse(field, Some(mark)));
    let (mut readings, mut signs) = (0, 0);
    for (number, (_, reading, real)) in numbers.into_iter().zip(marks) {
        signs |= match number {
            None => continue,
            Some(Number::Integer(value)) if value.unsigned_abs() >= EXACT_IN_FLOAT64 => {
                SPELT | HUGE
            }
            Some(Number::Integer(_)) => SPELT,
            Some(Number::Real(_)) => SPELT | real,
        };
        readings |= reading.bit();
    }
    if readings == NUMBERS && numbers[0] != numbers[1] {
        signs |= COMMA_MATTERS;
    }
    (readings, signs)
}

fn examine_moment(field: &str, moment: Moment) -> (u8, u32) {
    let orders =
        [(DateOrder::DayFirst, Reading::DayFirst), (DateOrder::MonthFirst, Reading::MonthFirst)];
    let times = orders.map(|(order, _)| moment.nanoseconds(Some(order)));
    let (mut readings, mut signs) = (0, 0);
    for (time, (_, reading)) in times.into_iter().zip(orders) {
        let Some(time) = time else { continue };
        readings |= reading.bit();
        if i64::try_from(time).is_err() {
            signs |= FAR;
        }
    }
    let is_iso = matches!(field.as_bytes(), [_, _, _, _, b'-', _, b'0'..=b'9', b'-', _, _]);
    for (holds, sign) in [
        (!is_iso, SPELT),
        (moment.has_short_year, SHORT_YEAR),
        (times[0].zip(times[1]).is_some_and(|(one, other)| one != other), ORDER_MATTERS),
        (moment.offset.is_some(), ZONED_TIME),
        (moment.offset.is_none() && moment.clock.is_some(), LOCAL_TIME),
        (moment.clock.is_some_and(|clock| clock % 1000 != 0), NANOSECONDS),
    ] {
        signs |= if holds { sign } else { 0 };
    }
    (readings, signs)
}

/// A string of JSON keeps its quotes here. It is no number or boolean, but it may be a date.
fn examine_string(quoted: &str) -> (u8, u32) {
    let text = quoted.trim_matches('"');
    Moment::parse(text).map_or((0, 0), |moment| examine_moment(text, moment))
}

fn kind_of_text(field: &str) -> u32 {
    match Cell::of(field.trim_matches('"')) {
        Cell::Vector => VECTOR,
        Cell::Code => CODE,
        Cell::Grouped => AMOUNT,
        _ => WORD,
    }
}

impl Evidence {
    /// Looks at some rows as they are stored, of which the first is `first` in its `piece`.
    pub fn observe(&mut self, column: &ArrayRef, piece: usize, first: u64) {
        if let Some(times) = column.as_primitive_opt::<TimestampMicrosecondType>() {
            let is_far = times.iter().flatten().any(|time| time.checked_mul(1000).is_none());
            self.signs |= if is_far { STORED_TIME | FAR } else { STORED_TIME };
            return;
        }
        let fields = column.as_string_opt::<i32>().into_iter().flatten();
        for (field, row) in fields.zip(first..) {
            let Some(field) = field.map(cell::trim).filter(|field| !field.is_empty()) else {
                continue;
            };
            let example =
                || Box::new(Example { piece, row, value: field.chars().take(64).collect() });
            self.add(field, example);
        }
    }

    fn add(&mut self, field: &str, example: impl Fn() -> Box<Example>) {
        let (readings, mut signs) =
            if field.starts_with('"') { examine_string(field) } else { examine(field) };
        if readings == 0 && cell::is_gap(field) {
            signs = GAP;
        } else {
            self.values += 1;
            for (at, fitted) in self.fitted.iter_mut().enumerate() {
                *fitted += u64::from(readings >> at & 1);
            }
            if !readings & !self.unfit != 0 {
                self.unfit |= !readings;
                for (at, first) in self.first_unfit.iter_mut().enumerate() {
                    if readings >> at & 1 == 0 && first.is_none() {
                        *first = Some(example());
                    }
                }
            }
        }
        if readings == 0 && signs == 0 {
            if !self.has(TEXT) {
                signs = kind_of_text(field);
            }
            if self.total.is_none() && TOTALS.iter().any(|word| word.eq_ignore_ascii_case(field)) {
                self.total = Some(example());
            }
        }
        if signs & !self.signs != 0 {
            self.signs |= signs;
            for (first, named) in self.first_signed.iter_mut().zip(NAMED) {
                if signs & named != 0 && first.is_none() {
                    *first = Some(example());
                }
            }
        }
    }

    pub fn merge(mut self, mut other: Self) -> Self {
        // The kind of text is that of the first such cell, wherever the ranks' shares end.
        if let (Some(own), Some(others)) = (self.first_with(TEXT), other.first_with(TEXT)) {
            let later = if own < others { &mut other.signs } else { &mut self.signs };
            *later &= !TEXT;
        }
        self.values += other.values;
        self.signs |= other.signs;
        for (own, more) in self.fitted.iter_mut().zip(other.fitted) {
            *own += more;
        }
        let own =
            self.first_unfit.iter_mut().chain(&mut self.first_signed).chain([&mut self.total]);
        let others = other.first_unfit.into_iter().chain(other.first_signed).chain([other.total]);
        for (own, other) in own.zip(others) {
            *own = own.take().into_iter().chain(other).min();
        }
        self
    }

    /// Every cell that it names.
    pub fn examples_mut(&mut self) -> impl Iterator<Item = &mut Example> {
        let all =
            self.first_unfit.iter_mut().chain(&mut self.first_signed).chain([&mut self.total]);
        all.flatten().map(|example| &mut **example)
    }

    pub fn has(&self, signs: u32) -> bool {
        self.signs & signs != 0
    }

    /// Whether a number is written as plain digits.
    pub fn has_bare_wholes(&self) -> bool {
        self.has(WHOLE)
    }

    /// The first cell with one of the `NAMED` signs.
    pub fn first_with(&self, sign: u32) -> Option<&Example> {
        self.first_signed[NAMED.iter().position(|named| named & sign != 0)?].as_deref()
    }

    /// How many values a reading fits.
    pub fn fitted(&self, reading: Reading) -> u64 {
        self.fitted[reading as usize]
    }

    pub fn first_unfit(&self, reading: Reading) -> Option<&Example> {
        self.first_unfit[reading as usize].as_deref()
    }

    /// The word that may start a row of totals.
    pub fn total(&self) -> Option<&Example> {
        self.total.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_show_the_same_signs_on_the_quick_path() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut quick = 0;
        for _ in 0..20_000 {
            let letters =
                (0..rng.usize(1..18)).map(|_| char::from(*rng.choice(b"000123456789.").unwrap()));
            let field = String::from_iter(letters);
            if let Some(found) = examine_short(&field) {
                assert_eq!(found, examine_plain(&field, Number::plain(&field).unwrap()), "{field}");
                quick += 1;
            }
        }
        assert!(quick > 5000, "{quick}");
    }
}
