//! Routing into a table that is cut into partitions.
//!
//! As a rule the runs are the table's shards, so each row is written once. But every rank lists
//! all shards. Where runs would be many or small, they go to scratch first, and are then merged.

use std::ops::Range;

use super::route::RangeRouting;
use super::runs::{Keyed, RunWriter, routing_bytes};
use super::unit_writer::{TableWriter, UnitWriter};
use super::wide::Folding;
use super::worker::Worker;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::{Folder, read_batch};
use crate::table::{Table, length, runs_a_part, share, starts};

const MERGED_RUNS: &str = "merged runs";

/// Takes a range of the input with its rows. The ranges ascend, but for empty ones.
pub type PushRange<'p> = &'p mut dyn FnMut(Range<u64>, &Keyed) -> Result<()>;

/// Routes the rows that `keyed` gives for each range of those of `like`, into a table with the
/// columns of `like`. It is a resumable operation.
pub fn route_to_table(
    worker: &Worker,
    folder: &Folder,
    phase: &str,
    like: &Table,
    parts: usize,
    keyed: impl Fn(Range<u64>) -> Result<Keyed>,
) -> Result<Table> {
    route_share_to_table(worker, folder, like, parts, |share, push| {
        push_blocks(worker, phase, like, share, push, keyed)
    })
}

/// Like `route_to_table`, for rows that are read from `table`, however wide it is.
pub fn route_rows(
    worker: &Worker,
    folder: &Folder,
    phase: &str,
    table: &Table,
    parts: usize,
    keyed: impl Fn(Range<u64>) -> Result<Keyed>,
) -> Result<Table> {
    let Some(folding) = Folding::of_table(table)? else {
        return route_to_table(worker, folder, phase, table, parts, keyed);
    };
    let route_and_unfold = || {
        let like = Table::new(table.rows, folding.schema(table));
        let folded = route_share_to_table(worker, &worker.scratch, &like, parts, |share, push| {
            push_blocks(worker, phase, table, share, push, |rows| {
                let Keyed { batch, parts } = keyed(rows)?;
                Ok(Keyed { batch: folding.fold(batch)?, parts })
            })
        })?;
        Ok((folding.unfold_table(worker, folder, &folded, table.schema())?, folded))
    };
    worker.operation("wide route", || worker.step_discarding("routed", route_and_unfold))
}

fn push_blocks(
    worker: &Worker,
    phase: &str,
    like: &Table,
    share: Vec<Range<u64>>,
    push: PushRange,
    keyed: impl Fn(Range<u64>) -> Result<Keyed>,
) -> Result<()> {
    worker.begin_rows(phase, &share);
    for rows in worker.blocks_of_ranges(like, share) {
        worker.advance(length(&rows))?;
        push(rows.clone(), &keyed(rows)?)?;
    }
    Ok(())
}

/// Like `route_to_table`, for a caller that cuts the blocks itself. `feed` gets this rank's ranges,
/// and pushes each in one or more blocks. All ranks call `feed`, or none does.
pub fn route_share_to_table(
    worker: &Worker,
    folder: &Folder,
    like: &Table,
    parts: usize,
    feed: impl FnOnce(Vec<Range<u64>>, PushRange) -> Result<()>,
) -> Result<Table> {
    let ranks = worker.comm.size();
    let runs = if HOOKS.sharded { 1 } else { runs_a_part(like.rows, parts, ranks) };
    let _index = worker.budget.reserve_some(routing_bytes(parts, like.columns.len()));
    worker.operation("route to table", || {
        if runs == ranks && !worker.was_chosen(MERGED_RUNS)? {
            return route_directly(worker, folder, like, parts, feed);
        }
        let route = |runs| route_and_merge(worker, folder, like, parts, runs, feed);
        worker.with_choice(MERGED_RUNS, || Ok(runs), route)
    })
}

fn route_directly(
    worker: &Worker,
    folder: &Folder,
    like: &Table,
    parts: usize,
    feed: impl FnOnce(Vec<Range<u64>>, PushRange) -> Result<()>,
) -> Result<Table> {
    const MOST_UNITS: usize = 32;
    let ranks = worker.comm.size();
    let most_units = runs_a_part(like.rows, parts, MOST_UNITS * ranks) / ranks;
    let runs = RunWriter::new(worker, folder, parts, like.rows);
    let mut routing =
        UnitWriter::new(worker.units("runs", like.rows)?, runs).at_most(most_units as u64);
    if !routing.is_complete() {
        feed(routing.share(), &mut |rows, keyed| routing.write(rows, |runs| runs.push(keyed)))?;
    }
    let units = routing.into_units()?.finish()?;
    let mut runs = Vec::from_iter(units.into_iter().flat_map(|unit| unit.value.by_part));
    runs.sort_by_key(|(part, _)| *part);
    let mut table = Table::new(0, like.schema());
    let mut sizes = vec![0; parts];
    for (part, run) in runs {
        sizes[part] += run.rows;
        run.append_to(&mut table);
    }
    Ok(Table { cuts: Some(starts(sizes)), ..table })
}

/// Cuts the input into `groups` even shares. Each group's runs of a partition are merged into one.
fn route_and_merge(
    worker: &Worker,
    folder: &Folder,
    like: &Table,
    parts: usize,
    groups: usize,
    feed: impl FnOnce(Vec<Range<u64>>, PushRange) -> Result<()>,
) -> Result<Table> {
    let group_ends = Vec::from_iter((0..groups).map(|group| share(like.rows, group, groups).end));
    let group_of = |row: u64| group_ends.partition_point(|end| *end <= row);
    let mut merged = TableWriter::begin(worker, folder, (parts * groups) as u64)?;
    let mut scratch = None;
    if !merged.is_complete() {
        let mut routing = RangeRouting::begin(worker, parts, like, like.rows)?;
        let mut own = Vec::new();
        for mut range in routing.share() {
            while !range.is_empty() {
                let end = range.end.min(group_ends[group_of(range.start)]);
                own.push(std::mem::replace(&mut range.start, end)..end);
            }
        }
        feed(own, &mut |rows, keyed| {
            if !rows.is_empty() && group_ends.binary_search(&rows.start).is_ok() {
                routing.end_unit()?;
            }
            routing.write(rows, |runs| runs.push(keyed))
        })?;
        let takers = merged.takers_in_turn();
        let routed = routing.deliver_as(&takers, |part, start| part * groups + group_of(start))?;
        for bucket in takers.own() {
            merged.write_bucket(bucket, |output| {
                let Some(runs) = routed.buckets.get(&bucket) else { return Ok(()) };
                output.expect(runs.rows);
                for rows in worker.blocks(runs, 0..runs.rows) {
                    worker.comm.check()?;
                    output.push(&read_batch(runs, rows)?)?;
                }
                Ok(())
            })?;
            // A unit must lie within one partition.
            merged.end_unit()?;
        }
        scratch = Some(routed);
    }
    let mut table = Table::new(0, like.schema());
    let mut sizes = vec![0; parts];
    for unit in merged.into_units()?.finish()? {
        sizes[unit.range.start as usize / groups] += unit.value.rows;
        unit.value.append_to(&mut table);
    }
    if let Some(routed) = scratch {
        routed.discard(worker)?;
    }
    Ok(Table { cuts: Some(starts(sizes)), ..table })
}
