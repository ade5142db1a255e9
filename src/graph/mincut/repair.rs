//! Meeting the constraints, at the least cost to the cut.

use serde::{Deserialize, Serialize};

use super::Settings;
use super::level::Level;
use super::loads::Loads;
use super::ratings::{Ratings, tie_break};
use super::sweep::{self, Node, ROUND_NODES};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::table::starts;

const MOST_CANDIDATES: usize = ROUND_NODES as usize / 4;

/// How many partitions a node tries beyond those of its neighbours.
const STRANGERS_TRIED: u64 = 32;

#[derive(Serialize, Deserialize)]
struct Candidate {
    cost: f64,
    node: u64,
    from: u64,
    favourite: Option<u64>,
    weights: Vec<u64>,
}

/// The cheapest moves over all nodes. `rate` gives a node's cost and favourite partition.
fn cheapest(
    worker: &Worker,
    level: &Level,
    owners: &IdLookup,
    rate: impl Fn(Node, &Ratings) -> Option<(f64, Option<u64>)>,
) -> Result<Vec<Candidate>> {
    let keep_cheapest = |mut candidates: Vec<Candidate>| {
        // Equal costs are not taken in id order, which would drain one partition of a range first.
        candidates.sort_by(|a, b| {
            a.cost.total_cmp(&b.cost).then_with(|| tie_break(a.node, 0).cmp(&tie_break(b.node, 0)))
        });
        candidates.truncate(MOST_CANDIDATES);
        candidates
    };
    let (mut own, mut dearest) = (Vec::new(), f64::INFINITY);
    sweep::rate(worker, level, owners, &Vec::from_iter(0..level.blocks()), |node, ratings| {
        let Some((cost, favourite)) = rate(node, ratings).filter(|(cost, _)| *cost <= dearest)
        else {
            return;
        };
        own.push(Candidate {
            cost,
            node: node.id,
            from: node.label,
            favourite,
            weights: node.weights.to_vec(),
        });
        if own.len() == 2 * MOST_CANDIDATES {
            own = keep_cheapest(std::mem::take(&mut own));
            dearest = own[MOST_CANDIDATES - 1].cost;
        }
    })?;
    worker
        .comm
        .all_reduce(keep_cheapest(own), |a, b| keep_cheapest(a.into_iter().chain(b).collect()))
}

/// Moves nodes out of partitions that are over a limit, for as long as that helps.
pub fn rebalance(
    worker: &Worker,
    level: &Level,
    owners: &mut IdLookup,
    loads: &mut Loads,
    mut members: Option<&mut Members>,
) -> Result<()> {
    // Coarse nodes may be too heavy to balance. The finest level has the last word.
    let rounds = if members.is_some() { 64 + level.nodes / MOST_CANDIDATES as u64 } else { 4 };
    for round in 0..rounds {
        if loads.is_balanced() {
            break;
        }
        let candidates = cheapest(worker, level, owners, |node, ratings| {
            let relief =
                Some(loads.relief(node.label, node.weights)).filter(|relief| *relief > 0.0)?;
            let open = ratings
                .items()
                .iter()
                .filter(|(part, _)| *part != node.label && loads.has_room(*part, node.weights));
            let best = open.max_by_key(|(part, weight)| (*weight, *part));
            let loss =
                ratings.of(node.label) as f64 - best.map_or(0.0, |(_, weight)| *weight as f64);
            Some((
                if loss > 0.0 { loss / relief } else { loss * relief },
                best.map(|(part, _)| *part),
            ))
        })?;
        let mut moved = false;
        for Candidate { node, from, favourite, weights, .. } in candidates {
            if loads.relief(from, &weights) == 0.0
                || members.as_ref().is_some_and(|members| members.is_last(node, from))
            {
                continue;
            }
            let (parts, first) = (loads.parts as u64, tie_break(node, round) >> 32);
            let strangers = (0..parts.min(STRANGERS_TRIED))
                .map(|step| (first + step) % parts)
                .filter(|part| *part != from);
            // A move that overfills its target still helps if it evens the loads out: the target
            // can shed other nodes in the next round.
            let rated = strangers.map(|part| {
                (!loads.has_room(part, &weights), loads.strain(&weights, from, part), part)
            });
            let stranger = || {
                rated
                    .filter(|(full, strain, _)| !full || *strain < 0.0)
                    .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
            };
            let Some(to) = favourite
                .filter(|part| loads.has_room(*part, &weights))
                .or_else(|| Some(stranger()?.2))
            else {
                continue;
            };
            loads.shift(&weights, from, to);
            owners.update(node, |_| to);
            members.iter_mut().for_each(|members| members.shift(node, from, to));
            moved = true;
        }
        if !moved && (loads.parts as u64 <= STRANGERS_TRIED || round > 16) {
            break;
        }
    }
    Ok(())
}

