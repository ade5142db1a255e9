//! Rows without a key are known by their time, and by their place among the rows of that time.

use std::ops::Range;

use super::matching::{Matches, ending_with};
use super::outline::Nodes;
use crate::dataflow::{
    Counter, Order, Rows, Worker, ascends, count_below, gather, read_integers, sort_into_table,
};
use crate::stages::prelude::*;
use crate::store::{read, read_below};
use crate::table::ids;

/// The earlier nodes' times and input ids, in that order.
fn by_time(worker: &Worker, nodes: &Nodes, times: &Column) -> Result<Table> {
    let count = nodes.count;
    if nodes.members.is_none() && ascends(worker, times, 0)? {
        let mut table =
            worker.compute_ids(&worker.scratch, (count, count), |rows| Ok(rows.collect()))?;
        table.columns.insert(0, times.clone());
        return Ok(table);
    }
    let pairs = |rows: Range<u64>| {
        let input_ids = match &nodes.members {
            Some(members) => read_below(&members.columns[0], rows.clone(), count)?,
            None => rows.clone().collect(),
        };
        Ok(Batch(vec![read(times, rows)?, ids::narrow(input_ids, count)]))
    };
    let like = Table::planned_ids(count, &[("time", u64::MAX), ("id", count)]);
    let rows = Rows { like: &like, read: &pairs };
    sort_into_table(worker, &worker.scratch, like.schema(), &rows, &Order::by_first(2))
}

/// Finds rows with these ascending `times` among earlier nodes. It is a resumable operation.
pub fn match_times(
    worker: &Worker,
    times: &Column,
    (nodes, earlier_times): (&Nodes, &Column),
) -> Result<Matches> {
    let earlier = by_time(worker, nodes, earlier_times)?;
    let none = earlier.rows;
    let places = worker.compute_ids(&worker.scratch, (times.rows(), none + 1), |rows| {
        let own = read_integers(times, rows.clone())?;
        let Some(&first) = own.first() else { return Ok(Vec::new()) };
        let mut counter = Counter::new(worker, &earlier.columns[0], first)?;
        // The block may begin within a run of equal times.
        let mut passed = rows.start - count_below(times, first)?;
        let mut places = Vec::with_capacity(own.len());
        for run in own.chunk_by(|a, b| a == b) {
            let start = counter.count_below(run[0])? + std::mem::take(&mut passed);
            let end = run[0].checked_add(1).map_or(Ok(none), |next| counter.count_below(next))?;
            places.extend((start..).take(run.len()).map(|at| if at < end { at } else { none }));
        }
        Ok(places)
    })?;
    let input_ids = ending_with(worker, &Table::new(none, earlier.columns[1..].to_vec()), none)?;
    let mut found = gather(worker, &worker.scratch, &places.columns[0], &input_ids)?;
    Ok(Matches::of_rows(found.columns.remove(0), none))
}
