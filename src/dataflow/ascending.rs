//! Columns of integers that ascend, such as the times of sorted rows: the test, and searches.

use std::ops::Range;

use super::worker::Worker;
use crate::error::Result;
use crate::store::read_ids;
use crate::table::Column;

pub fn read_integers(column: &Column, rows: Range<u64>) -> Result<Vec<i64>> {
    Ok(bytemuck::cast_vec(read_ids(column, rows)?))
}

/// Whether each value is at least `least_step` above the one before it. All ranks call it.
pub fn ascends(worker: &Worker, column: &Column, least_step: i64) -> Result<bool> {
    let mut descends = false;
    for rows in worker.id_blocks(worker.share(column.rows())) {
        worker.comm.check()?;
        let values = read_integers(column, rows.start.saturating_sub(1)..rows.end)?;
        descends = values.windows(2).any(|pair| pair[1] < pair[0].saturating_add(least_step));
        if descends {
            break;
        }
    }
    Ok(!worker.comm.any(descends)?)
}

/// How many values of an ascending column are below `bound`, by a binary search.
pub fn count_below(column: &Column, bound: i64) -> Result<u64> {
    /// Reading this many costs little more than reading one.
    const AT_ONCE: u64 = 1024;
    let mut rows = 0..column.rows();
    while rows.end - rows.start > AT_ONCE {
        let middle = rows.start.midpoint(rows.end);
        if read_integers(column, middle..middle + 1)?[0] < bound {
            rows.start = middle + 1;
        } else {
            rows.end = middle;
        }
    }
    let below = read_integers(column, rows.clone())?.partition_point(|value| *value < bound);
    Ok(rows.start + below as u64)
}

/// Like `count_below` for many bounds, which must ascend. It reads the column once.
pub struct Counter<'a> {
    column: &'a Column,
    block: Vec<i64>,
    block_rows: u64,
    /// The row of the block's first value, and how many of its values have been counted.
    first: u64,
    counted: usize,
}

impl<'a> Counter<'a> {
    pub fn new(worker: &Worker, column: &'a Column, first_bound: i64) -> Result<Self> {
        let first = count_below(column, first_bound)?;
        let block_rows = worker.batch_rows(4 * size_of::<i64>());
        Ok(Self { column, block: Vec::new(), block_rows, first, counted: 0 })
    }

    #[inline]
    pub fn count_below(&mut self, bound: i64) -> Result<u64> {
        loop {
            while let Some(&value) = self.block.get(self.counted) {
                if value >= bound {
                    return Ok(self.first + self.counted as u64);
                }
                self.counted += 1;
            }
            if !self.read_on()? {
                return Ok(self.first);
            }
        }
    }

    /// Returns false at the end of the column.
    fn read_on(&mut self) -> Result<bool> {
        self.first += std::mem::take(&mut self.counted) as u64;
        self.block.clear();
        let rows = self.first..self.column.rows().min(self.first + self.block_rows);
        if !rows.is_empty() {
            self.block = read_integers(self.column, rows)?;
        }
        Ok(!self.block.is_empty())
    }
}
