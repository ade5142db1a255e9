//! The finest level, which is the input graph without directions and types.

use super::constraint::Constraint;
use super::level::{Level, largest_weights};
use super::level_builder::{LevelBuilder, RowKind};
use crate::dataflow::{Buckets, Keyed, RangeRouting, Routed, Takers, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::table::{Batch, Table, ids, length};

/// Every edge stands in the lists of both its ends, as often as the input has it. Loops are left
/// out. All ranks call it.
pub fn with_edges(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Level> {
    build(worker, edges, edges.edge_count(), constraints)
}

/// The finest level with empty lists, for an assignment whose cut does not matter.
pub fn without_edges(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Level> {
    build(worker, edges, 0, constraints)
}

/// Gives the finest level the weights that it lacks of all `constraints`.
pub fn add_weights(
    worker: &Worker,
    level: &mut Level,
    edges: &Edges,
    constraints: &[Constraint],
) -> Result<()> {
    if level.width() < constraints.len() {
        let more = weights(worker, edges, constraints, level.width())?;
        level.heaviest.extend(largest_weights(worker, &more)?);
        level.weights.columns.extend(more.columns);
    }
    Ok(())
}

/// Lists the first `count` edges.
fn build(worker: &Worker, edges: &Edges, count: u64, constraints: &[Constraint]) -> Result<Level> {
    worker.step("level 0", || {
        let builder = LevelBuilder {
            kind: RowKind::Neighbours,
            rows: 2 * count,
            total_weight: 2 * count,
            weights: weights(worker, edges, constraints, 0)?,
        };
        builder.build(worker, |buckets, takers| route(worker, edges, count, buckets, takers))
    })
}

/// The nodes' weights under the constraints from the `first` on.
fn weights(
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

fn route(
    worker: &Worker,
    edges: &Edges,
    count: u64,
    buckets: Buckets,
    takers: &Takers,
) -> Result<Routed> {
    let nodes = edges.node_count();
    let like = Table::planned_ids(2 * count, &[("", nodes); 2]);
    let mut routing = RangeRouting::begin(worker, buckets.count(), &like, count)?;
    let share = routing.share();
    let own_edges: u64 = share.iter().map(length).sum();
    worker.begin("listing neighbours", own_edges, "edges");
    for rows in share.into_iter().flat_map(|rows| worker.id_blocks(rows)) {
        worker.advance(length(&rows))?;
        let [sources, destinations] = [0, 1].map(|end| edges.read_ends(end, rows.clone()));
        let mut ends = Vec::with_capacity(2 * length(&rows) as usize);
        let mut neighbours = Vec::with_capacity(2 * length(&rows) as usize);
        for (source, destination) in sources?.into_iter().zip(destinations?) {
            if source != destination {
                ends.extend([source, destination]);
                neighbours.extend([destination, source]);
            }
        }
        let parts = buckets.of(ends.iter().copied());
        let batch = Batch(vec![ids::narrow(ends, nodes), ids::narrow(neighbours, nodes)]);
        routing.write(rows, |runs| runs.push(&Keyed { parts, batch }))?;
    }
    routing.deliver(takers)
}
