//! Moving features' rows to their partitions, by counting first.
//!
//! A feature is cut into pieces, and each piece into one share a rank. The ranks count their shares
//! by partition, and a prefix scan tells each where in every array its rows go: one run, in order.

use std::ops::Range;

use crate::budget::MIB;
use crate::dataflow::{Cursor, Keyed, Outlet, Worker};
use crate::graph::{Feature, count_parts};
use crate::hooks::HOOKS;
use crate::stages::prelude::*;
use crate::store::{read, read_below};
use crate::table::tensor::raw_bytes;
use crate::table::{length, steps};

/// The rows of one feature that are moved between two commits.
pub struct Piece {
    /// The feature's position.
    pub feature: usize,
    pub rows: Range<u64>,
    /// By partition: the rows of its array that this rank's share fills.
    pub runs: Vec<Range<u64>>,
    /// By partition: the rows of its array that are filled after the piece.
    pub filled: Vec<u64>,
}

/// Each commit syncs a file for every partition, and a rank's runs should span several extents. So
/// pieces grow with both.
pub fn piece_bytes(parts: usize, ranks: usize, in_bucket: bool) -> u64 {
    let usual = (256 * MIB).max(MIB * parts as u64).max(64 * MIB * ranks as u64);
    // A commit there uploads all parts that are not full, and reads them back later.
    HOOKS.piece.unwrap_or(if in_bucket { 8 * usual } else { usual })
}

/// All pieces, of this many `bytes`, in order. One ends at `reached`, which is a feature's position and a row.
pub fn count(
    worker: &Worker,
    features: &[Feature],
    parts: usize,
    bytes: u64,
    reached: (usize, u64),
) -> Result<Vec<Piece>> {
    let mut cuts: Vec<(usize, Range<u64>)> = Vec::new();
    for (at, feature) in features.iter().enumerate() {
        let (rows, step) =
            (feature.owners.rows(), bytes / feature.tensor.row_bytes().max(1) as u64);
        let done = if at == reached.0 { reached.1.min(rows) } else { 0 };
        cuts.extend(steps(0..done, step).chain(steps(done..rows, step)).map(|rows| (at, rows)));
    }
    let mut own: Vec<u64> = Vec::new();
    for (at, (feature, rows)) in cuts.iter().enumerate() {
        // A type's small features are one piece each, with the same counts.
        let is_same = |(last, its): &(usize, _)| {
            features[*last].owner == features[*feature].owner && its == rows
        };
        match cuts[..at].last().is_some_and(is_same) {
            true => own.extend_from_within(own.len() - parts..),
            false => own.extend(count_parts(
                worker,
                features[*feature].owners,
                share_of(worker, rows),
                parts,
            )?),
        }
    }
    let add = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
    let before = worker.comm.scan(own.clone(), add)?.unwrap_or(vec![0; own.len()]);
    let totals = worker.comm.sum_each(own.clone())?;
    let mut pieces: Vec<Piece> = Vec::new();
    for (at, (feature, rows)) in cuts.into_iter().enumerate() {
        let last = pieces.last().filter(|last| last.feature == feature);
        let first = |part: usize| last.map_or(0, |last| last.filled[part]);
        let run = |part: usize| {
            let start = first(part) + before[at * parts + part];
            start..start + own[at * parts + part]
        };
        let runs = (0..parts).map(run).collect();
        let filled = (0..parts).map(|part| first(part) + totals[at * parts + part]).collect();
        pieces.push(Piece { feature, rows, runs, filled });
    }
    Ok(pieces)
}

fn share_of(worker: &Worker, rows: &Range<u64>) -> Range<u64> {
    let own = worker.share(length(rows));
    rows.start + own.start..rows.start + own.end
}

impl Piece {
    /// Its feature's position, and the row after its last.
    pub fn end(&self) -> (usize, u64) {
        (self.feature, self.rows.end)
    }

    /// Puts this rank's share through the cursors, which are by partition.
    pub fn put(
        &self,
        worker: &Worker,
        feature: &Feature,
        outlet: &mut Outlet,
        cursors: &mut [Cursor],
    ) -> Result<()> {
        // Rows of this size are put one by one, which saves the copy that groups them.
        const LARGE_ROW: usize = 128;
        let (parts, row_bytes) = (cursors.len(), feature.tensor.row_bytes());
        let slices = if row_bytes >= LARGE_ROW { 1 } else { parts };
        for rows in worker.blocks_to_route(share_of(worker, &self.rows), row_bytes, slices) {
            let owners = read_below(feature.owners, rows.clone(), parts as u64)?;
            let keyed =
                Keyed { parts: owners, batch: Batch(vec![read(feature.column, rows.clone())?]) };
            let (batch, counts) = match row_bytes >= LARGE_ROW {
                true => {
                    let runs = keyed.parts.chunk_by(|a, b| a == b);
                    (keyed.batch, runs.map(|run| (run[0] as usize, run.len())).collect())
                }
                false => keyed.grouped(parts)?,
            };
            let nulls = || error!(Input, "feature `{}` has nulls", feature.key());
            let bytes = raw_bytes(&batch.0[0]).ok_or_else(nulls)?;
            let mut rest = &bytes[..];
            for (part, count) in counts {
                let run =
                    rest.split_off(..count * row_bytes).expect("the counts are of these rows");
                outlet.put(&mut cursors[part], run)?;
            }
            outlet.serve()?;
            worker.advance(length(&rows))?;
        }
        Ok(())
    }
}
