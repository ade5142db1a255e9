//! The partitions that nodes had in the last output, and what it costs a node to be away from its own.

use serde::{Deserialize, Serialize};

use super::level::Level;
use super::lists::Lists;
use crate::budget::Reservation;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::store::{read_below, read_ids};
use crate::table::{Column, length};

/// The homes of this rank's nodes.
pub struct Homes {
    first_node: u64,
    /// A new node has the count of partitions.
    parts: Vec<u32>,
    none: u32,
    _memory: Reservation,
}

/// The cut edges that must be saved for each node of the input that is away from its home.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Toll(pub f64);

impl Homes {
    /// The least memory on one of `ranks` ranks, of which none has more than three even shares.
    pub fn bytes(nodes: u64, ranks: usize) -> u64 {
        size_of::<u32>() as u64 * nodes.min(3 * nodes.div_ceil(ranks as u64))
    }

    pub fn load(worker: &Worker, lists: &Lists, all: &Column, parts: usize) -> Result<Self> {
        let nodes = lists.own_nodes();
        let bytes = length(&nodes) * size_of::<u32>() as u64;
        let _memory = worker.budget.reserve(bytes, "the last partitions")?;
        let mut own = Vec::with_capacity(length(&nodes) as usize);
        for rows in worker.id_blocks(nodes.clone()) {
            own.extend(
                read_below(all, rows, parts as u64 + 1)?.into_iter().map(|part| part as u32),
            );
        }
        Ok(Self { first_node: nodes.start, parts: own, none: parts as u32, _memory })
    }

    #[inline]
    pub fn of(&self, node: u64) -> Option<u64> {
        let part = self.parts[(node - self.first_node) as usize];
        (part != self.none).then_some(part.into())
    }

    /// How many nodes of the input have a home, and how many of those are away. All ranks call it.
    pub fn count(&self, worker: &Worker, level: &Level, assignment: &IdLookup) -> Result<[u64; 2]> {
        let own = self.first_node..self.first_node + self.parts.len() as u64;
        let blocks = worker.in_step(worker.id_blocks(own))?;
        let found = assignment.get_each(worker, &blocks, |nodes| Ok(nodes.collect()))?;
        let (mut old, mut away) = (0, 0);
        for (nodes, parts) in blocks.iter().zip(found) {
            let sizes = read_ids(&level.weights.columns[0], nodes.clone())?;
            for ((node, part), size) in nodes.clone().zip(parts?).zip(sizes) {
                if let Some(home) = self.of(node) {
                    old += size;
                    away += if home == part { 0 } else { size };
                }
            }
        }
        let sums = worker.comm.sum_each(vec![old, away])?;
        Ok([sums[0], sums[1]])
    }
}
