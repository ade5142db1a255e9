//! Starting from the last assignment. New nodes join their neighbours, and the finest level is refined
//! while old nodes pay a toll for being away from home.

use serde::{Deserialize, Serialize};

use super::finish::Draft;
use super::homes::{Homes, Toll};
use super::level::Level;
use super::lists::{Block, Lists};
use super::loads::Loads;
use super::margins::Margins;
use super::prices::Prices;
use super::ratings::tie_break;
use super::refine::Refiner;
use super::schedule::Schedule;
use super::settings::Settings;
use super::snapshots::{Snapshot, Snapshots};
use super::{assignment, committees, sweep};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::{read_below, read_ids};
use crate::table::{Column, Table};

/// It is enough to end all ties in favour of staying.
const FIRST_TOLL: f64 = 0.5;

/// A new node that is farther than this from the old ones is placed at random.
const MOST_PLACING_SWEEPS: u64 = 4;

/// What a refresh starts from.
pub struct Previous {
    /// The partition of every node, with the count of partitions for a new one.
    pub homes: Column,
    /// The share of the old nodes that may move for the cut's sake.
    pub most_moved: f64,
}

/// Everything beside the assignment that refining depends on. Every rank has the same.
#[derive(Serialize, Deserialize)]
struct State {
    loads: Loads,
    prices: Prices,
    schedule: Schedule,
    toll: Toll,
}

/// Gives the new nodes that have placed neighbours the partition of most of those. Returns how many
/// were placed, and how many are left.
fn placing_sweep(
    worker: &Worker,
    lists: &Lists,
    homes: &Homes,
    labels: &mut IdLookup,
    draws: Draws,
) -> Result<[u64; 2]> {
    let unplaced = labels.bound() - 1;
    let (mut placed, mut left) = (0, 0);
    for blocks in sweep::rounds(lists, 1, draws) {
        let pick = |block: &Block, picked: &mut Vec<usize>| {
            let is_new = |(_, node): &(usize, u64)| homes.of(*node).is_none();
            picked.extend(block.nodes.clone().enumerate().filter(is_new).map(|(at, _)| at));
        };
        let mut moves = Vec::new();
        sweep::rate(worker, lists, labels, blocks, pick, |node, ratings| {
            let salt = draws.bits(node.id);
            let others = ratings.items().filter(|(part, _)| *part != unplaced);
            match others.max_by_key(|&(part, tie)| (tie, tie_break(part, salt))) {
                _ if node.label != unplaced => {}
                Some((part, _)) => moves.push([node.id, part]),
                None => left += u64::from(node.degree > 0),
            }
        })?;
        placed += moves.len() as u64;
        worker.comm.barrier()?;
        labels.set(worker, &moves)?;
        worker.comm.barrier()?;
    }
    let sums = worker.comm.sum_each(vec![placed, left])?;
    Ok([sums[0], sums[1]])
}

/// The last assignment with a partition for each new node. All ranks call it.
fn place(
    worker: &Worker,
    lists: &Lists,
    (homes, all): (&Homes, &Column),
    parts: usize,
    draws: Draws,
) -> Result<IdLookup> {
    let level = lists.level;
    let unplaced = parts as u64;
    let mut labels =
        assignment::load(worker, level, parts + 1, |rows| read_below(all, rows, unplaced + 1))?;
    for number in 0..MOST_PLACING_SWEEPS {
        let [placed, left] =
            placing_sweep(worker, lists, homes, &mut labels, draws.branch(number))?;
        if placed == 0 || left == 0 {
            break;
        }
    }
    let like = Table::planned_ids(level.nodes, &[("", unplaced + 1)]);
    let placed = labels.translate(worker, &worker.scratch, &like, |nodes| Ok(nodes.collect()))?;
    drop(labels);
    let assignment = assignment::load(worker, level, parts, |nodes| {
        let found = read_ids(&placed.columns[0], nodes.clone())?.into_iter().zip(nodes);
        let or_drawn =
            |(part, node)| if part == unplaced { draws.below(node, unplaced) } else { part };
        Ok(found.map(or_drawn).collect())
    })?;
    worker.discard(&placed)?;
    Ok(assignment)
}

/// An assignment near the last one. It may still be a little out of balance.
pub fn partition(
    worker: &Worker,
    level: &Level,
    settings: &Settings,
    previous: &Previous,
) -> Result<Draft> {
    let draws = Draws::new(settings.seed, "warm start");
    let mut lists = Lists::on_disk(worker, level);
    let homes = Homes::load(worker, &lists, &previous.homes, settings.parts)?;
    let mut snapshots = Snapshots::new(worker, "warm start");
    let (mut state, mut assignment) = match snapshots.resume::<State>()? {
        Some(Snapshot { state, columns }) => {
            let parts_of = |rows| read_ids(&columns[0], rows);
            (state, assignment::load(worker, level, settings.parts, parts_of)?)
        }
        None => {
            let assignment =
                place(worker, &lists, (&homes, &previous.homes), settings.parts, draws)?;
            let loads = Loads::measure(worker, level, &assignment, settings, &level.heaviest)?;
            let cut = sweep::estimate_cut(worker, &lists, &assignment)?;
            let prices = Prices::new(settings.parts, level.width(), cut);
            let schedule = Schedule::for_warm_start(level, cut);
            (State { loads, prices, schedule, toll: Toll(tune("T", FIRST_TOLL)) }, assignment)
        }
    };

    let bytes = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
    let _round = worker.budget.reserve(bytes, "a round of refinement")?;
    let margins = Margins::new(worker, &lists)?;
    lists.hold(worker, 0)?;
    worker.begin("refining", 2 * level.entries.rows / worker.comm.size() as u64, "edges");
    while !state.schedule.is_done() {
        let mut refiner = Refiner {
            worker,
            lists: &lists,
            margins: margins.as_ref(),
            homes: Some((&homes, state.toll)),
            assignment: &mut assignment,
            loads: &mut state.loads,
            prices: &mut state.prices,
        };
        let progress = refiner.sweep(&mut state.schedule, draws)?;
        if progress.has_ended {
            let [old, away] = homes.count(worker, &assignment)?;
            // While it is hot, more nodes may try other partitions.
            let heat = state.schedule.current_sweep(draws).heat;
            let are_too_many =
                away as f64 > previous.most_moved * old as f64 * (1.0 + tune("H", 8.0) * heat);
            if worker.comm.is_root() {
                tracing::debug!("away {away} of {old}, toll {}, heat {heat}", state.toll.0);
            }
            if are_too_many {
                state.toll.0 *= tune("G", 2.0);
            }
            state.schedule.end_sweep(state.loads.is_balanced(), are_too_many);
        }
        if progress.is_commit_due {
            snapshots.commit(&state, level.nodes, &[&assignment])?;
        }
    }
    Ok(Draft { assignment, levels: vec![level.nodes] })
}

pub fn tune(name: &str, usual: f64) -> f64 {
    std::env::var(format!("TUNE_{name}")).map_or(usual, |value| value.parse().unwrap())
}
