//! One graph of the hierarchy: symmetric adjacency lists and node weights, in scratch tables.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dataflow::Worker;
use crate::error::Result;
use crate::store::{Stored, read_ids};
use crate::table::{Column, Shard, Table};

/// The most nodes in a block.
pub const LARGEST_BLOCK: u64 = 512;

/// One graph of the hierarchy. Its contents do not depend on the ranks that built it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Level {
    pub nodes: u64,
    pub is_finest: bool,
    /// Each node's neighbours and, unless every edge weighs 1, the weights of the edges to them.
    pub entries: Table,
    /// A bound on the sum of all entries' weights.
    pub total_weight: u64,
    /// The sum itself.
    pub edge_weight: u64,
    pub degrees: Column,
    /// The nodes' weights, with a column for each constraint.
    pub weights: Table,
    /// The largest weight in each of those columns.
    pub heaviest: Vec<u64>,
    /// A block is `1 << block_bits` consecutive nodes.
    pub block_bits: u32,
    /// Where each block's entries start, then their count.
    pub block_starts: Vec<u64>,
}

impl Stored for Level {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.entries.each_shard(visit);
        self.degrees.each_shard(visit);
        self.weights.each_shard(visit);
    }
}

/// The largest value of each column. All ranks call it.
pub fn largest_weights(worker: &Worker, table: &Table) -> Result<Vec<u64>> {
    let mut largest = vec![0; table.columns.len()];
    for rows in worker.id_blocks(worker.share(table.rows)) {
        for (most, column) in largest.iter_mut().zip(&table.columns) {
            *most = read_ids(column, rows.clone())?.into_iter().fold(*most, u64::max);
        }
    }
    worker.comm.all_reduce_array(&mut largest, u64::max)?;
    Ok(largest)
}

impl Level {
    pub fn edges(&self) -> u64 {
        self.entries.rows / 2
    }

    pub fn mean_edge_weight(&self) -> f64 {
        self.edge_weight as f64 / self.entries.rows.max(1) as f64
    }

    pub fn has_edge_weights(&self) -> bool {
        self.entries.columns.len() > 1
    }

    /// How many weights a node has.
    pub fn width(&self) -> usize {
        self.weights.columns.len()
    }

    /// The same graph, whose nodes have only their first weight.
    pub fn with_sizes_alone(&self) -> Self {
        let mut level = self.clone();
        level.weights.columns.truncate(1);
        level.heaviest.truncate(1);
        level
    }

    pub fn blocks(&self) -> u64 {
        self.block_starts.len() as u64 - 1
    }

    pub fn block_nodes(&self, block: u64) -> Range<u64> {
        block << self.block_bits..self.nodes.min((block + 1) << self.block_bits)
    }

    pub fn block_entries(&self, block: u64) -> Range<u64> {
        self.block_starts[block as usize]..self.block_starts[block as usize + 1]
    }

    /// The scratch tables that hold it.
    pub fn into_tables(self) -> [Table; 3] {
        [self.entries, self.weights, Table::new(self.nodes, vec![self.degrees])]
    }
}
