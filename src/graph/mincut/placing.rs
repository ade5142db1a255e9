//! The first partitions of the nodes that the last output lacks.

use super::homes::Homes;
use super::level::Level;
use super::lists::{Block, Lists};
use super::ratings::tie_break;
use super::{assignment, sweep};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::{read_below, read_ids};
use crate::table::{Column, Table};

/// A new node that is farther than this from the old ones is placed at random.
const MOST_SWEEPS: u64 = 4;

/// Gives the new nodes that have placed neighbours the partition of most of those. Returns how many
/// were placed, and how many are left.
fn place_some(
    worker: &Worker,
    lists: &Lists,
    homes: &Homes,
    labels: &mut IdLookup,
    draws: Draws,
) -> Result<[u64; 2]> {
    let unplaced = labels.bound() - 1;
    let (mut placed, mut left) = (0, 0);
    for blocks in sweep::rounds(lists, 1, draws) {
        let pick = |block: &Block, picked: &mut Vec<usize>| {
            let is_new = |(_, node): &(usize, u64)| homes.of(*node).is_none();
            picked.extend(block.nodes.clone().enumerate().filter(is_new).map(|(at, _)| at));
        };
        let mut moves = Vec::new();
        sweep::rate(worker, lists, labels, blocks, pick, |node, ratings| {
            let salt = draws.bits(node.id);
            let others = ratings.items().filter(|(part, _)| *part != unplaced);
            match others.max_by_key(|&(part, tie)| (tie, tie_break(part, salt))) {
                _ if node.label != unplaced => {}
                Some((part, _)) => moves.push([node.id, part]),
                None => left += u64::from(node.degree > 0),
            }
        })?;
        placed += moves.len() as u64;
        worker.comm.barrier()?;
        labels.set(worker, &moves)?;
        worker.comm.barrier()?;
    }
    let sums = worker.comm.sum_each(vec![placed, left])?;
    Ok([sums[0], sums[1]])
}

/// A scratch table with the partition of every node, which for an old one is its home. All ranks call it.
pub fn place(
    worker: &Worker,
    level: &Level,
    homes: &Column,
    parts: usize,
    draws: Draws,
) -> Result<Table> {
    let lists = Lists::on_disk(worker, level);
    let own_homes = Homes::load(worker, &lists, homes, parts)?;
    let unplaced = parts as u64;
    let mut labels =
        assignment::load(worker, level, parts + 1, |rows| read_below(homes, rows, unplaced + 1))?;
    for number in 0..MOST_SWEEPS {
        let [placed, left] =
            place_some(worker, &lists, &own_homes, &mut labels, draws.branch(number))?;
        if placed == 0 || left == 0 {
            break;
        }
    }
    let like = Table::planned_ids(level.nodes, &[("", unplaced + 1)]);
    let placed = labels.translate(worker, &worker.scratch, &like, |nodes| Ok(nodes.collect()))?;
    let all = worker.compute_ids(&worker.scratch, (level.nodes, unplaced), |nodes| {
        let found = read_ids(&placed.columns[0], nodes.clone())?.into_iter().zip(nodes);
        let or_drawn =
            |(part, node)| if part == unplaced { draws.below(node, unplaced) } else { part };
        Ok(found.map(or_drawn).collect())
    })?;
    worker.discard(&placed)?;
    Ok(all)
}
