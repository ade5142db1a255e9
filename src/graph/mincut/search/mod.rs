//! The search for the best assignment of a level that fits in one rank's memory.
//!
//! It is a small evolutionary algorithm. The first *generation* has several multilevel cycles from
//! nothing. Each later one recombines the best assignments so far. The ranks share a generation's cycles,
//! whose number and seeds do not depend on them.

mod anneal;
mod communities;
mod cycle;
mod graph;
mod load;
mod penalty;

use fastrand::Rng;

use super::level::Level;
use super::loads;
use super::settings::Settings;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::random::Draws;
use crate::store::Plain;
use cycle::{Problem, Solution};

/// The cycles of each generation, for the input itself and for a coarse level, whose borders the finer
/// levels will move anyway.
const GENERATIONS_FOR_INPUT: &[usize] = &[4, 2, 2, 2, 2];
const GENERATIONS_FOR_COARSE: &[usize] = &[2, 2];

/// So many of the best assignments are kept.
const POPULATION: usize = 4;

/// What a rank takes at its peak, for nodes with `width` weights.
pub fn bytes(nodes: u64, edges: u64, width: usize) -> u64 {
    nodes * (136 + 16 * width as u64) + 80 * edges
}

/// Whether the search takes all of a level's edges. All ranks call it.
pub fn takes_whole(worker: &Worker, level: &Level, settings: &Settings) -> Result<bool> {
    /// The input may have an edge in both directions, and under several types.
    const MOST_REPEATS: u64 = 4;
    let most = settings.coarsest_edges;
    if level.nodes > settings.most_searched_nodes() || level.edges() > MOST_REPEATS * most {
        return Ok(false);
    }
    if level.edges() <= most || !level.is_finest {
        return Ok(level.edges() <= most);
    }
    worker.comm.on_root(|| {
        let mut distinct = 0;
        load::each_edge(worker, level, |_| distinct += 1)?;
        Ok(distinct <= most)
    })
}

/// The partition of each node of a level. `heaviest` has the largest weights of the finest. All ranks call
/// it, and get the same.
pub fn partition(
    worker: &Worker,
    level: &Level,
    settings: &Settings,
    heaviest: &[u64],
    draws: Draws,
) -> Result<Vec<u32>> {
    let most_edges = level.edges().min(settings.coarsest_edges);
    let bytes = bytes(level.nodes, most_edges, level.width());
    let _memory = worker.budget.reserve(bytes, "the coarsest graph")?;
    let generations = if level.is_finest { GENERATIONS_FOR_INPUT } else { GENERATIONS_FOR_COARSE };
    // A rank reads the graph when it gets its first cycle.
    let mut problem = None;
    let mut population = Vec::<Solution>::new();
    for (generation, &cycles) in generations.iter().enumerate() {
        let Plain(children) = worker.step(&format!("generation {generation}"), || {
            let mut own = Vec::new();
            for number in worker.share(cycles as u64) {
                let problem = match &mut problem {
                    Some(problem) => problem,
                    none => none.insert(pose(worker, level, most_edges, settings, heaviest)?),
                };
                let mut rng = Rng::with_seed(draws.branch(generation as u64).bits(number));
                let parents = parents(&population, number as usize, &mut rng);
                own.push(problem.cycle(&parents, &mut rng, &|| worker.comm.check())?);
            }
            let children = worker.comm.all_concat(own)?;
            if worker.comm.is_root() {
                let costs = Vec::from_iter(children.iter().map(|child| child.cost.round()));
                tracing::debug!("{}: a generation of the search costs {costs:?}", worker.stage);
            }
            Ok(Plain(children))
        })?;
        population.extend(children);
        population.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        population.truncate(POPULATION);
        if worker.is_commit_due()? {
            worker.note_commit()?;
        }
    }
    Ok(population.swap_remove(0).parts)
}

fn pose(
    worker: &Worker,
    level: &Level,
    most_edges: u64,
    settings: &Settings,
    heaviest: &[u64],
) -> Result<Problem> {
    let graph = load::load(worker, level, most_edges)?;
    let mut limits = Vec::new();
    for (at, &heaviest) in heaviest.iter().enumerate() {
        let total: f64 = graph.weights.iter().skip(at).step_by(graph.width).sum();
        limits.push(loads::limit(total as u64, heaviest, settings) as f64);
    }
    Ok(Problem { graph, limits, parts: settings.parts })
}

/// The cycle of each number starts from the assignment of that rank, and takes any other as its mate.
fn parents<'a>(population: &'a [Solution], number: usize, rng: &mut Rng) -> Vec<&'a Solution> {
    if population.is_empty() {
        return Vec::new();
    }
    let mate = (number + rng.usize(1..population.len())) % population.len();
    vec![&population[number], &population[mate]]
}
