//! Edges that repeat others in reverse. A GNN needs them, but to the cut they add nothing.

use std::collections::BTreeMap;

use super::ratings::tie_break;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::Edges;

/// Whether every edge has a mirror image, of any type and in any place. All ranks call it.
pub fn is_symmetric(worker: &Worker, edges: &Edges) -> Result<bool> {
    let mut counts = BTreeMap::<[usize; 2], u64>::new();
    for edge_type in &edges.types {
        let node_types = edge_type.ends.each_ref().map(|end| end.node_type);
        *counts.entry(node_types).or_default() += edge_type.rows;
    }
    if counts.iter().any(|(&[from, to], count)| counts.get(&[to, from]).unwrap_or(&0) != count) {
        return Ok(false);
    }
    // In this sum an edge and its image cancel out. An accident would only make the cut higher.
    let mut sum = 0u64;
    for rows in worker.id_blocks(worker.share(edges.edge_count())) {
        worker.comm.check()?;
        let [sources, destinations] = [0, 1].map(|end| edges.read_ends(end, rows.clone()));
        for (source, destination) in sources?.into_iter().zip(destinations?) {
            let [there, back] = [[source, destination], [destination, source]].map(hash);
            sum = sum.wrapping_add(there.wrapping_sub(back));
        }
    }
    Ok(worker.comm.all_reduce(sum, u64::wrapping_add)? == 0)
}

fn hash([from, to]: [u64; 2]) -> u64 {
    tie_break(from, to.rotate_left(32))
}
