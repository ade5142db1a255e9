//! One cycle: coarsen a graph, anneal the coarsest level, and anneal each level on the way back.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::anneal::Annealer;
use super::communities::{self, Labels};
use super::graph::Graph;
use super::penalty::Penalty;
use crate::error::Result;

/// Clusters may be this many times larger on each level, until so many fill a partition.
const GROWTH: f64 = 6.0;
const CLUSTERS_A_PART: f64 = 4.0;

/// The coarse levels together hold at most this many times the graph's entries.
const MOST_COPIES: usize = 3;

/// The first temperature of a random assignment, and of one that has been annealed before.
const MELTING: f64 = 0.5;
const SOFTENING: f64 = 0.2;

/// Annealing takes about as long as this many sweeps that rate every node.
const EFFORT: u64 = 24;

/// The share of that which goes to the coarse levels.
const COARSE_SHARE: f64 = 0.35;

/// An overload of 1% counts as a cut that is this many hundredths higher.
const COST_OF_OVERLOAD: f64 = 10.0;

/// An assignment, and how bad it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Solution {
    pub parts: Vec<u32>,
    pub cost: f64,
}

/// A graph to cut into partitions, each of which may hold up to `limits` of its nodes' weights.
pub struct Problem {
    pub graph: Graph,
    pub limits: Vec<f64>,
    pub parts: usize,
}

/// A coarse graph, and its node for each node of the graph below.
struct Coarser {
    graph: Graph,
    clusters: Labels,
}

impl Problem {
    /// Without `parents` it starts from nothing. Otherwise it starts from the first, and no cluster spans
    /// a border of any, so that every piece in which they differ can move as one node. `check` is called
    /// for each level, and may end the cycle.
    pub fn cycle(
        &self,
        parents: &[&Solution],
        rng: &mut Rng,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Solution> {
        let mut levels = self.coarsen(parents, rng, check)?;
        let mut temperature = if parents.is_empty() { MELTING } else { SOFTENING };
        let mut parts = match parents.first() {
            Some(parent) => parent.parts.clone(),
            None => (0..self.graph.nodes()).map(|_| rng.u32(..self.parts as u32)).collect(),
        };
        for level in &levels {
            parts = level.clusters.gather(&parts);
        }
        let mut penalty = Penalty::new(&self.limits, self.parts);
        let mut allowance = EFFORT * self.graph.size();
        let of_level = (allowance as f64 * COARSE_SHARE) as u64 / levels.len().max(1) as u64;
        while let Some(level) = levels.pop() {
            Annealer::new(&level.graph, &mut parts, &mut penalty, rng).cool(temperature, of_level);
            parts = level.clusters.spread(&parts);
            allowance -= of_level;
            temperature = SOFTENING;
            check()?;
        }
        let mut annealer = Annealer::new(&self.graph, &mut parts, &mut penalty, rng);
        annealer.cool(temperature, allowance);
        annealer.settle();
        // A cut of 0 must not hide an overload.
        let cut = self.graph.cut(&parts) as f64 + 1.0;
        Ok(Solution { parts, cost: cut * (1.0 + COST_OF_OVERLOAD * penalty.overload()) })
    }

    fn coarsen(
        &self,
        parents: &[&Solution],
        rng: &mut Rng,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Coarser>> {
        let nodes = self.graph.nodes();
        let mut groups = vec![0; nodes];
        for parent in parents {
            groups = Labels::of(groups.iter().zip(&parent.parts)).of_nodes;
        }
        let all = (0..nodes).map(|node| self.graph.weights_of(node)[0]).sum::<f64>();
        let largest = all / self.parts as f64 / CLUSTERS_A_PART;
        let mut most_size = all / nodes as f64;
        let mut levels = Vec::<Coarser>::new();
        while most_size < largest {
            check()?;
            most_size = (most_size * GROWTH).min(largest);
            let fine = levels.last().map_or(&self.graph, |level| &level.graph);
            let mut clusters = communities::find(fine, &groups, most_size, rng);
            if clusters.count > fine.nodes() - fine.nodes().div_ceil(10) {
                continue;
            }
            groups = clusters.gather(&groups);
            let graph = fine.contract(&clusters.of_nodes, clusters.count);
            let held: usize = levels.iter().map(|level| level.graph.entries.len()).sum();
            if held + graph.entries.len() > MOST_COPIES * self.graph.entries.len()
                && let Some(skipped) = levels.pop()
            {
                clusters.of_nodes = skipped.clusters.spread(&clusters.of_nodes);
            }
            levels.push(Coarser { graph, clusters });
        }
        Ok(levels)
    }
}
