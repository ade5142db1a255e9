//! The statistics of a frame's numbers and times. They are exact, and so the same on any ranks.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use serde::{Deserialize, Serialize};

use super::order_statistics::{Wanted, select};
use super::schema::{Frame, FrameColumn, NEVER, NumberStatistics, Stype, TIME, TimeStatistics};
use crate::dataflow::ExactSum;
use crate::dataflow::{Tally, Worker};
use crate::error::Result;
use crate::table::tensor::elements;
use crate::table::{Batch, Column, Table};

/// The word of a value that takes no part.
const MISSING: u64 = u64::MAX;

/// The count and the extremes of a column's words.
#[derive(Clone, Serialize, Deserialize)]
struct Extent {
    count: u64,
    least: u64,
    most: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Self { count: 0, least: MISSING, most: 0 }
    }
}

impl Tally for Extent {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
    }
}

impl Extent {
    fn note(&mut self, word: u64) {
        if word != MISSING {
            self.merge(Self { count: 1, least: word, most: word });
        }
    }

    fn at_rank(&self, column: usize, rank: u64) -> Wanted {
        Wanted { column, low: self.least, high: self.most, rank }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sums {
    values: ExactSum,
    squares: ExactSum,
}

impl Tally for Sums {
    fn merge(&mut self, other: Self) {
        self.values.merge(other.values);
        self.squares.merge(other.squares);
    }
}

/// Gives a frame the statistics of the first `known` of its encoded rows. A column without a value
/// among them gets none. All ranks call it.
pub fn measure(worker: &Worker, encoded: &Table, known: u64, frame: &mut Frame) -> Result<()> {
    for column in &encoded.columns {
        let table = Table::new(encoded.rows, vec![column.clone()]);
        let of_type = |stype: Stype| move |column: &&mut FrameColumn| column.stype == stype;
        worker.resumable(&column.name, || -> Result<()> {
            if column.name == TIME {
                frame.time = of_times(worker, &table, known)?.remove(0);
            } else if column.name == Stype::Timestamp.name() {
                let columns = frame.columns.iter_mut().filter(of_type(Stype::Timestamp));
                for (column, times) in columns.zip(of_times(worker, &table, known)?) {
                    column.times = times;
                }
            } else if column.name == Stype::Numerical.name() {
                let columns = frame.columns.iter_mut().filter(of_type(Stype::Numerical));
                for (column, numbers) in columns.zip(of_numbers(worker, &table.slice(0..known))?) {
                    column.numbers = numbers;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn width_of(column: &Column) -> usize {
    column.tensor().map_or(1, |tensor| tensor.width())
}

fn floats(batch: &Batch) -> &[f32] {
    elements(&batch.0[0]).as_primitive::<Float32Type>().values()
}

const FLOAT_SIGN: u32 = 1 << 31;

fn word_of_float(value: f32) -> u64 {
    let bits = (value + 0.0).to_bits();
    let word = if bits & FLOAT_SIGN == 0 { bits | FLOAT_SIGN } else { !bits };
    if value.is_finite() { u64::from(word) } else { MISSING }
}

fn float_of_word(word: u64) -> f64 {
    let word = word as u32;
    f64::from(f32::from_bits(if word & FLOAT_SIGN == 0 { !word } else { word ^ FLOAT_SIGN }))
}

fn of_numbers(worker: &Worker, table: &Table) -> Result<Vec<Option<NumberStatistics>>> {
    let width = width_of(&table.columns[0]);
    let mut totals =
        worker.tally("measuring", table, |totals: &mut Vec<(Extent, Sums)>, _, batch| {
            totals.resize(width, Default::default());
            for row in floats(&batch).chunks_exact(width) {
                for ((extent, sums), &value) in totals.iter_mut().zip(row) {
                    if value.is_finite() {
                        extent.note(word_of_float(value));
                        sums.values.add(f64::from(value));
                        sums.squares.add(f64::from(value) * f64::from(value));
                    }
                }
            }
            Ok(())
        })?;
    totals.resize(width, Default::default());

    // A quartile lies between two neighbours.
    let mut wanted = Vec::new();
    for (column, (extent, _)) in totals.iter().enumerate().filter(|(_, (all, _))| all.count > 0) {
        for quarters in (1..=3).map(|quartile| quartile * (extent.count - 1)) {
            wanted.extend(
                [quarters / 4, quarters.div_ceil(4)].map(|rank| extent.at_rank(column, rank)),
            );
        }
    }
    let words = |batch: &Batch| floats(batch).iter().map(|&value| word_of_float(value)).collect();
    let found = select(worker, table, words, wanted)?;
    let mut neighbours = found.chunks_exact(2).map(|pair| [pair[0], pair[1]].map(float_of_word));

    let mut all = Vec::new();
    for (extent, sums) in totals {
        if extent.count == 0 {
            all.push(None);
            continue;
        }
        let [least, most] = [extent.least, extent.most].map(float_of_word);
        let mut quantiles = [least, 0.0, 0.0, 0.0, most];
        for (quartile, [below, above]) in (1..=3).zip(&mut neighbours) {
            let fraction = (quartile * (extent.count - 1) % 4) as f64 / 4.0;
            quantiles[quartile as usize] = below + fraction * (above - below);
        }
        let [mean, mean_square] =
            [sums.values, sums.squares].map(|sum| sum.value() / extent.count as f64);
        let std = if least == most { 0.0 } else { (mean_square - mean * mean).max(0.0).sqrt() };
        all.push(Some(NumberStatistics { mean, std, quantiles }));
    }
    Ok(all)
}

/// `NEVER` becomes `MISSING`.
fn words_of_times(batch: &Batch) -> Vec<u64> {
    const _: () = assert!((NEVER ^ i64::MIN) as u64 == MISSING);
    let times = elements(&batch.0[0]).as_primitive::<Int64Type>().values();
    times.iter().map(|time| (time ^ i64::MIN) as u64).collect()
}

fn time_of_word(word: u64) -> i64 {
    word as i64 ^ i64::MIN
}

fn of_times(worker: &Worker, table: &Table, known: u64) -> Result<Vec<Option<TimeStatistics>>> {
    let width = width_of(&table.columns[0]);
    // By column: the extents of the known rows, and of the later ones.
    let mut extents =
        worker.tally("measuring", table, |extents: &mut Vec<(Extent, Extent)>, first, batch| {
            extents.resize(width, Default::default());
            for (row, words) in (first..).zip(words_of_times(&batch).chunks_exact(width)) {
                for ((of_known, of_later), &word) in extents.iter_mut().zip(words) {
                    if row < known { of_known.note(word) } else { of_later.note(word) }
                }
            }
            Ok(())
        })?;
    extents.resize(width, Default::default());

    let filled = extents.iter().enumerate().filter(|(_, (extent, _))| extent.count > 0);
    let wanted = filled.map(|(column, (extent, _))| extent.at_rank(column, extent.count / 2));
    let mut medians =
        select(worker, &table.slice(0..known), words_of_times, wanted.collect())?.into_iter();
    let mut all = Vec::new();
    for (extent, later) in extents {
        let first = extent.least.min(later.least);
        let [oldest, median, newest] = match extent.count {
            // The encoder needs some time to stand in for nulls.
            0 => [first; 3],
            _ => [extent.least, medians.next().unwrap_or(first), extent.most],
        };
        let [first, oldest, median, newest] = [first, oldest, median, newest].map(time_of_word);
        all.push((first != NEVER).then_some(TimeStatistics { first, oldest, median, newest }));
    }
    Ok(all)
}
