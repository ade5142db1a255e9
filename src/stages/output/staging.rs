//! Writing files where they wait to be published.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;
use serde_json::Value;

use crate::disk::{self, Buffering, Checksum, Durability, Sink, Stamp};
use crate::error::InFile;
use crate::formats::partition::{FileLayout, Layout};
use crate::stages::prelude::*;
use crate::store::publish;
use crate::table::Files;

pub struct Staging<'a> {
    context: &'a Context<'a>,
    folder: &'a Path,
    staging: PathBuf,
    /// Of what this rank has written, by path.
    checksums: RefCell<HashMap<PathBuf, Checksum>>,
}

/// What a rank wrote for one partition, or for one place in another order of files.
pub struct Written {
    pub place: usize,
    pub names: Vec<String>,
    /// What it adds to the index.
    pub index: Value,
}

impl Written {
    pub fn partition<K>(part: usize, layout: &Layout<K>) -> Self {
        let names = layout.files.iter().map(|file| file.name.clone()).collect();
        Self {
            place: part,
            names,
            index: serde_json::json!({ format!("part-{part}"): layout.entry }),
        }
    }
}

/// An estimate of files with these names and sizes.
pub fn planned(folder: &Path, files: impl Iterator<Item = (String, u64)>) -> Dataset {
    let stamps = files.map(|(name, bytes)| (name, Stamp { bytes, ..Stamp::default() })).collect();
    Dataset::of_files(Files { folder: folder.to_owned(), stamps, ..Files::default() })
}

pub fn planned_layouts<K>(folder: &Path, layouts: impl Iterator<Item = Layout<K>>) -> Dataset {
    planned(folder, layouts.flat_map(|layout| layout.files).map(|file| (file.name, file.bytes)))
}

/// Adds the keys of one JSON object to another, at every depth.
pub fn merge(into: &mut Value, more: &Value) {
    match more {
        Value::Null => {}
        Value::Object(entries) if into.is_object() => {
            entries.iter().for_each(|(key, value)| merge(&mut into[key], value))
        }
        other => *into = other.clone(),
    }
}

impl<'a> Staging<'a> {
    pub fn open(context: &'a Context, folder: &'a Path) -> Result<Self> {
        let staging = publish::staging(folder, context.worker.stage, context.key);
        context.worker.comm.on_root(|| disk::create_subfolder(&staging, context.durability))?;
        Ok(Self { context, folder, staging, checksums: RefCell::default() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        publish::staged_path(&self.staging, name)
    }

    /// Creates a layout's files, full of zeros.
    pub fn create<K>(&self, layout: &Layout<K>) -> Result<()> {
        for FileLayout { name, bytes, .. } in &layout.files {
            let file = disk::File::create(&self.path(name))?;
            file.allocate(*bytes)?;
            file.close()?;
        }
        Ok(())
    }

    /// A cursor at the start of an array.
    pub fn sink<K: Ord>(&self, layout: &Layout<K>, key: &K, buffering: Buffering) -> Sink {
        let slot = &layout.slots[key];
        Sink::at(&self.path(&layout.files[slot.file].name), slot.offset, buffering)
    }

    /// Ends a stretch of a file. Each byte that is not zero must be in just one stretch that some
    /// rank closes, or be written by `complete`, for the file's checksum to be right.
    pub fn close(&self, sink: Sink) -> Result<()> {
        let path = sink.path().to_owned();
        sink.finish().map(|piece| self.count(path, piece))
    }

    fn count(&self, path: PathBuf, piece: Checksum) {
        self.checksums.borrow_mut().entry(path).or_default().merge(piece);
    }

    /// Writes everything between the arrays, which must be in place.
    pub fn complete<K>(&self, layout: &Layout<K>) -> Result<()> {
        for FileLayout { name, fixed, bytes } in &layout.files {
            let file = disk::File::reopen(&self.path(name))?;
            for (offset, bytes) in fixed {
                file.write_at(*offset, bytes)?;
                self.count(self.path(name), Checksum::of(*offset, bytes));
            }
            if self.context.durability == Durability::Synced {
                file.start_write_back(0..*bytes);
            }
            file.close()?;
        }
        Ok(())
    }

    /// The CRC-32 of each file, from the pieces that all ranks wrote.
    fn crcs(&self, stamps: &IndexMap<String, Stamp>) -> Result<IndexMap<String, u32>> {
        let pieces = self.context.worker.comm.all_concat(Vec::from_iter(self.checksums.take()))?;
        pieces.into_iter().for_each(|(path, piece)| self.count(path, piece));
        let sums = self.checksums.take();
        let crc = |(name, stamp): (&String, &Stamp)| {
            let path = self.path(name);
            let crc = sums.get(&path).copied().unwrap_or_default().crc(stamp.bytes);
            Ok((name.clone(), crc.ok_or("it is shorter than what was written").writing(&path)?))
        };
        stamps.iter().map(crc).collect()
    }

    /// Makes all ranks' files durable, with their names.
    pub fn sync<'n>(&self, names: impl Iterator<Item = &'n String>) -> Result<()> {
        let (comm, durability) = (self.context.worker.comm, self.context.durability);
        disk::sync_all(&names.map(|name| self.path(name)).collect::<Vec<_>>(), durability)?;
        comm.barrier()?;
        comm.on_root(|| disk::sync(&self.staging, durability))
    }

    /// Syncs the files and describes them, unless an input has changed. `index` comes before what
    /// the ranks add.
    pub fn finish(self, written: Vec<Written>, mut index: Value) -> Result<Files> {
        self.context.watch.finish(self.context.worker.comm)?;
        self.sync(written.iter().flat_map(|written| &written.names))?;
        let stamped = |written: Written| {
            let stamp =
                |name: String| Ok((Stamp::of(&self.path(&name)).writing(&self.path(&name))?, name));
            Ok((
                written.place,
                written.names.into_iter().map(stamp).collect::<Result<Vec<_>>>()?,
                written.index,
            ))
        };
        let mut all = self
            .context
            .worker
            .comm
            .all_concat(written.into_iter().map(stamped).collect::<Result<_>>()?)?;
        all.sort_by_key(|(place, ..)| *place);
        all.iter().for_each(|(_, _, more)| merge(&mut index, more));
        let stamps = all
            .into_iter()
            .flat_map(|(_, stamps, _)| stamps)
            .map(|(stamp, name)| (name, stamp))
            .collect();
        let checksums = self.crcs(&stamps)?;
        Ok(Files {
            folder: self.folder.to_owned(),
            staging: Some(self.staging),
            stamps,
            checksums,
            index,
        })
    }
}
