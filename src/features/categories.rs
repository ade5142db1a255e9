//! Categories, and classes that are words.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int8Array, Int32Array};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::classes::NO_CLASS;
use super::columns::{Columns, Slice};
use super::spec::{Feature, MOST_VALUES, Method};
use super::state::{Encoding, Fitted};
use super::words::Words;
use crate::dataflow::{Tally, Worker};
use crate::error::{Result, quoted};
use crate::formats::tensors::{RowFault, element_of};
use crate::table::Batch;

const LONGEST_WORD: usize = 1024;
const NAN: &str = "nan";

/// The word that stands for a null, and for empty text. As in pandas, a null number is NaN.
fn stand_in<'a>(feature: &'a Feature, array: &ArrayRef) -> Option<&'a str> {
    match feature.transform {
        Method::ToCategorical if array.data_type().is_numeric() => Some(NAN),
        _ => feature.null_category.as_deref(),
    }
}

/// Calls `visit` with each word and its row.
fn each_word(
    feature: &Feature,
    array: &ArrayRef,
    mut visit: impl FnMut(usize, &str) -> Result<(), String>,
) -> Result<(), RowFault> {
    let words = Words::of(array, feature.separator.as_deref())?;
    let stand_in = stand_in(feature, array);
    let has_empty_word = stand_in.is_none() && feature.transform == Method::ToCategorical;
    for (row, positions) in words.rows().enumerate() {
        for position in positions {
            let word = words.get(position).filter(|word| has_empty_word || !word.is_empty());
            if let Some(word) = word.or(stand_in) {
                visit(row, word).map_err(|cause| (row, cause))?;
            }
        }
    }
    Ok(())
}

/// The memory that it takes to unite this many words, of so many bytes in all, over the ranks.
fn uniting_bytes(words: usize, bytes: u64) -> u64 {
    const COPIES: u64 = 3;
    const A_WORD: u64 = 64;
    COPIES * (bytes + A_WORD * words as u64)
}

/// The distinct words, in the order of their code points.
pub fn mapping(
    worker: &Worker,
    columns: &Columns,
    feature: &Feature,
) -> Result<IndexMap<String, usize>> {
    let too_many = || columns.fault(0, format!("has more than {MOST_VALUES} distinct values"));
    // Words that outgrow the budget are still measured, so that the refusal can name one that would do.
    let mut lengths = FxHashMap::<u128, u16>::default();
    let mut own = BTreeSet::<String>::new();
    let mut own_bytes = 0;
    let room = worker.budget.free();
    columns.scan(worker, LONGEST_WORD / 16, |slice| {
        let note = |_, word: &str| {
            if word.len() > LONGEST_WORD {
                return Err(format!("{} is longer than {LONGEST_WORD} bytes", quoted(word)));
            }
            if lengths.insert(xxh3_128(word.as_bytes()), word.len() as u16).is_none() {
                own_bytes += word.len() as u64;
                if uniting_bytes(lengths.len(), own_bytes) <= room {
                    own.insert(word.to_owned());
                }
            }
            Ok(())
        };
        slice.read(0, |array| each_word(feature, array, note))?;
        if lengths.len() > MOST_VALUES { Err(too_many()) } else { Ok(()) }
    })?;
    let lengths = worker.comm.all_reduce(BTreeMap::from_iter(lengths), |mut all, more| {
        if all.len() <= MOST_VALUES {
            all.extend(more);
        }
        all
    })?;
    if lengths.len() > MOST_VALUES {
        return Err(too_many());
    }
    let bytes = lengths.values().map(|length| u64::from(*length)).sum();
    let purpose = format!("listing the words of `{}`", columns.column(0, 0).name);
    let _memory = worker.budget.reserve(uniting_bytes(lengths.len(), bytes), &purpose)?;
    let mut all = worker.comm.all_reduce(own, |mut all, more| {
        all.extend(more);
        all
    })?;
    // In pandas, a null turns a column of integers into floats.
    if all.contains(NAN) && columns.versions(0).all(|column| column.data_type.is_integer()) {
        all = all.into_iter().map(|word| if word == NAN { word } else { word + ".0" }).collect();
    }
    if all.is_empty() {
        return Err(columns.fault(0, "has no values"));
    }
    Ok(all.into_iter().zip(0..).collect())
}

/// How many words were in a category, and how many in none. Nulls are not counted as known.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WordCounts {
    pub known: u64,
    pub unknown: u64,
    /// The first of the unknown words that is no null, after its input and its row.
    pub stranger: Option<((usize, u64), String)>,
}

impl Tally for WordCounts {
    fn merge(&mut self, other: Self) {
        self.known += other.known;
        self.unknown += other.unknown;
        self.stranger = self.stranger.take().into_iter().chain(other.stranger).min();
    }
}

/// The positions of a feature's words.
pub struct Categories<'a> {
    fitted: &'a Fitted,
    positions: FxHashMap<&'a str, usize>,
}

impl<'a> Categories<'a> {
    pub fn new(fitted: &'a Fitted) -> Self {
        let mapping = fitted.feature.mapping.iter().flatten();
        let positions = mapping.map(|(word, position)| (word.as_str(), *position)).collect();
        Self { fitted, positions }
    }

    /// Among numbers `1` is `1.0`, so a mapping outlasts a change of the column's type.
    fn position(&self, word: &str, is_number: bool) -> Option<usize> {
        let respelt = || word.strip_suffix(".0").map_or(format!("{word}.0"), str::to_owned);
        let find = |word: &str| self.positions.get(word).copied();
        match find(word) {
            None if is_number => find(&respelt()),
            found => found,
        }
    }

    pub fn encode(&self, slice: &Slice, counts: &mut WordCounts) -> Result<Batch> {
        let feature = &self.fitted.feature;
        let tensor = self.fitted.tensors().remove(0);
        let rows = slice.batch.rows();
        let width = tensor.width();
        let is_number = element_of(slice.batch.0[0].data_type()).is_some();
        let mut found = Vec::with_capacity(rows);
        let WordCounts { known, unknown, stranger } = counts;
        let null = stand_in(feature, &slice.batch.0[0]).unwrap_or_default();
        let note = |row, word: &str| {
            let position = self.position(word, is_number);
            if word != null {
                *known += u64::from(position.is_some());
                if position.is_none() && stranger.is_none() {
                    let place = (slice.input, slice.first + row as u64);
                    *stranger = Some((place, quoted(word).to_string()));
                }
            }
            match position {
                Some(position) => found.push((row, position)),
                None if feature.transform == Method::ToCategorical => *unknown += 1,
                None => return Err(format!("the class {} is not in the `mapping`", quoted(word))),
            }
            Ok(())
        };
        slice.read(0, |array| each_word(feature, array, note))?;

        let flat: ArrayRef = if feature.transform == Method::ToCategorical {
            let mut marks = vec![0; rows * width];
            for (row, position) in found {
                marks[row * width + position] = 1;
            }
            arrow_cast::cast(&Int8Array::from(marks), &tensor.element.data_type())?
        } else {
            let mut classes = vec![NO_CLASS; rows * width];
            for (row, position) in found {
                let row = &mut classes[row * width..][..width];
                if self.fitted.encoding == Some(Encoding::Position) {
                    row[0] = position as i32;
                    continue;
                }
                if row[0] == NO_CLASS {
                    row.fill(0);
                }
                row[position] = 1;
            }
            Arc::new(Int32Array::from(classes))
        };
        Ok(Batch(vec![tensor.nest(rows, flat)]))
    }
}
