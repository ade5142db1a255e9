//! Writing files where they wait to be published.

use std::path::Path;

use serde_json::Value;

use crate::disk::{self, Buffering, Durability, Sink, Stamp};
use crate::error::InFile;
use crate::formats::partition::{FileLayout, Layout};
use crate::stages::prelude::*;
use crate::store::publish;
use crate::table::Files;

pub struct Staging<'a> {
    context: &'a Context<'a>,
    folder: &'a Path,
    staging: PathBuf,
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
        context.worker.comm.on_root(|| disk::create_folder(&staging, context.durability))?;
        Ok(Self { context, folder, staging })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        publish::staged_path(&self.staging, name)
    }

    /// Creates a layout's files, full of zeros.
    pub fn create<K>(&self, layout: &Layout<K>) -> Result<()> {
        layout
            .files
            .iter()
            .try_for_each(|file| disk::File::create(&self.path(&file.name))?.allocate(file.bytes))
    }

    /// A cursor that is `done` bytes into an array.
    pub fn sink<K: Ord>(
        &self,
        layout: &Layout<K>,
        key: &K,
        done: u64,
        buffering: Buffering,
    ) -> Sink {
        let slot = &layout.slots[key];
        Sink::at(&self.path(&layout.files[slot.file].name), slot.offset + done, buffering)
    }

    /// Writes everything between the arrays, which must be in place.
    pub fn complete<K>(&self, layout: &Layout<K>) -> Result<()> {
        for FileLayout { name, fixed, bytes } in &layout.files {
            let file = disk::File::reopen(&self.path(name))?;
            fixed.iter().try_for_each(|(offset, bytes)| file.write_at(*offset, bytes))?;
            if self.context.durability == Durability::Synced {
                file.start_write_back(0..*bytes);
            }
        }
        Ok(())
    }

    /// Makes all ranks' files durable, with their names.
    pub fn sync<'n>(&self, names: impl Iterator<Item = &'n String>) -> Result<()> {
        let (comm, durability) = (self.context.worker.comm, self.context.durability);
        disk::sync_all(&names.map(|name| self.path(name)).collect::<Vec<_>>(), durability)?;
        comm.barrier()?;
        comm.on_root(|| disk::sync(&self.staging, durability))
    }

    /// Syncs the files and describes them. `index` comes before what the ranks add.
    pub fn finish(self, written: Vec<Written>, mut index: Value) -> Result<Files> {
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
        Ok(Files { folder: self.folder.to_owned(), staging: Some(self.staging), stamps, index })
    }
}
