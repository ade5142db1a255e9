//! The finest level, which is the input graph without directions and types.

use super::constraint::Constraint;
use super::level::{Level, largest_weights};
use super::level_builder::{LevelBuilder, RowKind};
use super::settings::EdgeWeights;
use crate::dataflow::{Buckets, Keyed, RangeRouting, Routed, Takers, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::store::read_ids;
use crate::table::{Batch, Table, ids, length};

/// Every edge stands in the lists of both its ends, as often as the input has it. Loops are left
/// out, and so are edges that weigh nothing. All ranks call it.
pub fn with_edges(
    worker: &Worker,
    edges: &Edges,
    edge_weights: Option<&EdgeWeights>,
    constraints: &[Constraint],
) -> Result<Level> {
    build(worker, edges, edges.edge_count(), edge_weights, constraints)
}

/// The finest level with empty lists, for an assignment whose cut does not matter.
pub fn without_edges(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Level> {
    build(worker, edges, 0, None, constraints)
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
fn build(
    worker: &Worker,
    edges: &Edges,
    count: u64,
    edge_weights: Option<&EdgeWeights>,
    constraints: &[Constraint],
) -> Result<Level> {
    worker.step("level 0", || {
        let builder = LevelBuilder {
            kind: if edge_weights.is_some() {
                RowKind::WeightedNeighbours
            } else {
                RowKind::Neighbours
            },
            rows: 2 * count,
            total_weight: 2 * edge_weights.map_or(count, |weights| weights.total),
            weights: weights(worker, edges, constraints, 0)?,
        };
        builder.build(worker, |buckets, takers| {
            route(worker, edges, count, edge_weights, buckets, takers)
        })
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
    edge_weights: Option<&EdgeWeights>,
    buckets: Buckets,
    takers: &Takers,
) -> Result<Routed> {
    let nodes = edges.node_count();
    let like = Table::planned_ids(2 * count, &vec![("", nodes); 2 + edge_weights.iter().len()]);
    let mut routing = RangeRouting::begin(worker, buckets.count(), &like, count)?;
    let share = routing.share();
    let own_edges: u64 = share.iter().map(length).sum();
    worker.begin("listing neighbours", own_edges, "edges");
    for rows in share.into_iter().flat_map(|rows| worker.id_blocks(rows)) {
        worker.advance(length(&rows))?;
        let [sources, destinations] = [0, 1].map(|end| edges.read_ends(end, rows.clone()));
        let mut ends = Vec::with_capacity(2 * length(&rows) as usize);
        let mut neighbours = Vec::with_capacity(2 * length(&rows) as usize);
        let given =
            edge_weights.map(|weights| read_ids(&weights.column, rows.clone())).transpose()?;
        let mut weights = Vec::new();
        for (at, (source, destination)) in sources?.into_iter().zip(destinations?).enumerate() {
            let weight = given.as_ref().map(|given| given[at]);
            if source != destination && weight != Some(0) {
                ends.extend([source, destination]);
                neighbours.extend([destination, source]);
                if let Some(weight) = weight {
                    weights.extend([weight; 2]);
                }
            }
        }
        let parts = buckets.of(ends.iter().copied());
        let mut batch = Batch(vec![ids::narrow(ends, nodes), ids::narrow(neighbours, nodes)]);
        batch.0.extend(edge_weights.map(|all| ids::narrow(weights, all.total + 1)));
        routing.write(rows, |runs| runs.push(&Keyed { parts, batch }))?;
    }
    routing.deliver(takers)
}
