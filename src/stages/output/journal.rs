//! How far the feature files have been filled, durably. Any number of ranks can go on from there.

use std::path::Path;

use super::staging::Staging;
use crate::disk::{self, Checksum};
use crate::formats::partition::Layout;
use crate::stages::prelude::*;
use crate::store::record;
use crate::table::length;

/// The start of one feature's array in one partition.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Filled {
    pub bytes: u64,
    pub checksum: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// A feature's position, and its rows that are done. All earlier features are done.
    pub reached: (usize, u64),
    /// By partition, then feature.
    pub filled: Vec<Vec<Filled>>,
}

pub struct Journal<'a> {
    context: &'a Context<'a>,
    /// It lies with the files that it is about, so they come and go together.
    path: PathBuf,
}

impl<'a> Journal<'a> {
    pub fn of(staging: &Staging<'a>) -> Self {
        Self { context: staging.context, path: staging.path("journal.json") }
    }

    pub fn load(&self) -> Result<Option<Entry>> {
        self.context.worker.comm.on_root(|| record::load(&self.path))
    }

    /// Whether the files still hold what an entry says. The ranks share the reading.
    pub fn is_true(
        &self,
        entry: &Entry,
        staging: &Staging,
        layouts: &[Layout<usize>],
    ) -> Result<bool> {
        let worker = &self.context.worker;
        let arrays = layouts.iter().zip(&entry.filled).flat_map(|(layout, filled)| {
            layout
                .slots
                .values()
                .zip(filled)
                .map(|(slot, filled)| (&layout.files[slot.file], slot, filled))
        });
        let arrays: Vec<_> = arrays.collect();
        let teams =
            worker.placement.teams(arrays.iter().map(|(.., filled)| filled.bytes), |_| true);
        let read = |path: &Path, offset: u64, bytes: u64| {
            Some(Checksum::piece(offset, bytes, disk::checksum(path, offset, bytes).ok()?))
        };
        let own = teams.own().map(|member| {
            let (file, slot, filled) = arrays[member.part];
            let (path, own) = (staging.path(&file.name), member.share(filled.bytes));
            let found = read(&path, slot.offset + own.start, length(&own));
            (member.part, found.filter(|_| disk::size(&path) <= file.bytes))
        });
        let found = worker.comm.all_concat(own.collect())?;
        Ok(found.chunk_by(|a, b| a.0 == b.0).all(|shares| {
            let ((_, slot, filled), mut sum) = (arrays[shares[0].0], Checksum::default());
            shares.iter().all(|(_, share)| share.map(|share| sum.merge(share)).is_some())
                && sum.crc_within(slot.offset, filled.bytes) == filled.checksum
        }))
    }

    /// For a start from nothing.
    pub fn clear(&self) -> Result<()> {
        self.context.worker.comm.on_root(|| {
            if self.path.exists() {
                tracing::warn!(
                    "{}: the files that were begun, or their journal, are damaged; starting over",
                    self.context.worker.stage
                );
            }
            disk::remove(&self.path)
        })
    }

    /// Rank 0 calls it, once the files are synced.
    pub fn save(&self, entry: &Entry) -> Result<()> {
        record::save(&self.path, entry, self.context.durability)
    }
}
