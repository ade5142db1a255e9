//! Starting from the last assignment. New nodes join their neighbours. The graph is then coarsened within
//! its partitions, so that whole groups can move, and refined while nodes pay a toll for being away.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cluster::{Groups, Limits};
use super::coarsen::{Coarser, coarsen};
use super::finish::Draft;
use super::homes::{Homes, Toll};
use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::margins::Margins;
use super::prices::Prices;
use super::refine::Refiner;
use super::schedule::Schedule;
use super::settings::Settings;
use super::{assignment, committees, placing, sweep};
use crate::dataflow::{IdLookup, Rows, Worker, sum_by_id};
use crate::error::Result;
use crate::graph::snapshots::{Snapshot, Snapshots};
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids};

/// Each level starts with a toll of this share of an edge, which just stops the moves that gain nothing.
const FIRST_TOLL: f64 = 0.05;

/// A sweep that ends with too many nodes away multiplies the toll by one of these.
const HOT_RISE: f64 = 1.2;
const COLD_RISE: f64 = 2.0;

/// In the hottest sweep, this many times more nodes may be away than at the end. With many more, they
/// fill each other's homes and cannot go back.
const HOT_SLACK: f64 = 2.0;

/// Groups may use up this share of the moves. The rest is left for single nodes.
const GROUPS_SHARE: f64 = 0.8;

/// The sizes up to which the groups of the coarse levels grow.
const GROUP_SIZES: [u64; 4] = [4, 16, 64, 256];

/// What a refresh starts from.
pub struct Previous {
    /// The partition of every node, with the count of partitions for a new one.
    pub homes: Column,
    /// The share of the old nodes that may move for the cut's sake.
    pub most_moved: f64,
    /// Whether it is coarsened. That takes about as long as the rest.
    pub moves_groups: bool,
}

/// Everything beside the assignment that refining depends on. Every rank has the same.
#[derive(Serialize, Deserialize)]
struct State {
    /// The level that is being refined, where the finest is 0.
    depth: usize,
    first_cut: u64,
    loads: Loads,
    prices: Prices,
    schedule: Schedule,
    toll: Toll,
    /// Whether a first try has ended with too many nodes away.
    is_second_try: bool,
}

/// The partition that each coarse node's members have in `fine`. All ranks call it.
fn coarse_parts(worker: &Worker, coarser: &Coarser, fine: &Column, parts: u64) -> Result<Table> {
    let nodes = coarser.level.nodes;
    let read = |rows: Range<u64>| {
        let members = ids::narrow(read_ids(&coarser.mapping.columns[0], rows.clone())?, nodes);
        let ones = ids::narrow(rows.clone().map(|_| 1), 2);
        Ok(Batch(vec![members, ones, ids::narrow(read_ids(fine, rows)?, parts)]))
    };
    let like = Table::planned_ids(fine.rows(), &[("", nodes), ("", 2), ("", parts)]);
    let sums = sum_by_id(worker, &Rows { like: &like, read: &read }, nodes, u64::MAX)?;
    worker.compute_ids(&worker.scratch, (nodes, parts), |rows| {
        let counts = read_ids(&sums.columns[0], rows.clone())?.into_iter();
        Ok(counts.zip(read_ids(&sums.columns[1], rows)?).map(|(count, sum)| sum / count).collect())
    })
}

/// Ever coarser levels, each with the partitions of its nodes. No group is larger than `most_size`.
fn coarsen_within(
    worker: &Worker,
    (finest, placed): (&Level, &Table),
    settings: &Settings,
    most_size: u64,
    draws: Draws,
) -> Result<Vec<(Coarser, Table)>> {
    let count = settings.parts as u64;
    let mut levels: Vec<(Coarser, Table)> = Vec::new();
    for size in GROUP_SIZES.into_iter().take_while(|size| *size <= most_size) {
        let (fine, parts) =
            levels.last().map_or((finest, placed), |(last, parts)| (&last.level, parts));
        let groups = Some(Groups { of_nodes: &parts.columns[0], count });
        let limits = Limits { most_size: size, least_count: count };
        let made = worker.within(&format!("level {}", levels.len() + 1), || -> Result<_> {
            let coarser = coarsen(worker, fine, limits, groups, draws.branch(size))?;
            let parts = worker
                .step("parts", || coarse_parts(worker, &coarser, &parts.columns[0], count))?;
            Ok((coarser, parts))
        })?;
        levels.push(made);
    }
    Ok(levels)
}

