//! The last phase of the Grace hash join, which puts sorted matches beside their left rows.

use std::ops::Range;

use super::pairs::Pairs;
use super::sides::How;
use crate::dataflow::Worker;
use crate::dataflow::key_index::ABSENT;
use crate::dataflow::sorter::Emit;
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, RowSizes, Table, ids, length};

/// One pass through some left rows.
pub struct Merge<'a> {
    pub worker: &'a Worker<'a>,
    pub left: &'a Table,
    pub how: How,
    /// The left rows that have not come up yet.
    pub rows: Range<u64>,
}

impl Merge<'_> {
    /// Emits the left rows up to the last that has one of these matches; with none, all the rest.
    pub fn go_through(&mut self, matches: &Batch, emit: Emit) -> Result<()> {
        let found = ids::widen(&matches.0[0]);
        let values = Batch(matches.0[1..].to_vec());
        let sizes = RowSizes::of(&values);
        // The last row so far may have more matches.
        let start = found.first().map_or(self.rows.start, |first| self.rows.start.min(*first));
        let end = found.last().map_or(self.rows.end, |last| last + 1);
        let mut next = 0;
        for block in self.worker.blocks(self.left, start..end) {
            let has_matches = found.get(next).is_some_and(|row| *row < block.end);
            if !has_matches && matches!(self.how, How::Inner | How::Semi) {
                continue;
            }
            let left = read_batch(self.left, block.clone())?;
            let may_repeat =
                self.how.fetches() && found[next..].windows(2).any(|two| two[0] == two[1]);
            let mut pairs =
                Pairs::new(self.worker, &left, may_repeat, &values.0, &sizes, &mut *emit);
            for (at, row) in (0..length(&block) as usize).zip(block) {
                let first = next;
                next += found[first..].iter().take_while(|other| **other == row).count();
                match self.how {
                    How::Left | How::Anti if first == next => pairs.push(at, ABSENT)?,
                    How::Semi if first < next && row >= self.rows.start => {
                        pairs.push(at, ABSENT)?
                    }
                    How::Inner | How::Left => {
                        for other in first..next {
                            pairs.push(at, other as u32)?;
                        }
                    }
                    How::Semi | How::Anti => {}
                }
            }
            pairs.flush()?;
        }
        self.rows.start = end;
        Ok(())
    }
}
