//! What an assignment costs in training: the rows of features that a batch fetches from other partitions.
//!
//! It samples some batches as DGL's `NeighborSampler` would, all at once, in one pass over the edges for
//! each hop. Their seeds are also mixed into as many batches that ignore the assignment. Those show what a
//! random one would cost.

mod sampler;
mod seeds;

use serde::{Deserialize, Serialize};

use super::{Mask, Partitions};
use crate::dataflow::Worker;
use crate::error::Result;
use crate::table::Column;
use sampler::Sampler;
use seeds::{Batches, Candidates};

/// A node notes its batches as the bits of a word.
const MOST_BATCHES: u64 = 64;

/// The batches may reach this many rows between them, or one for so many edges of a larger graph.
const LEAST_ROWS: u64 = 1 << 20;
const EDGES_A_ROW: u64 = 256;

/// How a trainer samples.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sampling {
    pub batch_size: u64,
    /// The most neighbours of each edge type, for each layer. The last is for the seeds.
    pub fanout: Vec<u64>,
}

/// The means over the sampled batches.
#[derive(Serialize, Deserialize)]
pub struct Fetches {
    #[serde(flatten)]
    pub sampling: Sampling,
    pub batches: u64,
    /// The distinct nodes of a batch, with its seeds.
    pub rows: f64,
    /// Those of them that are in another partition than the seeds.
    pub remote_rows: f64,
    /// Likewise for a random assignment.
    pub random_remote_rows: f64,
}

impl Sampling {
    /// How many batches are worth their time.
    fn affordable_batches(&self, edges: u64) -> u64 {
        // All batches share what is sampled of a node, so they cannot take more than the edges.
        if edges <= 2 * LEAST_ROWS {
            return MOST_BATCHES;
        }
        let grow = |rows: u64, fanout: &u64| rows.saturating_mul(1 + fanout);
        let rows = self.fanout.iter().fold(self.batch_size, grow);
        (LEAST_ROWS.max(edges / EDGES_A_ROW) / rows).clamp(2, MOST_BATCHES)
    }

    /// The seeds are the nodes that the training masks mark, or else all. It returns `None` if not even one
    /// batch fits in memory, or the graph has no nodes. All ranks call it.
    pub fn measure(
        &self,
        worker: &Worker,
        graph: &Partitions,
        training: Option<(&[&Mask], &Column)>,
    ) -> Result<Option<Fetches>> {
        let candidates = Candidates::count(worker, graph, training)?;
        let mut most = self.affordable_batches(graph.edges.total());
        loop {
            let batches = candidates.draw(worker, self.batch_size, most)?;
            if batches.parts.is_empty() {
                return Ok(None);
            }
            if let Some(sampler) = Sampler::run(worker, graph, &batches, &self.fanout)? {
                return self.summarise(worker, graph, &batches, &sampler).map(Some);
            }
            most = batches.parts.len() as u64 / 2;
        }
    }

    fn summarise(
        &self,
        worker: &Worker,
        graph: &Partitions,
        batches: &Batches,
        sampler: &Sampler,
    ) -> Result<Fetches> {
        let mut of_parts = vec![0u64; graph.nodes.parts];
        for (batch, &part) in batches.parts.iter().enumerate() {
            of_parts[part] |= 1 << batch;
        }
        let finder = graph.nodes.part_finder();
        let mut counts = vec![0; 3];
        for (&node, reached) in sampler.own_nodes() {
            let of_others = reached.local & !of_parts[finder.part_of(node) as usize];
            for (count, bits) in counts.iter_mut().zip([reached.local, of_others, reached.mixed]) {
                *count += u64::from(bits.count_ones());
            }
        }
        let counts = worker.comm.sum_each(counts)?;
        let mean = |count: u64| count as f64 / batches.parts.len() as f64;
        let seeds = mean(batches.seeds);
        // The seeds are local, and the rest of their partition is drawn from the other nodes.
        let nodes = graph.nodes.total() as f64;
        let local_share =
            (nodes / graph.nodes.parts as f64 - seeds).max(0.0) / (nodes - seeds).max(1.0);
        Ok(Fetches {
            sampling: self.clone(),
            batches: batches.parts.len() as u64,
            rows: mean(counts[0]),
            remote_rows: mean(counts[1]),
            random_remote_rows: (mean(counts[2]) - seeds) * (1.0 - local_share),
        })
    }
}
