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
    let mut loads = Loads::measure(worker, lists.level, assignment, settings, heaviest)?;
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    if loads.is_balanced() || !settings.constraints.iter().any(Constraint::counts_edges) {
        return Ok(loads);
    }
    for concession in 0..MOST_CONCESSIONS {
        loads.raise_limits_on_edges(&settings.constraints, 1 << concession);
        rebalance(worker, lists, assignment, &mut loads, Some(members))?;
        if loads.is_balanced() {
            break;
        }
    }
    let mut loads = Loads::measure(worker, lists.level, assignment, settings, heaviest)?;
    loads.may_overfill = false;
    rebalance(worker, lists, assignment, &mut loads, Some(members))?;
    Ok(loads)
}
