//! Simulated annealing of single nodes, one after another.

use fastrand::Rng;

use super::graph::Graph;
use super::penalty::Penalty;
use crate::graph::mincut::ratings::{Ratings, halvings};

/// The last sweep has this share of the first one's temperature.
const LAST_HEAT: f64 = 0.15;

/// The penalty's stiffness in the first and the last sweep, in cut edges for each partition.
const STIFFNESS: [f64; 2] = [2.0, 6.0];

/// This stiffness is as good as a hard limit.
const RIGID: f64 = 1e9;

const LEAST_SWEEPS: u64 = 4;
const MOST_SWEEPS: u64 = 400;

/// Moves the nodes of one graph.
pub struct Annealer<'a> {
    graph: &'a Graph,
    parts: &'a mut [u32],
    penalty: &'a mut Penalty,
    rng: &'a mut Rng,
    ratings: Ratings,
    /// For each node, a lower bound on what a move would lose. So most nodes need not be rated again.
    margins: Vec<f32>,
    /// For each node, the loss that it takes half the time at a temperature of 1.
    units: Vec<f32>,
    cut: i64,
    /// The steps of the current sweep.
    work: u64,
}

/// A hub's ties vary more than a leaf's, so it would freeze first if all nodes were equally hot.
fn units(graph: &Graph) -> Vec<f32> {
    let spread = |node: usize| {
        let weights = graph.entries_of(node).iter().map(|entry| f64::from(entry.weight));
        weights.map(|weight| weight * weight).sum::<f64>().sqrt()
    };
    let spreads = Vec::from_iter((0..graph.nodes()).map(spread));
    let mean = spreads.iter().sum::<f64>() / graph.nodes() as f64;
    spreads.into_iter().map(|spread| (spread * mean).sqrt() as f32).collect()
}

impl<'a> Annealer<'a> {
    pub fn new(
        graph: &'a Graph,
        parts: &'a mut [u32],
        penalty: &'a mut Penalty,
        rng: &'a mut Rng,
    ) -> Self {
        penalty.measure(graph, parts);
        Self {
            ratings: Ratings::new(penalty.parts() as u64),
            margins: vec![f32::MIN; graph.nodes()],
            units: units(graph),
            cut: graph.cut(parts) as i64,
            work: 0,
            graph,
            parts,
            penalty,
            rng,
        }
    }

    fn set_stiffness(&mut self, stiffness: f64) {
        let cut_of_part = self.cut as f64 / self.penalty.parts() as f64;
        self.penalty.stiffness = stiffness * cut_of_part.max(1.0);
    }

    /// Cools down from a temperature, within about this many steps.
    pub fn cool(&mut self, first_temperature: f64, allowance: u64) {
        let mut spent = 0;
        while spent < allowance {
            let done = spent as f64 / allowance as f64;
            self.set_stiffness(STIFFNESS[0] + (STIFFNESS[1] - STIFFNESS[0]) * done * done);
            self.sweep(first_temperature * (1.0 - (1.0 - LAST_HEAT) * done));
            self.penalty.adjust_prices();
            let [least, most] = [MOST_SWEEPS, LEAST_SWEEPS].map(|count| allowance.div_ceil(count));
            spent += self.work.clamp(least, most);
        }
    }

    /// Meets the limits as far as single moves can, and then fills the room that is left.
    pub fn settle(&mut self) {
        const MOST_DOUBLINGS: u32 = 16;
        const FILLING_SWEEPS: u32 = 3;
        for _ in 0..MOST_DOUBLINGS {
            self.penalty.stiffness *= 2.0;
            self.sweep(0.0);
            if self.penalty.overload() == 0.0 {
                break;
            }
        }
        self.penalty.drop_prices();
        self.set_stiffness(RIGID);
        for _ in 0..FILLING_SWEEPS {
            self.sweep(0.0);
        }
    }

    fn sweep(&mut self, temperature: f64) {
        const STEPS_A_VISIT: u64 = 4;
        self.work = STEPS_A_VISIT * self.graph.nodes() as u64;
        for node in 0..self.graph.nodes() {
            let tolerated = temperature * f64::from(self.units[node]) * halvings(self.rng.u64(..));
            let relief = -self.penalty.change(self.parts[node], self.graph.weights_of(node), -1.0);
            if f64::from(self.margins[node]) <= tolerated + relief
                && let Some(part) = self.best_move(node, tolerated, relief)
            {
                self.make_move(node, part);
            }
        }
    }

    /// Rates a node, and finds where it should go. Its leaving lowers the penalty by `relief`.
    fn best_move(&mut self, node: usize, tolerated: f64, relief: f64) -> Option<u32> {
        const STEPS_A_RATING: u64 = 16;
        const TIE_BREAK: f64 = 1e-6;
        let own = u64::from(self.parts[node]);
        self.work += self.graph.entries_of(node).len() as u64 + STEPS_A_RATING;
        self.graph.rate(node, self.parts, &mut self.ratings);
        let stay = self.ratings.of(own) as f64;
        let mut best = None;
        let mut highest = stay - relief - tolerated;
        let mut strongest = 0;
        // A node that costs more than its edges save may do better where it has no neighbour.
        let drawn = if relief > stay { self.rng.u64(..self.penalty.parts() as u64) } else { own };
        for (part, tie) in self.ratings.items().chain([(drawn, 0)]) {
            if part == own {
                continue;
            }
            strongest = strongest.max(tie);
            if tie as f64 >= highest {
                let cost = self.penalty.change(part as u32, self.graph.weights_of(node), 1.0);
                if tie as f64 - cost >= highest {
                    highest = tie as f64 - cost + TIE_BREAK * (self.rng.f64() - 0.5);
                    best = Some(part as u32);
                }
            }
        }
        self.margins[node] = (stay - strongest as f64) as f32;
        best
    }

    /// The node must have just been rated.
    fn make_move(&mut self, node: usize, to: u32) {
        let from = std::mem::replace(&mut self.parts[node], to);
        self.cut += self.ratings.of(from.into()) as i64 - self.ratings.of(to.into()) as i64;
        let weights = self.graph.weights_of(node);
        self.penalty.add(from, weights, -1.0);
        self.penalty.add(to, weights, 1.0);
        self.margins[node] = f32::MIN;
        let entries = self.graph.entries_of(node);
        self.work += entries.len() as u64;
        for entry in entries {
            let part = self.parts[entry.neighbour as usize];
            // A neighbour in the old partition loses a tie there, and also gains one elsewhere.
            let times = u32::from(part != to) + u32::from(part == from);
            self.margins[entry.neighbour as usize] -= (times * entry.weight) as f32;
        }
    }
}