/// An assignment near the last one. It may still be a little out of balance.
pub fn partition(
    worker: &Worker,
    finest: &Level,
    settings: &Settings,
    previous: &Previous,
) -> Result<Draft> {
    // Each night tries other groups.
    let draws = Draws::new(settings.seed, "warm start").branch(finest.entries.rows);
    let placed = worker.step("placed", || {
        placing::place(worker, finest, &previous.homes, settings.parts, draws)
    })?;
    let most_size =
        if previous.moves_groups { (previous.most_moved * finest.nodes as f64) as u64 } else { 0 };
    let coarse = coarsen_within(worker, (finest, &placed), settings, most_size, draws)?;
    let mut levels = vec![(finest, &previous.homes)];
    levels.extend(coarse.iter().map(|(coarser, parts)| (&coarser.level, &parts.columns[0])));
    let load = |level: &Level, parts: &Column| {
        assignment::load(worker, level, settings.parts, |rows| read_ids(parts, rows))
    };

    let first_toll = Toll(FIRST_TOLL * finest.mean_edge_weight());
    let start = |depth: usize, toll: Toll, is_second_try: bool| -> Result<(State, IdLookup)> {
        let (level, homes) = levels[depth];
        let assignment = load(level, if depth == 0 { &placed.columns[0] } else { homes })?;
        let first_cut = sweep::estimate_cut(worker, &Lists::on_disk(worker, level), &assignment)?;
        let state = State {
            depth,
            first_cut,
            loads: Loads::measure(worker, level, &assignment, settings, &finest.heaviest)?,
            prices: Prices::new(settings.parts, level.width(), first_cut),
            schedule: Schedule::for_warm_start(level, finest.entries.rows, first_cut),
            toll,
            is_second_try,
        };
        Ok((state, assignment))
    };

    let mut snapshots = Snapshots::new(worker, "warm start");
    let (mut state, mut assignment) = match snapshots.resume::<State>()? {
        Some(Snapshot { state, columns }) => {
            let assignment = load(levels[state.depth].0, &columns[0])?;
            (state, assignment)
        }
        None => start(coarse.len(), first_toll, false)?,
    };
    loop {
        let level_draws = draws.branch(!(state.depth as u64));
        let most_moved = previous.most_moved * if state.depth > 0 { GROUPS_SHARE } else { 1.0 };
        let are_too_many_away = state.refine(
            worker,
            levels[state.depth],
            most_moved,
            (&mut assignment, &mut snapshots),
            level_draws,
        )?;
        if state.depth > 0 {
            state.depth -= 1;
            let (fine, mapping) = (levels[state.depth].0, &coarse[state.depth].0.mapping);
            assignment = assignment::project(worker, assignment, mapping, fine)?;
            state.schedule = Schedule::for_warm_start(fine, finest.entries.rows, state.first_cut);
            state.toll = first_toll;
        } else if are_too_many_away && !state.is_second_try {
            // The toll is now so high that, from the start, only the balance moves a node.
            drop(assignment);
            (state, assignment) = start(0, state.toll, true)?;
        } else {
            let levels = levels.iter().map(|(level, _)| level.nodes).collect();
            return Ok(Draft { assignment, levels });
        }
    }
}

impl State {
    /// Does what is left of refining a level, whose nodes have these homes. It says whether too many
    /// nodes are away in the end.
    fn refine(
        &mut self,
        worker: &Worker,
        (level, homes): (&Level, &Column),
        most_moved: f64,
        (assignment, snapshots): (&mut IdLookup, &mut Snapshots),
        draws: Draws,
    ) -> Result<bool> {
        let mut lists = Lists::on_disk(worker, level);
        let homes = Homes::load(worker, &lists, homes, self.loads.parts)?;
        let are_too_many_away = |assignment: &IdLookup, heat: f64| -> Result<bool> {
            let [old, away] = homes.count(worker, level, assignment)?;
            Ok(away as f64 > most_moved * old as f64 * (1.0 + HOT_SLACK * heat))
        };
        let bytes = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
        let _round = worker.budget.reserve(bytes, "a round of refinement")?;
        let margins = Margins::new(worker, &lists)?;
        lists.hold(worker, 0)?;
        worker.begin("refining", 2 * level.entries.rows / worker.comm.size() as u64, "edges");
        while !self.schedule.is_done() {
            let mut refiner = Refiner {
                worker,
                lists: &lists,
                margins: margins.as_ref(),
                homes: Some((&homes, self.toll)),
                assignment,
                loads: &mut self.loads,
                prices: &mut self.prices,
            };
            let progress = refiner.sweep(&mut self.schedule, draws)?;
            if progress.has_ended {
                let heat = self.schedule.current_sweep(draws).heat;
                let are_too_many = are_too_many_away(assignment, heat)?;
                if are_too_many {
                    self.toll.0 *= if heat > 0.0 { HOT_RISE } else { COLD_RISE };
                }
                self.schedule.end_sweep(self.loads.is_balanced(), are_too_many);
            }
            if progress.is_commit_due {
                snapshots.commit(self, level.nodes, &[assignment])?;
            }
        }
        are_too_many_away(assignment, 0.0)
    }
}
