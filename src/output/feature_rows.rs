//! Moving features' rows to their partitions, by counting first.
//!
//! A feature is cut into pieces, and each piece into one share a rank. The ranks count their shares
//! by partition, and a prefix scan tells each where in every array its rows go: one run, in order.

use std::ops::Range;

use arrow_array::ArrayRef;

use crate::budget::{Budget, MIB};
use crate::dataflow::{Cursor, Keyed, Outlet, Worker};
use crate::disk;
use crate::error::{Result, error};
use crate::graph::{Feature, count_parts};
use crate::hooks::HOOKS;
use crate::store::{Reader, is_remote, prefetch, read_below};
use crate::table::tensor::raw_bytes;
use crate::table::{Batch, Column, length, steps};

/// Decodes some rows of a feature that lies in Parquet files, and passes them on in batches.
pub type Decode = fn(
    &Column,
    Range<u64>,
    &Budget,
    &mut dyn FnMut(Range<u64>, ArrayRef) -> Result<()>,
) -> Result<()>;

/// Rows of one feature that all ranks move together. A commit may follow each piece.
pub struct Piece {
    /// The feature's position.
    pub feature: usize,
    pub rows: Range<u64>,
    /// This rank's share of those.
    share: Range<u64>,
    /// By partition: the rows of its array that this rank's share fills.
    pub runs: Vec<Range<u64>>,
    /// By partition: the rows of its array that are filled after the piece.
    pub filled: Vec<u64>,
}

/// Each commit syncs a file for every partition, and a rank's runs should span several extents. So
/// pieces grow with both.
pub fn piece_bytes(parts: usize, ranks: usize, has_uploads: bool) -> u64 {
    let usual = (256 * MIB).max(MIB * parts as u64).max(64 * MIB * ranks as u64);
    // A commit there uploads all parts that are not full, and reads them back later.
    HOOKS.piece.unwrap_or(if has_uploads { 8 * usual } else { usual })
}

/// Returns all pieces, of this many `bytes`, in order. One ends at `reached`, which is a feature's
/// position and a row. The next is short, so that a run that is soon killed again has got on.
pub fn count(
    worker: &Worker,
    features: &[Feature],
    parts: usize,
    bytes: u64,
    reached: (usize, u64),
) -> Result<Vec<Piece>> {
    let mut cuts: Vec<(usize, Range<u64>)> = Vec::new();
    let mut short_bytes = if HOOKS.piece.is_some() { None } else { Some(bytes / 8) };
    for (at, feature) in features.iter().enumerate() {
        let rows = feature.parts.rows();
        let done = if at == reached.0 { reached.1.min(rows) } else { 0 };
        let mut pieces = cut(worker, feature, 0..done, bytes);
        let mut start = done;
        if at >= reached.0
            && let Some(short) = short_bytes
            && let [first, _, ..] = &cut(worker, feature, done..rows, short)[..]
        {
            short_bytes = None;
            start = first.end;
            pieces.push(first.clone());
        }
        pieces.extend(cut(worker, feature, start..rows, bytes));
        cuts.extend(pieces.into_iter().map(|rows| (at, rows)));
    }
    let mut own: Vec<u64> = Vec::new();
    let mut last = None;
    for (feature, rows) in &cuts {
        let feature = &features[*feature];
        let share = share_of(worker, feature, rows);
        // A type's small features are one piece each, with the same counts.
        let counted = Some((feature.type_name, share.clone()));
        match std::mem::replace(&mut last, counted) == last {
            true => own.extend_from_within(own.len() - parts..),
            false => own.extend(count_parts(worker, feature.parts, share, parts)?),
        }
    }
    let before = worker.comm.sum_each_before(own.clone())?;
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
        let share = share_of(worker, &features[feature], &rows);
        pieces.push(Piece { feature, rows, share, runs, filled });
    }
    Ok(pieces)
}

/// Pieces of about this many bytes. A row group of Parquet is for one rank, and each should get one.
fn cut(worker: &Worker, feature: &Feature, rows: Range<u64>, bytes: u64) -> Vec<Range<u64>> {
    let groups: usize = feature.column.row_groups().map(|groups| groups.ends.len()).sum();
    let a_group = feature.column.rows().checked_div(groups as u64).unwrap_or(0);
    let a_round = (a_group * worker.comm.size() as u64).max(1);
    let step = (bytes / feature.tensor.row_bytes().max(1) as u64).max(1).next_multiple_of(a_round);
    let pieces = steps(rows.clone(), step).map(|piece| aligned(feature, piece, &rows));
    pieces.filter(|piece| !piece.is_empty()).collect()
}

fn share_of(worker: &Worker, feature: &Feature, rows: &Range<u64>) -> Range<u64> {
    let own = worker.share(length(rows));
    aligned(feature, rows.start + own.start..rows.start + own.end, rows)
}

/// Moves the cuts within `all` to where reading can begin.
fn aligned(feature: &Feature, some: Range<u64>, all: &Range<u64>) -> Range<u64> {
    let [start, end] = [some.start, some.end].map(|row| match row == all.start || row == all.end {
        true => row,
        false => feature.column.nearest_start(row).clamp(all.start, all.end),
    });
    start..end
}

/// Requests this rank's shares of the pieces, as far as they are in a bucket and there is room. It has
/// read the first of them up to `row`.
pub fn read_ahead(features: &[Feature], pieces: &[Piece], row: u64) {
    const MOST_PIECES: usize = 8;
    let mut room = disk::lone_prefetch_room();
    let mut read_to = row;
    for piece in pieces.iter().take(MOST_PIECES) {
        let column = features[piece.feature].column;
        if room > 0 && is_remote(column) {
            prefetch(column, read_to.max(piece.share.start)..piece.share.end, &mut room);
        }
        read_to = 0;
    }
}

impl Piece {
    /// Its feature's position, and the row after its last.
    pub fn end(&self) -> (usize, u64) {
        (self.feature, self.rows.end)
    }

    /// Puts this rank's share through the cursors, which are by partition. `before_reading` is told
    /// the first row of each block.
    pub fn put(
        &self,
        worker: &Worker,
        feature: &Feature,
        decode: Decode,
        outlet: &mut Outlet,
        cursors: &mut [Cursor],
        before_reading: impl Fn(u64),
    ) -> Result<()> {
        // Rows of this size are put one by one, which saves the copy that groups them.
        const LARGE_ROW: usize = 128;
        let parts = cursors.len();
        let row_bytes = feature.tensor.row_bytes();
        let mut put = |rows: Range<u64>, array: ArrayRef| {
            let of_rows = read_below(feature.parts, rows.clone(), parts as u64)?;
            let keyed = Keyed { parts: of_rows, batch: Batch(vec![array]) };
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
            worker.advance(length(&rows))
        };
        let own = self.share.clone();
        if feature.column.row_groups().next().is_some() {
            return decode(feature.column, own, &worker.budget, &mut put);
        }
        let slices = if row_bytes >= LARGE_ROW { 1 } else { parts };
        for rows in worker.blocks_to_route(own, row_bytes, slices) {
            before_reading(rows.start);
            put(rows.clone(), Reader::up_to(self.share.end).read(feature.column, rows)?)?;
        }
        Ok(())
    }
}
