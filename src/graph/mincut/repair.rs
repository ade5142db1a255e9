//! Meeting the constraints, at the least cost to the cut.
//!
//! A sweep finds the cheapest moves of the whole level, which are few enough for every rank to hold.
//! Where a large level needs far more, committees each make the cheapest among their own nodes.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::committees::{self, Committee};
use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::members::Members;
use super::ratings::{Ratings, tie_break};
use super::sweep::{self, Node};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;

/// How many partitions a node tries beyond those of its neighbours.
const STRANGERS_TRIED: u64 = 32;

/// After so many sweeps whose moves bring no new low of the overload, nodes only go back and forth.
const MOST_FRUITLESS_SWEEPS: u32 = 6;

/// In one sweep, a committee moves at most one in this many of its nodes.
const NODES_A_MOVE: u64 = 32;
const MOST_COMMITTEE_SWEEPS: u64 = 256;

/// The most moves that a sweep considers where the edges are not listed. A random assignment is
/// nearly balanced, so it needs few.
pub const FEW_CANDIDATES: usize = 512;

/// Nodes with very many weights get fewer candidates, which then take no more memory.
fn most_candidates(level: &Level) -> usize {
    let most = (committees::small_round() as usize / 4).div_ceil(level.width().div_ceil(32));
    if level.edges() == 0 { most.min(FEW_CANDIDATES) } else { most }
}

#[derive(Serialize, Deserialize)]
struct Candidate {
    cost: f64,
    node: u64,
    from: u64,
    favourite: Option<u64>,
    weights: Vec<u64>,
}

/// A node's cost of moving and its favourite partition, if it is a candidate.
trait Price: Fn(Node, &Ratings) -> Option<(f64, Option<u64>)> {}
impl<T: Fn(Node, &Ratings) -> Option<(f64, Option<u64>)>> Price for T {}

fn keep_cheapest(mut candidates: Vec<Candidate>, most: usize) -> Vec<Candidate> {
    // Equal costs are not taken in id order, which would drain one partition of a range first.
    candidates.sort_by(|a, b| {
        a.cost.total_cmp(&b.cost).then_with(|| tie_break(a.node, 0).cmp(&tie_break(b.node, 0)))
    });
    candidates.truncate(most);
    candidates
}

/// The cheapest moves in this rank's `blocks`.
fn cheapest_in(
    worker: &Worker,
    lists: &Lists,
    assignment: &IdLookup,
    blocks: impl IntoIterator<Item = u64>,
    most: usize,
    price: impl Price,
) -> Result<Vec<Candidate>> {
    let mut own = Vec::new();
    let mut dearest = f64::INFINITY;
    sweep::rate(worker, lists, assignment, blocks, sweep::everyone, |node, ratings| {
        let Some((cost, favourite)) = price(node, ratings).filter(|(cost, _)| *cost <= dearest)
        else {
            return;
        };
        let weights = node.weights.to_vec();
        own.push(Candidate { cost, node: node.id, from: node.label, favourite, weights });
        if own.len() == 2 * most {
            own = keep_cheapest(std::mem::take(&mut own), most);
            dearest = own[most - 1].cost;
        }
    })?;
    Ok(keep_cheapest(own, most))
}

/// The cheapest moves over all nodes.
fn cheapest(
    worker: &Worker,
    lists: &Lists,
    assignment: &IdLookup,
    price: impl Price,
) -> Result<Vec<Candidate>> {
    let most = most_candidates(lists.level);
    let own = cheapest_in(worker, lists, assignment, lists.own_blocks.clone(), most, price)?;
    worker.comm.all_reduce(own, |a, b| keep_cheapest(a.into_iter().chain(b).collect(), most))
}

/// Makes moves that all ranks know of.
pub fn make_known_moves(
    worker: &Worker,
    assignment: &mut IdLookup,
    moves: &[[u64; 2]],
) -> Result<()> {
    let own = worker.share(moves.len() as u64);
    assignment.set(worker, &moves[own.start as usize..own.end as usize])?;
    worker.comm.barrier()
}

/// Prices the nodes whose leaving would relieve their partition.
fn price_of_relief(loads: &Loads, level: &Level) -> impl Price {
    // With no cut to mind, the nodes that relieve most go first.
    let bonus = if level.edges() == 0 { 1.0 } else { 0.0 };
    move |node: Node, ratings: &Ratings| {
        let relief = Some(loads.relief(node.label, node.weights)).filter(|relief| *relief > 0.0)?;
        let open = ratings
            .items()
            .filter(|(part, _)| *part != node.label && loads.has_room(*part, node.weights));
        let best = open.max_by_key(|(part, weight)| (*weight, *part));
        let loss = ratings.of(node.label) as f64 - best.map_or(0.0, |(_, weight)| weight as f64);
        let cost = if loss > 0.0 { loss / relief } else { (loss - bonus) * relief };
        Some((cost, best.map(|(part, _)| part)))
    }
}

