//! The sample sort for rows that can only be scanned, such as those of users' Parquet files. Their
//! keys are in a checkpoint, from which the sample is drawn.

use super::ascending::ascends;
use super::buckets::buckets_for;
use super::order::Order;
use super::route::RangeRouting;
use super::runs::Keyed;
use super::scan::Scan;
use super::sort::route_and_sort;
use super::sorter::Sorter;
use super::splitters::{Rows, Splitters, sample_count};
use super::takers::Takers;
use super::unit_writer::{TableOutput, TableWriter};
use super::wide::Folding;
use super::worker::Worker;
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table};

/// Sorts rows into a table, stably, by their first column. `key` has the same values: 64-bit
/// integers without nulls. `finish` makes the table's columns of each sorted batch. It is a resumable
/// operation.
pub fn sort_scan(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    (key, rows): (&Column, &dyn Scan),
    finish: impl Fn(Batch) -> Result<Batch>,
) -> Result<Table> {
    if ascends(worker, key, 0)? {
        let mut table = TableWriter::begin(worker, folder, rows.positions())?;
        table.write_scan("copying", rows, |output, _, batch| output.push(&finish(batch)?))?;
        return table.finish(schema);
    }
    let order = Order::by_id();
    let folding = Folding::of(&Batch(rows.no_rows()?.0.split_off(1)))?;
    let choose = || {
        let keys = Table::new(key.rows(), vec![key.clone()]);
        let keys = Rows { like: &keys, read: &|rows| read_batch(&keys, rows) };
        let buckets = buckets_for(worker, rows.like());
        Splitters::sample(worker, &keys, &order, buckets, sample_count(key.rows(), buckets))
    };
    let sorter = || match &folding {
        Some(folding) => Sorter::new(worker, order.clone()).emitting(folding.batch_bytes(worker)),
        None => Sorter::new(worker, order.clone()),
    };
    let write = |mut batch: Batch, output: &mut TableOutput| {
        if let Some(folding) = &folding {
            let folded = batch.0.split_off(1);
            batch.0.extend(folding.unfold(&folded)?.0);
        }
        output.push(&finish(batch)?)
    };
    worker.operation("sort", || {
        worker.with_choice("splitters", choose, |splitters| {
            let route = |takers: &Takers| {
                route(worker, rows, &splitters, folding.as_ref())?.deliver(takers)
            };
            route_and_sort(worker, folder, schema, splitters.buckets, route, sorter, write)
        })
    })
}

fn route<'w>(
    worker: &'w Worker,
    rows: &dyn Scan,
    splitters: &Splitters,
    folding: Option<&Folding>,
) -> Result<RangeRouting<'w>> {
    let order = Order::by_id();
    let bounds = splitters.keys();
    let mut routing =
        RangeRouting::begin(worker, splitters.buckets, rows.like(), rows.positions())?;
    let own = rows.ranges(worker, routing.missing());
    worker.begin_rows("spreading rows", &own);
    // A reader's batch would give each bucket a slice too short to be worth its cost.
    let worthwhile = 2 * worker.budget.batch();
    for range in own {
        routing.write(range.clone(), |runs| {
            let mut push = |held: Vec<Batch>| {
                let mut batch = Batch::concat(&held)?;
                drop(held);
                if let Some(folding) = folding {
                    let others = Batch(batch.0.split_off(1));
                    batch.0.extend(folding.fold(others)?.0);
                }
                runs.push(&Keyed { parts: order.keys(&batch)?.buckets(&bounds), batch })
            };
            let mut held = Vec::new();
            let mut bytes = 0;
            rows.scan_range(worker, range, &mut |_, batch| {
                bytes += batch.bytes();
                held.push(batch);
                if bytes >= worthwhile {
                    bytes = 0;
                    push(std::mem::take(&mut held))?;
                }
                Ok(())
            })?;
            if held.is_empty() { Ok(()) } else { push(held) }
        })?;
    }
    Ok(routing)
}
