//! The feature files while they are filled, piece by piece.

use serde_json::Value;

use super::arrays::{fixed_runs, put_fixed};
use super::feature_rows::Piece;
use super::journal::{Entry, Filled, Journal};
use super::staging::{Declared, Progress, StagedFiles, Staging};
use crate::dataflow::{Cursor, Extents, Run};
use crate::disk::{Buffering, Checksum};
use crate::formats::partition::Layout;
use crate::graph::Feature;
use crate::stages::prelude::*;
use crate::table::Files;

pub struct Mover<'a> {
    context: &'a Context<'a>,
    features: &'a [Feature<'a>],
    /// By partition.
    layouts: &'a [Layout<usize>],
    files: StagedFiles<'a>,
    extents: Extents,
    progress: Progress,
    /// By partition, then feature: how many bytes all ranks have filled, and this rank's checksum.
    filled: Vec<Vec<(u64, Checksum)>>,
}

/// Where this rank's share of a piece goes, by partition.
fn runs<'a>(
    files: &'a StagedFiles,
    layouts: &'a [Layout<usize>],
    features: &'a [Feature],
    piece: &'a Piece,
) -> impl Iterator<Item = Run> + 'a {
    let row_bytes = features[piece.feature].tensor.row_bytes() as u64;
    layouts.iter().zip(&piece.runs).enumerate().map(move |(part, (layout, rows))| {
        let slot = layout.slots[&piece.feature];
        let offset = |row: u64| slot.offset + row * row_bytes;
        Run { file: files.number(part, slot.file), bytes: offset(rows.start)..offset(rows.end) }
    })
}

impl<'a> Mover<'a> {
    /// Goes on from the journal's `entry`, or else makes the files.
    pub fn start(
        staging: Staging<'a>,
        features: &'a [Feature<'a>],
        layouts: &'a [Layout<usize>],
        pending: &[Piece],
        entry: Option<Entry>,
    ) -> Result<Self> {
        let context = staging.context;
        let own_parts = context.worker.placement.buckets(layouts.len());
        let own = Vec::from_iter(own_parts.clone().map(|p| Declared::partition(p, &layouts[p])));
        if entry.is_none() {
            own.iter().try_for_each(|declared| staging.create(declared))?;
        }
        let files = staging.declare(own)?;
        let headers = own_parts.clone().flat_map(|p| fixed_runs(files.number(p, 0), &layouts[p]));
        let rows = pending.iter().flat_map(|piece| runs(&files, layouts, features, piece));
        let extents = files.extents(headers.chain(rows).collect())?;

        let mut progress = Progress::default();
        let mut filled = vec![vec![(0, Checksum::default()); features.len()]; layouts.len()];
        for (part, earlier) in entry.iter().flat_map(|entry| entry.filled.iter().enumerate()) {
            for ((&at, slot), Filled { bytes, checksum }) in layouts[part].slots.iter().zip(earlier)
            {
                filled[part][at].0 = *bytes;
                if context.worker.placement.taker_of(part) == context.worker.comm.rank() {
                    let file = files.number(part, slot.file);
                    filled[part][at].1 = Checksum::piece(slot.offset, *bytes, *checksum);
                    progress.count(file, filled[part][at].1);
                    // The run that wrote it may not have synced.
                    progress.touch([file]);
                }
            }
        }
        Ok(Self { context, features, layouts, files, extents, progress, filled })
    }

    pub fn write(&mut self, piece: &Piece) -> Result<()> {
        let (worker, feature) = (&self.context.worker, &self.features[piece.feature]);
        let memory = worker.budget.reserve_some(Buffering::wanted_by(self.layouts.len()));
        let buffering = Buffering::shared(memory.bytes(), self.layouts.len());
        let runs = runs(&self.files, self.layouts, self.features, piece);
        let mut cursors =
            Vec::from_iter(runs.map(|run| Cursor::new(run.file, run.bytes.start, buffering)));
        let mut outlet = self.files.outlet(&self.extents);
        piece.put(worker, feature, &mut outlet, &mut cursors)?;
        for (part, cursor) in cursors.into_iter().enumerate() {
            let (bytes, checksum) = &mut self.filled[part][piece.feature];
            *bytes = piece.filled[part] * feature.tensor.row_bytes() as u64;
            checksum.merge(outlet.close(cursor)?);
        }
        self.progress.add(outlet.finish()?);
        Ok(())
    }

    /// Syncs the files, and then records that they reach through `piece`, unless an input has
    /// changed.
    pub fn commit(&mut self, journal: &Journal, piece: &Piece) -> Result<()> {
        let comm = self.context.worker.comm;
        self.context.watch.check(comm)?;
        self.files.sync(&mut self.progress)?;
        let all = comm.reduce(0, self.filled.clone(), |mut sums, more| {
            let pairs = sums.iter_mut().flatten().zip(more.into_iter().flatten());
            pairs.for_each(|((_, sum), (_, more))| sum.merge(more));
            sums
        })?;
        let Some(all) = all else { return Ok(()) };
        let of_part = |(layout, sums): (&Layout<usize>, Vec<(u64, Checksum)>)| {
            let arrays = layout.slots.values().zip(sums);
            arrays
                .map(|(slot, (bytes, sum))| Filled {
                    bytes,
                    checksum: sum.crc_within(slot.offset, bytes),
                })
                .collect()
        };
        let filled = self.layouts.iter().zip(all).map(of_part).collect();
        journal.save(&Entry { reached: (piece.feature, piece.rows.end), filled })
    }

    /// Writes what lies between the arrays, once they are full.
    pub fn finish(mut self) -> Result<Files> {
        let mut outlet = self.files.outlet(&self.extents);
        for part in self.context.worker.placement.buckets(self.layouts.len()) {
            put_fixed(&mut outlet, self.files.number(part, 0), &self.layouts[part])?;
        }
        self.progress.add(outlet.finish()?);
        self.files.finish(self.progress, Value::Null)
    }
}
