//! Lowering the cut by moving single nodes.
//!
//! Early sweeps anneal: they also take moves that lose a little, which shifts whole groups of nodes
//! as no single move can. Meanwhile partitions may overshoot their limits, at a price. The last
//! sweeps take only moves that lose nothing and fit.

use super::committees::{self, Committee, Docket};
use super::level::Level;
use super::lists::{Block, ENTRIES_A_NODE, Lists};
use super::loads::{Loads, Shifts};
use super::margins::Margins;
use super::prices::Prices;
use super::ratings::{Ratings, tie_break};
use super::sweep::{self, Node};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::random::{Draws, scale};

/// The loss that the first sweep takes half the time, in edges of the level's mean weight. The last
/// hot sweep takes half of that.
const FIRST_UNIT: f64 = 0.3;

/// How many leeways a partition may overshoot in the first sweep.
const FIRST_OVERSHOOT: f64 = 4.0;

/// With fewer rounds in a sweep, too many neighbours would move at once, against each other.
const LEAST_ROUNDS: u64 = 8;

/// More cold sweeps follow only while a partition is over its limit.
const USUAL_COLD_SWEEPS: u64 = 6;
const MOST_COLD_SWEEPS: u64 = 12;

/// Each further unit of loss is taken half as often, up to this many.
const MOST_UNITS: f64 = 8.0;

/// A proposal is these, then the node's weights.
const GAIN: usize = 0;
const NODE: usize = 1;
const FROM: usize = 2;
const TO: usize = 3;
const WEIGHTS: usize = 4;

pub struct Refiner<'a> {
    pub worker: &'a Worker<'a>,
    pub lists: &'a Lists<'a>,
    pub margins: Option<Margins>,
    pub assignment: &'a mut IdLookup,
    pub loads: &'a mut Loads,
    pub prices: &'a mut Prices,
}

/// How long a level anneals. It cools as the nodes that want to move use up some work, so a level
/// on which few do gets many sweeps, which are cheap there.
pub struct Effort {
    /// In those nodes' entries.
    work: u64,
    least_sweeps: u64,
    most_sweeps: u64,
    /// A cold sweep that gains no more than this is the last.
    negligible_gain: u64,
}

impl Effort {
    /// Only the finest level has the true edges, so most work is spent there.
    pub fn for_level(level: &Level, all_entries: u64, first_cut: u64) -> Self {
        const LEAST_WORK: u64 = 500_000;
        let (work, least_sweeps, most_sweeps) = match level.has_edge_weights() {
            true => (all_entries / 32, 4, 24),
            false => (all_entries, 6, 48),
        };
        Self {
            work: if first_cut == 0 { 0 } else { work.max(LEAST_WORK) },
            least_sweeps,
            most_sweeps: HOOKS.hot_sweeps.unwrap_or(most_sweeps),
            negligible_gain: first_cut / 1000,
        }
    }

    /// What a sweep uses up.
    fn charge(&self, work: u64) -> u64 {
        work.min(self.work.div_ceil(self.least_sweeps)).max(self.work.div_ceil(self.most_sweeps))
    }
}

#[derive(Clone, Copy)]
struct Sweep {
    draws: Draws,
    /// From 1 down to 0.
    heat: f64,
    /// The loss that is taken half the time.
    unit: f64,
}

impl Sweep {
    #[inline]
    fn tolerated_loss(&self, salt: u64) -> f64 {
        let units = f64::from(salt.leading_zeros()) + f64::from(salt as u16) / 65536.0;
        self.unit * units.min(MOST_UNITS)
    }
}

/// Of one sweep.
#[derive(Default)]
struct Tally {
    /// What the moves promised to gain.
    gained: i64,
    /// The entries of the nodes that wanted to move.
    work: u64,
}

