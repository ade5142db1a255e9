//! The annealing schedule of one level: how hot each sweep is, and when the last has been made.
//!
//! A level cools as the nodes that want to move use up an allowance of work. So a level on which
//! few want to move gets many sweeps, which are cheap there.

use serde::{Deserialize, Serialize};

use super::level::Level;
use super::ratings::halvings;
use crate::hooks::HOOKS;
use crate::random::Draws;

/// The loss that the first and the last hot sweep take half the time, in edges of the level's mean weight.
const FIRST_UNIT: f64 = 0.45;
const LAST_UNIT: f64 = 0.16;

/// Each further unit of loss is taken half as often, up to this many.
pub const MOST_UNITS: f64 = 8.0;

/// A small level gets this much work, whatever its size, and the finest gets more.
const LEAST_ALLOWANCE: u64 = 500_000;
const LEAST_ALLOWANCE_OF_FINEST: u64 = 8_000_000;

/// Each sweep looks at every node, however few move. The finest level's hot sweeps may look at so many.
const VISITS_IN_HOT_SWEEPS: u64 = 32_000_000;

/// More cold sweeps follow only while a partition is over its limit.
const USUAL_COLD_SWEEPS: u64 = 6;
const MOST_COLD_SWEEPS: u64 = 12;

/// How long a level anneals, and how far it has got. Every rank has the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    /// The work that the hot sweeps may use up, in entries of nodes that want to move.
    allowance: u64,
    least_hot_sweeps: u64,
    most_hot_sweeps: u64,
    /// The cut of the initial partition.
    first_cut: u64,
    mean_edge_weight: f64,
    phase: Phase,
    /// How many hot sweeps have spent less than they might.
    cheap_sweeps: u64,
    /// How many rounds of the current sweep are done.
    pub rounds_done: usize,
    /// What those rounds have achieved on all ranks.
    pub tally: Tally,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    /// Sweeps also take moves that lose. They have spent this much of the allowance.
    Hot { spent: u64 },
    /// Sweeps take only moves that lose nothing. They are numbered from 1.
    Cold { number: u64 },
    #[default]
    Done,
}

/// What some rounds of a sweep have achieved.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// What the moves promised to gain.
    pub gained: i64,
    /// The entries of the nodes that wanted to move.
    pub work: u64,
}

/// The temperature and the random draws of one sweep.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub draws: Draws,
    /// The heat falls from 1 in the first sweep to 0 in the cold ones.
    pub heat: f64,
    /// The loss that is taken half the time.
    pub unit: f64,
}

impl Sweep {
    /// The most that a move may lose, for a node that has drawn `salt`.
    #[inline]
    pub fn tolerated_loss(&self, salt: u64) -> f64 {
        self.unit * halvings(salt).min(MOST_UNITS)
    }
}

impl Schedule {
    /// Only the finest level, which has `all_entries`, has the true edges. So it gets the most work.
    pub fn new(level: &Level, all_entries: u64, first_cut: u64) -> Self {
        let (allowance, least_hot_sweeps, most_hot_sweeps) = if level.is_finest {
            let affordable = VISITS_IN_HOT_SWEEPS / level.nodes.max(1);
            (all_entries.max(LEAST_ALLOWANCE_OF_FINEST), 6, affordable.clamp(64, 160))
        } else {
            ((all_entries / 32).max(LEAST_ALLOWANCE), 4, 24)
        };
        Self {
            allowance,
            least_hot_sweeps,
            most_hot_sweeps: HOOKS.hot_sweeps.unwrap_or(most_hot_sweeps),
            first_cut,
            mean_edge_weight: level.mean_edge_weight(),
            phase: if first_cut == 0 { Phase::Cold { number: 1 } } else { Phase::Hot { spent: 0 } },
            cheap_sweeps: 0,
            rounds_done: 0,
            tally: Tally::default(),
        }
    }

    /// For a level that sweeps would not improve.
    pub fn none() -> Self {
        Self::default()
    }

    /// For a level on which all but a few nodes have been refined before. Each sweep looks at every
    /// node, so a large level gets few.
    pub fn for_warm_start(level: &Level, all_entries: u64, first_cut: u64) -> Self {
        const NODES_IN_HOT_SWEEPS: u64 = 1 << 23;
        let fresh = Self::new(level, all_entries, first_cut);
        let most =
            (NODES_IN_HOT_SWEEPS / level.nodes.max(1)).clamp(2, fresh.most_hot_sweeps.max(2));
        Self { least_hot_sweeps: fresh.least_hot_sweeps.min(most), most_hot_sweeps: most, ..fresh }
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    /// Whether its hot sweeps have cost so little that many more will follow.
    pub fn has_many_sweeps_left(&self) -> bool {
        self.cheap_sweeps >= 3
    }

    /// The sweep that is under way, or about to begin. `draws` are those of the level.
    pub fn current_sweep(&self, draws: Draws) -> Sweep {
        match self.phase {
            Phase::Hot { spent } => {
                let heat = 1.0 - spent as f64 / self.allowance as f64;
                let unit = (LAST_UNIT + heat * (FIRST_UNIT - LAST_UNIT)) * self.mean_edge_weight;
                Sweep { draws: draws.branch(spent), heat, unit }
            }
            Phase::Cold { number } => Sweep { draws: draws.branch(!number), heat: 0.0, unit: 0.0 },
            Phase::Done => unreachable!("no sweep follows the last"),
        }
    }

    /// Whether the heat has moved few nodes for the size of the cut, and to no effect. That is so where
    /// communities are sharp, and more such sweeps would be in vain.
    fn is_frozen(&self, gained: i64, work: u64) -> bool {
        let few_want_to_move = work as f64 * self.mean_edge_weight < self.first_cut as f64 / 4.0;
        few_want_to_move && gained.unsigned_abs() < self.negligible_gain() / 2
    }

    /// A cold sweep that gains no more than this is the last.
    fn negligible_gain(&self) -> u64 {
        self.first_cut / 1000
    }

    /// Goes on to the next sweep, if the tally of this one calls for another, or if too many nodes
    /// are away from their homes.
    pub fn end_sweep(&mut self, is_balanced: bool, are_many_away: bool) {
        let Tally { gained, work } = std::mem::take(&mut self.tally);
        self.rounds_done = 0;
        self.phase = match self.phase {
            Phase::Hot { spent } => {
                let most = self.allowance.div_ceil(self.least_hot_sweeps);
                let least = self.allowance.div_ceil(self.most_hot_sweeps);
                let cost = match self.is_frozen(gained, work) {
                    true => self.allowance.div_ceil(2),
                    false => work.min(most).max(least),
                };
                self.cheap_sweeps += u64::from(cost < most);
                let spent = spent + cost;
                if spent < self.allowance {
                    Phase::Hot { spent }
                } else {
                    Phase::Cold { number: 1 }
                }
            }
            Phase::Cold { number } => {
                let is_spent =
                    gained <= self.negligible_gain() as i64 || number >= USUAL_COLD_SWEEPS;
                let is_settled = (is_balanced || work == 0) && !are_many_away;
                let is_last = is_spent && is_settled || number == MOST_COLD_SWEEPS;
                if is_last { Phase::Done } else { Phase::Cold { number: number + 1 } }
            }
            Phase::Done => Phase::Done,
        };
    }
}
