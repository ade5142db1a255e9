//! How good an assignment is, beside a random one.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::fetches::{Fetches, Sampling};
use super::mask::is_training_mask;
use super::{DESTINATION, Mask, Partitions, SOURCE};
use crate::dataflow::{Member, Worker};
use crate::error::Result;
use crate::random::{Draws, scale};
use crate::store::{read_below, read_ids};
use crate::table::{Column, length};

/// Beyond this many partitions, neighbouring ones share a row and a column of the matrix.
const MOST_CELLS: usize = 64;

/// The figures for a random assignment come from about this many edges, and nodes.
const SAMPLED_EDGES: u64 = 1 << 21;
const SAMPLED_NODES: u64 = 1 << 16;
const SAMPLE_BLOCK: u64 = 1 << 12;

/// The figures that the `quality` stage reports.
#[derive(Serialize, Deserialize)]
pub struct Quality {
    /// The share of edges whose ends are in different partitions.
    pub edge_cut: Compared,
    /// Halo nodes in all partitions, for each node of the graph.
    pub halo: Compared,
    /// What a batch fetches in training, unless that was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Fetches>,
    /// The largest partition's share, as a multiple of the mean.
    pub balance: IndexMap<String, Compared>,
    /// These three have a count for each partition.
    pub nodes: Vec<u64>,
    pub edges: Vec<u64>,
    pub halo_nodes: Vec<u64>,
    /// Edges by the destination's partition, then the source's, in groups of `parts_per_cell`.
    pub matrix: Vec<Vec<u64>>,
    pub parts_per_cell: usize,
}

/// A figure of the assignment, beside that of a random one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Compared {
    pub value: f64,
    /// An estimate for partitions that are drawn independently for each node.
    pub random: f64,
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn imbalance(counts: &[u64]) -> f64 {
    let total = counts.iter().sum();
    if total == 0 {
        1.0
    } else {
        ratio(counts.iter().max().unwrap_or(&0) * counts.len() as u64, total)
    }
}

/// Compares counts with those that as many nodes get from one random assignment. Beyond a sample
/// of them, the deviations shrink with the square root of the number.
fn node_balance(counts: &[u64]) -> Compared {
    let total = counts.iter().sum::<u64>();
    let draws = Draws::new(0, "baseline");
    let mut random = vec![0; counts.len()];
    let sampled = total.min(SAMPLED_NODES.max(64 * counts.len() as u64));
    for node in 0..sampled {
        random[draws.below(node, counts.len() as u64) as usize] += 1;
    }
    Compared {
        value: imbalance(counts),
        random: 1.0 + (imbalance(&random) - 1.0) * ratio(sampled, total).sqrt(),
    }
}

impl Quality {
    /// `assignment` has the partitions of all nodes in input order, which is the masks' order.
    pub fn measure(
        worker: &Worker,
        graph: &Partitions,
        masks: &[Mask],
        assignment: Option<&Column>,
        sampling: &Sampling,
    ) -> Result<Self> {
        let parts = graph.nodes.parts;
        let all_nodes = graph.nodes.total();
        let all_edges = graph.edges.total();
        let nodes = Vec::from_iter(graph.nodes.sizes());
        let edges = Vec::from_iter(graph.edges.sizes());
        let halo_nodes = Vec::from_iter((0..parts).map(|part| graph.halo.part_rows(part)));
        let tally = Tally::count(worker, graph)?;
        let parts_per_cell = parts.div_ceil(MOST_CELLS);

        let mut balance = IndexMap::from([("nodes".to_owned(), node_balance(&nodes))]);
        balance.insert(
            "edges".to_owned(),
            Compared { value: imbalance(&edges), random: imbalance(&tally.random_loads) },
        );
        if graph.nodes.types.len() > 1 {
            for (type_id, name) in graph.nodes.types.iter().enumerate() {
                let counts = (0..parts).map(|part| length(&graph.nodes.range(part, type_id)));
                balance.insert(format!("type {name}"), node_balance(&Vec::from_iter(counts)));
            }
        }
        for mask in masks {
            let Some(assignment) = assignment else { break };
            let mut counts = vec![0; parts];
            for rows in worker.id_blocks(worker.share(all_nodes)) {
                let marked = read_below(assignment, rows.clone(), parts as u64)?
                    .into_iter()
                    .zip(mask.read(rows)?);
                for (part, is_marked) in marked {
                    counts[part as usize] += u64::from(is_marked);
                }
            }
            balance.insert(
                format!("mask {}", mask.name()),
                node_balance(&worker.comm.sum_each(counts)?),
            );
        }

        let mut batch = None;
        if !sampling.fanout.is_empty() {
            let masks = Vec::from_iter(masks.iter().filter(|mask| is_training_mask(mask.name())));
            let training = assignment.filter(|_| !masks.is_empty());
            batch = sampling.measure(worker, graph, training.map(|column| (&masks[..], column)))?;
        }

        // A node with d edges out is in the halo of another partition unless all d miss it.
        let miss = 1.0 - 1.0 / parts as f64;
        let copies = tally
            .degrees
            .iter()
            .map(|&degree| (parts - 1) as f64 * (1.0 - miss.powf(degree as f64)));
        Ok(Self {
            edge_cut: Compared {
                value: ratio(all_edges - tally.inner, all_edges),
                random: ratio(tally.random_cut, tally.random_loads.iter().sum()),
            },
            halo: Compared {
                value: ratio(halo_nodes.iter().sum(), all_nodes),
                random: copies.sum::<f64>() / tally.degrees.len().max(1) as f64,
            },
            matrix: tally
                .matrix
                .chunks(parts.div_ceil(parts_per_cell))
                .map(<[u64]>::to_vec)
                .collect(),
            batch,
            balance,
            nodes,
            edges,
            halo_nodes,
            parts_per_cell,
        })
    }
}

