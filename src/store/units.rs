//! The units of work that a stage has committed to its journal, in this run and in earlier ones.
//!
//! Each rank appends to a log of its own, beside its packs, so a commit needs no other rank, and a
//! lost disk takes only its own units along. Nothing is synced: a unit is verified before it is used.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::disks::Disks;
use super::journal::{self, Log};
use super::stored::Stored;
use crate::comm::Comm;
use crate::disk::{self, Durability};
use crate::error::{InFile, Result};

/// The result of one range of some work, such as the rows that a piece of a file gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unit<T> {
    pub range: Range<u64>,
    pub value: T,
}

#[derive(Serialize, Deserialize)]
struct Line<T> {
    work: String,
    range: Range<u64>,
    value: T,
}

/// One rank's view of the units in a stage's journal.
pub struct UnitJournal {
    folder: PathBuf,
    /// Shards are recorded by their paths below this folder, so that a work directory can be moved.
    root: PathBuf,
    writer: String,
    disks: Disks,
    /// It is opened at the first commit.
    log: Option<Log>,
    /// It is read at the first look.
    earlier: Option<Earlier>,
}

/// What earlier runs have committed.
#[derive(Default)]
struct Earlier {
    has_logs: bool,
    /// The work of which any rank holds units.
    known: BTreeSet<String>,
    /// The units of the logs that this rank has taken over, by their work.
    own: BTreeMap<String, Vec<Unit<Box<RawValue>>>>,
}

impl UnitJournal {
    /// `writer` is a name that no other rank or run has.
    pub fn new(folder: PathBuf, root: PathBuf, writer: &str, disks: Disks) -> Self {
        let writer = writer.replace('-', "_");
        Self { folder, root, writer, disks, log: None, earlier: None }
    }

    /// Says that no earlier run has begun the stage, which saves a look.
    pub fn without_earlier_runs(self) -> Self {
        Self { earlier: Some(Earlier::default()), ..self }
    }

    /// The disks behind the work directory.
    pub fn disks(&self) -> &Disks {
        &self.disks
    }

    /// Records a unit, whose packs must be sealed. In a bucket the record waits for `flush`.
    pub fn append<T: Stored>(&mut self, work: &str, range: Range<u64>, value: &T) -> Result<()> {
        let mut value = value.clone();
        value.relocate(|path| path.strip_prefix(&self.root).unwrap_or(path).to_owned());
        let log = match &mut self.log {
            Some(log) => log,
            none => none.insert(Log::open(&self.folder, &self.writer, Durability::Unsynced)?),
        };
        log.append(&Line { work: work.to_owned(), range, value })
    }

    /// Makes the records so far outlast this process.
    pub fn flush(&mut self) -> Result<()> {
        self.log.as_mut().map_or(Ok(()), Log::sync)
    }

    /// Whether this run has found records of earlier ones.
    pub fn is_resumed(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.has_logs)
    }

    /// Whether any rank has units of some work that have not been taken. All ranks call it.
    pub fn has_earlier(&mut self, comm: &Comm, work: &str) -> Result<bool> {
        Ok(self.earlier(comm)?.known.contains(work))
    }

    fn earlier(&mut self, comm: &Comm) -> Result<&mut Earlier> {
        Ok(match &mut self.earlier {
            Some(earlier) => earlier,
            none => none.insert(Earlier::read(comm, &self.disks, &self.folder)?),
        })
    }

    /// This rank's part of the units that earlier runs committed for some work; `None` if no rank
    /// has any. Their shards are not verified yet. All ranks call it.
    pub fn take_earlier<T: Stored>(
        &mut self,
        comm: &Comm,
        work: &str,
    ) -> Result<Option<Vec<Unit<T>>>> {
        let earlier = self.earlier(comm)?;
        if !earlier.known.remove(work) {
            return Ok(None);
        }
        let mut units = Vec::new();
        for Unit { range, value } in earlier.own.remove(work).unwrap_or_default() {
            let mut value: T = serde_json::from_str(value.get()).reading(&self.folder)?;
            value.relocate(|path| self.root.join(path));
            units.push(Unit { range, value });
        }
        Ok(Some(units))
    }

    pub fn close(self) -> Result<()> {
        self.log.map_or(Ok(()), Log::close)
    }
}

impl Earlier {
    /// The ranks of each disk share its logs. A log goes to one rank as a whole, with its packs.
    fn read(comm: &Comm, disks: &Disks, folder: &Path) -> Result<Self> {
        let mut listed = Vec::new();
        if disks.is_keeper() {
            listed.extend(disk::entries(folder)?.into_iter().map(|file| (comm.rank(), file)));
        }
        let listed = comm.all_concat(listed)?;
        let mut earlier = Self::default();
        if listed.is_empty() {
            return Ok(earlier);
        }
        earlier.has_logs = true;
        let mut logs = BTreeMap::<String, Vec<PathBuf>>::new();
        for (keeper, file) in listed {
            if keeper == disks.neighbours()[0] {
                logs.entry(journal::log_name(&file)).or_default().push(file);
            }
        }
        for file in disks.dealt(logs.into_values()).flatten() {
            journal::replay(&file, |Line { work, range, value }| {
                earlier.own.entry(work).or_default().push(Unit { range, value });
                Ok(())
            })?;
        }
        earlier.known.extend(comm.all_concat(earlier.own.keys().cloned().collect())?);
        Ok(earlier)
    }
}
