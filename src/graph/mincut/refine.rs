//! Lowering the cut by moving single nodes.
//!
//! Early sweeps anneal: they also take moves that lose a little, which shifts whole groups of nodes
//! as no single move can. Meanwhile partitions may overshoot their limits, at a price. The last
//! sweeps take only moves that lose nothing and fit.

use super::committees::{self, Committee, Inbox};
use super::homes::{Homes, Toll};
use super::lists::{Block, ENTRIES_A_NODE, Lists};
use super::loads::{Loads, Shifts};
use super::margins::Margins;
use super::prices::Prices;
use super::ratings::{Ratings, tie_break};
use super::schedule::{MOST_UNITS, Schedule, Sweep, Tally};
use super::sweep::{self, Node};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::{Draws, scale};

/// How many leeways a partition may overshoot in the first sweep.
const FIRST_OVERSHOOT: f64 = 4.0;

/// With fewer rounds in a sweep, too many neighbours would move at once, against each other.
const LEAST_ROUNDS: u64 = 8;

/// A proposal has these words, and then the node's weights.
const GAIN: usize = 0;
const NODE: usize = 1;
const FROM: usize = 2;
const TO: usize = 3;
const WEIGHTS: usize = 4;

/// What a sweep of refinement reads and changes.
pub struct Refiner<'a> {
    pub worker: &'a Worker<'a>,
    pub lists: &'a Lists<'a>,
    pub margins: Option<&'a Margins>,
    /// They are absent unless it starts from the last assignment.
    pub homes: Option<(&'a Homes, Toll)>,
    pub assignment: &'a mut IdLookup,
    pub loads: &'a mut Loads,
    pub prices: &'a mut Prices,
}

/// Why a sweep has stopped, which may be for both reasons.
pub struct Progress {
    pub has_ended: bool,
    pub is_commit_due: bool,
}

