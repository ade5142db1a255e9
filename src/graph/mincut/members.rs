//! How many nodes of each type each partition has. DGL's server needs one of each type with
//! features.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::table::starts;

/// The count of each node type in each partition. Every rank has the same.
#[derive(Serialize, Deserialize)]
pub struct Members {
    /// The first node of each type, then the count of all.
    firsts: Vec<u64>,
    parts: usize,
    /// The counts are ordered by type, then by partition.
    counts: Vec<u64>,
    /// The nodes through which a partition has an edge of each type.
    pinned: FxHashSet<u64>,
}

impl Members {
    pub fn count(
        worker: &Worker,
        edges: &Edges,
        assignment: &IdLookup,
        parts: usize,
    ) -> Result<Self> {
        let firsts = starts(edges.graph.nodes.values().copied());
        let counts = vec![0; (firsts.len() - 1) * parts];
        let mut members = Self { counts, firsts, parts, pinned: FxHashSet::default() };
        members.recount(worker, assignment)?;
        Ok(members)
    }

    pub fn recount(&mut self, worker: &Worker, assignment: &IdLookup) -> Result<()> {
        self.counts.fill(0);
        let own = worker.share(self.firsts[self.firsts.len() - 1]);
        let blocks = worker.in_step(worker.id_blocks(own))?;
        let found = assignment.get_each(worker, &blocks, |rows| Ok(rows.collect()))?;
        for (rows, parts) in blocks.iter().zip(found) {
            for (node, part) in rows.clone().zip(parts?) {
                let group = self.group(node, part);
                self.counts[group] += 1;
            }
        }
        self.counts = worker.comm.sum_each(std::mem::take(&mut self.counts))?;
        Ok(())
    }

    pub fn type_of(&self, node: u64) -> usize {
        self.firsts.partition_point(|first| *first <= node) - 1
    }

    /// Numbers the pairs of a node's type and a partition.
    pub fn group(&self, node: u64, part: u64) -> usize {
        self.type_of(node) * self.parts + part as usize
    }

    pub fn has_enough(&self, node_type: usize) -> bool {
        self.firsts[node_type + 1] - self.firsts[node_type] >= self.parts as u64
    }

    /// How many nodes of a group may leave it.
    pub fn spare(&self, group: usize) -> u64 {
        self.counts[group].saturating_sub(self.has_enough(group / self.parts).into())
    }

    pub fn pin(&mut self, nodes: Vec<u64>) {
        self.pinned.extend(nodes);
    }

    pub fn is_pinned(&self, node: u64) -> bool {
        self.pinned.contains(&node)
    }

    /// Whether the node is pinned, or the last of its type in its partition.
    pub fn must_stay(&self, node: u64, part: u64) -> bool {
        self.spare(self.group(node, part)) == 0 || self.is_pinned(node)
    }

    pub fn shift(&mut self, node: u64, from: u64, to: u64) {
        let [from, to] = [from, to].map(|part| self.group(node, part));
        self.counts[from] -= 1;
        self.counts[to] += 1;
    }

    pub fn lack_any_type(&self) -> bool {
        self.lacking().iter().any(|parts| !parts.is_empty())
    }

    /// For each type, the partitions that have none of it although there are enough.
    pub fn lacking(&self) -> Vec<Vec<u64>> {
        let lacking = |(node_type, counts): (usize, &[u64])| {
            (0..self.parts as u64)
                .filter(|&part| counts[part as usize] == 0 && self.has_enough(node_type))
                .collect()
        };
        self.counts.chunks(self.parts).enumerate().map(lacking).collect()
    }
}
