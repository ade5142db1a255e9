//! Sort keys in a form that compares quickly, and the stable sort of one batch.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BinaryArray, UInt64Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, SortOptions};

use crate::error::Result;
use crate::table::{Batch, Encoding, Table, ids};

/// The columns that decide the order of rows. Nulls come last, and NaN above all numbers.
#[derive(Clone)]
pub struct Order {
    pub columns: Vec<usize>,
    /// By column. Those that it lacks ascend.
    descending: Vec<bool>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// One column of numbers without nulls, so that a key is one word.
    Plain,
    General,
    /// One column that holds the bytes of the keys of a general order.
    Encoded,
}

/// The sort keys of some rows.
pub enum Keys {
    Words(Vec<u64>),
    Bytes(BinaryArray),
}

impl Order {
    /// Ascending by the first column, which holds ids.
    pub fn by_id() -> Self {
        Self { columns: vec![0], descending: Vec::new(), form: Form::Plain }
    }

    /// Ascending by this many first columns, of any types.
    pub fn by_first(columns: usize) -> Self {
        Self::by_columns((0..columns).collect())
    }

    pub fn by_columns(columns: Vec<usize>) -> Self {
        Self { columns, descending: Vec::new(), form: Form::General }
    }

    /// Ascending by the columns with these names.
    pub fn of(table: &Table, names: &[String]) -> Result<Self> {
        Ok(Self::directed(table, table.positions(names)?, Vec::new()))
    }

    pub fn directed(table: &Table, columns: Vec<usize>, descending: Vec<bool>) -> Self {
        let first = &table.columns[columns[0]];
        let no_nulls = first.shards.iter().all(|shard| !matches!(shard.encoding, Encoding::Ipc(_)));
        let numbers = first.data_type.is_integer() || first.data_type.is_floating();
        let is_plain = columns.len() == 1 && numbers && no_nulls;
        Self { columns, descending, form: if is_plain { Form::Plain } else { Form::General } }
    }

    /// The same order, for batches whose first column is this one's keys as an array.
    pub fn of_keys(&self) -> Self {
        let form = if self.form == Form::Plain { Form::Plain } else { Form::Encoded };
        Self { form, ..Self::by_id() }
    }

    /// Just the key columns of a batch.
    pub fn project(&self, batch: &Batch) -> Batch {
        Batch(self.columns.iter().map(|&at| batch.0[at].clone()).collect())
    }

    /// The memory that sorting takes beside the batch itself.
    pub fn overhead(&self, batch: &Batch) -> usize {
        const WORDS_AND_POSITIONS: usize = 28;
        let encoded = match self.form {
            Form::Plain => 0,
            Form::General => 2 * self.project(batch).bytes() + 16 * batch.rows(),
            Form::Encoded => 8 * batch.rows(),
        };
        WORDS_AND_POSITIONS * batch.rows() + encoded
    }

    pub fn keys(&self, batch: &Batch) -> Result<Keys> {
        if self.form == Form::Encoded {
            return Ok(Keys::from_array(&batch.0[0]));
        }
        let columns = self.columns.iter().map(|&at| comparable(&batch.0[at]));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let descends = |at: usize| self.descending.get(at) == Some(&true);
        if self.form == Form::Plain {
            let mut words = words(&columns[0]);
            if descends(0) {
                for word in &mut words {
                    *word = !*word;
                }
            }
            return Ok(Keys::Words(words));
        }
        let fields = columns.iter().enumerate().map(|(at, array)| {
            let options = SortOptions { descending: descends(at), nulls_first: false };
            SortField::new_with_options(array.data_type().clone(), options)
        });
        let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
        Ok(Keys::Bytes(rows.try_into_binary()?))
    }
}

/// Floats with one zero and one NaN, so that equal values are equal keys.
pub fn comparable(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_floating() {
        return Ok(array.clone());
    }
    let floats = arrow_cast::cast(array, &DataType::Float64)?;
    let canonical = |value: f64| if value.is_nan() { f64::NAN.abs() } else { value + 0.0 };
    Ok(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)))
}

/// Words that order as the numbers do.
fn words(array: &ArrayRef) -> Vec<u64> {
    const SIGN: u64 = 1 << 63;
    if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
        let word = |bits: u64| if bits & SIGN == 0 { bits | SIGN } else { !bits };
        return floats.values().iter().map(|value| word(value.to_bits())).collect();
    }
    let mut words = ids::widen(array);
    if array.data_type().is_signed_integer() {
        for word in &mut words {
            *word ^= SIGN;
        }
    }
    words
}

impl Keys {
    pub fn into_array(self) -> ArrayRef {
        match self {
            Self::Words(words) => Arc::new(UInt64Array::from(words)),
            Self::Bytes(bytes) => Arc::new(bytes),
        }
    }

    pub fn from_array(array: &ArrayRef) -> Self {
        match array.as_binary_opt() {
            Some(bytes) => Self::Bytes(bytes.clone()),
            None => Self::Words(ids::widen(array)),
        }
    }

