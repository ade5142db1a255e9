//! Finding the nodes that are cheapest to move, and where each should go.

use serde::{Deserialize, Serialize};

use super::committees;
use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::ratings::{Ratings, tie_break};
use super::sweep::{self, Node};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;

/// How many partitions a node tries beyond those of its neighbours.
pub const OTHER_PARTS_TRIED: u64 = 32;

/// The most moves that a sweep considers where the edges are not listed. A random assignment is
/// nearly balanced, so it needs few.
pub const FEW_CANDIDATES: usize = 512;

/// Nodes with very many weights get fewer candidates, which then take no more memory.
pub fn most_candidates(level: &Level) -> usize {
    let most = (committees::small_round() as usize / 4).div_ceil(level.width().div_ceil(32));
    if level.edges() == 0 { most.min(FEW_CANDIDATES) } else { most }
}

/// A node that may leave its partition.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    cost: f64,
    pub node: u64,
    pub from: u64,
    /// The partition with room to which it has the most edges.
    favourite: Option<u64>,
    pub weights: Vec<u64>,
}

/// Gives a node's cost of moving and its favourite partition, if it is a candidate.
pub trait Price: Fn(Node, &Ratings) -> Option<(f64, Option<u64>)> {}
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
pub fn cheapest_in(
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
        let Some((cost, favourite)) = price(node, ratings) else { return };
        if cost > dearest {
            return;
        }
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
pub fn cheapest(
    worker: &Worker,
    lists: &Lists,
    assignment: &IdLookup,
    price: impl Price,
) -> Result<Vec<Candidate>> {
    let most = most_candidates(lists.level);
    let own = cheapest_in(worker, lists, assignment, lists.own_blocks.clone(), most, price)?;
    worker.comm.all_reduce(own, |a, b| keep_cheapest(a.into_iter().chain(b).collect(), most))
}

/// Prices the nodes whose leaving would relieve their partition.
pub fn price_of_relief(loads: &Loads, level: &Level) -> impl Price {
    // With no cut to mind, the nodes that relieve most go first.
    let bonus = if level.edges() == 0 { 1.0 } else { 0.0 };
    move |node: Node, ratings: &Ratings| {
        let relief = loads.relief(node.label, node.weights);
        if relief == 0.0 {
            return None;
        }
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
pub fn destination(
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
    if favourite.is_some_and(|part| loads.has_room(part, weights)) {
        return favourite;
    }
    let parts = loads.parts as u64;
    let first = tie_break(node, round) >> 32;
    let others = (0..parts.min(OTHER_PARTS_TRIED))
        .map(|step| (first + step) % parts)
        .filter(|part| *part != from);
    // A move that overfills its target still helps if it evens the loads out: the target can shed
    // other nodes in the next round.
    let best = others
        .map(|part| (!loads.has_room(part, weights), loads.strain(weights, from, part), part))
        .filter(|(is_full, strain, _)| !is_full || loads.may_overfill && *strain < 0.0)
        .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.map(|(.., part)| part)
}

impl Candidate {
    pub fn destination(&self, loads: &Loads, round: u64) -> Option<u64> {
        destination(loads, self.node, self.from, self.favourite, &self.weights, round)
    }
}
