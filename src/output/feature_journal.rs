//! How far the feature files have been filled, durably. Any number of ranks can go on from there.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::context::OutputContext;
use super::staging::Staging;
use crate::disk::{self, Input, PartsState, Upload, UploadState};
use crate::error::{InFile, Result};
use crate::formats::partition::Layout;
use crate::graph::served::some_partitions;
use crate::store::journal::{self, Log};
use crate::store::{Expected, Report, find_damage};

const LOG: &str = "journal";

/// The start of one feature's array in one partition.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Filled {
    pub bytes: u64,
    pub checksum: u32,
}

/// The state of all files at one commit.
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

/// The log of the commits. Each disk's keeper writes it beside the files, so they come and go together.
pub struct Journal<'a> {
    context: OutputContext<'a>,
    folder: PathBuf,
    /// It is opened at the first commit.
    log: Option<Log>,
}

impl<'a> Journal<'a> {
    pub fn of(staging: &Staging<'a>) -> Self {
        Self { context: staging.context, folder: staging.aside(), log: None }
    }

    /// Returns the files of the log, from any host.
    fn files(&self) -> Result<Vec<PathBuf>> {
        if !self.context.may_find_files {
            return Ok(Vec::new());
        }
        let found = disk::matching(&self.folder, &format!("{LOG}*"))?;
        Ok(found.into_iter().map(|(path, _)| path).collect())
    }

    /// Returns the entry that has got furthest. All ranks call it.
    pub fn load(&self) -> Result<Option<Entry>> {
        self.context.worker.comm.on_root(|| {
            let mut furthest: Option<Entry> = None;
            for file in self.files()? {
                journal::replay(&file, |entry: Entry| {
                    if furthest.as_ref().is_none_or(|other| other.reached <= entry.reached) {
                        furthest = Some(entry);
                    }
                    Ok(())
                })?;
            }
            Ok(furthest)
        })
    }

    pub fn clear(&self) -> Result<()> {
        let worker = self.context.worker;
        worker.placement.disks.on_each(worker.comm, || {
            disk::each_in(&self.folder, &self.files()?, |file| disk::remove_file(file)).map(drop)
        })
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
        if let Some(lost) = lost
            && worker.comm.is_root()
        {
            warn(&format!(" for {lost}"));
        }
        if entry.is_none() {
            if worker.comm.is_root() && !self.files()?.is_empty() {
                warn("");
            }
            self.clear()?;
        }
        Ok(entry)
    }

    /// Returns the partitions whose files do not hold what the entry says.
    fn find_lost(
        &self,
        entry: &Entry,
        staging: &Staging,
        layouts: &[Layout<usize>],
    ) -> Result<BTreeSet<usize>> {
        let disks = staging.disks();
        let mut files = Vec::new();
        let mut expected = Vec::new();
        for (part, (layout, filled)) in layouts.iter().zip(&entry.filled).enumerate() {
            for (slot, &Filled { bytes, checksum: crc }) in layout.slots.values().zip(filled) {
                let file = &layout.files[slot.file];
                files.push((part, file));
                let is_here = disks.holds(&file.name);
                expected.push(Expected { offset: slot.offset, bytes, crc, is_here });
            }
        }
        let open = |at: usize| {
            let (_, file) = files[at];
            let path = staging.path(&file.name);
            if disk::stamp(&path)?.bytes > file.bytes {
                return Err(io::Error::other("it is too long"));
            }
            Ok(Input::open(&path)?.0)
        };
        let damaged = find_damage(self.context.worker.comm, disks, &expected, Report::All, open)?;
        Ok(damaged.into_keys().map(|at| files[at].0).collect())
    }

    /// All ranks call it, once the files are synced. Rank 0 has the entry.
    pub fn save(&mut self, entry: Option<Entry>) -> Result<()> {
        let comm = self.context.worker.comm;
        let disks = self.context.worker.placement.disks;
        let entry = if disks.are_several() { comm.on_root(|| Ok(entry))? } else { entry };
        if !disks.is_keeper() {
            return Ok(());
        }
        let log = match &mut self.log {
            Some(log) => log,
            none => none.insert(Log::open(&self.folder, LOG, self.context.durability)?),
        };
        log.append(&entry.expect("a keeper has the entry"))?;
        log.sync()
    }

    pub fn close(self) -> Result<()> {
        self.log.map_or(Ok(()), Log::close)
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
