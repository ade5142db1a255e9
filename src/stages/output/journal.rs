//! How far the feature files have been filled, durably. Any number of ranks can go on from there.

use super::staging::Staging;
use crate::disk::{self, Buffering, Sink};
use crate::formats::partition::Layout;
use crate::stages::prelude::*;
use crate::store::record;

/// The start of one feature's array in one partition.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Filled {
    bytes: u64,
    checksum: u32,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// A feature's position, and its rows that are done. All earlier features are done.
    reached: (usize, u64),
    /// By partition, then feature.
    filled: Vec<Vec<Filled>>,
}

pub struct Journal<'a> {
    context: &'a Context<'a>,
    staging: &'a Staging<'a>,
    /// Of this rank's partitions, as is `filled`.
    layouts: &'a [Layout<usize>],
    filled: Vec<Vec<Filled>>,
    reached: (usize, u64),
}

/// It lies with the files that it is about, so they come and go together.
const NAME: &str = "journal.json";

impl<'a> Journal<'a> {
    /// Goes on from the last commit if the files still hold what it says, and starts anew if not.
    pub fn open(
        context: &'a Context,
        staging: &'a Staging,
        layouts: &'a [Layout<usize>],
        parts: usize,
    ) -> Result<Self> {
        let comm = context.worker.comm;
        let entry: Option<Entry> = comm.on_root(|| record::load(&staging.path(NAME)))?;
        if let Some(Entry { reached, filled }) = entry {
            let journal = Self {
                context,
                staging,
                layouts,
                filled: comm.dealt(parts).map(|part| filled[part].clone()).collect(),
                reached,
            };
            if !comm.any(!journal.is_true())? {
                return Ok(journal);
            }
        }
        comm.on_root(|| {
            if staging.path(NAME).exists() {
                tracing::warn!(
                    "{}: the files that were begun, or their journal, are damaged; starting over",
                    context.worker.stage
                );
            }
            disk::remove(&staging.path(NAME))
        })?;
        layouts.iter().try_for_each(|layout| staging.create(layout))?;
        let filled =
            layouts.iter().map(|layout| vec![Filled::default(); layout.slots.len()]).collect();
        Ok(Self { context, staging, layouts, filled, reached: (0, 0) })
    }

    fn is_true(&self) -> bool {
        self.layouts.iter().zip(&self.filled).all(|(layout, filled)| {
            layout.slots.values().zip(filled).all(|(slot, filled)| {
                let (file, found) = (&layout.files[slot.file], |crc| crc == filled.checksum);
                let path = self.staging.path(&file.name);
                disk::size(&path) <= file.bytes
                    && disk::checksum(&path, slot.offset, filled.bytes).is_ok_and(found)
            })
        })
    }

    pub fn reached(&self) -> (usize, u64) {
        self.reached
    }

    /// A cursor behind what is filled. `own` counts this rank's partitions.
    pub fn sink(&self, own: usize, feature: usize, buffering: Buffering) -> Sink {
        let Filled { bytes, checksum } = self.filled[own][feature];
        self.staging.sink(&self.layouts[own], &feature, buffering).resumed(bytes, checksum)
    }

    /// Finishes the files, once all arrays are full.
    pub fn complete(self) -> Result<()> {
        for (own, layout) in self.layouts.iter().enumerate() {
            for &feature in layout.slots.keys() {
                self.staging.close(self.sink(own, feature, Buffering::AMPLE))?;
            }
            self.staging.complete(layout)?;
        }
        Ok(())
    }

    pub fn fill(&mut self, own: usize, feature: usize, bytes: u64, checksum: u32) {
        self.filled[own][feature] = Filled { bytes, checksum };
    }

    /// Syncs the files, and then records how far they are, unless an input has changed.
    pub fn commit(&mut self, reached: (usize, u64)) -> Result<()> {
        let comm = self.context.worker.comm;
        self.context.watch.check(comm)?;
        self.staging
            .sync(self.layouts.iter().flat_map(|layout| &layout.files).map(|file| &file.name))?;
        self.reached = reached;
        let Some(by_rank) = comm.gather(0, self.filled.clone())? else { return Ok(()) };
        let parts = 0..by_rank.iter().map(Vec::len).sum();
        let filled = parts
            .map(|part: usize| by_rank[part % comm.size()][part / comm.size()].clone())
            .collect();
        record::save(&self.staging.path(NAME), &Entry { reached, filled }, self.context.durability)
    }
}
