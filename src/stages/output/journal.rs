//! How far the feature files have been filled, durably. Any number of ranks can go on from there.

use std::collections::BTreeSet;

use super::some_partitions;
use super::staging::Staging;
use crate::disk::{self, Checksum, Input, PartsState, Upload, UploadState};
use crate::error::InFile;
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
    /// In a bucket: by partition, the uploads of its files; and their parts.
    #[serde(default)]
    pub uploads: Vec<Vec<Upload>>,
    #[serde(default)]
    pub parts: PartsState,
    /// The partitions whose files no longer hold what it says.
    #[serde(skip)]
    pub lost: BTreeSet<usize>,
}

pub struct Journal<'a> {
    context: &'a Context<'a>,
    /// It lies with the files that it is about, on every disk, so they come and go together.
    path: PathBuf,
}

impl<'a> Journal<'a> {
    pub fn of(staging: &Staging<'a>) -> Self {
        Self { context: staging.context, path: staging.aside().join("journal.json") }
    }

    pub fn load(&self) -> Result<Option<Entry>> {
        self.context.worker.comm.on_root(|| record::load(&self.path))
    }

    pub fn clear(&self) -> Result<()> {
        let worker = &self.context.worker;
        worker.placement.disks.on_each(worker.comm, || disk::remove_file(&self.path))
    }

    /// Marks what is lost of an entry. None if all is.
    pub fn check(
        &self,
        entry: Option<Entry>,
        staging: &Staging,
        layouts: &[Layout<usize>],
    ) -> Result<Option<Entry>> {
        let worker = &self.context.worker;
        let checked = |entry: Entry| -> Result<Entry> {
            let lost = match staging.has_uploads() {
                true if worker.comm.on_root(|| uploads_wait(&entry, staging, layouts))? => {
                    BTreeSet::new()
                }
                true => (0..layouts.len()).collect(),
                false => self.find_lost(&entry, staging, layouts)?,
            };
            Ok(Entry { lost, ..entry })
        };
        let entry =
            entry.map(checked).transpose()?.filter(|entry| entry.lost.len() < layouts.len());
        let warn = |which: &str| {
            tracing::warn!(
                "{}: the files that were begun, or their journal, are damaged; starting over{which}",
                worker.stage
            );
        };
        let lost = some_partitions(entry.iter().flat_map(|entry| entry.lost.iter().copied()));
        if let Some(lost) = lost.filter(|_| worker.comm.is_root()) {
            warn(&format!(" for {lost}"));
        }
        if entry.is_none() {
            if worker.comm.is_root() && disk::exists(&self.path)? {
                warn("");
            }
            self.clear()?;
        }
        Ok(entry)
    }

    /// The ranks of each disk share the reading.
    fn find_lost(
        &self,
        entry: &Entry,
        staging: &Staging,
        layouts: &[Layout<usize>],
    ) -> Result<BTreeSet<usize>> {
        let worker = &self.context.worker;
        let mut arrays = Vec::new();
        for (part, (layout, filled)) in layouts.iter().zip(&entry.filled).enumerate() {
            let slots = layout.slots.values().zip(filled);
            arrays
                .extend(slots.map(|(slot, filled)| (part, &layout.files[slot.file], slot, filled)));
        }
        let work =
            arrays.iter().map(|(_, file, _, filled)| Some((file.name.as_str(), filled.bytes)));
        let own = worker.placement.at_home(&Vec::from_iter(work), true).into_iter().map(|member| {
            let (_, file, slot, filled) = arrays[member.part];
            let path = staging.path(&file.name);
            let own = member.share(filled.bytes);
            let read = || {
                disk::stamp(&path).ok().filter(|stamp| stamp.bytes <= file.bytes)?;
                let offset = slot.offset + own.start;
                let bytes = length(&own);
                let crc = Input::open(&path).ok()?.0.checksum(offset, bytes).ok()?;
                Some(Checksum::piece(offset, bytes, crc))
            };
            (member.part, read())
        });
        let mut sums = vec![Some(Checksum::default()); arrays.len()];
        for (array, share) in worker.comm.all_concat(own.collect())? {
            match (&mut sums[array], share) {
                (Some(sum), Some(share)) => sum.merge(share),
                (sum, _) => *sum = None,
            }
        }
        let lost = arrays.iter().zip(sums).filter(|((.., slot, filled), sum)| {
            sum.is_none_or(|sum| sum.crc_within(slot.offset, filled.bytes) != filled.checksum)
        });
        Ok(lost.map(|((part, ..), _)| *part).collect())
    }

    /// All ranks call it, once the files are synced. Rank 0 has the entry.
    pub fn save(&self, entry: Option<Entry>) -> Result<()> {
        let comm = self.context.worker.comm;
        let disks = self.context.worker.placement.disks;
        let entry = if disks.are_several() { comm.on_root(|| Ok(entry))? } else { entry };
        let save = |entry| record::save(&self.path, &entry, self.context.durability);
        entry.filter(|_| disks.is_keeper()).map_or(Ok(()), save)
    }
}

/// Whether the bucket still has all that an entry relies on.
fn uploads_wait(entry: &Entry, staging: &Staging, layouts: &[Layout<usize>]) -> Result<bool> {
    let files = layouts.iter().zip(&entry.uploads).flat_map(|(layout, uploads)| {
        layout.files.iter().map(|file| staging.path(&file.name)).zip(uploads)
    });
    let states = disk::each_in(staging.folder, &Vec::from_iter(files), |(path, upload)| {
        upload.state(path).reading(path)
    })?;
    Ok(states.iter().all(|state| *state == UploadState::Waiting)
        && entry.parts.is_intact(&staging.aside())?)
}
