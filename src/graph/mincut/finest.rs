//! The finest level, which is the input graph without directions and types.

use super::constraint::Constraint;
use super::level::{Level, largest_weights};
use super::level_builder::{LevelBuilder, RowKind};
use super::mirrors::is_symmetric;
use super::settings::EdgeWeights;
use crate::dataflow::{IdRuns, RangeRouting, Routed, Takers, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::store::read_ids;
use crate::table::{Table, length, steps};

/// Which of the input's edges stand in the lists.
#[derive(Clone, Copy)]
enum Listing<'a> {
    All,
    /// Those that lead to a higher node, since each stands for its mirror image too.
    Ascending,
    /// Those that weigh something.
    Weighted(&'a EdgeWeights),
}

/// Every edge stands in the lists of both its ends, as often as the input has it. Loops are left
/// out, and so are edges that weigh nothing, and the mirror images in a symmetric graph. All ranks call it.
pub fn with_edges(
    worker: &Worker,
    edges: &Edges,
    edge_weights: Option<&EdgeWeights>,
    constraints: &[Constraint],
) -> Result<Level> {
    worker.step("level 0", || {
        let listing = match edge_weights {
            Some(weights) => Listing::Weighted(weights),
            None if is_symmetric(worker, edges)? => Listing::Ascending,
            None => Listing::All,
        };
        build(worker, edges, listing, weights(worker, edges, constraints, 0)?)
    })
}

/// Likewise with mirror images, and without weights.
pub fn with_all_edges(worker: &Worker, edges: &Edges) -> Result<Level> {
    worker.step("level 0", || build(worker, edges, Listing::All, weights(worker, edges, &[], 0)?))
}

/// The finest level with empty lists, for an assignment whose cut does not matter.
pub fn without_edges(worker: &Worker, edges: &Edges, constraints: &[Constraint]) -> Result<Level> {
    let none = Edges { graph: edges.graph, types: Vec::new() };
    worker.step("level 0", || {
        build(worker, &none, Listing::All, weights(worker, edges, constraints, 0)?)
    })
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

fn build(worker: &Worker, edges: &Edges, listing: Listing, weights: Table) -> Result<Level> {
    let mut edges = edges.clone();
    let count = edges.edge_count();
    let nodes = edges.node_count();
    let mut builder = LevelBuilder {
        kind: RowKind::Neighbours,
        rows: 2 * count,
        total_weight: 2 * count,
        weights,
    };
    match listing {
        Listing::All => {}
        Listing::Ascending => {
            edges.types.retain(|of| of.ends[0].node_type <= of.ends[1].node_type);
            builder.rows = count;
        }
        Listing::Weighted(given) => {
            builder.kind = RowKind::WeightedNeighbours;
            builder.total_weight = 2 * given.total;
        }
    }
    let listed = (listing, builder.rows);
    builder.build(worker, |buckets, takers| {
        if let Listing::Weighted(given) = listing {
            let runs = IdRuns::new(worker, buckets, [nodes, nodes, given.total + 1]);
            return route(worker, &edges, listed, runs, takers);
        }
        route(worker, &edges, listed, IdRuns::new(worker, buckets, [nodes; 2]), takers)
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

/// Routes a row of a node, its neighbour and any weight for each end of each listed edge. Those are
/// about so many `entries`.
fn route<const WIDTH: usize>(
    worker: &Worker,
    edges: &Edges,
    (listing, entries): (Listing, u64),
    mut gathered: IdRuns<WIDTH>,
    takers: &Takers,
) -> Result<Routed> {
    const BATCHES_A_RANGE: u64 = 2;
    let count = edges.edge_count();
    let like = Table::planned_ids(entries, &[("", edges.node_count()); WIDTH]);
    let mut routing = RangeRouting::begin(worker, gathered.buckets.count(), &like, count)?;
    let share = routing.share();
    worker.begin("listing neighbours", share.iter().map(length).sum(), "edges");
    let most = BATCHES_A_RANGE * worker.batch_rows(32);
    for range in share.into_iter().flat_map(|rows| steps(rows, most)) {
        routing.write(range.clone(), |runs| {
            for rows in worker.id_blocks(range) {
                worker.advance(length(&rows))?;
                let [sources, destinations] = [0, 1].map(|end| edges.read_ends(end, rows.clone()));
                let weights = match listing {
                    Listing::Weighted(given) => Some(read_ids(&given.column, rows)?),
                    _ => None,
                };
                let is_ascending = matches!(listing, Listing::Ascending);
                for (at, ends) in sources?.into_iter().zip(destinations?).enumerate() {
                    let weight = weights.as_ref().map_or(1, |weights| weights[at]);
                    let is_listed = if is_ascending { ends.0 < ends.1 } else { ends.0 != ends.1 };
                    if is_listed && weight > 0 {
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
