//! The results of finished tasks, one line each in the order in which they came, so that a crash
//! loses none.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk::{self, Durability, Stamp};
use crate::stages::prelude::*;
use crate::store::record;

/// A result is written at once, which a kill cannot undo. Syncs are shared, because quick tasks
/// would otherwise wait for the disk.
const BETWEEN_SYNCS: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub row: u64,
    pub status: i64,
    pub attempts: i64,
    pub output: String,
}

pub struct Journal {
    path: PathBuf,
    file: disk::File,
    bytes: u64,
    durability: Durability,
    /// When it was last synced, and whether it has been written since.
    synced: Instant,
    dirty: bool,
}

impl Journal {
    pub fn open(folder: &Path, durability: Durability) -> Result<Self> {
        let path = folder.join("results.jsonl");
        disk::create_folder(folder, durability)?;
        let file = match Stamp::of(&path).and_then(|_| File::open(&path)) {
            Ok(_) => disk::File::reopen(&path)?,
            Err(cause) if disk::is_absence(&cause) => disk::File::create(&path)?,
            Err(cause) => return Err(record::unreadable(&path, &cause)),
        };
        // A crash may have cut the last line short.
        let bytes = disk::size(&path);
        file.write_at(bytes, b"\n")?;
        // An earlier run may not have synced its results.
        disk::sync_all(&[path.clone(), folder.to_owned()], durability)?;
        Ok(Self { path, file, bytes: bytes + 1, durability, synced: Instant::now(), dirty: false })
    }

    /// Damaged lines are skipped, so their tasks run again.
    pub fn replay(&self, mut visit: impl FnMut(Outcome) -> Result<()>) -> Result<()> {
        let unreadable = |cause| record::unreadable(&self.path, &cause);
        for line in BufReader::new(File::open(&self.path).map_err(unreadable)?).split(b'\n') {
            record::decode(&self.path, &line.map_err(unreadable)?)?.map_or(Ok(()), &mut visit)?;
        }
        Ok(())
    }

    pub fn append(&mut self, outcome: &Outcome) -> Result<()> {
        let line = record::encode(&self.path, outcome)?;
        self.file.write_at(self.bytes, &line)?;
        (self.bytes, self.dirty) = (self.bytes + line.len() as u64, true);
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.file.close()
    }

    pub fn sync_if_due(&mut self) -> Result<()> {
        if self.synced.elapsed() > BETWEEN_SYNCS { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        if std::mem::take(&mut self.dirty) {
            disk::sync(&self.path, self.durability)?;
            self.synced = Instant::now();
        }
        Ok(())
    }
}
