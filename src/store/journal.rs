//! The journal, in which a stage notes finished work while it runs.
//!
//! A journal is a folder of logs. A log has one writer, and one record a line. Each line has its own
//! checksum, so a crash spoils at most the line that it cuts short.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record;
use crate::disk::{self, Durability, Input};
use crate::error::Result;

/// Records that come quickly share a sync, or they would wait for the disk.
const BETWEEN_SYNCS: Duration = Duration::from_secs(1);

/// The bytes of records that may wait for a sync where files cannot grow.
const MOST_WAITING: usize = 4 << 20;

/// Visits the records in one file of a journal, oldest first. Damaged lines are skipped.
pub fn replay<T: DeserializeOwned>(
    file: &Path,
    mut visit: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let unreadable = |cause| record::unreadable(file, &cause);
    let (input, _) = Input::open(file).map_err(unreadable)?;
    for line in BufReader::new(input.reader(0)).split(b'\n') {
        if let Some(record) = record::decode(file, &line.map_err(unreadable)?)? {
            visit(record)?;
        }
    }
    Ok(())
}

/// The name of the log that a file of a journal belongs to.
pub fn log_name(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    stem.split('-').next().unwrap_or_default().to_owned()
}

/// One writer's end of a journal.
pub struct Log {
    folder: PathBuf,
    name: String,
    tail: Tail,
    durability: Durability,
    last_sync: Instant,
    has_unsynced: bool,
}

enum Tail {
    /// A record is written at once, which a kill cannot undo.
    File { path: PathBuf, file: disk::File, bytes: u64 },
    /// An object cannot grow, so each sync makes another, with the lines that have waited.
    Objects { count: usize, waiting: Vec<u8> },
}

impl Tail {
    fn open(folder: &Path, name: &str, durability: Durability) -> Result<Self> {
        if !disk::properties(folder).can_append {
            return Ok(Self::Objects { count: disk::entries(folder)?.len(), waiting: Vec::new() });
        }
        let path = folder.join(format!("{name}.jsonl"));
        disk::create_folder(folder, durability)?;
        let found = disk::if_present(disk::stamp(&path).and_then(|_| Input::open(&path)));
        let (file, bytes) = match found.map_err(|cause| record::unreadable(&path, &cause))? {
            Some((_, bytes)) => (disk::File::reopen(&path)?, bytes),
            None => (disk::File::create(&path)?, 0),
        };
        // A crash may have cut the last line short.
        file.write_at(bytes, b"\n")?;
        // An earlier run may not have synced its records.
        disk::sync_all(&[path.clone(), folder.to_owned()], durability)?;
        Ok(Self::File { path, file, bytes: bytes + 1 })
    }
}

impl Log {
    /// Opens the log `name` in a journal's folder, to append to it. A name has no `-`.
    pub fn open(folder: &Path, name: &str, durability: Durability) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            name: name.to_owned(),
            tail: Tail::open(folder, name, durability)?,
            durability,
            last_sync: Instant::now(),
            has_unsynced: false,
        })
    }

    /// Adds a record. It is certain to outlast this process only after a sync.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        let line = record::encode(&self.folder, record)?;
        self.has_unsynced = true;
        match &mut self.tail {
            Tail::File { file, bytes, .. } => {
                file.write_at(*bytes, &line)?;
                *bytes += line.len() as u64;
            }
            Tail::Objects { waiting, .. } => waiting.extend(line),
        }
        Ok(())
    }

    pub fn sync_if_due(&mut self) -> Result<()> {
        let is_full =
            matches!(&self.tail, Tail::Objects { waiting, .. } if waiting.len() > MOST_WAITING);
        if is_full || self.last_sync.elapsed() > BETWEEN_SYNCS { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_unsynced) {
            return Ok(());
        }
        match &mut self.tail {
            Tail::File { path, .. } => disk::sync(path, self.durability)?,
            Tail::Objects { count, waiting } => {
                let path = self.folder.join(format!("{}-{count:09}.jsonl", self.name));
                disk::replace(&path, &std::mem::take(waiting), self.durability)?;
                *count += 1;
            }
        }
        self.last_sync = Instant::now();
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        if let Tail::File { file, .. } = self.tail { file.close() } else { Ok(()) }
    }
}
