//! A table's rows at the positions that a column of ids gives.

use super::lookup::Lookup;
use super::sort::sort_through;
use super::unit_writer::TableOutput;
use super::wide::Folding;
use super::{Order, Rows, TableWriter, Worker, sort_into_table};
use crate::error::Result;
use crate::store::{Folder, read_batch, read_below};
use crate::table::{Batch, Column, RowSizes, Table, ids, length};

/// Uses the lookup service if the table fits the ranks' memory, and otherwise sorts twice. It is
/// a resumable operation.
pub fn gather(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    worker.operation("gather", || {
        let Some(folding) = Folding::of_table(table)? else {
            return gather_narrow(worker, folder, positions, table);
        };
        worker.step_discarding("unfolded", || {
            let found = worker.step_discarding("folded", || {
                let folded = folding.fold_table(worker, table)?;
                Ok((gather_narrow(worker, &worker.scratch, positions, &folded)?, folded))
            })?;
            Ok((folding.unfold_table(worker, folder, &found, table.schema())?, found))
        })
    })
}

fn gather_narrow(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    let mut found = TableWriter::begin(worker, folder, positions.rows())?;
    if found.is_complete() {
        return found.finish(table.schema());
    }
    let Some(lookup) = Lookup::load(worker, table)? else {
        tracing::debug!(
            "{}: the table does not fit in memory, so it is joined by sorting",
            worker.stage
        );
        return worker
            .step_discarding("sorted", || join_by_sorting(worker, folder, positions, table));
    };
    let share = found.share();
    found.output.expect(worker.begin_rows("looking up", &share));
    let read = |rows| read_below(positions, rows, table.rows);
    for own in worker.in_step(share.into_iter())? {
        let mut rows = own.start..own.start;
        lookup.get(worker, own, read, |batch| {
            rows = rows.end..rows.end + batch.rows() as u64;
            worker.advance(length(&rows))?;
            found.write(rows.clone(), |output| output.push(&batch))
        })?;
    }
    found.finish(table.schema())
}

/// Sorts the requests by position, answers them in one pass over the table, and sorts them back.
/// Returns the result, and the scratch table that it was made from.
fn join_by_sorting(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<(Table, Table)> {
    let count = positions.rows();
    let requests = Rows {
        like: &Table::planned_ids(count, &[("position", table.rows), ("row", count)]),
        read: &|rows| {
            let wanted = read_below(positions, rows.clone(), table.rows)?;
            Ok(Batch(vec![ids::narrow(wanted, table.rows), ids::narrow(rows, count)]))
        },
    };
    let batch_bytes = worker.budget.batch();
    let answer = |batch: Batch, found: &mut TableOutput| {
        let wanted = ids::widen(&batch.0[0]);
        let mut done = 0;
        while let Some(&first) = wanted.get(done) {
            let block = table.blocks(first..table.rows, batch_bytes).next();
            let end = block.map_or(first + 1, |block| block.end);
            let near = wanted[done..].iter().take_while(|id| **id < end);
            let within: Vec<usize> = near.map(|id| (id - first) as usize).collect();
            let held = read_batch(table, first..wanted[done + within.len() - 1] + 1)?;
            for some in RowSizes::of(&held).cut(within.len(), |at| within[at], 1, batch_bytes) {
                worker.comm.check()?;
                let rows = batch.0[1].slice(done + some.start, some.len());
                let Batch(values) = held.take(&within[some])?;
                found.push(&Batch([vec![rows], values].concat()))?;
            }
            done += within.len();
        }
        Ok(())
    };
    let schema = [Column::ids(&["row"]), table.schema()].concat();
    let found = sort_through(worker, &worker.scratch, schema, &requests, &Order::by_id(), answer)?;
    let answers = Rows { like: &found, read: &|rows| read_batch(&found, rows) };
    let sorted = sort_into_table(worker, folder, table.schema(), &answers, &Order::by_id())?;
    Ok((sorted, found))
}
