//! Lowering the cut by moving single nodes, within the limits.
//!
//! Where a level is small enough for many sweeps, early ones also take moves that lose a little, as
//! in annealing. That shifts whole groups of nodes, which no single move can.

use super::committees::{self, Committee, Docket};
use super::level::Level;
use super::loads::{Loads, Shifts};
use super::ratings::tie_break;
use super::sweep;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::hooks::HOOKS;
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
    let bytes = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
    let _round = worker.budget.reserve(bytes, "a round of refinement")?;
    let affordable = HOT_EDGES.max(all_edges / 4) / (level.edges() + level.nodes);
    let most_hot = HOOKS.hot_sweeps.unwrap_or(MOST_HOT_SWEEPS);
    let hot = if affordable < 8 { 0 } else { affordable.min(most_hot) };
    worker.begin("refining", (hot + 2) * level.entries.rows / worker.comm.size() as u64, "edges");
    for sweep in 0..hot + MOST_GREEDY_SWEEPS {
        let heat = hot.saturating_sub(sweep) as f64 / hot.max(1) as f64 * FIRST_HEAT;
        let (draws, mut gained, mut cut) = (draws.branch(sweep), 0, 0);
        for blocks in sweep::rounds(level, draws) {
            let proposals =
                propose(worker, level, owners, loads, &blocks, (draws, heat), &mut cut)?;
            let mut outcome = Outcome { moves: Vec::new(), shifts: loads.no_shifts(), gained: 0 };
            for (committee, docket) in committees::convene(worker, proposals)? {
                outcome.commit(committee, &docket, WEIGHTS + level.width(), loads);
            }
            owners.set(worker, &outcome.moves)?;
            loads.settle(worker, outcome.shifts)?;
            gained += outcome.gained;
        }
        let cut = worker.comm.sum(cut)? / 2;
        let gained = worker.comm.all_reduce(gained, |a, b| a + b)?;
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

/// This rank's proposals, by committee. The nodes of a round go to the committees in turn.
fn propose(
    worker: &Worker,
    level: &Level,
    owners: &IdLookup,
    loads: &Loads,
    blocks: &[u64],
    (draws, heat): (Draws, f64),
    cut: &mut u64,
) -> Result<Vec<Vec<u64>>> {
    let among = committees::count(level.nodes);
    let mut own = vec![Vec::new(); among];
    let own_blocks = sweep::deal(worker, level, blocks);
    let earlier = own_blocks.first().map_or(0, |first| blocks.partition_point(|at| at < first));
    // Only the level's last block is short, and it is the last of its round.
    let mut position = earlier << level.block_bits;
    sweep::rate(worker, level, owners, own_blocks, |node, ratings| {
        position += 1;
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
            own[position % among].extend(
                [weight.wrapping_sub(stay), node.id, node.label, part].iter().chain(node.weights),
            );
        }
    })?;
    Ok(own)
}

/// What one rank's committees have decided in a round.
struct Outcome {
    moves: Vec<[u64; 2]>,
    shifts: Shifts,
    /// What the moves promised to gain.
    gained: i64,
}

impl Outcome {
    /// Takes the moves that still fit the committee's quota, the best first.
    fn commit(&mut self, committee: Committee, docket: &Docket, width: usize, loads: &Loads) {
        let mut quota = loads.quota(committee);
        // Each partition keeps a node.
        let spare = |part| committee.quota(loads.nodes(part).saturating_sub(1));
        let mut spare = Vec::from_iter((0..loads.parts as u64).map(spare));
        // They come in the order of their nodes, which the sort keeps among equals.
        let keyed = docket.proposals(width).map(|proposal| (-(proposal[GAIN] as i64), proposal));
        let mut proposals = Vec::from_iter(keyed);
        proposals.sort_by_key(|(loss, _)| *loss);
        for (loss, proposal) in proposals {
            let [from, to] = [proposal[FROM], proposal[TO]];
            let weights = &proposal[WEIGHTS..];
            if quota.has_room(to, weights) && spare[from as usize] >= weights[0] {
                quota.shift(weights, from, to);
                spare[from as usize] -= weights[0];
                spare[to as usize] += weights[0];
                self.shifts.add(weights, from, to);
                self.moves.push([proposal[NODE], to]);
                self.gained -= loss;
            }
        }
    }
}