impl Refiner<'_> {
    pub fn refine(mut self, effort: Effort, draws: Draws) -> Result<()> {
        let level = self.lists.level;
        let mean_edge = level.edge_weight as f64 / level.entries.rows.max(1) as f64;
        let entries = 4 * level.entries.rows / self.worker.comm.size() as u64;
        self.worker.begin("refining", entries, "edges");
        let mut spent = 0;
        while spent < effort.work {
            let heat = 1.0 - spent as f64 / effort.work as f64;
            let unit = (1.0 + heat) / 2.0 * FIRST_UNIT * mean_edge;
            let tally = self.sweep(Sweep { draws: draws.branch(spent), heat, unit })?;
            spent += effort.charge(tally.work);
        }
        for cold in 1..=MOST_COLD_SWEEPS {
            let tally = self.sweep(Sweep { draws: draws.branch(!cold), heat: 0.0, unit: 0.0 })?;
            let is_spent =
                tally.gained <= effort.negligible_gain as i64 || cold >= USUAL_COLD_SWEEPS;
            if is_spent && (self.loads.is_balanced() || tally.work == 0) {
                break;
            }
        }
        Ok(())
    }

    fn sweep(&mut self, sweep: Sweep) -> Result<Tally> {
        let worker = self.worker;
        let width = WEIGHTS + self.lists.level.width();
        let mut tally = Tally::default();
        self.loads.allow_overshoot(sweep.heat * FIRST_OVERSHOOT);
        for blocks in sweep::rounds(self.lists, LEAST_ROUNDS, sweep.draws) {
            self.prices.adjust(self.loads, sweep.heat == 0.0);
            let Proposals { by_committee, nodes, parts } =
                self.propose(blocks, sweep, &mut tally)?;
            let mut outcome = Outcome { moves: Vec::new(), shifts: self.loads.no_shifts() };
            for (committee, docket) in committees::convene(worker, by_committee)? {
                tally.gained += outcome.commit(committee, &docket, width, self.loads);
            }
            self.assignment.set(worker, &outcome.moves)?;
            self.loads.settle(worker, outcome.shifts)?;
            if let Some(margins) = &self.margins {
                let now = self.assignment.get(worker, &nodes)?;
                let moved = (0..nodes.len()).filter(|&at| now[at] != parts[at]);
                margins.stir(worker, self.lists, &Vec::from_iter(moved.map(|at| nodes[at])))?;
            }
        }
        let sums = worker.comm.sum_each(vec![tally.gained as u64, tally.work])?;
        Ok(Tally { gained: sums[0] as i64, work: sums[1] })
    }

    fn propose(&self, blocks: Vec<u64>, sweep: Sweep, tally: &mut Tally) -> Result<Proposals> {
        let among = committees::count(self.lists.level.nodes);
        let mut own = Proposals { by_committee: vec![Vec::new(); among], ..Proposals::default() };
        let highest = self.prices.highest();
        let pick = |block: &Block, picked: &mut Vec<usize>| {
            self.pick_movable(block, sweep, &highest, picked);
        };
        sweep::rate(self.worker, self.lists, self.assignment, blocks, pick, |node, ratings| {
            let salt = sweep.draws.bits(node.id);
            let Some((part, gain)) = self.best_move(node, ratings, salt, sweep) else { return };
            if self.is_crowded(node, &own.nodes) {
                return;
            }
            tally.work += node.degree + ENTRIES_A_NODE;
            let proposals = &mut own.by_committee[scale(tie_break(salt, 0), among as u64) as usize];
            proposals.extend([gain as u64, node.id, node.label, part]);
            proposals.extend(node.weights);
            own.nodes.push(node.id);
            own.parts.push(node.label);
        })?;
        Ok(own)
    }

    /// Whether more of its neighbours are among its block's `movers`, which ascend, than a round has
    /// by chance. Where ids have locality, those would keep moving against each other.
    fn is_crowded(&self, node: Node, movers: &[u64]) -> bool {
        let block_bits = self.lists.level.block_bits;
        let before = node.id >> block_bits << block_bits..node.id;
        if !movers.last().is_some_and(|last| before.contains(last)) {
            return false;
        }
        let moves = |other: &&u64| before.contains(other) && movers.binary_search(other).is_ok();
        let moving = node.neighbours.into_iter().flatten().filter(moves).count();
        moving as u64 * LEAST_ROUNDS > node.degree
    }

    /// Leaves out nodes for which `best_move` would find none.
    fn pick_movable(&self, block: &Block, sweep: Sweep, highest: &[f64], picked: &mut Vec<usize>) {
        let Some(margins) = &self.margins else { return sweep::everyone(block, picked) };
        let margins = margins.of_block(block);
        let dearest = highest.iter().zip(&self.lists.level.heaviest).map(|(a, b)| a * *b as f64);
        let bound = (dearest.sum::<f64>() + sweep.unit * MOST_UNITS).ceil() as i32;
        picked.resize(margins.len(), 0);
        let mut count = 0;
        for (at, margin) in margins.iter().enumerate() {
            picked[count] = at;
            count += usize::from(margin.get().loss <= bound);
        }
        let width = highest.len();
        let mut kept = 0;
        for near in 0..count {
            let at = picked[near];
            let margin = margins[at].get();
            let rent = self.prices.rent(margin.part.into(), &block.weights[at * width..][..width]);
            let tolerated = sweep.tolerated_loss(sweep.draws.bits(block.nodes.start + at as u64));
            picked[kept] = at;
            kept += usize::from(f64::from(margin.loss) <= rent + tolerated);
        }
        picked.truncate(kept);
    }

    /// Where a node wants to go, and what the cut would gain.
    #[inline]
    fn best_move(
        &self,
        node: Node,
        ratings: &Ratings,
        salt: u64,
        sweep: Sweep,
    ) -> Option<(u64, i64)> {
        let stay = ratings.of(node.label) as i64;
        let others = || ratings.items().filter(|(part, _)| *part != node.label);
        let loss = stay - others().map(|(_, tie)| tie as i64).max().unwrap_or(0);
        self.margins.iter().for_each(|margins| margins.set(node.id, node.label, loss));
        let rent = self.prices.rent(node.label, node.weights);
        let allowance = rent + sweep.tolerated_loss(salt);
        if loss as f64 > allowance {
            return None;
        }
        // A node that does not earn its rent may do better where it knows nobody.
        let stranger = scale(tie_break(salt, 1), self.loads.parts as u64);
        let is_overcharged = rent > stay as f64 && stranger != node.label;
        let stranger = is_overcharged.then(|| (stranger, ratings.of(stranger)));
        let mut best = None;
        let mut highest = (0.0, 0);
        for (part, tie) in others().chain(stranger) {
            let gain = tie as i64 - stay;
            let net = allowance + gain as f64 - self.prices.rent(part, node.weights);
            let rated = (net, tie_break(part, salt));
            if rated >= highest && self.loads.has_room(part, node.weights) {
                highest = rated;
                best = Some((part, gain));
            }
        }
        best
    }
}

