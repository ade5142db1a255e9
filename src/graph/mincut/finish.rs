//! The last word on the finest level: every partition gets some of each type, and all constraints
//! are met, also those that did not steer the levels.

use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::members::Members;
use super::repair::{give_nodes_of_each_type, rebalance};
use super::{Constraint, Partitioned, Settings, witnesses};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::Edges;

/// How often the limits on edges are raised, each time by twice as much.
const MOST_CONCESSIONS: u32 = 8;

/// `level` is the finest. It has weights for the first of the constraints, and gets the others.
pub fn finish(
    worker: &Worker,
    edges: &Edges,
    settings: &Settings,
    mut level: Level,
    mut assignment: IdLookup,
    levels: Vec<u64>,
) -> Result<Partitioned> {
    level.add_weights(worker, edges, &settings.constraints[level.width()..])?;
    let lists = Lists::on_disk(worker, &level);
    let mut members = Members::count(worker, edges, &assignment, settings.parts)?;
    give_nodes_of_each_type(worker, &lists, &mut assignment, &mut members)?;
    let mut loads = balance(worker, &lists, &mut assignment, &mut members, settings)?;
    if witnesses::give_edges_of_each_type(worker, edges, &mut assignment, &mut members)? {
        loads = balance(worker, &lists, &mut assignment, &mut members, settings)?;
    }
    let shortfalls = loads.shortfalls(settings, &level.heaviest);
    Ok(Partitioned { assignment, levels, shortfalls })
}

/// A node's edges move as one lump, so they may not fit where nodes do. The limits on edges then
/// give way until those on nodes hold, and are then met as far as moves that fit can.
fn balance(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    members: &mut Members,
    settings: &Settings,
) -> Result<Loads> {
    let heaviest = &lists.level.heaviest;
    let measure =
        |assignment: &IdLookup| Loads::measure(worker, lists.level, assignment, settings, heaviest);
    let is_on_edges = |at: usize| settings.constraints[at].counts_edges();
    let mut loads = measure(assignment)?;
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    if loads.is_balanced() || !settings.constraints.iter().any(Constraint::counts_edges) {
        return Ok(loads);
    }
    // The partitions with room for edges may be full of nodes. They take heavy nodes on loan, and
    // then give light ones back.
    loads.raise_limits(|at| !is_on_edges(at), 2);
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    loads = measure(assignment)?;
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    if loads.is_balanced() {
        return Ok(loads);
    }
    for concession in 0..MOST_CONCESSIONS {
        loads.raise_limits(is_on_edges, 1 << concession);
        rebalance(worker, lists, assignment, &mut loads, Some(members))?;
        if loads.is_balanced() {
            break;
        }
    }
    loads = measure(assignment)?;
    loads.may_overfill = false;
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    Ok(loads)
}
