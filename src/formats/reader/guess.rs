//! The type of a column of text: the one that Parquet would have given it.
//!
//! A reading is taken if it alone fits every cell, or if all that do give the same values.

use arrow_schema::{DataType, TimeUnit};

use super::evidence::sign::*;
use super::evidence::{Evidence, Example, Reading};
use super::moment::{DateOrder, SET_DATES};
use super::number::DecimalMark;
use super::options::Notation;
use super::values::As;
use crate::error::quoted;
use crate::table::UTC;

/// A remark on one cell, for a warning or an error.
#[derive(Clone)]
pub struct Remark {
    pub cell: Example,
    pub words: String,
}

/// The inferred type of a text column, and the doubts about it.
pub struct Guess {
    pub data_type: DataType,
    pub how: As,
    /// Whether its text is worth keeping beside its values.
    pub is_spelt: bool,
    /// Whether it may also serve as text, or, being text, as numbers.
    pub gives_way: bool,
    /// Why the column is text, although most of it is not.
    pub doubt: Option<Remark>,
    /// A word that stays text, although it may mark a missing value.
    pub gap: Option<Remark>,
    /// A cell that has two readings, which only a setting can choose between.
    pub ambiguity: Option<Remark>,
}

/// The evidence of a column, with what is known of its file.
pub struct Judge<'a> {
    pub evidence: &'a Evidence,
    /// What the user has set.
    pub given: Notation,
    /// The mark that the files' delimiters suggest; none if they disagree.
    pub usual_mark: Option<DecimalMark>,
}

fn remark(cell: Option<&Example>, words: impl FnOnce(String) -> String) -> Option<Remark> {
    cell.map(|cell| Remark { words: words(quoted(&cell.value)), cell: cell.clone() })
}

impl Guess {
    /// Whether its type is all that there is to know, so that its cells can be read without it.
    pub fn is_plain(&self) -> bool {
        let remarks = [&self.doubt, &self.gap, &self.ambiguity];
        !self.is_spelt && remarks.into_iter().all(Option::is_none)
    }

    fn of(data_type: DataType, notation: Notation) -> Self {
        let how = As::Type(data_type.clone(), notation);
        let gives_way = data_type != DataType::Utf8;
        Self { data_type, how, is_spelt: false, gives_way, doubt: None, gap: None, ambiguity: None }
    }

    fn text(doubt: Option<Remark>) -> Self {
        Self { doubt, ..Self::of(DataType::Utf8, Notation::default()) }
    }
}

