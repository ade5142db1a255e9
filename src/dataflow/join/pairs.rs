//! From pairs of row numbers to joined rows, in batches of the usual size however many there are.

use arrow_array::{Array, ArrayRef, UInt32Array, new_null_array};

use crate::dataflow::Worker;
use crate::dataflow::key_index::ABSENT;
use crate::dataflow::sorter::Emit;
use crate::error::Result;
use crate::table::{Batch, RowSizes, take};

/// Gathers pairs of a left and a right row, and emits them joined.
pub struct Pairs<'a, 'e> {
    worker: &'a Worker<'a>,
    left: &'a Batch,
    /// It is `None` if no left row comes twice, so that they cannot outgrow their batch.
    left_sizes: Option<RowSizes>,
    right: &'a [ArrayRef],
    right_sizes: &'a RowSizes,
    left_rows: Vec<u32>,
    right_rows: Vec<u32>,
    bytes: usize,
    most_bytes: usize,
    emit: Emit<'e>,
}

impl<'a, 'e> Pairs<'a, 'e> {
    pub fn new(
        worker: &'a Worker<'a>,
        left: &'a Batch,
        may_repeat: bool,
        right: &'a [ArrayRef],
        right_sizes: &'a RowSizes,
        emit: Emit<'e>,
    ) -> Self {
        Self {
            worker,
            left,
            left_sizes: may_repeat.then(|| RowSizes::of(left)),
            right,
            right_sizes,
            left_rows: Vec::new(),
            right_rows: Vec::new(),
            bytes: 0,
            most_bytes: 2 * worker.budget.batch_for(left.0.len() + right.len()),
            emit,
        }
    }

    /// The left rows ascend. A right row that is `ABSENT` is all nulls.
    #[inline]
    pub fn push(&mut self, left: usize, right: u32) -> Result<()> {
        self.left_rows.push(left as u32);
        self.right_rows.push(right);
        self.bytes +=
            2 * size_of::<u32>() + self.left_sizes.as_ref().map_or(0, |sizes| sizes.get(left));
        self.bytes += match self.right_sizes {
            // Nulls take the room of a fixed size.
            RowSizes::Each(sizes) if right == ABSENT => {
                sizes.first().map_or(0, |first| *first as usize)
            }
            sizes => sizes.get(right as usize),
        };
        if self.bytes >= self.most_bytes { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let Some((&first, &last)) = self.left_rows.first().zip(self.left_rows.last()) else {
            return Ok(());
        };
        let count = self.left_rows.len();
        let mut joined = match self.left_sizes.is_none() && (last - first) as usize + 1 == count {
            true => self.left.slice(first as usize, count),
            false => self.left.take(&self.left_rows)?,
        };
        let present = |&row: &u32| (row != ABSENT).then_some(row);
        let with_gaps = (self.right_rows.contains(&ABSENT))
            .then(|| UInt32Array::from_iter(self.right_rows.iter().map(present)));
        for array in self.right {
            joined.0.push(match &with_gaps {
                None => take(array, &self.right_rows)?,
                Some(_) if array.is_empty() => new_null_array(array.data_type(), count),
                Some(rows) => arrow_select::take::take(array, rows, None)?,
            });
        }
        self.left_rows.clear();
        self.right_rows.clear();
        self.bytes = 0;
        self.worker.comm.check()?;
        (self.emit)(joined)
    }
}
