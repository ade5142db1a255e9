//! Connected components, by hooking and pointer jumping. The edges stay on disk.
//!
//! Each node has a *parent* in its own component, with a number no higher than its own. A pass over the
//! edges hooks the greater of two ends' parents to the lesser. Jumps then make every parent a root. Once
//! a pass hooks nothing, each node's parent is the first node of its component, whatever the order of
//! the hooks was. The passes grow with the logarithm of the nodes, not with the longest path.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Edges;
use super::snapshots::{Snapshot, Snapshots};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::length;

/// Each rank has this many batches of edges between two chances to commit.
const BATCHES_A_STRETCH: u64 = 32;

/// How far the current pass has come.
#[derive(Default, Serialize, Deserialize)]
struct Pass {
    next_edge: u64,
    has_hooked: bool,
}

/// The first node of each node's component. The edges of the `ignored` nodes do not count. All ranks
/// call it.
pub fn label_components(worker: &Worker, edges: &Edges, ignored: &[u64]) -> Result<IdLookup> {
    let (nodes, count) = (edges.node_count(), edges.edge_count());
    let mut snapshots = Snapshots::new(worker, "parents");
    let (mut pass, earlier) = match snapshots.resume::<Pass>()? {
        Some(Snapshot { state, mut columns }) => (state, columns.pop()),
        None => (Pass::default(), None),
    };
    let mut parents = IdLookup::load(worker, "the table of parents", (nodes, nodes), 0, |rows| {
        earlier.as_ref().map_or(Ok(rows.clone().collect()), |column| read_ids(column, rows))
    })?;
    let ranks = worker.comm.size() as u64;
    let stretch = ranks * BATCHES_A_STRETCH * worker.batch_rows(32);
    loop {
        worker.begin("linking", (count - pass.next_edge) / ranks, "edges");
        while pass.next_edge < count {
            let some = pass.next_edge..count.min(pass.next_edge + stretch);
            pass.next_edge = some.end;
            pass.has_hooked |= hook(worker, edges, some, ignored, &mut parents)?;
            if worker.is_commit_due()? {
                snapshots.commit(&pass, nodes, &[&parents])?;
            }
        }
        if !pass.has_hooked {
            return Ok(parents);
        }
        while jump(worker, nodes, &mut parents)? {}
        pass = Pass::default();
    }
}

/// Returns whether any of these edges has ends with different parents. All ranks call it.
fn hook(
    worker: &Worker,
    edges: &Edges,
    some: Range<u64>,
    ignored: &[u64],
    parents: &mut IdLookup,
) -> Result<bool> {
    let own = worker.share(length(&some));
    let mut has_hooked = false;
    for rows in worker.in_step(worker.id_blocks(some.start + own.start..some.start + own.end))? {
        worker.advance(length(&rows))?;
        let ends = [edges.read_ends(0, rows.clone())?, edges.read_ends(1, rows)?];
        let [of_sources, of_destinations] =
            [parents.get(worker, &ends[0])?, parents.get(worker, &ends[1])?];
        let mut hooks = Vec::new();
        for (at, (a, b)) in of_sources.into_iter().zip(of_destinations).enumerate() {
            if a != b && !ignored.iter().any(|node| ends[0][at] == *node || ends[1][at] == *node) {
                hooks.push([a.max(b), a.min(b)]);
            }
        }
        has_hooked |= !hooks.is_empty();
        parents.lower(worker, &hooks)?;
    }
    worker.comm.any(has_hooked)
}

/// Gives each node its grandparent, and returns whether that has changed any. All ranks call it.
fn jump(worker: &Worker, nodes: u64, parents: &mut IdLookup) -> Result<bool> {
    let mut has_jumped = false;
    for rows in worker.in_step(worker.id_blocks(worker.share(nodes)))? {
        worker.comm.check()?;
        let own = parents.get(worker, &Vec::from_iter(rows.clone()))?;
        let mut jumps = Vec::new();
        for ((node, parent), grandparent) in rows.zip(&own).zip(parents.get(worker, &own)?) {
            if grandparent != *parent {
                jumps.push([node, grandparent]);
            }
        }
        has_jumped |= !jumps.is_empty();
        parents.lower(worker, &jumps)?;
    }
    worker.comm.any(has_jumped)
}
