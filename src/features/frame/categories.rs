//! The first pass over a table: it counts each column's categories, and finds the embeddings' widths.
//!
//! Each batch is condensed to its distinct words. Those are sorted, so that one rank adds up each word.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use arrow_schema::DataType;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::schema::{Categories, Frame, FrameColumn, Stype};
use super::values::{as_lists, as_words, distinct_words};
use super::word::Word;
use crate::dataflow::{Least, Order, Rows, Tally, Worker, read_integers, sort};
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::formats::tensors::{RowFault, list_lengths};
use crate::source::{Stream, fault_in_row, fault_in_table};
use crate::store::read_batch;
use crate::table::{Batch, Column, Table, ids};

const MOST_CATEGORIES: usize = 1 << 20;
const LONGEST_WORD: usize = 1024;
const REMEDY: &str = "list it in `text` or `drop`";

/// How often a word occurs, and the time and the row of its first mention.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mentions {
    count: i64,
    first: (i64, i64),
}

impl Mentions {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.min(other.first);
    }
}

/// The words of one column of one batch.
struct Condensed<'a>(FxHashMap<Word<'a>, Mentions>);

impl<'a> Condensed<'a> {
    #[inline(always)]
    fn note(&mut self, word: &'a str, first: (i64, i64)) {
        let (word, mention) = (Word::new(word), Mentions { count: 1, first });
        match self.0.get_mut(&word) {
            Some(all) => all.add(mention),
            None => drop(self.0.insert(word, mention)),
        }
    }

    /// Its rows have the column's number, the word, its count, and the time and row of its first mention.
    fn into_batch(self, column: usize) -> Batch {
        let numbers = |get: fn(&Mentions) -> i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(self.0.values().map(get)))
        };
        Batch(vec![
            Arc::new(Int64Array::from_value(column as i64, self.0.len())),
            Arc::new(StringArray::from_iter_values(self.0.keys().map(|word| word.text))),
            numbers(|mentions| mentions.count),
            numbers(|mentions| mentions.first.0),
            numbers(|mentions| mentions.first.1),
        ])
    }
}

/// Gives the columns of a frame their categories and widths. With `known`, which has each row's time
/// and the last time that counts, later rows are not counted. All ranks call it.
pub fn count_categories(
    worker: &Worker,
    input: &Dataset,
    frame: &mut Frame,
    separator: Option<&str>,
    known: Option<(&Column, i64)>,
) -> Result<()> {
    let table = &input.tables[0];
    let needs_pass = |column: &&mut FrameColumn| {
        column.stype.has_categories() || column.stype == Stype::Embedding
    };
    let mut columns = Vec::from_iter(frame.columns.iter_mut().filter(needs_pass));
    if columns.is_empty() {
        return Ok(());
    }
    let positions = table.positions(&Vec::from_iter(columns.iter().map(|column| &column.name)))?;
    let stream = Stream::open(worker, input, table, &positions)?;
    let mut schema = Column::ids(&["column", "word", "count", "time", "row"]);
    schema[1].data_type = DataType::Utf8;
    let too_many = |at: usize| too_many(input, columns[at]);
    let sketches = RefCell::new(vec![Sketch::default(); columns.len()]);

    let (condensed, widths) = worker.map_and_tally(
        "counting",
        &stream,
        &worker.scratch,
        schema,
        |widths: &mut Vec<Least<(u64, usize)>>, output, first, batch| {
            let (times, last) = match known {
                Some((times, last)) => {
                    (read_integers(times, first..first + batch.rows() as u64)?, last)
                }
                None => (vec![0; batch.rows()], 0),
            };
            let known_rows = Vec::from_iter((0..batch.rows()).filter(|&row| times[row] <= last));
            let place = |row: usize| (times[row], first as i64 + row as i64);
            widths.resize(columns.len(), Least(None));
            for (at, (column, array)) in columns.iter().zip(&batch.0).enumerate() {
                let blame = |(row, cause): RowFault| {
                    fault_in_row(
                        input,
                        first + row as u64,
                        &format!("column `{}`: {cause}", column.name),
                    )
                };
                if column.stype == Stype::Embedding {
                    widths[at].merge(Least(list_lengths(array).map(|lengths| (first, lengths[0]))));
                    continue;
                }
                let (words, lists);
                let mut seen = Condensed(FxHashMap::default());
                if column.stype == Stype::Categorical {
                    words = as_words(array).map_err(blame)?;
                    for &row in known_rows.iter().filter(|&&row| words.is_valid(row)) {
                        seen.note(words.value(row), place(row));
                    }
                } else {
                    lists = as_lists(array, separator).map_err(blame)?;
                    for &row in &known_rows {
                        for word in distinct_words(&lists, row) {
                            seen.note(word, place(row));
                        }
                    }
                }
                for (Word { text: word, .. }, mentions) in &seen.0 {
                    if word.len() > LONGEST_WORD {
                        let cause =
                            format!("a category has more than {LONGEST_WORD} bytes; {REMEDY}");
                        return Err(blame(((mentions.first.1 as u64 - first) as usize, cause)));
                    } else if sketches.borrow_mut()[at].overflows_with(word) {
                        return Err(too_many(at));
                    }
                }
                output.push(&seen.into_batch(at))?;
            }
            Ok(())
        },
    )?;
    drop(stream);

    let mut counted = add_up(worker, &condensed, columns.len(), too_many)?;
    worker.discard(&condensed)?;
    for (at, (column, position)) in columns.iter_mut().zip(positions).enumerate() {
        if column.stype == Stype::Embedding {
            column.width = widths.get(at).and_then(|least| least.0).map_or(0, |(_, width)| width);
            continue;
        }
        let mut words = std::mem::take(&mut counted[at]);
        words.sort_by(|(a, of_a), (b, of_b)| {
            (Reverse(of_a.count), of_a.first, a).cmp(&(Reverse(of_b.count), of_b.first, b))
        });
        let (words, counts) = words.into_iter().map(|(word, of)| (word, of.count as u64)).unzip();
        let kind = kind_of(&table.columns[position].data_type, column.stype).to_owned();
        column.categories = Some(Categories { kind, words, counts });
    }
    frame.columns.retain(|column| column.width > 0);
    Ok(())
}