/// What one pass over the edges finds.
struct Tally {
    matrix: Vec<u64>,
    inner: u64,
    /// The out-degrees of evenly spaced nodes.
    degrees: Vec<u64>,
    /// The cut and the loads of sampled edges, under one random assignment.
    random_cut: u64,
    random_loads: Vec<u64>,
}

impl Tally {
    fn count(worker: &Worker, graph: &Partitions) -> Result<Self> {
        let comm = worker.comm;
        let parts = graph.nodes.parts;
        let finder = graph.nodes.part_finder();
        let per_cell = parts.div_ceil(MOST_CELLS);
        let spacing = graph.nodes.total().div_ceil(SAMPLED_NODES).next_power_of_two();
        let cells = parts.div_ceil(per_cell);
        let draws = Draws::new(0, "baseline");
        let every = graph.edges.total().div_ceil(SAMPLED_EDGES).max(1);
        let mut matrix = vec![0; cells * cells];
        let mut degrees = vec![0; graph.nodes.total().div_ceil(spacing) as usize];
        let mut inner = 0;
        let mut random_cut = 0;
        let mut random_loads = vec![0; parts];
        let teams = worker.placement.teams(graph.edges.sizes(), |_| true);
        let own = |member: &Member| member.within(graph.edges.part(member.part));
        worker.begin("counting", teams.own().map(|member| length(&own(&member))).sum(), "edges");
        for member in teams.own() {
            let part = member.part;
            let mut from = vec![0; parts];
            for block in graph.edges.blocks(worker, graph.placed, own(&member)) {
                let table = block.table;
                let rows = block.rows;
                worker.advance(length(&rows))?;
                for source in read_below(table.column(SOURCE)?, rows.clone(), graph.nodes.total())?
                {
                    from[finder.part_of(source) as usize] += 1;
                    if source & (spacing - 1) == 0 {
                        degrees[(source >> spacing.ilog2()) as usize] += 1;
                    }
                }
                // Samples are cut from the partition's start, and belong to the block that has theirs.
                let whole = table.part(part);
                let first = whole.start + (rows.start - whole.start).next_multiple_of(SAMPLE_BLOCK);
                let samples = (first..rows.end).step_by(SAMPLE_BLOCK as usize);
                for start in samples.filter(|start| draws.below(*start, every) == 0) {
                    let rows = start..whole.end.min(start + SAMPLE_BLOCK);
                    let [sources, destinations] =
                        [SOURCE, DESTINATION].map(|end| read_ids(table.column(end)?, rows.clone()));
                    for ends in sources?.into_iter().zip(destinations?) {
                        let [from, to] =
                            [ends.0, ends.1].map(|node| scale(draws.bits(node), parts as u64));
                        random_cut += u64::from(from != to);
                        random_loads[to as usize] += 1;
                    }
                }
            }
            inner += from[part];
            for (other, count) in from.iter().enumerate() {
                matrix[part / per_cell * cells + other / per_cell] += count;
            }
        }
        let [matrix, degrees, random_loads] =
            [matrix, degrees, random_loads].map(|counts| comm.sum_each(counts));
        Ok(Self {
            matrix: matrix?,
            degrees: degrees?,
            random_loads: random_loads?,
            inner: comm.sum(inner)?,
            random_cut: comm.sum(random_cut)?,
        })
    }
}
