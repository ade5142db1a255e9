//! One graph of the hierarchy: symmetric adjacency lists and node weights, in scratch tables.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::constraint::Constraint;
use crate::dataflow::{Buckets, Collector, Keyed, Order, RowSums, Worker, sort_buckets};
use crate::error::Result;
use crate::graph::Edges;
use crate::store::{Stored, read_ids};
use crate::table::{Batch, Column, Shard, Table, ids, length, starts};

/// The most nodes in a block.
pub const LARGEST_BLOCK: u64 = 512;

/// One graph of the hierarchy. Its contents do not depend on the ranks that built it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Level {
    pub nodes: u64,
    /// Each node's neighbours and, above the finest level, the weights of the edges to them.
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

/// Makes a level from its entries, which come in ascending node order.
pub struct LevelBuilder<'a> {
    nodes: u64,
    pub total_weight: u64,
    edge_weight: u64,
    entries: Collector<'a>,
    degrees: RowSums<'a>,
    block_bits: u32,
    block_sizes: Vec<u64>,
}

impl<'a> LevelBuilder<'a> {
    pub fn new(worker: &'a Worker, buckets: Buckets, total_weight: u64) -> Self {
        let nodes = buckets.bound;
        let block_bits = (nodes / 256).clamp(1, LARGEST_BLOCK).ilog2();
        Self {
            nodes,
            total_weight,
            edge_weight: 0,
            entries: Collector::new(worker, &worker.scratch),
            degrees: RowSums::new(worker, buckets, 1, total_weight + 1),
            block_bits,
            block_sizes: vec![0; nodes.div_ceil(1 << block_bits) as usize],
        }
    }

    /// `nodes` has the node of each entry.
    pub fn push(&mut self, bucket: usize, nodes: &[u64], entries: &Batch) -> Result<()> {
        for run in nodes.chunk_by(|a, b| a == b) {
            self.degrees.add(run[0], 0, run.len() as u64)?;
            self.block_sizes[(run[0] >> self.block_bits) as usize] += run.len() as u64;
        }
        let weights = entries.0.get(1).map(|weights| ids::widen(weights).iter().sum());
        self.edge_weight += weights.unwrap_or(entries.rows() as u64);
        self.entries.push(bucket, entries)
    }

    pub fn finish(self, weighted_edges: bool, weights: Table) -> Result<Level> {
        let worker = self.degrees.worker;
        let block_starts = starts(worker.comm.sum_each(self.block_sizes)?);
        let entries = self
            .entries
            .finish(Column::ids(&["neighbour", "weight"][..1 + usize::from(weighted_edges)]))?;
        Ok(Level {
            nodes: self.nodes,
            total_weight: self.total_weight,
            edge_weight: worker.comm.sum(self.edge_weight)?,
            heaviest: largest(worker, &weights)?,
            entries,
            degrees: self.degrees.finish()?.columns.remove(0),
            weights,
            block_bits: self.block_bits,
            block_starts,
        })
    }
}

/// The nodes' weights under the constraints from the `first` on.
fn weights_of(
    worker: &Worker,
    edges: &Edges,
    constraints: &[Constraint],
    first: usize,
) -> Result<Table> {
    let mut columns = Vec::new();
    for (at, constraint) in constraints.iter().enumerate().skip(first) {
        columns.push(worker.step(&format!("weights {at}"), || constraint.weights(worker, edges))?);
    }
    Ok(Table::new(edges.node_count(), columns))
}

/// The largest value of each column.
fn largest(worker: &Worker, table: &Table) -> Result<Vec<u64>> {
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
    /// The finest level. Every edge stands in the lists of both its ends, as often as the input has
    /// it. Loops are left out.
    pub fn of_graph(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Self> {
        worker.step("level 0", || Self::list_neighbours(worker, edges, constraints))
    }

    fn list_neighbours(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Self> {
        let nodes = edges.node_count();
        let most_entries = 2 * edges.edge_count();
        let weights = weights_of(worker, edges, constraints, 0)?;
        let buckets = Buckets::new(worker, nodes, most_entries);
        worker.begin("listing neighbours", edges.edge_count(), "edges");
        let share = edges.own_blocks(worker).map(|(edge_type, rows)| {
            let [sources, destinations] = [0, 1].map(|end| edge_type.ends[end].read(rows.clone()));
            let mut ends = Vec::with_capacity(2 * length(&rows) as usize);
            let mut neighbours = Vec::with_capacity(2 * length(&rows) as usize);
            for (source, destination) in
                sources?.into_iter().zip(destinations?).filter(|(a, b)| a != b)
            {
                ends.extend([source, destination]);
                neighbours.extend([destination, source]);
            }
            let parts = buckets.of(ends.iter().copied());
            Ok(Keyed {
                parts,
                batch: Batch(vec![ids::narrow(ends, nodes), ids::narrow(neighbours, nodes)]),
            })
        });
        let routed = buckets.route(worker, share)?;
        let mut builder = LevelBuilder::new(worker, buckets, most_entries);
        sort_buckets(worker, routed, &Order::by_id(), |bucket, batch| {
            builder.push(bucket, &ids::widen(&batch.0[0]), &Batch(batch.0[1..].to_vec()))
        })?;
        builder.finish(false, weights)
    }

    /// The finest level with empty lists, for an assignment whose cut does not matter.
    pub fn of_nodes(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Self> {
        let weights = weights_of(worker, edges, constraints, 0)?;
        let buckets = Buckets::new(worker, edges.node_count(), 0);
        LevelBuilder::new(worker, buckets, 0).finish(false, weights)
    }

    /// Gives the finest level the weights that it lacks of all `constraints`.
    pub fn add_weights(
        &mut self,
        worker: &Worker,
        edges: &Edges,
        constraints: &[Constraint],
    ) -> Result<()> {
        if self.width() < constraints.len() {
            let more = weights_of(worker, edges, constraints, self.width())?;
            self.heaviest.extend(largest(worker, &more)?);
            self.weights.columns.extend(more.columns);
        }
        Ok(())
    }

    pub fn edges(&self) -> u64 {
        self.entries.rows / 2
    }

    pub fn has_edge_weights(&self) -> bool {
        self.entries.columns.len() > 1
    }

    /// How many weights a node has.
    pub fn width(&self) -> usize {
        self.weights.columns.len()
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
