//! A table's rows at the positions that a column of ids gives.

use super::lookup::Lookup;
use super::wide::Folding;
use super::{Collector, Order, Rows, Worker, sort, sort_into_table};
use crate::error::Result;
use crate::store::{Folder, read_batch, read_below};
use crate::table::{Batch, Column, RowSizes, Table, ids, length};

/// Uses the lookup service if the table fits the ranks' memory, and otherwise sorts twice.
pub fn gather(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    worker.operation("gather", || gather_any(worker, folder, positions, table))
}

fn gather_any(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    let Some(folding) = Folding::of_table(table)? else {
        return gather_narrow(worker, folder, positions, table);
    };
    let folded = folding.fold_table(worker, table)?;
    let found = gather_narrow(worker, &worker.scratch, positions, &folded)?;
    worker.discard(&folded)?;
    let unfolded = folding.unfold_table(worker, folder, &found, table.schema())?;
    worker.discard(&found)?;
    Ok(unfolded)
}

fn gather_narrow(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    let Some(lookup) = Lookup::load(worker, table)? else {
        tracing::debug!(
            "{}: the table does not fit in memory, so it is joined by sorting",
            worker.stage
        );
        return join_by_sorting(worker, folder, positions, table);
    };
    let own = worker.share(positions.rows());
    let mut collector = Collector::new(worker, folder);
    collector.expect(length(&own));
    worker.begin("looking up", length(&own), "rows");
    let read = |rows| read_below(positions, rows, table.rows);
    lookup.get(worker, own, read, |batch| {
        worker.advance(batch.rows() as u64)?;
        collector.push(worker.comm.rank(), &batch)
    })?;
    collector.finish(table.schema())
}

/// Sorts the requests by position, answers them in one pass over the table, and sorts them back.
fn join_by_sorting(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    let count = positions.rows();
    let requests = Rows {
        like: &Table::planned_ids(count, &[("position", table.rows), ("row", count)]),
        read: &|rows| {
            let wanted = read_below(positions, rows.clone(), table.rows)?;
            Ok(Batch(vec![ids::narrow(wanted, table.rows), ids::narrow(rows, count)]))
        },
    };
    let batch_bytes = worker.budget.batch();
    let mut found = Collector::new(worker, &worker.scratch);
    sort(worker, &requests, &Order::by_id(), |bucket, batch| {
        let wanted = ids::widen(&batch.0[0]);
        let mut done = 0;
        while let Some(&first) = wanted.get(done) {
            let block = table.blocks(first..table.rows, batch_bytes).next();
            let end = block.map_or(first + 1, |block| block.end);
            let near = wanted[done..].iter().take_while(|id| **id < end);
            let within: Vec<usize> = near.map(|id| (id - first) as usize).collect();
            let held = read_batch(table, first..wanted[done + within.len() - 1] + 1)?;
            for stretch in RowSizes::of(&held).cut(within.len(), |at| within[at], 1, batch_bytes) {
                worker.comm.check()?;
                let rows = batch.0[1].slice(done + stretch.start, stretch.len());
                let Batch(values) = held.take(&within[stretch])?;
                found.push(bucket, &Batch([vec![rows], values].concat()))?;
            }
            done += within.len();
        }
        Ok(())
    })?;
    let found = found.finish([Column::ids(&["row"]), table.schema()].concat())?;
    let answers = Rows { like: &found, read: &|rows| read_batch(&found, rows) };
    let sorted = sort_into_table(worker, folder, table.schema(), &answers, &Order::by_id())?;
    worker.discard(&found)?;
    Ok(sorted)
}
