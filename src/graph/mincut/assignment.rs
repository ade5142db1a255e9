//! The lookup table that holds the partition of each of a level's nodes.

use std::ops::Range;

use super::committees;
use super::level::Level;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::Table;

/// `source` gives the partitions of any nodes. The table leaves memory for a round of moves.
pub fn load(
    worker: &Worker,
    level: &Level,
    parts: usize,
    source: impl FnMut(Range<u64>) -> Result<Vec<u64>>,
) -> Result<IdLookup> {
    let spare = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
    IdLookup::load(worker, "the table of partitions", (level.nodes, parts as u64), spare, source)
}

/// Makes moves that all ranks know of. A move is a node and its new partition.
pub fn make_known_moves(
    worker: &Worker,
    assignment: &mut IdLookup,
    moves: &[[u64; 2]],
) -> Result<()> {
    let own = worker.share(moves.len() as u64);
    assignment.set(worker, &moves[own.start as usize..own.end as usize])?;
    worker.comm.barrier()
}

/// The assignment of a finer level, each of whose nodes has its coarse one in `mapping`.
pub fn project(
    worker: &Worker,
    coarse: IdLookup,
    mapping: &Table,
    fine: &Level,
) -> Result<IdLookup> {
    let coarse_nodes = |rows| read_ids(&mapping.columns[0], rows);
    let projected = coarse.translate(worker, &worker.scratch, mapping, coarse_nodes)?;
    let parts = coarse.bound() as usize;
    drop(coarse);
    let assignment = load(worker, fine, parts, |rows| read_ids(&projected.columns[0], rows))?;
    worker.discard(&projected)?;
    Ok(assignment)
}
