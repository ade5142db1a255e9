//! A table's rows at the positions that a column of ids gives.

use std::ops::Range;

use super::lookup::Lookup;
use super::{Collector, Order, Rows, Worker, sort, sort_into_table};
use crate::error::Result;
use crate::store::{Folder, read_batch, read_below};
use crate::table::{Batch, Column, Table, ids};

/// Uses the lookup service if the table fits the ranks' memory, and otherwise sorts twice.
pub fn gather(
    worker: &Worker,
    folder: &Folder,
    positions: &Column,
    table: &Table,
) -> Result<Table> {
    let count = positions.rows();
    let read = |rows: Range<u64>| read_below(positions, rows, table.rows);
    if let Some(lookup) = Lookup::load(worker, table)? {
        let like = Table::new(
            count,
            vec![Column::planned(
                "",
                arrow_schema::DataType::Binary,
                count,
                count * table.row_bytes(),
            )],
        );
        return worker
            .compute(folder, &like, table.schema(), |rows| lookup.get(worker, &read(rows)?));
    }

    tracing::debug!(
        "{}: the table does not fit in memory, so it is joined by sorting",
        worker.stage
    );
    let requests = Rows {
        like: &Table::planned_ids(count, &[("position", table.rows), ("row", count)]),
        read: &|rows| {
            Ok(Batch(vec![ids::narrow(read(rows.clone())?, table.rows), ids::narrow(rows, count)]))
        },
    };
    let (mut found, most) = (
        Collector::new(worker, &worker.scratch),
        worker.batch_rows(table.row_bytes() as usize) as usize,
    );
    sort(worker, &requests, &Order::by_id(), |bucket, batch| {
        let (wanted, mut done) = (ids::widen(&batch.0[0]), 0);
        while let Some(&first) = wanted.get(done) {
            let end = table
                .blocks(first..table.rows, worker.budget.batch())
                .next()
                .map_or(first + 1, |block| block.end);
            let within: Vec<u64> = wanted[done..]
                .iter()
                .take(most)
                .take_while(|id| **id < end)
                .map(|id| id - first)
                .collect();
            let Batch(values) =
                read_batch(table, first..first + within[within.len() - 1] + 1)?.take(&within)?;
            found.push(
                bucket,
                &Batch([vec![batch.0[1].slice(done, within.len())], values].concat()),
            )?;
            done += within.len();
        }
        Ok(())
    })?;
    let found = found.finish([Column::ids(&["row"]), table.schema()].concat())?;
    let sorted = sort_into_table(
        worker,
        folder,
        table.schema(),
        &Rows { like: &found, read: &|rows| read_batch(&found, rows) },
        &Order::by_id(),
    )?;
    worker.discard(&found)?;
    Ok(sorted)
}