impl Judge<'_> {
    fn has(&self, signs: u32) -> bool {
        self.evidence.has(signs)
    }

    /// How many values a reading fits, if the settings allow it.
    fn fitted(&self, reading: Reading) -> u64 {
        let is_ruled_out = match reading {
            Reading::Point => self.given.mark == Some(DecimalMark::Comma),
            Reading::Comma => self.given.mark == Some(DecimalMark::Point),
            Reading::DayFirst => self.given.order == Some(DateOrder::MonthFirst),
            Reading::MonthFirst => self.given.order == Some(DateOrder::DayFirst),
            Reading::Flags | Reading::Clock => false,
        };
        if is_ruled_out { 0 } else { self.evidence.fitted(reading) }
    }

    fn fits(&self, reading: Reading) -> bool {
        self.fitted(reading) == self.evidence.values
    }

    /// The first of the readings that fit the most values.
    fn best(&self, among: &[Reading]) -> Reading {
        *among.iter().rev().max_by_key(|reading| self.fitted(**reading)).expect("there are some")
    }

    /// The narrowest type that changes no value.
    pub fn any(&self) -> Guess {
        if self.has(STORED_TIME) {
            let unit = if self.has(FAR) { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
            let guess = Guess::of(DataType::Timestamp(unit, None), self.given);
            return Guess { gives_way: false, ..guess };
        }
        if self.evidence.values == 0 {
            // A column of nothing but `NA` may name Namibia, or have no values.
            let data_type = if self.has(GAP) { DataType::Utf8 } else { DataType::Null };
            return Guess { gives_way: true, ..Guess::of(data_type, self.given) };
        }
        let best = self.best(&Reading::ALL);
        let mut guess = match best {
            _ if !self.fits(best) => Guess::text(self.spoiler(best)),
            Reading::Flags => self.flags(),
            Reading::Point | Reading::Comma => self.numbers(),
            Reading::DayFirst | Reading::MonthFirst => self.moments(),
            Reading::Clock => Guess::of(DataType::Time64(self.unit()), self.given),
        };
        if guess.data_type != DataType::Utf8 {
            guess.is_spelt |= self.has(SPELT | GAP);
        } else if guess.how != As::Digits {
            guess.gap = remark(self.evidence.first_with(GAP), |gap| {
                format!("{gap} is taken for a word; set `nulls` to [{gap}] if it is none")
            });
        }
        guess
    }

    /// Why a column is text whose values mostly have a reading. Integers among codes are codes too.
    fn spoiler(&self, best: Reading) -> Option<Remark> {
        for (given, other, setting) in [
            (Reading::Point, Reading::Comma, "decimal"),
            (Reading::Comma, Reading::Point, "decimal"),
            (Reading::DayFirst, Reading::MonthFirst, "dates"),
            (Reading::MonthFirst, Reading::DayFirst, "dates"),
        ] {
            if self.evidence.fitted(other) == self.evidence.values {
                return remark(self.evidence.first_unfit(given), |value| {
                    format!("{value} makes it text, since it does not fit `{setting}`; change that")
                });
            }
        }
        let what = match best {
            _ if self.has(AMOUNT) && !self.has(WORD | CODE) => {
                return remark(self.evidence.first_with(TEXT), |amount| {
                    format!("{amount} makes it text; save its numbers without the sign")
                });
            }
            Reading::Flags if self.has(SHORT_TRUE | SHORT_FALSE) => return None,
            Reading::Flags => "booleans",
            Reading::Point | Reading::Comma => {
                let are_codes = self.has(CODE | VECTOR | PADDED | LONG);
                if are_codes && !self.has(REAL_BY_POINT | REAL_BY_COMMA) {
                    return None;
                }
                "numbers"
            }
            Reading::DayFirst | Reading::MonthFirst => "dates",
            Reading::Clock => "times of day",
        };
        let is_mostly = 2 * self.fitted(best) > self.evidence.values || !self.has(TEXT);
        remark(self.evidence.first_unfit(best).filter(|_| is_mostly), |value| {
            format!(
                "{value} makes it text, since it is unlike the {what} around it; mend the cell, or list it in `nulls`"
            )
        })
    }

    /// A column of `F` alone, or of `N`, may be of anything. One with both `T` and `Y` has codes.
    fn flags(&self) -> Guess {
        let is_mixed = self.has(TRUE_OR_FALSE) && self.has(YES_OR_NO);
        match self.has(SHORT_TRUE) == self.has(SHORT_FALSE) && !is_mixed {
            true => Guess::of(DataType::Boolean, self.given),
            false => Guess::text(None),
        }
    }

    /// The decimal mark of a column of numbers, and any doubt about it.
    fn mark(&self) -> (DecimalMark, Option<Remark>) {
        if let Some(given) = self.given.mark {
            return (given, None);
        }
        if self.best(&[Reading::Point, Reading::Comma]) == Reading::Comma {
            // What one country's file shows does not hold for another's.
            let cell =
                self.evidence.first_with(POINT_MATTERS).filter(|_| self.usual_mark.is_none());
            let ambiguity = remark(cell, |value| {
                format!(
                    "{value} may have a fraction, or thousands, since the files differ in their delimiters; read them apart, or set `decimal`"
                )
            });
            return (DecimalMark::Comma, ambiguity);
        }
        let may_be_grouped = self.usual_mark != Some(DecimalMark::Point) && self.has(POINT_MATTERS);
        let may_be_commas =
            self.fits(Reading::Comma) || self.usual_mark.is_none() && self.has(COMMA_MATTERS);
        let is_open = may_be_commas && (may_be_grouped || self.has(COMMA_MATTERS));
        let cell = self.evidence.first_with(COMMA_MATTERS).filter(|_| is_open);
        let ambiguity = remark(cell, |value| {
            format!("{value} may have a fraction, or thousands; set `decimal` to \".\" or \",\"")
        });
        (DecimalMark::Point, ambiguity)
    }

    fn has_fractions(&self, mark: DecimalMark) -> bool {
        self.has(if mark == DecimalMark::Point { REAL_BY_POINT } else { REAL_BY_COMMA })
    }

    fn numbers(&self) -> Guess {
        let (mark, ambiguity) = self.mark();
        let has_fractions = self.has_fractions(mark);
        if self.has(PADDED) && !has_fractions && !self.has(LONG | SPELT) {
            return Guess { how: As::Digits, gives_way: true, ..Guess::text(None) };
        } else if self.has(LONG) && self.has(WHOLE) && !self.has(PADDED) {
            return Guess::text(remark(self.evidence.first_with(LONG), |value| {
                format!("{value} makes it text, since int64 does not hold it")
            }));
        } else if self.has(PADDED | LONG) {
            return Guess::text(None);
        } else if has_fractions && self.has(HUGE) {
            return Guess::text(remark(self.evidence.first_with(HUGE), |value| {
                format!("{value} makes it text, since the floats around it would round it")
            }));
        }
        let data_type = if has_fractions { DataType::Float64 } else { DataType::Int64 };
        // `250` and `250.0` may be two codes, and `1.200` is not written as 1200.
        let is_spelt = self.has(WHOLE) && self.has(POINT_ZERO)
            || mark == DecimalMark::Comma && self.has(POINT_MATTERS);
        let notation = Notation { mark: Some(mark), ..self.given };
        Guess { is_spelt, ambiguity, ..Guess::of(data_type, notation) }
    }

    /// The order of a column of dates, and any doubt about it.
    fn order(&self) -> (DateOrder, Option<Remark>) {
        if let Some(given) = self.given.order {
            return (given, None);
        }
        if self.best(&[Reading::DayFirst, Reading::MonthFirst]) == Reading::MonthFirst {
            return (DateOrder::MonthFirst, None);
        }
        let cell =
            self.evidence.first_with(ORDER_MATTERS).filter(|_| self.fits(Reading::MonthFirst));
        let ambiguity = remark(cell, |value| {
            format!("{value} may start with its day or with its month; {SET_DATES}")
        });
        (DateOrder::DayFirst, ambiguity)
    }

    fn unit(&self) -> TimeUnit {
        if self.has(NANOSECONDS) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }
    }

    fn moments(&self) -> Guess {
        if self.has(SHORT_YEAR) && self.given.order.is_none() {
            return Guess::text(remark(self.evidence.first_with(SHORT_YEAR), |value| {
                format!("{value} makes it text, since it has no century; {SET_DATES}")
            }));
        } else if self.has(ZONED_TIME) && self.has(LOCAL_TIME) {
            return Guess::text(remark(self.evidence.first_with(LOCAL_TIME), |value| {
                format!("{value} makes it text, since the other times have a zone; mend the cell")
            }));
        }
        let (order, ambiguity) = self.order();
        let unit = if self.has(FAR) { TimeUnit::Microsecond } else { self.unit() };
        let data_type = match self.has(ZONED_TIME | LOCAL_TIME) {
            true => DataType::Timestamp(unit, self.has(ZONED_TIME).then(|| UTC.into())),
            false => DataType::Date32,
        };
        Guess { ambiguity, ..Guess::of(data_type, Notation { order: Some(order), ..self.given }) }
    }

    /// For a column that the user has given a type. Reading it finds the values that do not fit.
    pub fn typed(&self, data_type: &DataType) -> Guess {
        let (notation, ambiguity) = if data_type.is_temporal() && !self.has(SHORT_YEAR) {
            let (order, ambiguity) = self.order();
            (Notation { order: Some(order), ..self.given }, ambiguity)
        } else if data_type.is_numeric() && self.evidence.values > 0 {
            let (mark, ambiguity) = self.mark();
            // Only one of the two readings of `1,200` is an integer.
            let is_settled = data_type.is_integer() && !self.has_fractions(mark);
            (Notation { mark: Some(mark), ..self.given }, ambiguity.filter(|_| !is_settled))
        } else {
            (self.given, None)
        };
        Guess { gives_way: false, ambiguity, ..Guess::of(data_type.clone(), notation) }
    }

    /// For a column that must hold numbers, or lists of them.
    pub fn feature(&self) -> Guess {
        let (mark, mut ambiguity) = self.mark();
        let data_type = match self.best(&[Reading::Point, Reading::Comma, Reading::Flags]) {
            _ if self.has(VECTOR) => DataType::new_list(DataType::Float64, true),
            Reading::Flags => DataType::Boolean,
            _ if self.evidence.values == 0 || self.has_fractions(mark) => DataType::Float64,
            _ => DataType::Int64,
        };
        let is_all_commas = !self.has(WHOLE) && !self.has_fractions(DecimalMark::Point);
        let may_be_lists = self.given.mark.is_none() && self.usual_mark == Some(DecimalMark::Point);
        if data_type.is_nested() {
            ambiguity = None;
        } else if may_be_lists && is_all_commas && self.has(SPELT) && data_type.is_numeric() {
            // No reading of dates fits a number, so this is the first value.
            ambiguity = remark(self.evidence.first_unfit(Reading::DayFirst), |value| {
                format!("{value} may be one number or several; set `decimal`, or put a list in [ ]")
            });
        }
        let how = As::Exactly(data_type.clone(), Notation { mark: Some(mark), ..self.given });
        Guess { how, gives_way: false, ambiguity, ..Guess::of(data_type, self.given) }
    }
}
