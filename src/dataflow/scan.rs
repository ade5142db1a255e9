//! Rows that the ranks go through once, in order. They need not lie in a checkpoint.

use super::Worker;
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Table, length};

/// Takes a batch, and the number of its first row.
pub type Visit<'v> = &'v mut dyn FnMut(u64, Batch) -> Result<()>;

pub trait Scan {
    /// A table with the same columns, and about as many rows and bytes.
    fn like(&self) -> &Table;

    /// Goes through this rank's share. The shares ascend with the ranks.
    fn scan(&self, worker: &Worker, phase: &str, visit: Visit) -> Result<()>;

    /// As a table of which any rank can read any rows. All ranks call it.
    fn stored(&self, worker: &Worker) -> Result<Table>;

    fn no_rows(&self) -> Result<Batch> {
        read_batch(self.like(), 0..0)
    }
}

impl Scan for Table {
    fn like(&self) -> &Table {
        self
    }

    fn scan(&self, worker: &Worker, phase: &str, visit: Visit) -> Result<()> {
        let own = worker.share(self.rows);
        worker.begin(phase, length(&own), "rows");
        for rows in worker.blocks(self, own) {
            worker.advance(length(&rows))?;
            visit(rows.start, read_batch(self, rows)?)?;
        }
        Ok(())
    }

    fn stored(&self, _: &Worker) -> Result<Table> {
        Ok(self.clone())
    }
}
