//! A multilevel partitioner whose edges need not fit in memory.
//!
//! It coarsens by size-constrained label propagation, lets METIS partition the coarsest graph, and
//! then projects back and anneals at each level.
//!
//! The result depends on the graph, the parameters and the seed alone. Nodes move in synchronous
//! rounds over fixed blocks: all decide on the same snapshot, and committees then take their
//! proposals in a fixed order.

mod cluster;
mod committees;
mod constraint;
mod contract;
mod finish;
mod initial;
mod level;
mod lists;
mod loads;
mod margins;
mod members;
pub mod metis_process;
mod prices;
mod ratings;
mod refine;
mod repair;
mod sweep;
mod witnesses;

use std::ops::Range;

use super::Edges;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::Table;
pub use constraint::Constraint;
use finish::finish;
use level::Level;
use lists::Lists;
use loads::Loads;
use margins::Margins;
use prices::Prices;
use refine::{Effort, Refiner};

/// So many constraints steer the levels. Each costs memory in every round, and METIS does badly with
/// many, so further ones are met by moves on the finest level alone.
const MOST_STEERING: usize = 16;

/// What an assignment starts from, before it is balanced.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// The levels, which cut few edges.
    Coarsening,
    /// Ranges of ids. The nodes whose moves cut the fewest edges move.
    Ranges,
    /// Chance. The cut does not matter.
    Chance,
}

pub struct Settings<'a> {
    pub parts: usize,
    /// How far above the mean a partition may be, as a share of it.
    pub tolerance: f64,
    /// The weightiest come first, and the first of all is the count of nodes.
    pub constraints: Vec<Constraint<'a>>,
    pub coarsest_nodes: u64,
    pub coarsest_edges: u64,
    pub seed: u64,
}

pub struct Partitioned {
    /// The partition of every node, with all types end to end.
    pub assignment: IdLookup,
    /// The nodes of each level, from the finest.
    pub levels: Vec<u64>,
    /// The constraints that could not be met, in words.
    pub shortfalls: Vec<String>,
}

impl Settings<'_> {
    /// METIS needs some nodes a partition to choose among. Given more, it does worse than annealing.
    fn coarsest_nodes(&self) -> u64 {
        const NODES_A_PART: u64 = 200;
        let parts = self.parts as u64;
        self.coarsest_nodes.min(NODES_A_PART * parts.max(5)).max(2 * parts)
    }

    fn steering(&self) -> &[Constraint<'_>] {
        &self.constraints[..self.constraints.len().min(MOST_STEERING)]
    }

    /// The most that one rank holds at once.
    pub fn least_bytes(&self, nodes: u64, edges: u64, ranks: usize, start: Start) -> u64 {
        // The loads, a committee's quota of them, and their shifts on the way to being summed.
        const BYTES_A_LOAD: u64 = 40;
        let width = self.steering().len();
        let all = self.constraints.len() as u64;
        let moves = match start {
            Start::Chance => 2 * repair::FEW_CANDIDATES as u64 * (96 + 8 * all.min(32)),
            _ => committees::round_bytes(nodes, width, ranks),
        };
        let block = 8 * all * nodes.min(level::LARGEST_BLOCK);
        let rounds = moves + block + BYTES_A_LOAD * self.parts as u64 * all;
        let refining = rounds + 2 * IdLookup::least_bytes(nodes, self.parts as u64, ranks);
        let clustering = rounds + 2 * IdLookup::least_bytes(nodes, nodes + 1, ranks);
        let metis =
            initial::bytes(nodes.min(self.coarsest_nodes()), edges.min(self.coarsest_edges), width);
        if start == Start::Coarsening { refining.max(clustering).max(metis) } else { refining }
    }

    /// The nodes to coarsen towards, and the most that a cluster of the next level may weigh; none
    /// if this level is the coarsest.
    fn next_step(&self, level: &Level, all_nodes: u64) -> Option<(u64, u64)> {
        const CLUSTERS_A_PART: u64 = 32;
        let few = CLUSTERS_A_PART * self.parts as u64;
        // With few nodes left, too many edges are thinned out instead.
        let too_dense = level.edges() > self.coarsest_edges && level.nodes > 4 * few;
        let wanted = if too_dense { few.min(self.coarsest_nodes()) } else { self.coarsest_nodes() };
        // Small steps give better cuts, but a dense graph sheds edges only in large ones.
        let step =
            if too_dense { (2 * level.edges() / level.nodes).saturating_pow(3).max(8) } else { 4 };
        let limit = all_nodes
            .div_ceil(level.nodes)
            .saturating_mul(step)
            .min((2 * all_nodes).div_ceil(wanted));
        (level.nodes > wanted).then_some((wanted, limit))
    }
}

/// A level, and for each of its nodes the one that stands for it in the next.
struct Finer {
    level: Level,
    mapping: Table,
}

