//! Lowering the cut by moving single nodes, within the limits.
//!
//! Where a level is small enough for many sweeps, early ones also take moves that lose a little, as
//! in annealing. That shifts whole groups of nodes, which no single move can.

use super::level::Level;
use super::loads::Loads;
use super::ratings::tie_break;
use super::sweep;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;

const MOST_GREEDY_SWEEPS: u64 = 6;
const MOST_HOT_SWEEPS: u64 = 64;

/// In the first sweep, losing this share of an edge is accepted half the time.
const FIRST_HEAT: f64 = 0.3;

/// The edges that the hot sweeps of a level may visit, or else a quarter of the input's.
const HOT_EDGES: u64 = 8_000_000;

/// A proposal is these, then the node's weights.
const GAIN: usize = 0;
const NODE: usize = 1;
const FROM: usize = 2;
const TO: usize = 3;
const WEIGHTS: usize = 4;

pub fn refine(
    worker: &Worker,
    level: &Level,
    owners: &mut IdLookup,
    loads: &mut Loads,
    all_edges: u64,
    draws: Draws,
) -> Result<()> {
    let _round = worker
        .budget
        .reserve(sweep::round_bytes(level.nodes, level.width()), "a round of refinement")?;
    let affordable = HOT_EDGES.max(all_edges / 4) / (level.edges() + level.nodes);
    let hot = if affordable < 8 { 0 } else { affordable.min(MOST_HOT_SWEEPS) };
    worker.begin("refining", (hot + 2) * level.entries.rows / worker.comm.size() as u64, "edges");
    for sweep in 0..hot + MOST_GREEDY_SWEEPS {
        let heat = hot.saturating_sub(sweep) as f64 / hot.max(1) as f64 * FIRST_HEAT;
        let (draws, mut gained, mut cut) = (draws.branch(sweep), 0, 0);
        for blocks in sweep::rounds(level, draws) {
            let proposals =
                propose(worker, level, owners, loads, &blocks, (draws, heat), &mut cut)?;
            gained += commit(&proposals, WEIGHTS + level.width(), owners, loads);
        }
        let cut = worker.comm.sum(cut)? / 2;
        if worker.comm.is_root() {
            tracing::debug!(
                "{}: {} nodes, sweep {sweep}: a cut of about {cut}",
                worker.stage,
                level.nodes
            );
        }
        if cut == 0 || sweep >= hot && gained <= (cut / 1000) as i64 {
            break;
        }
    }
    Ok(())
}

fn propose(
    worker: &Worker,
    level: &Level,
    owners: &IdLookup,
    loads: &Loads,
    blocks: &[u64],
    (draws, heat): (Draws, f64),
    cut: &mut u64,
) -> Result<Vec<u64>> {
    let mut own = Vec::new();
    sweep::rate(worker, level, owners, blocks, |node, ratings| {
        let (stay, all) =
            (ratings.of(node.label), ratings.items().iter().map(|item| item.1).sum::<u64>());
        *cut += all - stay;
        if all == stay {
            return;
        }
        // Each further step of loss is taken half as often. The unit is the node's mean edge.
        let salt = draws.bits(node.id);
        let noise = f64::from(salt.leading_zeros()) + f64::from(salt as u16) / 65536.0;
        let tolerated = (heat * noise * all as f64 / node.degree as f64) as u64;
        let open = ratings.items().iter().filter(|(part, weight)| {
            *part != node.label && weight + tolerated >= stay && loads.has_room(*part, node.weights)
        });
        if let Some(&(part, weight)) =
            open.max_by_key(|(part, weight)| (*weight, tie_break(*part, salt)))
        {
            own.extend(
                [weight.wrapping_sub(stay), node.id, node.label, part].iter().chain(node.weights),
            );
        }
    })?;
    worker.comm.all_concat_plain(own)
}

/// Makes the moves that still fit, the best first, and returns what they promised to gain.
fn commit(proposals: &[u64], width: usize, owners: &mut IdLookup, loads: &mut Loads) -> i64 {
    let (mut proposals, mut gained): (Vec<_>, _) = (proposals.chunks(width).collect(), 0);
    proposals.sort_unstable_by_key(|proposal| (-(proposal[GAIN] as i64), proposal[NODE]));
    for proposal in proposals {
        let weights = &proposal[WEIGHTS..];
        if loads.has_room(proposal[TO], weights) && loads.nodes(proposal[FROM]) > weights[0] {
            loads.shift(weights, proposal[FROM], proposal[TO]);
            owners.update(proposal[NODE], |_| proposal[TO]);
            gained += proposal[GAIN] as i64;
        }
    }
    gained
}