impl Refiner<'_> {
    /// Goes on with the schedule's current sweep, until that ends or a commit is due. `draws` are
    /// those of the level. All ranks call it.
    pub fn sweep(&mut self, schedule: &mut Schedule, draws: Draws) -> Result<Progress> {
        let worker = self.worker;
        let sweep = schedule.current_sweep(draws);
        self.loads.allow_overshoot(sweep.heat * FIRST_OVERSHOOT);
        let rounds = sweep::rounds(self.lists, LEAST_ROUNDS, sweep.draws);
        let mut own = Tally::default();
        let mut is_commit_due = false;
        while schedule.rounds_done < rounds.len() && !is_commit_due {
            self.round(&rounds, schedule.rounds_done, sweep, &mut own)?;
            schedule.rounds_done += 1;
            is_commit_due = worker.is_commit_due()?;
        }
        let sums = worker.comm.sum_each(vec![own.gained as u64, own.work])?;
        schedule.tally.gained += sums[0] as i64;
        schedule.tally.work += sums[1];
        let has_ended = schedule.rounds_done == rounds.len();
        if has_ended && let Some(margins) = self.margins {
            margins.end_sweep();
        }
        if has_ended && worker.comm.is_root() {
            tracing::debug!(
                "{}: {} nodes, a sweep of refinement gains {}",
                worker.stage,
                self.lists.level.nodes,
                schedule.tally.gained
            );
        }
        Ok(Progress { has_ended, is_commit_due })
    }

    fn round(
        &mut self,
        rounds: &[Vec<u64>],
        number: usize,
        sweep: Sweep,
        tally: &mut Tally,
    ) -> Result<()> {
        let worker = self.worker;
        let width = WEIGHTS + self.lists.level.width();
        self.prices.adjust(self.loads, sweep.heat == 0.0);
        let Proposals { by_committee, moves } = self.propose(&rounds[number], sweep, tally)?;
        let mut outcome = Outcome { moves: Vec::new(), shifts: self.loads.no_shifts() };
        for (committee, inbox) in committees::exchange(worker, by_committee)? {
            tally.gained += outcome.accept(committee, &inbox, width, self.loads);
        }
        self.assignment.set(worker, &outcome.moves)?;
        self.loads.apply(worker, outcome.shifts)?;
        if let Some(margins) = self.sound_margins() {
            let nodes = Vec::from_iter(moves.iter().map(|wish| wish.node));
            let now = self.assignment.get(worker, &nodes)?;
            let moved = moves.iter().zip(now).filter(|(wish, part)| wish.from != *part);
            let moved = Vec::from_iter(moved.map(|(wish, _)| wish.node));
            margins.note_moves(worker, self.lists, &moved, 1.0 / rounds.len() as f64)?;
        }
        Ok(())
    }

    fn sound_margins(&self) -> Option<&Margins> {
        self.margins.filter(|margins| !margins.are_stale())
    }

    fn propose(&self, blocks: &[u64], sweep: Sweep, tally: &mut Tally) -> Result<Proposals> {
        let among = committees::count(self.lists.level.nodes);
        let mut own = Proposals { by_committee: vec![Vec::new(); among], ..Proposals::default() };
        let highest = self.prices.highest();
        let pick = |block: &Block, picked: &mut Vec<usize>| {
            self.pick_movable(block, sweep, &highest, picked);
        };
        let blocks = blocks.iter().copied();
        sweep::rate(self.worker, self.lists, self.assignment, blocks, pick, |node, ratings| {
            let salt = sweep.draws.bits(node.id);
            let Some(Choice { part, gain, net }) = self.best_move(node, ratings, salt, sweep)
            else {
                return;
            };
            let change = self.change_by_movers(node, part, &own.moves);
            if net + (change as f64) < 0.0 {
                return;
            }
            tally.work += node.degree + ENTRIES_A_NODE;
            let proposals = &mut own.by_committee[scale(tie_break(salt, 0), among as u64) as usize];
            proposals.extend([(gain + change) as u64, node.id, node.label, part]);
            proposals.extend(node.weights);
            own.moves.push(Move { node: node.id, from: node.label, to: part });
        })?;
        Ok(own)
    }

    /// How the gain of a node's move to `part` changes once the earlier nodes of its block have made their
    /// `moves`. Where ids have locality, neighbours share a block, and would keep moving against each other.
    fn change_by_movers(&self, node: Node, part: u64, moves: &[Move]) -> i64 {
        let block_bits = self.lists.level.block_bits;
        let before = node.id >> block_bits << block_bits..node.id;
        if !moves.last().is_some_and(|last| before.contains(&last.node)) {
            return 0;
        }
        let pull = |other: u64| i64::from(other == part) - i64::from(other == node.label);
        let mut change = 0;
        for (neighbour, weight) in node.ties() {
            if before.contains(&neighbour)
                && let Ok(at) = moves.binary_search_by_key(&neighbour, |earlier| earlier.node)
            {
                change += weight as i64 * (pull(moves[at].to) - pull(moves[at].from));
            }
        }
        change
    }

    /// Leaves out nodes for which `best_move` would find none.
    fn pick_movable(&self, block: &Block, sweep: Sweep, highest: &[f64], picked: &mut Vec<usize>) {
        let Some(margins) = self.sound_margins() else { return sweep::everyone(block, picked) };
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

    /// Where a node wants to go, if anywhere.
    #[inline]
    fn best_move(&self, node: Node, ratings: &Ratings, salt: u64, sweep: Sweep) -> Option<Choice> {
        let stay = ratings.of(node.label) as i64;
        let others = || ratings.items().filter(|(part, _)| *part != node.label);
        let loss = stay - others().map(|(_, tie)| tie as i64).max().unwrap_or(0);
        let (home, toll) =
            match self.homes.and_then(|(homes, toll)| Some((homes.of(node.id)?, toll))) {
                Some((home, Toll(toll))) => (home, toll * node.weights[0] as f64),
                None => (node.label, 0.0),
            };
        let is_away = home != node.label;
        if let Some(margins) = self.margins {
            // A node that is away is rated each time, since the toll may rise.
            let margin = if is_away { i64::MIN } else { loss.saturating_add(toll as i64) };
            margins.set(node.id, node.label, margin);
        }
        let rent = self.prices.rent(node.label, node.weights);
        let allowance = rent + sweep.tolerated_loss(salt) - if is_away { 0.0 } else { toll };
        if loss as f64 > allowance && !is_away {
            return None;
        }
        // A node whose rent exceeds what its edges save may do better where it has no neighbour.
        let drawn = scale(tie_break(salt, 1), self.loads.parts as u64);
        let is_overcharged = rent > stay as f64 && drawn != node.label;
        let drawn = if is_overcharged { Some((drawn, ratings.of(drawn))) } else { None };
        let mut best = None;
        let mut highest = (0.0, 0);
        let way_home = if is_away { Some((home, ratings.of(home))) } else { None };
        for (part, tie) in others().chain(drawn).chain(way_home) {
            let gain = tie as i64 - stay;
            let refund = if part == home { toll } else { 0.0 };
            let net = allowance + gain as f64 - self.prices.rent(part, node.weights) + refund;
            let rated = (net, tie_break(part, salt));
            if rated >= highest && self.loads.has_room(part, node.weights) {
                highest = rated;
                best = Some(Choice { part, gain, net });
            }
        }
        best
    }
}

/// The partition that a node likes best.
struct Choice {
    part: u64,
    /// What the cut would gain.
    gain: i64,
    /// The gain with prices, tolls and the tolerated loss. A node takes no move that makes it negative.
    net: f64,
}

struct Move {
    node: u64,
    from: u64,
    to: u64,
}

/// The moves that one rank proposes in a round.
#[derive(Default)]
struct Proposals {
    by_committee: Vec<Vec<u64>>,
    /// Their nodes ascend.
    moves: Vec<Move>,
}

/// What one rank's committees have decided in a round.
struct Outcome {
    moves: Vec<[u64; 2]>,
    shifts: Shifts,
}

impl Outcome {
    /// Takes the moves that still fit the committee's quota, first those that gain. Returns the gain.
    fn accept(&mut self, committee: Committee, inbox: &Inbox, width: usize, loads: &Loads) -> i64 {
        let mut quota = loads.quota(committee);
        // Each partition keeps a node.
        let spare = |part| committee.quota(loads.nodes(part).saturating_sub(1));
        let mut spare = Vec::from_iter((0..loads.parts as u64).map(spare));
        let gains = |proposal: &&[u64]| proposal[GAIN] as i64 > 0;
        let others = inbox.proposals(width).filter(|proposal| !gains(proposal));
        let mut gained = 0;
        for proposal in inbox.proposals(width).filter(gains).chain(others) {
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
