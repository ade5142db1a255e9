//! Meeting the constraints, at the least cost to the cut.
//!
//! A sweep finds the cheapest moves of the whole level, which are few enough for every rank to hold.
//! Where a large level needs far more, committees each make the cheapest among their own nodes.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::assignment::make_known_moves;
use super::candidates::{
    Candidate, OTHER_PARTS_TRIED, cheapest, cheapest_in, destination, most_candidates,
    price_of_relief,
};
use super::committees::{self, Committee};
use super::lists::Lists;
use super::loads::Loads;
use super::members::Members;
use super::ratings::Ratings;
use super::sweep::Node;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;

/// After so many passes whose moves bring no new low of the overload, nodes only go back and forth.
const MOST_FRUITLESS_PASSES: u32 = 6;

/// In one sweep, a committee moves at most one in this many of its nodes.
const NODES_A_MOVE: u64 = 32;
const MOST_COMMITTEE_SWEEPS: u64 = 256;

/// Moves nodes out of partitions that are over a limit, for as long as that helps. A *pass* is one
/// sweep for the cheapest moves, and any sweeps by committees after it. Every rank has the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Repair {
    next: Next,
    passes: u64,
    committee_sweeps: u64,
    /// The lowest overload so far.
    lowest: f64,
    fruitless_passes: u32,
    /// Whether the current pass has moved any node.
    has_moved: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Next {
    #[default]
    CheapestMoves,
    Committees,
    Nothing,
}

impl Repair {
    pub fn is_done(&self, loads: &Loads) -> bool {
        self.next == Next::Nothing || loads.is_balanced()
    }

    /// Makes the next sweep. Only the finest level has `members`. All ranks call it.
    pub fn sweep(
        &mut self,
        worker: &Worker,
        lists: &Lists,
        assignment: &mut IdLookup,
        loads: &mut Loads,
        members: Option<&mut Members>,
    ) -> Result<()> {
        let nodes = lists.level.nodes;
        let most = most_candidates(lists.level) as u64;
        // Coarse nodes may be too heavy to balance, so the finest level tries much longer.
        let most_passes = if members.is_some() { 64 + nodes / most } else { 4 };
        let moved;
        if self.next == Next::Committees {
            let sweep = self.committee_sweeps;
            moved =
                relieve_by_committees(worker, lists, assignment, loads, members.as_deref(), sweep)?;
            if let Some(members) = members {
                members.recount(worker, assignment)?;
            }
            self.committee_sweeps += 1;
        } else {
            if self.passes == 0 {
                self.lowest = loads.overload();
            }
            moved = make_cheapest_moves(worker, lists, assignment, loads, members, self.passes)?;
            self.has_moved = moved > 0;
        }
        if worker.comm.is_root() {
            tracing::debug!("{}: {nodes} nodes, a sweep of repair moves {moved}", worker.stage);
        }
        let has_tried_all_parts = loads.parts as u64 <= OTHER_PARTS_TRIED || self.passes > 16;
        // Many moves are a sign that many more are needed.
        let needs_committees = committees::is_large(nodes) && moved >= most / 8;
        if !self.has_moved && has_tried_all_parts {
            self.next = Next::Nothing;
        } else if needs_committees && self.committee_sweeps < MOST_COMMITTEE_SWEEPS {
            self.next = Next::Committees;
        } else {
            self.end_pass(loads.overload(), most_passes);
        }
        Ok(())
    }

    fn end_pass(&mut self, overload: f64, most_passes: u64) {
        if overload < self.lowest {
            self.lowest = overload;
            self.fruitless_passes = 0;
        } else if self.has_moved {
            self.fruitless_passes += 1;
        }
        self.passes += 1;
        let is_last = self.passes == most_passes || self.fruitless_passes == MOST_FRUITLESS_PASSES;
        self.next = if is_last { Next::Nothing } else { Next::CheapestMoves };
    }
}