/// One rank's, in a round.
#[derive(Default)]
struct Proposals {
    by_committee: Vec<Vec<u64>>,
    /// Who made them, and where those were.
    nodes: Vec<u64>,
    parts: Vec<u64>,
}

/// What one rank's committees have decided in a round.
struct Outcome {
    moves: Vec<[u64; 2]>,
    shifts: Shifts,
}

impl Outcome {
    /// Takes the moves that still fit the committee's quota, first those that gain. Returns the gain.
    fn commit(
        &mut self,
        committee: Committee,
        docket: &Docket,
        width: usize,
        loads: &Loads,
    ) -> i64 {
        let mut quota = loads.quota(committee);
        // Each partition keeps a node.
        let spare = |part| committee.quota(loads.nodes(part).saturating_sub(1));
        let mut spare = Vec::from_iter((0..loads.parts as u64).map(spare));
        let gains = |proposal: &&[u64]| proposal[GAIN] as i64 > 0;
        let others = docket.proposals(width).filter(|proposal| !gains(proposal));
        let mut gained = 0;
        for proposal in docket.proposals(width).filter(gains).chain(others) {
            let [from, to] = [proposal[FROM], proposal[TO]];
            let weights = &proposal[WEIGHTS..];
            if quota.has_room(to, weights) && spare[from as usize] >= weights[0] {
                quota.shift(weights, from, to);
                spare[from as usize] -= weights[0];
                spare[to as usize] += weights[0];
                self.shifts.add(weights, from, to);
                self.moves.push([proposal[NODE], to]);
                gained += proposal[GAIN] as i64;
            }
        }
        gained
    }
}