/// How many nodes of each type each partition has. DGL's server needs one of each type with
/// features.
pub struct Members {
    firsts: Vec<u64>,
    parts: usize,
    counts: Vec<u64>,
}

impl Members {
    fn count(worker: &Worker, edges: &Edges, owners: &IdLookup, parts: usize) -> Result<Self> {
        let (types, firsts) =
            (edges.graph.nodes.len(), starts(edges.graph.nodes.values().copied()));
        let mut members = Self { firsts, parts, counts: vec![0; types * parts] };
        for rows in worker.in_step(worker.id_blocks(worker.share(edges.node_count())))? {
            for (node, part) in rows.clone().zip(owners.get(worker, &rows.collect::<Vec<_>>())?) {
                let at = members.type_of(node) * parts + part as usize;
                members.counts[at] += 1;
            }
        }
        Ok(Self { counts: worker.comm.sum_each(members.counts)?, ..members })
    }

    fn type_of(&self, node: u64) -> usize {
        self.firsts.partition_point(|first| *first <= node) - 1
    }

    fn has_enough(&self, node_type: usize) -> bool {
        self.firsts[node_type + 1] - self.firsts[node_type] >= self.parts as u64
    }

    fn is_last(&self, node: u64, part: u64) -> bool {
        let node_type = self.type_of(node);
        self.has_enough(node_type) && self.counts[node_type * self.parts + part as usize] == 1
    }

    fn shift(&mut self, node: u64, from: u64, to: u64) {
        let first = self.type_of(node) * self.parts;
        self.counts[first + from as usize] -= 1;
        self.counts[first + to as usize] += 1;
    }

    /// By type, the partitions that have none of it although there are enough.
    fn lacking(&self) -> Vec<Vec<u64>> {
        let lacking = |(node_type, counts): (usize, &[u64])| {
            (0..self.parts as u64)
                .filter(|&part| counts[part as usize] == 0 && self.has_enough(node_type))
                .collect()
        };
        self.counts.chunks(self.parts).enumerate().map(lacking).collect()
    }
}

/// Gives every partition a node of each type, meets the limits, and says which could not be met.
pub fn finish(
    worker: &Worker,
    edges: &Edges,
    level: &Level,
    owners: &mut IdLookup,
    loads: &mut Loads,
    settings: &Settings,
) -> Result<Vec<String>> {
    let mut members = Members::count(worker, edges, owners, settings.parts)?;
    let mut lacking = members.lacking();
    // The cheapest candidate can always move, so every round helps.
    while lacking.iter().any(|parts| !parts.is_empty()) {
        let candidates = cheapest(worker, level, owners, |node, ratings| {
            let wanted = !lacking[members.type_of(node.id)].is_empty()
                && !members.is_last(node.id, node.label);
            wanted.then(|| (ratings.of(node.label) as f64, None))
        })?;
        for Candidate { node, from, weights, .. } in candidates {
            if let Some(to) =
                lacking[members.type_of(node)].pop_if(|_| !members.is_last(node, from))
            {
                loads.shift(&weights, from, to);
                owners.update(node, |_| to);
                members.shift(node, from, to);
            }
        }
    }
    rebalance(worker, level, owners, loads, Some(&mut members))?;
    Ok(loads.shortfalls(&settings.constraints))
}
