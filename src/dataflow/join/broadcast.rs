//! Loading a whole build side on every rank.
//!
//! A hash table is not committed, so each run builds it again. If that takes longer than runs last,
//! the join would never end. So a slow build leaves a note, and a run that finds no progress since
//! that note takes the Grace hash join, all of whose work is committed.

use std::ops::Range;

use super::build_side::BuildSide;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::store::{Plain, read_batch};
use crate::table::{Batch, Table, length};

/// The note says how many rows were yet to be probed.
const SLOW_BUILD: &str = "slow build";

/// Lets `load` take a table's batches, of which the first is empty. Returns `None` if any rank
/// stops early, or if the last run got no further than this. All ranks call it.
pub fn load_on_every_rank(
    worker: &Worker,
    table: &Table,
    to_probe: &[Range<u64>],
    load: impl FnOnce(&mut dyn Iterator<Item = Result<Batch>>) -> Result<BuildSide>,
) -> Result<Option<BuildSide>> {
    let to_probe: u64 = to_probe.iter().map(length).sum();
    if worker.resume::<Plain<u64>>(SLOW_BUILD)?.is_some_and(|noted| noted.0 == to_probe) {
        return Ok(None);
    }
    let recorder = &worker.recorder;
    let start = std::time::Instant::now();
    let mut may_note = worker.is_recording();
    let read = |rows| {
        if may_note && recorder.pace.is_slow(start.elapsed()) {
            may_note = false;
            recorder.write_state(&recorder.full_name(SLOW_BUILD), &Plain(to_probe))?;
            recorder.flush()?;
        }
        worker.comm.check()?;
        read_batch(table, rows)
    };
    let mut blocks = worker.blocks(table, 0..table.rows).peekable();
    let build_side = load(&mut std::iter::once(0..0).chain(blocks.by_ref()).map(read))?;
    if worker.comm.any(blocks.peek().is_some())? { Ok(None) } else { Ok(Some(build_side)) }
}
