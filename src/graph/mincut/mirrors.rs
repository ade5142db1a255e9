//! Edge types that repeat others in reverse. A GNN needs them, but to the cut they add nothing.

use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::{EdgeType, Edges};

/// One type of each pair, if every type has a mirror image. Otherwise it returns all types, since those
/// with an image count twice in the cut. All ranks call it.
pub fn without_mirrors<'a>(worker: &Worker, edges: &Edges<'a>) -> Result<Edges<'a>> {
    let mut unpaired = Vec::from_iter(edges.types.iter().filter(|of| of.rows > 0).rev());
    let mut types = Vec::new();
    while let Some(edge_type) = unpaired.pop() {
        let Some(image) = find_image(worker, edge_type, &unpaired)? else {
            return Ok(edges.clone());
        };
        unpaired.remove(image);
        types.push(edge_type.clone());
    }
    Ok(Edges { graph: edges.graph, types })
}

fn find_image(
    worker: &Worker,
    edge_type: &EdgeType,
    others: &[&EdgeType],
) -> Result<Option<usize>> {
    let [source, destination] = &edge_type.ends;
    for (at, other) in others.iter().enumerate().rev() {
        let ends = [&other.ends[1], &other.ends[0]].map(|end| end.node_type);
        let may_be =
            other.rows == edge_type.rows && ends == [source.node_type, destination.node_type];
        if may_be && !worker.comm.any(differs_in_share(worker, edge_type, other)?)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

fn differs_in_share(worker: &Worker, edge_type: &EdgeType, image: &EdgeType) -> Result<bool> {
    for rows in worker.id_blocks(worker.share(edge_type.rows)) {
        worker.comm.check()?;
        for end in [0, 1] {
            if edge_type.ends[end].read(rows.clone())? != image.ends[1 - end].read(rows.clone())? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
