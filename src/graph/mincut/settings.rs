//! What the partitioner is asked for.

use super::constraint::Constraint;
use crate::table::Column;

/// Only this many constraints steer the levels. Each costs memory in every round, and METIS does
/// badly with many, so further ones are met by moves on the finest level alone.
const MOST_STEERING: usize = 16;

/// What an assignment starts from, before it is balanced.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// The multilevel algorithm, which cuts few edges.
    Multilevel,
    /// The last assignment, which is refined.
    Previous,
    /// Ranges of ids. Balancing moves the nodes whose moves cut the fewest edges.
    Ranges,
    /// A random assignment. Balancing ignores the cut.
    Random,
}

/// What cutting each edge costs.
pub struct EdgeWeights {
    /// It has a whole number for each edge, with all types end to end.
    pub column: Column,
    pub total: u64,
}

/// The parameters of one partitioning.
pub struct Settings<'a> {
    pub parts: usize,
    /// How far above the mean a partition may be, as a share of it.
    pub tolerance: f64,
    /// The most important constraints come first, and the first of all is the count of nodes.
    pub constraints: Vec<Constraint<'a>>,
    /// Without them, every edge weighs 1.
    pub edge_weights: Option<EdgeWeights>,
    pub coarsest_nodes: u64,
    pub coarsest_edges: u64,
    pub seed: u64,
}

impl Settings<'_> {
    /// The most nodes of the level that is searched. Each partition needs some to choose among.
    pub(super) fn most_searched_nodes(&self) -> u64 {
        self.coarsest_nodes.max(2 * self.parts as u64)
    }

    /// The constraints that every level observes.
    pub(super) fn steering(&self) -> &[Constraint<'_>] {
        &self.constraints[..self.constraints.len().min(MOST_STEERING)]
    }
}
