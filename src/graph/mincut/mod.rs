//! A multilevel graph partitioner whose edges need not fit in memory.
//!
//! It coarsens by size-constrained label propagation, until a level fits in one rank's memory. It
//! searches for that level's best assignment, projects it back, and refines it on each level by
//! simulated annealing. A small graph is searched as it is.
//!
//! The result depends on the graph, the parameters and the seed alone. Nodes move in synchronous
//! rounds over fixed blocks: all decide on the same labels, and committees then take their
//! proposals in a fixed order. So the state between two rounds is the same for any ranks, and any
//! later run can go on from a snapshot of it.
//!
//! These words are used throughout:
//!
//! | Word | Meaning |
//! |---|---|
//! | Level | One graph of the hierarchy. The finest is the input |
//! | Entry | One neighbour in a node's adjacency list |
//! | Label | A node's cluster while coarsening, and its partition afterwards |
//! | Sweep | One visit to all nodes of a level |
//! | Round | The part of a sweep whose nodes decide at once |
//! | Committee | The serial step, on one rank, that accepts or rejects some of a round's moves |
//! | Home | The partition that a node had in the last output |
//! | Load | How much a partition has of something that is balanced |

mod assignment;
mod candidates;
mod cluster;
mod coarsen;
mod committees;
mod constraint;
mod contract;
mod finest;
mod finish;
mod homes;
mod level;
mod level_builder;
mod lists;
mod loads;
mod margins;
mod members;
mod mirrors;
mod multilevel;
mod placing;
mod prices;
mod ratings;
mod refine;
mod repair;
mod schedule;
mod search;
mod settings;
mod sweep;
mod warm_start;
mod witnesses;

use std::ops::Range;

use super::Edges;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::table::Column;
pub use constraint::Constraint;
pub use finish::Partitioned;
use finish::{Draft, finish};
pub use settings::{EdgeWeights, Settings, Start};
pub use warm_start::Previous;

/// Finds an assignment that cuts few edges and meets the constraints. All ranks call it.
pub fn partition(worker: &Worker, edges: &Edges, settings: &Settings) -> Result<Partitioned> {
    let level =
        finest::with_edges(worker, edges, settings.edge_weights.as_ref(), settings.steering())?;
    finish(worker, edges, settings, level, |level| multilevel::partition(worker, level, settings))
}

/// Likewise, where few nodes leave the partitions that they had. All ranks call it.
pub fn refresh(
    worker: &Worker,
    edges: &Edges,
    settings: &Settings,
    previous: &Previous,
) -> Result<Partitioned> {
    let level =
        finest::with_edges(worker, edges, settings.edge_weights.as_ref(), settings.steering())?;
    finish(worker, edges, settings, level, |level| {
        warm_start::partition(worker, level, settings, previous)
    })
}

/// Moves as few nodes of an assignment as it takes to meet the constraints. All ranks call it.
pub fn balance(
    worker: &Worker,
    edges: &Edges,
    settings: &Settings,
    start: Start,
    parts_of: impl FnMut(Range<u64>) -> Result<Vec<u64>>,
) -> Result<Partitioned> {
    let level = match start {
        Start::Random => finest::without_edges(worker, edges, settings.steering())?,
        _ => {
            finest::with_edges(worker, edges, settings.edge_weights.as_ref(), settings.steering())?
        }
    };
    finish(worker, edges, settings, level, |level| {
        let assignment = assignment::load(worker, level, settings.parts, parts_of)?;
        Ok(Draft { assignment, levels: vec![level.nodes] })
    })
}

/// Each node's degree, and all nodes' neighbours end to end, in scratch. Directions and loops are left
/// out. All ranks call it.
pub fn list_neighbours(worker: &Worker, edges: &Edges) -> Result<(Column, Column)> {
    let mut level = finest::with_all_edges(worker, edges)?;
    Ok((level.degrees, level.entries.columns.remove(0)))
}

/// The least memory that each of `ranks` ranks needs for a graph of this size.
pub fn least_bytes(settings: &Settings, nodes: u64, edges: u64, ranks: usize, start: Start) -> u64 {
    // The loads, a committee's quota of them, and their shifts on the way to being summed.
    const BYTES_A_LOAD: u64 = 40;
    let width = settings.steering().len();
    let all = settings.constraints.len() as u64;
    let moves = match start {
        Start::Random => 2 * candidates::FEW_CANDIDATES as u64 * (96 + 8 * all.min(32)),
        _ => committees::round_bytes(nodes, width, ranks),
    };
    let block = 8 * all * nodes.min(level::LARGEST_BLOCK);
    let rounds = moves + block + BYTES_A_LOAD * settings.parts as u64 * all;
    let refining = rounds + 2 * IdLookup::least_bytes(nodes, settings.parts as u64, ranks);
    let clustering = rounds + 2 * IdLookup::least_bytes(nodes, nodes + 1, ranks);
    let coarsest_nodes = nodes.min(settings.most_searched_nodes());
    let search = search::bytes(coarsest_nodes, edges.min(settings.coarsest_edges), width);
    match start {
        Start::Multilevel => refining.max(clustering).max(search),
        Start::Previous => refining.max(clustering) + homes::Homes::bytes(nodes, ranks),
        Start::Ranges | Start::Random => refining,
    }
}
