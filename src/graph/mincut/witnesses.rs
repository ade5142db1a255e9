//! Giving every partition an edge of each type, which DGL's server needs of a type with features.
//!
//! A *witness* is a node through which a partition owns such an edge. It is pinned there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::assignment::make_known_moves;
use super::members::Members;
use super::ratings::tie_break;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::{EdgeType, Edges};
use crate::table::steps;

/// As a rule, so many of a type's first edges have a witness for every partition.
const FIRST_EDGES_A_PART: u64 = 1 << 13;

/// How far the edge types have been given their witnesses. Every rank has the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Covering {
    turns: usize,
    /// The most nodes that moved in one turn; `None` while no turn has found enough witnesses.
    moved: Option<usize>,
}

impl Covering {
    /// Each type has a turn. Where no type is enough alone, all together have a last one, which may
    /// still leave no partition without edges.
    pub fn is_done(&self, edges: &Edges) -> bool {
        let types = edges.types.len();
        let has_joint_turn = self.moved.is_none() && types > 1;
        self.turns >= types + usize::from(has_joint_turn)
    }

    pub fn has_moved_nodes(&self) -> bool {
        self.moved.is_some_and(|moved| moved > 0)
    }

    /// Takes the next turn. The types with the fewest edges choose first. All ranks call it.
    pub fn cover_next(
        &mut self,
        worker: &Worker,
        edges: &Edges,
        assignment: &mut IdLookup,
        members: &mut Members,
    ) -> Result<()> {
        let mut types = Vec::from_iter(&edges.types);
        types.sort_by_key(|edge_type| edge_type.rows);
        if self.turns < types.len() {
            types = vec![types[self.turns]];
        }
        self.moved = self.moved.max(cover(worker, &types, assignment, members)?);
        self.turns += 1;
        Ok(())
    }
}

/// Pins a destination of these types in every partition, and returns how many had to move there.
/// Returns `None`, and changes nothing, if there are too few.
fn cover(
    worker: &Worker,
    types: &[&EdgeType],
    assignment: &mut IdLookup,
    members: &mut Members,
) -> Result<Option<usize>> {
    let parts = assignment.bound() as usize;
    if types.iter().map(|edge_type| edge_type.rows).sum::<u64>() < parts as u64 {
        return Ok(None);
    }
    // Nodes that are pinned already come first. The hash keeps the choice off the hubs, which the
    // balance needs to move.
    let order = |node: u64| (!members.is_pinned(node), tie_break(node, 0), node);
    const NONE: (bool, u64, u64) = (true, u64::MAX, u64::MAX);
    let among_first = |most_edges: u64| -> Result<Vec<u64>> {
        let mut witnesses = vec![NONE; parts];
        each_destination(worker, types, most_edges, assignment, |node, part| {
            witnesses[part as usize] = witnesses[part as usize].min(order(node));
        })?;
        let witnesses = worker.comm.all_reduce(witnesses, |ours, theirs| {
            ours.into_iter().zip(theirs).map(|(a, b)| a.min(b)).collect()
        })?;
        Ok(witnesses.into_iter().map(|(.., node)| node).collect())
    };
    let mut witnesses = among_first(FIRST_EDGES_A_PART * parts as u64)?;
    if witnesses.contains(&NONE.2) {
        witnesses = among_first(u64::MAX)?;
    }
    let lacking = Vec::from_iter((0..parts).filter(|&part| witnesses[part] == NONE.2));

    let mut spare = BTreeSet::new();
    let keep_first = |spare: &mut BTreeSet<_>| {
        while spare.len() > lacking.len() {
            spare.pop_last();
        }
    };
    if !lacking.is_empty() {
        each_destination(worker, types, u64::MAX, assignment, |node, part| {
            // The witness stays behind, so the partition keeps the node's type and an edge.
            let witness = witnesses[part as usize];
            let is_like_witness = members.type_of(node) == members.type_of(witness);
            let type_is_rare = !members.has_enough(members.type_of(node));
            if node != witness && !members.is_pinned(node) && (is_like_witness || type_is_rare) {
                spare.insert((tie_break(node, 0), node, part));
                keep_first(&mut spare);
            }
        })?;
        spare = worker.comm.all_reduce(spare, |mut ours, theirs| {
            ours.extend(theirs);
            keep_first(&mut ours);
            ours
        })?;
        if spare.len() < lacking.len() {
            return Ok(None);
        }
    }
    let mut moves = Vec::new();
    for (&to, (_, node, from)) in lacking.iter().zip(spare) {
        members.shift(node, from, to as u64);
        moves.push([node, to as u64]);
        witnesses[to] = node;
    }
    members.pin(witnesses);
    make_known_moves(worker, assignment, &moves)?;
    Ok(Some(moves.len()))
}

/// Visits the destination, with its partition, of this rank's share of each type's first edges.
fn each_destination(
    worker: &Worker,
    types: &[&EdgeType],
    most_edges: u64,
    assignment: &IdLookup,
    mut visit: impl FnMut(u64, u64),
) -> Result<()> {
    let asking = assignment.asking(worker);
    for edge_type in types {
        for rows in steps(worker.share(edge_type.rows.min(most_edges)), asking.most_rows) {
            worker.comm.check()?;
            let nodes = edge_type.ends[1].read(rows)?;
            for (&node, part) in nodes.iter().zip(asking.get(&nodes)?) {
                visit(node, part);
            }
        }
    }
    asking.finish()
}
