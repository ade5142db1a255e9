//! Reading a level into one rank's memory.

use super::graph::{Entry, Graph};
use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::mincut::level::Level;
use crate::graph::mincut::lists::Lists;
use crate::graph::mincut::ratings::tie_break;
use crate::graph::mincut::sweep;
use crate::store::read_ids;

/// The search counts in 32 bits, so weights are scaled to add up to about this much at most.
const MOST_TOTAL: u64 = 1 << 29;

/// All the edges between two nodes, of which the lower comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    ends: [u32; 2],
    weight: u64,
}

/// Visits each pair of neighbours once. One rank alone may call it.
pub fn each_edge(worker: &Worker, level: &Level, mut visit: impl FnMut(Edge)) -> Result<()> {
    let lists = Lists::on_disk(worker, level);
    let mut ties = vec![0; level.nodes as usize];
    let mut neighbours = Vec::new();
    sweep::walk(&lists, 0..level.blocks(), sweep::everyone, worker.batch_rows(64), |chunk| {
        for piece in &chunk.pieces {
            for entry in piece.entries.clone() {
                let other = chunk.entries.neighbours[entry];
                if other > piece.node {
                    if ties[other as usize] == 0 {
                        neighbours.push(other as u32);
                    }
                    ties[other as usize] += chunk.weight(entry);
                }
            }
            if piece.is_last {
                for other in neighbours.drain(..) {
                    let weight = std::mem::take(&mut ties[other as usize]);
                    visit(Edge { ends: [piece.node as u32, other], weight });
                }
            }
        }
        worker.comm.check()
    })
}

fn heaviest_edges(worker: &Worker, level: &Level, most: usize) -> Result<Vec<Edge>> {
    let thin = |edges: &mut Vec<Edge>| {
        edges.select_nth_unstable_by_key(most, |&Edge { ends, weight }| {
            (!weight, tie_break(ends[0].into(), u64::from(ends[1]) << 32), ends)
        });
        edges.truncate(most);
    };
    let mut edges = Vec::new();
    each_edge(worker, level, |edge| {
        if edges.len() == 2 * most + 1 {
            thin(&mut edges);
        }
        edges.push(edge);
    })?;
    if edges.len() > most {
        thin(&mut edges);
    }
    edges.sort_unstable();
    Ok(edges)
}

/// A level with its `most_edges` heaviest edges. One rank alone may call it.
pub fn load(worker: &Worker, level: &Level, most_edges: u64) -> Result<Graph> {
    let nodes = level.nodes as usize;
    let edges = heaviest_edges(worker, level, most_edges as usize)?;
    let unit = (2 * edges.iter().map(|edge| edge.weight).sum::<u64>()).div_ceil(MOST_TOTAL);
    // Each list is filled from its end, which leaves its start here.
    let mut starts = vec![0; nodes + 1];
    for node in edges.iter().flat_map(|edge| edge.ends) {
        starts[node as usize] += 1;
    }
    for node in 1..=nodes {
        starts[node] += starts[node - 1];
    }
    let mut entries = vec![Entry::default(); 2 * edges.len()];
    for Edge { ends: [first, second], weight } in edges {
        for (node, neighbour) in [(first, second), (second, first)] {
            let start = &mut starts[node as usize];
            *start -= 1;
            entries[*start as usize] = Entry { neighbour, weight: weight.div_ceil(unit) as u32 };
        }
    }
    let width = level.width();
    let mut weights = vec![0.0; nodes * width];
    for (at, column) in level.weights.columns.iter().enumerate() {
        for (node, weight) in read_ids(column, 0..level.nodes)?.into_iter().enumerate() {
            weights[node * width + at] = weight as f64;
        }
    }
    Ok(Graph { starts, entries, weights, width })
}