fn too_many(input: &Dataset, column: &FrameColumn) -> Error {
    let name = &column.name;
    let cause = format!("column `{name}` has more than {MOST_CATEGORIES} categories; {REMEDY}");
    fault_in_table(input, &cause)
}

/// A sample of the hashes of a column's words. It ends the pass early where they are far too many.
#[derive(Clone, Default)]
struct Sketch(FxHashSet<u64>);

impl Sketch {
    fn overflows_with(&mut self, word: &str) -> bool {
        const ONE_IN: usize = 256;
        let hash = xxh3_64(word.as_bytes());
        if hash.is_multiple_of(ONE_IN as u64) {
            self.0.insert(hash);
        }
        self.0.len() * ONE_IN > 2 * MOST_CATEGORIES
    }
}

/// Each column's words with all their mentions, on every rank.
fn add_up(
    worker: &Worker,
    condensed: &Table,
    columns: usize,
    too_many: impl Fn(usize) -> Error,
) -> Result<Vec<Vec<(String, Mentions)>>> {
    /// A word is held as a string, in a message, and in the state that is saved.
    const COPIES: u64 = 4;
    const A_WORD: u64 = 64;
    // The sort takes what is left. Words that outgrow this are still measured, for the refusal.
    let held = worker.budget.reserve_some(worker.budget.free() / COPIES);
    let mut own: Vec<(usize, String, Mentions)> = Vec::new();
    let mut last = (usize::MAX, String::new());
    let mut distinct = vec![0; columns];
    let mut bytes = 0;
    let rows = Rows { like: condensed, read: &|rows| read_batch(condensed, rows) };
    // The condensed rows depend on the batches, so a later run could not go on with this sort.
    worker.unrecorded(|| {
        sort(worker, &rows, &Order::by_first(2), |_, batch| {
            let [column, count, time, row] = [0, 2, 3, 4].map(|at| ids::widen(&batch.0[at]));
            for (at, word) in batch.0[1].as_string::<i32>().iter().flatten().enumerate() {
                let column = column[at] as usize;
                let mentions =
                    Mentions { count: count[at] as i64, first: (time[at] as i64, row[at] as i64) };
                if last.0 == column && last.1 == word {
                    if let Some((.., all)) = own.last_mut() {
                        all.add(mentions);
                    }
                    continue;
                }
                last = (column, word.to_owned());
                distinct[column] += 1;
                bytes += A_WORD + word.len() as u64;
                if bytes <= held.bytes() {
                    own.push((column, word.to_owned(), mentions));
                }
            }
            Ok(())
        })
    })?;
    drop(held);
    let distinct = worker.comm.sum_each(distinct)?;
    if let Some(at) = distinct.iter().position(|count| *count > MOST_CATEGORIES as u64) {
        return Err(too_many(at));
    }
    let _memory = worker.budget.reserve(COPIES * worker.comm.sum(bytes)?, "the categories")?;
    let mut by_column = vec![Vec::new(); columns];
    for (column, word, mentions) in worker.comm.all_concat(own)? {
        by_column[column].push((word, mentions));
    }
    Ok(by_column)
}

/// What a column's words stand for.
fn kind_of(data_type: &DataType, stype: Stype) -> &'static str {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            kind_of(item.data_type(), Stype::Categorical)
        }
        _ if stype == Stype::Multicategorical => "string",
        DataType::Boolean => "bool",
        _ if data_type.is_integer() => "integer",
        _ if data_type.is_numeric() => "float",
        _ => "string",
    }
}