pub fn partition(worker: &Worker, edges: &Edges, settings: &Settings) -> Result<Partitioned> {
    let draws = Draws::new(settings.seed, "mincut");
    let finest = Level::of_graph(worker, edges, settings.steering())?;
    let heaviest = finest.heaviest.clone();
    let all_entries = finest.entries.rows;
    let (mut finer, mut level) = coarsen(worker, finest, settings, draws)?;
    let levels = finer.iter().map(|finer| finer.level.nodes).chain([level.nodes]).collect();

    let coarsest = initial::partition(worker, &level, settings)?;
    let mut assignment = load_assignment(worker, &level, settings, |rows| {
        Ok(coarsest[rows.start as usize..rows.end as usize].to_vec())
    })?;
    let mut loads = Loads::measure(worker, &level, &assignment, settings, &heaviest)?;
    let cut = measure_cut(worker, &level, &assignment)?;
    let mut prices = Prices::new(settings.parts, level.width(), cut);
    loop {
        let bytes = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
        let round = worker.budget.reserve(bytes, "a round of refinement")?;
        let mut lists = Lists::on_disk(worker, &level);
        let margins = Margins::new(worker, &lists)?;
        lists.hold(worker, 0)?;
        let refiner = Refiner {
            worker,
            lists: &lists,
            margins,
            assignment: &mut assignment,
            loads: &mut loads,
            prices: &mut prices,
        };
        let effort = Effort::for_level(&level, all_entries, cut);
        refiner.refine(effort, draws.branch(!(finer.len() as u64)))?;
        drop(round);
        let Some(Finer { level: fine, mapping }) = finer.pop() else {
            drop(lists);
            return finish(worker, edges, settings, level, assignment, levels);
        };
        repair::rebalance(worker, &lists, &mut assignment, &mut loads, None)?;
        drop(lists);
        let coarse_nodes = |rows| read_ids(&mapping.columns[0], rows);
        let projected = assignment.translate(worker, &worker.scratch, &mapping, coarse_nodes)?;
        drop(assignment);
        assignment =
            load_assignment(worker, &fine, settings, |rows| read_ids(&projected.columns[0], rows))?;
        [&projected, &mapping].into_iter().try_for_each(|table| worker.discard(table))?;
        std::mem::replace(&mut level, fine).discard(worker)?;
    }
}

/// The finer levels, from the finest, and the coarsest.
fn coarsen(
    worker: &Worker,
    mut level: Level,
    settings: &Settings,
    draws: Draws,
) -> Result<(Vec<Finer>, Level)> {
    let all_nodes = level.nodes;
    let mut finer = Vec::new();
    let mut slack = 1u64;
    while let Some((wanted, limit)) = settings.next_step(&level, all_nodes) {
        let limit = limit.saturating_mul(slack).min(all_nodes);
        let draws = draws.branch(finer.len() as u64);
        let mut lists = Lists::on_disk(worker, &level);
        let clusters = cluster::find(worker, &mut lists, limit, wanted / 2, draws)?;
        let (coarse, mapping) = contract::contract(worker, lists, clusters)?;
        if worker.comm.is_root() {
            tracing::debug!(
                "{}: clusters of up to {limit} leave {} nodes and {} edges",
                worker.stage,
                coarse.nodes,
                coarse.edges()
            );
        }
        if coarse.nodes > level.nodes - level.nodes / 16 - 1 {
            slack = slack.saturating_mul(2);
        }
        finer.push(Finer { level: std::mem::replace(&mut level, coarse), mapping });
    }
    Ok((finer, level))
}

/// The weight of the edges that cross.
fn measure_cut(worker: &Worker, level: &Level, assignment: &IdLookup) -> Result<u64> {
    let lists = Lists::on_disk(worker, level);
    let mut crossing = 0;
    sweep::rate(
        worker,
        &lists,
        assignment,
        lists.own_blocks.clone(),
        sweep::everyone,
        |node, ties| {
            crossing += ties.items().map(|(_, tie)| tie).sum::<u64>() - ties.of(node.label);
        },
    )?;
    Ok(worker.comm.sum(crossing)? / 2)
}

/// Moves as few nodes of an assignment as it takes to meet the constraints.
pub fn balance(
    worker: &Worker,
    edges: &Edges,
    settings: &Settings,
    start: Start,
    parts_of: impl FnMut(Range<u64>) -> Result<Vec<u64>>,
) -> Result<Partitioned> {
    let level = match start {
        Start::Chance => Level::of_nodes(worker, edges, settings.steering())?,
        _ => Level::of_graph(worker, edges, settings.steering())?,
    };
    let assignment = load_assignment(worker, &level, settings, parts_of)?;
    let levels = vec![level.nodes];
    finish(worker, edges, settings, level, assignment, levels)
}

fn load_assignment(
    worker: &Worker,
    level: &Level,
    settings: &Settings,
    source: impl FnMut(Range<u64>) -> Result<Vec<u64>>,
) -> Result<IdLookup> {
    let spare = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
    IdLookup::load(
        worker,
        "the table of partitions",
        (level.nodes, settings.parts as u64),
        spare,
        source,
    )
}
