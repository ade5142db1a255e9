//! The feature files while they are filled, piece by piece.

use std::collections::BTreeSet;

use serde_json::Value;

use super::arrays::{fixed_runs, put_fixed};
use super::context::OutputContext;
use super::feature_journal::{Entry, Filled, Journal};
use super::feature_rows::{Decode, Piece, read_ahead};
use super::staged_files::{Progress, StagedFiles};
use super::staging::{Declared, Staging, State};
use crate::dataflow::{Cursor, Run};
use crate::dataset::Files;
use crate::disk::{Buffering, Checksum, PartsState};
use crate::error::Result;
use crate::formats::partition::Layout;
use crate::graph::Feature;

/// One rank's part in filling the feature files of all partitions.
pub struct Mover<'a> {
    context: OutputContext<'a>,
    features: &'a [Feature<'a>],
    /// By partition.
    layouts: &'a [Layout<usize>],
    files: StagedFiles<'a>,
    /// Where an earlier run got to, and the partitions that still hold that.
    reached: (usize, u64),
    intact: BTreeSet<usize>,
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
        // The first rows come while the uploads are begun.
        read_ahead(features, pending, 0);
        let context = staging.context;
        let own_parts = context.worker.placement.buckets(layouts.len());
        let is_intact =
            |part: &usize| entry.as_ref().is_some_and(|entry| !entry.lost.contains(part));
        let intact = BTreeSet::from_iter((0..layouts.len()).filter(is_intact));
        let declared = |part: usize| {
            let mut declared = Declared::partition(part, &layouts[part]);
            if let Some(entry) = &entry
                && intact.contains(&part)
            {
                declared.state = State::Begun(entry.uploads.get(part).cloned().unwrap_or_default());
            }
            declared
        };
        let mut progress = Progress::default();
        let files = StagedFiles::declare(
            staging,
            own_parts.clone().map(declared).collect(),
            &mut progress,
        )?;
        let headers = own_parts.flat_map(|part| fixed_runs(files.number(part, 0), &layouts[part]));
        let rows = pending.iter().flat_map(|piece| runs(&files, layouts, features, piece));
        files.claim(headers.chain(rows).collect())?;

        let filled = vec![vec![(0, Checksum::default()); features.len()]; layouts.len()];
        let reached = entry.as_ref().map_or((0, 0), |entry| entry.reached);
        let mut mover =
            Self { context, features, layouts, files, reached, intact, progress, filled };
        if let Some(entry) = &entry {
            mover.take_over(entry);
        }
        Ok(mover)
    }

    fn take_over(&mut self, entry: &Entry) {
        self.files.adopt(&entry.parts);
        for &part in &self.intact {
            let layout = &self.layouts[part];
            for ((&at, slot), earlier) in layout.slots.iter().zip(&entry.filled[part]) {
                let (bytes, checksum) = &mut self.filled[part][at];
                *bytes = earlier.bytes;
                let file = self.files.number(part, slot.file);
                if self.context.worker.placement.disks.takes(&layout.files[slot.file].name, file) {
                    *checksum = Checksum::piece(slot.offset, earlier.bytes, earlier.checksum);
                    self.progress.count(file, *checksum);
                    // The run that wrote it may not have synced.
                    self.progress.touch(file);
                }
            }
        }
    }

    /// Writes the first of the pieces that are `left`.
    pub fn write_next(&mut self, left: &[Piece], decode: Decode) -> Result<()> {
        let piece = &left[0];
        let worker = self.context.worker;
        let feature = &self.features[piece.feature];
        let _reader = worker.budget.reserve(feature.reader_bytes(), "reading Parquet")?;
        let memory = worker.budget.reserve_some(Buffering::wanted_by(self.layouts.len()));
        let buffering = Buffering::shared(memory.bytes(), self.layouts.len());
        let runs = runs(&self.files, self.layouts, self.features, piece);
        let mut cursors = Vec::from_iter(runs.enumerate().map(|(part, run)| {
            let cursor = Cursor::new(run.file, run.bytes.start, buffering);
            let is_there = piece.end() <= self.reached && self.intact.contains(&part);
            if is_there { cursor.dropping() } else { cursor }
        }));
        let mut outlet = self.files.outlet();
        let before_reading = |row| read_ahead(self.features, left, row);
        piece.put(worker, feature, decode, &mut outlet, &mut cursors, before_reading)?;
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
    pub fn commit(&mut self, journal: &mut Journal, piece: &Piece) -> Result<()> {
        let comm = self.context.worker.comm;
        self.context.watch.check(comm)?;
        let parts = self.files.sync(&mut self.progress)?;
        let parts = comm.reduce(0, parts, PartsState::merge)?;
        let all = comm.reduce(0, self.filled.clone(), |mut sums, more| {
            let pairs = sums.iter_mut().flatten().zip(more.into_iter().flatten());
            pairs.for_each(|((_, sum), (_, more))| sum.merge(more));
            sums
        })?;
        let of_part = |(layout, sums): (&Layout<usize>, Vec<(u64, Checksum)>)| {
            let arrays = layout.slots.values().zip(sums);
            arrays
                .map(|(slot, (bytes, sum))| Filled {
                    bytes,
                    checksum: sum.crc_within(slot.offset, bytes),
                })
                .collect()
        };
        let uploads =
            |(part, layout): (usize, &Layout<usize>)| self.files.uploads(part, layout.files.len());
        journal.save(all.zip(parts).map(|(all, parts)| Entry {
            reached: piece.end(),
            filled: self.layouts.iter().zip(all).map(of_part).collect(),
            uploads: self.layouts.iter().enumerate().map(uploads).collect(),
            parts,
            lost: BTreeSet::new(),
        }))
    }

    /// Writes what lies between the arrays, once they are full.
    pub fn finish(mut self) -> Result<Files> {
        let mut outlet = self.files.outlet();
        for part in self.context.worker.placement.buckets(self.layouts.len()) {
            put_fixed(&mut outlet, self.files.number(part, 0), &self.layouts[part])?;
        }
        self.progress.add(outlet.finish()?);
        self.files.finish(self.progress, Value::Null)
    }
}
