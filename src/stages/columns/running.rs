//! Running sums, minima and maxima, over all rows or within each key of sorted rows.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::numbers::{Fold, Number};
use super::ordering::NEW_KEY;
use crate::dataflow::{TableWriter, UnitWriter, Worker};
use crate::stages::prelude::*;
use crate::store::{Folder, read_ids};
use crate::table::tensor::Element;
use crate::table::{length, steps};

/// A result is the total of the earlier blocks plus that within its own, so floats add up in one
/// order. And a key may have any number of rows, since all ranks share its blocks.
const BLOCK: u64 = 1 << 16;

/// A running total over some values.
pub struct Running<'a, N> {
    pub rows: u64,
    pub fold: Fold,
    /// Whether each row's own value is left out.
    pub exclusive: bool,
    /// The total starts again in each row whose step is a new key.
    pub steps: Option<&'a Column>,
    pub values: &'a dyn Fn(Range<u64>) -> Result<Vec<Option<N>>>,
}

impl<N: Number> Running<'_, N> {
    /// Goes through a block in batches, with each row's value and whether it begins a key.
    fn each_batch(
        &self,
        worker: &Worker,
        block: u64,
        mut visit: impl FnMut(Vec<Option<N>>, Vec<bool>) -> Result<()>,
    ) -> Result<()> {
        for rows in steps(block * BLOCK..self.rows.min((block + 1) * BLOCK), worker.batch_rows(64))
        {
            worker.advance(length(&rows))?;
            let begins = match self.steps {
                Some(steps) => {
                    read_ids(steps, rows.clone())?.iter().map(|s| *s == NEW_KEY).collect()
                }
                None => vec![false; length(&rows) as usize],
            };
            visit((self.values)(rows)?, begins)?;
        }
        Ok(())
    }

    /// Writes the totals as a column, whose arrays `finish` makes. It is a resumable operation.
    pub fn write(
        &self,
        worker: &Worker,
        folder: &Folder,
        column: Column,
        finish: impl Fn(Vec<Option<N>>) -> Result<ArrayRef>,
    ) -> Result<Column> {
        let fold = self.fold;
        let of_none = if fold == Fold::Sum { Some(N::default()) } else { None };
        let blocks = self.rows.div_ceil(BLOCK);
        let begin = |phase: &str, share: &[Range<u64>]| {
            worker.begin(phase, share.iter().map(length).sum::<u64>() * BLOCK, "rows");
        };

        // For each block: whether a key begins in it, and the total of its last key.
        let mut ends = UnitWriter::new(worker.units("totals", blocks)?, Vec::new());
        begin("adding up", &ends.share());
        for block in ends.share().into_iter().flatten() {
            ends.write(block..block + 1, |ends| {
                let (mut has_begun, mut total) = (false, None);
                self.each_batch(worker, block, |values, begins| {
                    for (value, begins) in values.into_iter().zip(begins) {
                        has_begun |= begins;
                        total = if begins { value } else { fold.apply(total, value) };
                    }
                    Ok(())
                })?;
                ends.push((has_begun, total));
                Ok(())
            })?;
        }
        let mut before_blocks = vec![of_none];
        for (has_begun, total) in ends.into_units()?.finish()?.into_iter().flat_map(|of| of.value.0)
        {
            let before = if has_begun { of_none } else { before_blocks[before_blocks.len() - 1] };
            before_blocks.push(fold.apply(before, total));
        }

        let mut totals = TableWriter::begin(worker, folder, blocks)?;
        begin("scanning", &totals.share());
        for block in totals.share().into_iter().flatten() {
            totals.write(block..block + 1, |output| {
                let (mut before, mut within) = (before_blocks[block as usize], None);
                self.each_batch(worker, block, |mut values, begins| {
                    for (value, begins) in values.iter_mut().zip(begins) {
                        if begins {
                            (before, within) = (of_none, None);
                        }
                        let without = within;
                        within = fold.apply(without, *value);
                        *value = fold.apply(before, if self.exclusive { without } else { within });
                    }
                    let array =
                        finish(values).map_err(|e| e.within(format_args!("`{}`", column.name)));
                    output.push(&Batch(vec![array?]))
                })
            })?;
        }
        Ok(totals.finish(vec![column])?.columns.remove(0))
    }

    /// Likewise, as plain numbers.
    pub fn write_as(
        &self,
        worker: &Worker,
        folder: &Folder,
        name: &str,
        element: Element,
    ) -> Result<Column> {
        let column = Column::new(name, element.data_type());
        self.write(worker, folder, column, |totals| N::array(totals.into_iter(), element))
    }
}

/// Each row's number within its key, from 1. It is a resumable operation.
pub fn row_numbers(worker: &Worker, folder: &Folder, steps: &Column) -> Result<Column> {
    let ones = |rows: Range<u64>| Ok(vec![Some(1i128); length(&rows) as usize]);
    let running = Running {
        rows: steps.rows(),
        fold: Fold::Sum,
        exclusive: false,
        steps: Some(steps),
        values: &ones,
    };
    worker.within("row numbers", || running.write_as(worker, folder, "", Element::Int64))
}
