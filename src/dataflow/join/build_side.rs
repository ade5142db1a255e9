//! The build side of a hash join: rows in memory, by key.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;

use super::pairs::Pairs;
use super::sides::How;
use crate::dataflow::Worker;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::{ABSENT, KeyIndex};
use crate::dataflow::sorter::Emit;
use crate::error::Result;
use crate::table::{Batch, RowSizes, array_bytes, concat};

/// What a build side holds.
#[derive(Clone, Copy)]
pub enum Holding {
    /// Each key once, as a semi-join needs.
    Keys,
    /// Every row, with its values.
    Rows,
    /// Rows whose keys are known to be distinct and not null, so that none need be compared.
    DistinctKeys { expected: u64 },
}

impl Holding {
    pub fn for_join(how: How) -> Self {
        if how.fetches() { Self::Rows } else { Self::Keys }
    }
}

/// A hash table of keys, with the values of their rows.
pub struct BuildSide {
    index: KeyIndex,
    /// It is `None` if each key has one row, which then has the key's number.
    repeats: Option<Repeats>,
    pub values: Vec<ArrayRef>,
    sizes: RowSizes,
    /// The most memory that it has taken.
    pub bytes: u64,
}

/// The rows of each key.
struct Repeats {
    /// Where each key's rows start, and then the end.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Repeats {
    fn of(key_by_row: &[u32], keys: usize) -> Self {
        let mut starts = vec![0; keys + 1];
        for &key in key_by_row {
            starts[key as usize] += 1;
        }
        for key in 1..=keys {
            starts[key] += starts[key - 1];
        }
        let mut rows = vec![0; key_by_row.len()];
        for (row, &key) in key_by_row.iter().enumerate().rev() {
            starts[key as usize] -= 1;
            rows[starts[key as usize] as usize] = row as u32;
        }
        Self { starts, rows }
    }

    fn rows_of(&self, key: u32) -> &[u32] {
        &self.rows[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}

impl BuildSide {
    /// Takes batches of `keys` columns and then values, until `room` is full. There is at least one.
    pub fn load(
        batches: impl Iterator<Item = Result<Batch>>,
        keys: usize,
        holding: Holding,
        room: u64,
    ) -> Result<Self> {
        /// A row takes this much for its key's number, its place among that key's rows, and its size.
        const A_ROW: usize = 16;
        let mut index = match holding {
            Holding::DistinctKeys { expected } => KeyIndex::with_capacity(expected as usize),
            Holding::Keys | Holding::Rows => KeyIndex::new(),
        };
        let mut rows = 0;
        let mut key_by_row = Vec::new();
        let mut columns = Vec::<Vec<ArrayRef>>::new();
        let mut value_bytes = 0;
        let mut bytes = 0;
        for batch in batches {
            let batch = batch?;
            let (keys, values) = batch.0.split_at(keys);
            let keys = Hashed::of(keys)?;
            match holding {
                Holding::Keys => drop(index.insert(&keys)),
                Holding::Rows => key_by_row.extend(index.insert(&keys)),
                Holding::DistinctKeys { .. } => index.extend_distinct(&keys),
            }
            if !matches!(holding, Holding::Keys) {
                rows += batch.rows();
            }
            columns.resize(values.len(), Vec::new());
            for (column, array) in columns.iter_mut().zip(values) {
                value_bytes += array_bytes(array);
                column.push(array.clone());
            }
            // Values are held twice while they are joined.
            bytes = (index.bytes() + A_ROW * rows + 2 * value_bytes) as u64;
            if bytes > room && index.count() > 0 {
                break;
            }
        }
        let values =
            Batch(columns.into_iter().map(|arrays| concat(&arrays)).collect::<Result<_>>()?);
        let mut sizes = RowSizes::of(&values);
        // Looking up each row's size would cost as much as fetching the row.
        if sizes.largest() <= 64 + 2 * value_bytes / rows.max(1) {
            sizes = RowSizes::Equal(sizes.largest());
        }
        let repeats =
            (key_by_row.len() > index.count()).then(|| Repeats::of(&key_by_row, index.count()));
        Ok(Self { index, repeats, values: values.0, sizes, bytes })
    }

    /// Each key's number, or `ABSENT`. Where keys are distinct, that is the number of its row.
    pub fn find(&self, keys: &Hashed) -> Vec<u32> {
        self.index.find(keys)
    }

    /// Emits the rows of `left`, which have these keys, joined with this side.
    pub fn probe(
        &self,
        worker: &Worker,
        how: How,
        keys: &Hashed,
        left: &Batch,
        emit: Emit,
    ) -> Result<()> {
        let found = self.find(keys);
        if !how.fetches() {
            let stays = |row: usize| (found[row] == ABSENT) == (how == How::Anti);
            return emit(
                left.filter(&BooleanArray::from(BooleanBuffer::collect_bool(found.len(), stays)))?,
            );
        }
        let mut pairs =
            Pairs::new(worker, left, self.repeats.is_some(), &self.values, &self.sizes, emit);
        for (row, key) in found.into_iter().enumerate() {
            match &self.repeats {
                _ if key == ABSENT && how == How::Inner => {}
                Some(repeats) if key != ABSENT => {
                    for &other in repeats.rows_of(key) {
                        pairs.push(row, other)?;
                    }
                }
                _ => pairs.push(row, key)?,
            }
        }
        pairs.flush()
    }
}
