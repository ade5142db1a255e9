//! The finest level, which is the input graph without directions and types.

use super::constraint::Constraint;
use super::level::{Level, largest_weights};
use super::level_builder::{LevelBuilder, RowKind};
use super::mirrors::without_mirrors;
use super::settings::EdgeWeights;
use crate::dataflow::{IdRuns, RangeRouting, Routed, Takers, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::store::read_ids;
use crate::table::{Column, Table, length, steps};

/// Every edge stands in the lists of both its ends, as often as the input has it. Loops are left
/// out, and so are edges that weigh nothing, and mirror images that change no cut. All ranks call it.
pub fn with_edges(
    worker: &Worker,
    edges: &Edges,
    edge_weights: Option<&EdgeWeights>,
    constraints: &[Constraint],
) -> Result<Level> {
    worker.step("level 0", || {
        let listed = match edge_weights {
            Some(_) => edges.clone(),
            None => without_mirrors(worker, edges)?,
        };
        build(worker, &listed, edge_weights, weights(worker, edges, constraints, 0)?)
    })
}

/// Likewise with mirror images, and without weights.
pub fn with_all_edges(worker: &Worker, edges: &Edges) -> Result<Level> {
    worker.step("level 0", || build(worker, edges, None, weights(worker, edges, &[], 0)?))
}

/// The finest level with empty lists, for an assignment whose cut does not matter.
pub fn without_edges(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Level> {
    let none = Edges { graph: edges.graph, types: Vec::new() };
    worker.step("level 0", || build(worker, &none, None, weights(worker, edges, constraints, 0)?))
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

fn build(
    worker: &Worker,
    edges: &Edges,
    edge_weights: Option<&EdgeWeights>,
    weights: Table,
) -> Result<Level> {
    let count = edges.edge_count();
    let builder = LevelBuilder {
        kind: if edge_weights.is_some() {
            RowKind::WeightedNeighbours
        } else {
            RowKind::Neighbours
        },
        rows: 2 * count,
        total_weight: 2 * edge_weights.map_or(count, |weights| weights.total),
        weights,
    };
    builder.build(worker, |buckets, takers| {
        let nodes = edges.node_count();
        match edge_weights {
            None => route(worker, edges, None, IdRuns::new(worker, buckets, [nodes; 2]), takers),
            Some(given) => {
                let runs = IdRuns::new(worker, buckets, [nodes, nodes, given.total + 1]);
                route(worker, edges, Some(&given.column), runs, takers)
            }
        }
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

/// Routes a row of a node, its neighbour and any weight for each end of each edge.
fn route<const WIDTH: usize>(
    worker: &Worker,
    edges: &Edges,
    edge_weights: Option<&Column>,
    mut gathered: IdRuns<WIDTH>,
    takers: &Takers,
) -> Result<Routed> {
    const BATCHES_A_RANGE: u64 = 2;
    let count = edges.edge_count();
    let like = Table::planned_ids(2 * count, &[("", edges.node_count()); WIDTH]);
    let mut routing = RangeRouting::begin(worker, gathered.buckets.count(), &like, count)?;
    let share = routing.share();
    worker.begin("listing neighbours", share.iter().map(length).sum(), "edges");
    let most = BATCHES_A_RANGE * worker.batch_rows(32);
    for range in share.into_iter().flat_map(|rows| steps(rows, most)) {
        routing.write(range.clone(), |runs| {
            for rows in worker.id_blocks(range) {
                worker.advance(length(&rows))?;
                let [sources, destinations] = [0, 1].map(|end| edges.read_ends(end, rows.clone()));
                let weights = edge_weights.map(|column| read_ids(column, rows)).transpose()?;
                for (at, ends) in sources?.into_iter().zip(destinations?).enumerate() {
                    let weight = weights.as_ref().map_or(1, |weights| weights[at]);
                    if ends.0 != ends.1 && weight > 0 {
                        for row in [[ends.0, ends.1, weight], [ends.1, ends.0, weight]] {
                            gathered.push(std::array::from_fn(|column| row[column]), runs)?;
                        }
                    }
                }
            }
            gathered.flush(runs)
        })?;
    }
    routing.deliver(takers)
}