    /// The starts of the keys, which are in the same order but for new ties.
    pub fn truncated(self, bytes: usize) -> Self {
        let Self::Bytes(keys) = &self else { return self };
        let starts =
            (0..keys.len()).map(|row| keys.value(row)).map(|key| &key[..key.len().min(bytes)]);
        Self::Bytes(BinaryArray::from_iter_values(starts))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Bytes(keys) => keys.len(),
        }
    }

    /// Compares with a key of another batch in the same order.
    #[inline]
    pub fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        match (self, other) {
            (Self::Words(ours), Self::Words(theirs)) => ours[row].cmp(&theirs[other_row]),
            (Self::Bytes(ours), Self::Bytes(theirs)) => {
                ours.value(row).cmp(theirs.value(other_row))
            }
            _ => unreachable!("one order gives one kind of keys"),
        }
    }

    /// How many of these ascending keys come before a key of `other`, or also equal it.
    pub fn count_before(&self, other: &Self, other_row: usize, or_equal: bool) -> usize {
        let mut low = 0;
        let mut high = self.len();
        while low < high {
            let middle = low.midpoint(high);
            match self.compare(middle, other, other_row) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal if or_equal => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// For each key, how many of the ascending `splitters` do not come after it.
    pub fn buckets(&self, splitters: &Self) -> Vec<u64> {
        match (self, splitters) {
            (Self::Words(words), Self::Words(splitters)) => count_up_to(splitters, words),
            _ => {
                (0..self.len()).map(|row| splitters.count_before(self, row, true) as u64).collect()
            }
        }
    }

    /// The rows in key order; equal keys keep theirs.
    pub fn sorted(&self) -> Vec<u32> {
        let (mut packed, exact) = match self {
            Self::Words(words) => radix_sort(words),
            Self::Bytes(keys) => (radix_sort(&leading_words(keys)).0, false),
        };
        if !exact {
            for ties in packed.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1)
            {
                ties.sort_unstable_by(|a, b| {
                    self.compare(*a as u32 as usize, self, *b as u32 as usize).then(a.cmp(b))
                });
            }
        }
        packed.iter().map(|&word| word as u32).collect()
    }
}

/// For each word: how many of the `ascending` are not above it. Their range is cut into many more
/// cells than they are, so that most words need no search.
fn count_up_to(ascending: &[u64], words: &[u64]) -> Vec<u64> {
    let [low, high] = [ascending.first(), ascending.last()].map(|end| end.copied().unwrap_or(0));
    let cells = (16 * ascending.len()).min(words.len()).max(2).next_power_of_two();
    let shift = (u64::BITS - (high - low).leading_zeros()).saturating_sub(cells.ilog2());
    let cell_of = |word: u64| ((word.clamp(low, high) - low) >> shift) as usize;
    let mut starts = vec![0u32; cells + 1];
    for &word in ascending {
        starts[cell_of(word) + 1] += 1;
    }
    for cell in 1..=cells {
        starts[cell] += starts[cell - 1];
    }
    let count = |&word: &u64| {
        let [start, end] = [0, 1].map(|next| starts[cell_of(word) + next] as usize);
        (start + ascending[start..end].partition_point(|splitter| *splitter <= word)) as u64
    };
    words.iter().map(count).collect()
}

/// The first eight bytes of each key after those that all keys share.
fn leading_words(keys: &BinaryArray) -> Vec<u64> {
    let keys = (0..keys.len()).map(|row| keys.value(row));
    let shared = keys.clone().reduce(|shared, key| match key.starts_with(shared) {
        true => shared,
        false => &shared[..shared.iter().zip(key).take_while(|(a, b)| a == b).count()],
    });
    let word = |key: &[u8]| {
        let rest = &key[shared.map_or(0, <[u8]>::len)..];
        let mut word = [0; 8];
        word[..rest.len().min(8)].copy_from_slice(&rest[..rest.len().min(8)]);
        u64::from_be_bytes(word)
    };
    keys.map(word).collect()
}

/// Sorts by the top 32 bits in which the words differ. Each result has those above its row number.
/// Also says whether they were all the bits that differ.
fn radix_sort(words: &[u64]) -> (Vec<u64>, bool) {
    const MOST_DIGIT_BITS: u32 = 12;
    let (least, most) =
        words.iter().fold((u64::MAX, 0), |(least, most), &word| (word.min(least), word.max(most)));
    let differing = u64::BITS - most.saturating_sub(least).leading_zeros();
    let bits = differing.min(32);
    let dropped = differing.saturating_sub(32);
    let mut packed: Vec<u64> =
        words.iter().zip(0..).map(|(word, row)| (word - least) >> dropped << 32 | row).collect();
    if packed.len() < 1 << MOST_DIGIT_BITS {
        packed.sort_unstable();
        return (packed, dropped == 0);
    }
    let passes = bits.div_ceil(MOST_DIGIT_BITS);
    let digit_bits = bits.div_ceil(passes.max(1));
    let mut spare = vec![0; packed.len()];
    for pass in 0..passes {
        let digit = |word: u64| {
            (word >> (32 + pass * digit_bits)) as usize
                & ((1 << digit_bits.min(MOST_DIGIT_BITS)) - 1)
        };
        let mut cursors = [0u32; 1 << MOST_DIGIT_BITS];
        for &word in &packed {
            cursors[digit(word)] += 1;
        }
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
        for &word in &packed {
            spare[cursors[digit(word)] as usize] = word;
            cursors[digit(word)] += 1;
        }
        std::mem::swap(&mut packed, &mut spare);
    }
    (packed, dropped == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_count_as_a_search_of_all_splitters_does() {
        let mut rng = fastrand::Rng::with_seed(3);
        for bits in 0..64 {
            let mut draw = |count| Vec::from_iter((0..count).map(|_| rng.u64(..) >> bits));
            let mut splitters = draw(bits % 9 * 5);
            let mut words = draw(bits * 3);
            splitters.sort_unstable();
            words.extend(splitters.iter().chain(&[0, u64::MAX]));
            let searched = words.iter().map(|w| splitters.partition_point(|s| s <= w) as u64);
            assert_eq!(count_up_to(&splitters, &words), Vec::from_iter(searched));
        }
    }
}