/// Where a node should go, if its move helps.
fn destination(
    loads: &Loads,
    node: u64,
    from: u64,
    favourite: Option<u64>,
    weights: &[u64],
    round: u64,
) -> Option<u64> {
    if loads.relief(from, weights) == 0.0 {
        return None;
    }
    let parts = loads.parts as u64;
    let first = tie_break(node, round) >> 32;
    let strangers = (0..parts.min(STRANGERS_TRIED))
        .map(|step| (first + step) % parts)
        .filter(|part| *part != from);
    // A move that overfills its target still helps if it evens the loads out: the target can shed
    // other nodes in the next round.
    let rated = strangers
        .map(|part| (!loads.has_room(part, weights), loads.strain(weights, from, part), part));
    let stranger = || {
        rated
            .filter(|(full, strain, _)| !full || loads.may_overfill && *strain < 0.0)
            .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
    };
    favourite.filter(|part| loads.has_room(*part, weights)).or_else(|| Some(stranger()?.2))
}

impl Candidate {
    fn destination(&self, loads: &Loads, round: u64) -> Option<u64> {
        destination(loads, self.node, self.from, self.favourite, &self.weights, round)
    }
}

/// Moves nodes out of partitions that are over a limit, for as long as that helps.
pub fn rebalance(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    loads: &mut Loads,
    mut members: Option<&mut Members>,
) -> Result<()> {
    let most = most_candidates(lists.level);
    // Coarse nodes may be too heavy to balance. The finest level has the last word.
    let rounds = if members.is_some() { 64 + lists.level.nodes / most as u64 } else { 4 };
    let is_large = committees::is_large(lists.level.nodes);
    let is_crowded = is_large || most < committees::small_round() as usize / 4;
    let mut committee_sweeps = 0..MOST_COMMITTEE_SWEEPS;
    let mut lowest = loads.overload();
    let mut fruitless = 0;
    for round in 0..rounds {
        if loads.is_balanced() {
            break;
        }
        // Among very many nodes, cheap ones that can go nowhere would crowd out all others.
        let price = |node: Node, ratings: &Ratings| {
            price_of_relief(loads, lists.level)(node, ratings).filter(|&(_, favourite)| {
                let to = || destination(loads, node.id, node.label, favourite, node.weights, round);
                !is_crowded || to().is_some()
            })
        };
        let candidates = cheapest(worker, lists, assignment, price)?;
        let mut moves = Vec::new();
        for candidate in candidates {
            let Candidate { node, from, .. } = candidate;
            let stays = members.as_ref().is_some_and(|members| members.must_stay(node, from));
            if !stays && let Some(to) = candidate.destination(loads, round) {
                loads.shift(&candidate.weights, from, to);
                members.iter_mut().for_each(|members| members.shift(node, from, to));
                moves.push([node, to]);
            }
        }
        make_known_moves(worker, assignment, &moves)?;
        log_moves(worker, lists, moves.len() as u64);
        if moves.is_empty() && (loads.parts as u64 <= STRANGERS_TRIED || round > 16) {
            break;
        }
        // Many moves are a sign that many more are needed.
        let mut moved = moves.len() as u64;
        while is_large
            && moved >= most as u64 / 8
            && !loads.is_balanced()
            && let Some(sweep) = committee_sweeps.next()
        {
            moved =
                relieve_by_committees(worker, lists, assignment, loads, members.as_deref(), sweep)?;
            members.iter_mut().try_for_each(|members| members.recount(worker, assignment))?;
            log_moves(worker, lists, moved);
        }
        if loads.overload() < lowest {
            (lowest, fruitless) = (loads.overload(), 0);
        } else if !moves.is_empty() {
            fruitless += 1;
        }
        if fruitless == MOST_FRUITLESS_SWEEPS {
            break;
        }
    }
    Ok(())
}

fn log_moves(worker: &Worker, lists: &Lists, moved: u64) {
    if worker.comm.is_root() {
        tracing::debug!(
            "{}: {} nodes, a sweep of repair moves {moved}",
            worker.stage,
            lists.level.nodes
        );
    }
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
        for candidate in cheapest_in(
            worker,
            lists,
            assignment,
            blocks,
            most,
            price_of_relief(&quota, lists.level),
        )? {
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
    loads.settle(worker, shifts)?;
    assignment.set(worker, &moves)?;
    worker.comm.sum(moves.len() as u64)
}

/// Gives every partition a node of each type that has enough.
pub fn give_nodes_of_each_type(
    worker: &Worker,
    lists: &Lists,
    assignment: &mut IdLookup,
    members: &mut Members,
) -> Result<()> {
    let mut lacking = members.lacking();
    // The cheapest candidate can always move, so every round helps.
    while lacking.iter().any(|parts| !parts.is_empty()) {
        let candidates = cheapest(worker, lists, assignment, |node: Node, ratings: &Ratings| {
            let wanted = !lacking[members.type_of(node.id)].is_empty()
                && !members.must_stay(node.id, node.label);
            wanted.then(|| (ratings.of(node.label) as f64, None))
        })?;
        let mut moves = Vec::new();
        for Candidate { node, from, .. } in candidates {
            if let Some(to) =
                lacking[members.type_of(node)].pop_if(|_| !members.must_stay(node, from))
            {
                members.shift(node, from, to);
                moves.push([node, to]);
            }
        }
        make_known_moves(worker, assignment, &moves)?;
    }
    Ok(())
}
