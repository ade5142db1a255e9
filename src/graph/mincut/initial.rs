//! The partition of the coarsest graph, by METIS on one rank.

use metis::Idx;

use super::level::Level;
use super::metis_process::Problem;
use super::ratings::tie_break;
use super::settings::Settings;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::store::read_ids;

/// METIS counts in 32 bits, so weights are scaled to add up to less than this.
const MOST_TOTAL: u64 = 1 << 29;

/// What METIS takes at its peak, with the copy that it is given.
pub fn bytes(nodes: u64, edges: u64, width: usize) -> u64 {
    nodes * (160 + 32 * width as u64) + 160 * edges
}

/// The partition of each node. All ranks call it, and get the same.
pub fn partition(worker: &Worker, level: &Level, settings: &Settings) -> Result<Vec<u64>> {
    let most_edges = level.edges().min(settings.coarsest_edges);
    let _memory = worker
        .budget
        .reserve(bytes(level.nodes, most_edges, level.width()), "the coarsest graph")?;
    let assignment = if worker.comm.is_root() {
        run_metis(worker, level, heaviest_edges(worker, level, most_edges as usize)?, settings)?
    } else {
        Vec::new()
    };
    worker.comm.all_concat_plain(assignment)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    ends: [Idx; 2],
    weight: u64,
}

/// The `most` heaviest edges, each once, since METIS takes neither duplicates nor an asymmetric graph.
fn heaviest_edges(worker: &Worker, level: &Level, most: usize) -> Result<Vec<Edge>> {
    let thin = |edges: &mut Vec<Edge>| {
        if edges.len() > most {
            edges.select_nth_unstable_by_key(most, |edge| {
                (
                    !edge.weight,
                    tie_break(edge.ends[0] as u64, (edge.ends[1] as u64) << 32),
                    edge.ends,
                )
            });
            edges.truncate(most);
        }
    };
    let degrees = read_ids(&level.degrees, 0..level.nodes)?;
    let mut node_of_entry = degrees
        .iter()
        .zip(0..)
        .flat_map(|(&degree, node)| std::iter::repeat_n(node, degree as usize));
    let mut edges = Vec::new();
    for rows in worker.id_blocks(0..level.entries.rows) {
        let weights = level
            .entries
            .columns
            .get(1)
            .map_or(Ok(Vec::new()), |column| read_ids(column, rows.clone()))?;
        let entries = read_ids(&level.entries.columns[0], rows)?
            .into_iter()
            .enumerate()
            .zip(&mut node_of_entry);
        let all = entries.map(|((at, other), node)| Edge {
            ends: [node, other as Idx],
            weight: weights.get(at).copied().unwrap_or(1),
        });
        edges.extend(all.filter(|edge| edge.ends[0] < edge.ends[1]));
        if edges.len() > 2 * most {
            thin(&mut edges);
        }
    }
    thin(&mut edges);
    edges.sort_unstable();
    edges.dedup_by(|later, earlier| {
        earlier.weight += if later.ends == earlier.ends { later.weight } else { 0 };
        later.ends == earlier.ends
    });
    edges.shrink_to_fit();
    Ok(edges)
}

fn scaled(weight: u64, total: u64) -> Idx {
    weight.div_ceil(total.div_ceil(MOST_TOTAL).max(1)) as Idx
}

fn run_metis(
    worker: &Worker,
    level: &Level,
    edges: Vec<Edge>,
    settings: &Settings,
) -> Result<Vec<u64>> {
    let nodes = level.nodes as usize;
    let total = 2 * edges.iter().map(|edge| edge.weight).sum::<u64>();
    if nodes <= settings.parts || settings.parts == 1 {
        return Ok((0..nodes).map(|node| (node % settings.parts) as u64).collect());
    }
    let mut starts: Vec<Idx> = vec![0; nodes + 1];
    for node in edges.iter().flat_map(|edge| edge.ends) {
        starts[node as usize] += 1;
    }
    for node in 1..=nodes {
        starts[node] += starts[node - 1];
    }
    let mut neighbours = vec![0; 2 * edges.len()];
    let mut edge_weights = vec![0; 2 * edges.len()];
    for (edge, end) in edges.iter().flat_map(|edge| [(edge, 0), (edge, 1)]) {
        let start = &mut starts[edge.ends[end] as usize];
        *start -= 1;
        neighbours[*start as usize] = edge.ends[1 - end];
        edge_weights[*start as usize] = scaled(edge.weight, total);
    }
    let columns = level
        .weights
        .columns
        .iter()
        .map(|column| read_ids(column, 0..level.nodes))
        .collect::<Result<Vec<_>>>()?;
    let columns: Vec<_> = columns
        .into_iter()
        .map(|column| (column.iter().sum(), column))
        .filter(|(total, _)| *total > 0)
        .collect();
    let node_weights: Vec<_> = (0..nodes)
        .flat_map(|node| columns.iter().map(move |(total, column)| scaled(column[node], *total)))
        .collect();

    // A small graph gets several tries in the time that a large one takes for one.
    let tries = (100_000 / (nodes + edges.len() + 600 * settings.parts)).clamp(1, 8);
    let problem = Problem {
        starts,
        neighbours,
        edge_weights,
        node_weights,
        constraints: columns.len() as Idx,
        parts: settings.parts as Idx,
        tries: tries as Idx,
        seed: (settings.seed % (1 << 31)) as Idx,
        tolerance: (1000.0 * settings.tolerance).max(1.0) as Idx,
    };
    drop((edges, columns));
    Ok(problem.solve(worker.comm)?.into_iter().map(|part| part as u64).collect())
}
