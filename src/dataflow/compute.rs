//! Tables whose rows are computed range by range.

use std::ops::Range;

use super::collect::Collector;
use super::unit_writer::TableWriter;
use super::worker::Worker;
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table, ids, length};

impl Worker<'_> {
    /// Makes a table whose rows `batch` computes, each rank for its share of those of `like`. No
    /// row is ever skipped, so `batch` may count or keep a state. All ranks call it equally often,
    /// so it may use the lookup service.
    pub fn compute(
        &self,
        folder: &Folder,
        like: &Table,
        schema: Vec<Column>,
        mut batch: impl FnMut(Range<u64>) -> Result<Batch>,
    ) -> Result<Table> {
        let own = self.share(like.rows);
        let mut collector = Collector::new(self, folder);
        collector.expect(length(&own));
        self.begin("computing", length(&own), "rows");
        for rows in self.in_step(self.blocks(like, own))? {
            self.advance(length(&rows))?;
            collector.push(self.comm.rank(), &batch(rows)?)?;
        }
        collector.finish(schema)
    }

    /// Like `compute`, for rows that depend on their range alone. It is a resumable operation.
    pub fn compute_pure(
        &self,
        folder: &Folder,
        like: &Table,
        schema: Vec<Column>,
        batch: impl Fn(Range<u64>) -> Result<Batch>,
    ) -> Result<Table> {
        let mut table = TableWriter::begin(self, folder, like.rows)?;
        let share = table.share();
        table.output.expect(self.begin_rows("computing", &share));
        for rows in self.in_step(self.blocks_of_ranges(like, share))? {
            self.advance(length(&rows))?;
            table.write(rows.clone(), |output| output.push(&batch(rows)?))?;
        }
        table.finish(schema)
    }

    /// Like `compute_pure`, for one column of this many ids that are below a bound.
    pub fn compute_ids(
        &self,
        folder: &Folder,
        (count, bound): (u64, u64),
        ids_of: impl Fn(Range<u64>) -> Result<Vec<u64>>,
    ) -> Result<Table> {
        let like = Table::planned_ids(count, &[("", bound)]);
        let batch = |rows| Ok(Batch(vec![ids::narrow(ids_of(rows)?, bound)]));
        self.compute_pure(folder, &like, like.schema(), batch)
    }

    /// Writes a table again, so that it outlasts the checkpoint that it came from. It is a
    /// resumable operation.
    pub fn copy(&self, folder: &Folder, table: &Table) -> Result<Table> {
        let table = &table.with_spellings_apart();
        let read = |rows| read_batch(table, rows);
        let copy = self.compute_pure(folder, table, table.schema(), read)?;
        Ok(Table { cuts: table.cuts.clone(), ..copy.with_spellings_joined() })
    }
}
