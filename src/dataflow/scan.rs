//! The one way to go through a table's rows in order, whether or not a checkpoint holds them.

use std::ops::Range;

use super::worker::Worker;
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Table, length, share_of_ranges};

/// A visitor takes the number of a batch's first row, and the batch.
pub type Visit<'v> = &'v mut dyn FnMut(u64, Batch) -> Result<()>;

/// Rows that the ranks go through in order.
pub trait Scan {
    /// A table with the same columns and as many rows, and about as many bytes.
    fn like(&self) -> &Table;

    /// This rank's share of some ascending ranges of rows, cut where a unit of work may end. The
    /// shares ascend with the ranks.
    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>>;

    /// Goes through any rows, and counts them as progress. It is quickest for those of `ranges`.
    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()>;

    /// The rows as a table of which any rank can read any. All ranks call it.
    fn stored(&self, worker: &Worker) -> Result<Table>;

    /// The end of all ranges. It depends on neither the ranks nor the budget.
    fn positions(&self) -> u64 {
        self.like().rows
    }

    /// Goes through this rank's share of all rows.
    fn scan(&self, worker: &Worker, phase: &str, visit: Visit) -> Result<()> {
        let own = self.ranges(worker, std::slice::from_ref(&(0..self.positions())));
        worker.begin(phase, own.iter().map(length).sum(), "rows");
        for rows in own {
            self.scan_range(worker, rows, visit)?;
        }
        Ok(())
    }

    fn no_rows(&self) -> Result<Batch> {
        read_batch(self.like(), 0..0)
    }
}

impl Scan for Table {
    fn like(&self) -> &Table {
        self
    }

    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        let own = share_of_ranges(missing, worker.comm.rank(), worker.comm.size());
        own.into_iter().flat_map(|rows| worker.blocks(self, rows)).collect()
    }

    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()> {
        for rows in worker.blocks(self, rows) {
            worker.advance(length(&rows))?;
            visit(rows.start, read_batch(self, rows)?)?;
        }
        Ok(())
    }

    fn stored(&self, _: &Worker) -> Result<Table> {
        Ok(self.clone())
    }
}

/// The rows of another scan, with other columns.
pub struct Mapped<'a> {
    pub rows: &'a dyn Scan,
    /// An estimate of the result.
    pub like: Table,
    /// It gets each batch with the number of its first row, and keeps the count of rows.
    pub map: &'a dyn Fn(u64, Batch) -> Result<Batch>,
}

impl Scan for Mapped<'_> {
    fn like(&self) -> &Table {
        &self.like
    }

    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        self.rows.ranges(worker, missing)
    }

    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()> {
        self.rows
            .scan_range(worker, rows, &mut |first, batch| visit(first, (self.map)(first, batch)?))
    }

    fn stored(&self, worker: &Worker) -> Result<Table> {
        let rows = self.rows.stored(worker)?;
        let map = |range: Range<u64>| (self.map)(range.start, read_batch(&rows, range)?);
        worker.compute_pure(&worker.scratch, &rows, self.like.schema(), map)
    }
}