/// Makes the cheapest moves of the whole level that help. Returns how many nodes moved.
fn make_cheapest_moves(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    loads: &mut Loads,
    mut members: Option<&mut Members>,
    pass: u64,
) -> Result<u64> {
    let level = lists.level;
    // Among very many nodes, cheap ones that can go nowhere would crowd out all others.
    let is_crowded = committees::is_large(level.nodes)
        || most_candidates(level) < committees::small_round() as usize / 4;
    let price = |node: Node, ratings: &Ratings| {
        let (cost, favourite) = price_of_relief(loads, level)(node, ratings)?;
        let is_stuck = is_crowded
            && destination(loads, node.id, node.label, favourite, node.weights, pass).is_none();
        if is_stuck { None } else { Some((cost, favourite)) }
    };
    let mut moves = Vec::new();
    for candidate in cheapest(worker, lists, assignment, price)? {
        let Candidate { node, from, .. } = candidate;
        let stays = members.as_ref().is_some_and(|members| members.must_stay(node, from));
        if !stays && let Some(to) = candidate.destination(loads, pass) {
            loads.shift(&candidate.weights, from, to);
            if let Some(members) = &mut members {
                members.shift(node, from, to);
            }
            moves.push([node, to]);
        }
    }
    make_known_moves(worker, assignment, &moves)?;
    Ok(moves.len() as u64)
}

/// Each committee takes blocks from all over the level, and its quota of each excess and of all
/// room. Returns how many nodes moved.
fn relieve_by_committees(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    loads: &mut Loads,
    members: Option<&Members>,
    sweep: u64,
) -> Result<u64> {
    let among =
        lists.level.nodes.div_ceil(committees::small_round()).min(lists.level.blocks()) as usize;
    let most = lists.level.nodes.div_ceil(among as u64 * NODES_A_MOVE) as usize;
    let mut shifts = loads.no_shifts();
    let mut moves = Vec::new();
    let own = worker.placement.buckets(among).map(|number| number as u64..lists.level.blocks());
    for blocks in worker.in_step(own)? {
        let committee = Committee { number: blocks.start as usize, among };
        let blocks = blocks.step_by(among);
        let mut quota = loads.quota(committee);
        let mut left = FxHashMap::<usize, u64>::default();
        let price = price_of_relief(&quota, lists.level);
        for candidate in cheapest_in(worker, lists, assignment, blocks, most, price)? {
            let Candidate { node, from, ref weights, .. } = candidate;
            let Some(to) = candidate.destination(&quota, sweep) else { continue };
            if let Some(members) = members {
                let group = members.group(node, from);
                let left = left.entry(group).or_default();
                if *left == committee.quota(members.spare(group)) || members.is_pinned(node) {
                    continue;
                }
                *left += 1;
            }
            quota.shift(weights, from, to);
            shifts.add(weights, from, to);
            moves.push([node, to]);
        }
    }
    loads.apply(worker, shifts)?;
    assignment.set(worker, &moves)?;
    worker.comm.sum(moves.len() as u64)
}

/// Makes one sweep that moves nodes to partitions which lack their type. The cheapest candidate can
/// always move, so every sweep helps.
pub fn give_lacking_nodes(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    members: &mut Members,
) -> Result<()> {
    let mut lacking = members.lacking();
    let candidates = cheapest(worker, lists, assignment, |node: Node, ratings: &Ratings| {
        let is_wanted = !lacking[members.type_of(node.id)].is_empty()
            && !members.must_stay(node.id, node.label);
        if is_wanted { Some((ratings.of(node.label) as f64, None)) } else { None }
    })?;
    let mut moves = Vec::new();
    for Candidate { node, from, .. } in candidates {
        if !members.must_stay(node, from)
            && let Some(to) = lacking[members.type_of(node)].pop()
        {
            members.shift(node, from, to);
            moves.push([node, to]);
        }
    }
    make_known_moves(worker, assignment, &moves)
}
