//! The results of finished tasks, one line each in the order in which they came, so that a crash
//! loses none.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk::{self, Durability, Input};
use crate::stages::prelude::*;
use crate::store::record;

/// A result is written at once, which a kill cannot undo. Syncs are shared, because quick tasks
/// would otherwise wait for the disk.
const BETWEEN_SYNCS: Duration = Duration::from_secs(1);

/// The bytes of results that may wait for a sync to a bucket.
const MOST_WAITING: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub row: u64,
    pub status: i64,
    pub attempts: i64,
    pub output: String,
    /// The files that the task was to make, and did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made: Vec<PathBuf>,
}

impl Outcome {
    pub fn lost_file(&self) -> Result<Option<&PathBuf>> {
        first_missing(&self.made)
    }
}

pub fn first_missing(files: &[PathBuf]) -> Result<Option<&PathBuf>> {
    for file in files {
        if !disk::exists(file)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// The last outcome of each task, of all that is synced in a journal's folder. Damaged lines are
/// skipped, so their tasks run again.
pub fn replay(folder: &Path, mut visit: impl FnMut(Outcome) -> Result<()>) -> Result<()> {
    let paths = disk::entries(folder)?;
    let each = |visit: &mut dyn FnMut(Outcome) -> Result<()>| {
        for path in &paths {
            let unreadable = |cause| record::unreadable(path, &cause);
            let (file, _) = Input::open(path).map_err(unreadable)?;
            for line in BufReader::new(file.reader(0)).split(b'\n') {
                record::decode(path, &line.map_err(unreadable)?)?.map_or(Ok(()), &mut *visit)?;
            }
        }
        Result::<()>::Ok(())
    };
    let mut seen = Vec::new();
    let mut repeats = HashMap::<u64, u64>::new();
    each(&mut |Outcome { row, .. }| {
        seen.resize(seen.len().max(row as usize / 64 + 1), 0);
        if !mark(&mut seen, row) {
            *repeats.entry(row).or_default() += 1;
        }
        Ok(())
    })?;
    each(&mut |outcome| match repeats.get_mut(&outcome.row) {
        Some(later @ 1..) => {
            *later -= 1;
            Ok(())
        }
        _ => visit(outcome),
    })
}

/// Sets a row's bit, and says whether it was clear.
pub fn mark(bits: &mut [u64], row: u64) -> bool {
    let word = &mut bits[(row / 64) as usize];
    let bit = 1 << (row % 64);
    std::mem::replace(word, *word | bit) & bit == 0
}

enum Tail {
    File {
        path: PathBuf,
        file: disk::File,
        bytes: u64,
    },
    /// An object cannot grow, so each sync makes another, with the lines that have waited.
    Objects {
        count: usize,
        waiting: Vec<u8>,
    },
}

pub struct Journal {
    folder: PathBuf,
    tail: Tail,
    durability: Durability,
    /// When it was last synced, and whether it has been written since.
    synced: Instant,
    dirty: bool,
}

impl Tail {
    fn open(folder: &Path, durability: Durability) -> Result<Self> {
        if disk::is_object(folder) {
            return Ok(Self::Objects { count: disk::entries(folder)?.len(), waiting: Vec::new() });
        }
        let path = folder.join("results.jsonl");
        disk::create_folder(folder, durability)?;
        let found = disk::if_present(disk::stamp(&path).and_then(|_| Input::open(&path)));
        let (file, bytes) = match found.map_err(|cause| record::unreadable(&path, &cause))? {
            Some((_, bytes)) => (disk::File::reopen(&path)?, bytes),
            None => (disk::File::create(&path)?, 0),
        };
        // A crash may have cut the last line short.
        file.write_at(bytes, b"\n")?;
        // An earlier run may not have synced its results.
        disk::sync_all(&[path.clone(), folder.to_owned()], durability)?;
        Ok(Self::File { path, file, bytes: bytes + 1 })
    }
}

impl Journal {
    pub fn open(folder: &Path, durability: Durability) -> Result<Self> {
        let tail = Tail::open(folder, durability)?;
        Ok(Self {
            folder: folder.to_owned(),
            tail,
            durability,
            synced: Instant::now(),
            dirty: false,
        })
    }

    pub fn append(&mut self, outcome: &Outcome) -> Result<()> {
        let line = record::encode(&self.folder, outcome)?;
        self.dirty = true;
        match &mut self.tail {
            Tail::File { file, bytes, .. } => {
                file.write_at(*bytes, &line)?;
                *bytes += line.len() as u64;
            }
            Tail::Objects { waiting, .. } => waiting.extend(line),
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        if let Tail::File { file, .. } = self.tail { file.close() } else { Ok(()) }
    }

    pub fn sync_if_due(&mut self) -> Result<()> {
        let is_full =
            matches!(&self.tail, Tail::Objects { waiting, .. } if waiting.len() > MOST_WAITING);
        if is_full || self.synced.elapsed() > BETWEEN_SYNCS { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.dirty) {
            return Ok(());
        }
        match &mut self.tail {
            Tail::File { path, .. } => disk::sync(path, self.durability)?,
            Tail::Objects { count, waiting } => {
                let path = self.folder.join(format!("results-{count:09}.jsonl"));
                disk::replace(&path, &std::mem::take(waiting), self.durability)?;
                *count += 1;
            }
        }
        self.synced = Instant::now();
        Ok(())
    }
}
