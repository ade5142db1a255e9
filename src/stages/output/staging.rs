//! Where a stage's files wait to be published, and what the ranks tell each other of them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::disk::{self, Checksum, Stamp, Upload};
use crate::formats::partition::Layout;
use crate::stages::prelude::*;
use crate::store::{Disks, staged, written};
use crate::table::Files;

pub struct Staging<'a> {
    pub context: &'a Context<'a>,
    pub folder: &'a Path,
    /// None for a lone file, which waits as a draft beside its place.
    pub own_folder: Option<PathBuf>,
    /// By name: the files of an earlier run that need not be written again, with their checksums.
    pub kept: BTreeMap<String, (Stamp, u32)>,
}

/// The files of one partition, or of one place in another order, as one rank makes them known.
#[derive(Serialize, Deserialize)]
pub struct Declared {
    pub place: usize,
    /// Each one's name and size.
    pub files: Vec<(String, u64)>,
    /// What they add to the index.
    pub index: Value,
    pub state: State,
}

#[derive(Serialize, Deserialize)]
pub enum State {
    Absent,
    /// By an earlier run. In a bucket, each has an upload.
    Begun(Vec<Upload>),
    /// It is one file.
    Whole(Option<Upload>),
}

impl Declared {
    pub fn partition<K>(part: usize, layout: &Layout<K>) -> Self {
        let files = layout.files.iter().map(|file| (file.name.clone(), file.bytes)).collect();
        let index = serde_json::json!({ format!("part-{part}"): layout.entry });
        Self { place: part, files, index, state: State::Absent }
    }

    pub fn file(place: usize, name: &str, bytes: u64, state: State) -> Self {
        Self { place, files: vec![(name.to_owned(), bytes)], index: Value::Null, state }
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
        let comm = context.worker.comm;
        let disks = context.worker.placement.disks;
        let own_folder = staged::staging(folder, context.worker.stage, context.key);
        disks.on_each(comm, || disk::create_subfolder(&own_folder, context.durability))?;
        let mut kept = BTreeMap::new();
        // What the surviving hosts hold stays.
        if let Some(earlier) = context.earlier_files.filter(|_| disks.are_several()) {
            for name in written::find_intact(comm, disks, earlier)? {
                kept.insert(name.clone(), (earlier.stamps[&name], earlier.checksums[&name]));
            }
            context.record("files_reused", kept.len());
        }
        Ok(Self { context, folder, own_folder: Some(own_folder), kept })
    }

    pub fn for_lone_file(context: &'a Context, folder: &'a Path) -> Result<Self> {
        context.worker.comm.on_root(|| disk::create_folder(folder, context.durability))?;
        Ok(Self { context, folder, own_folder: None, kept: BTreeMap::new() })
    }

    pub fn disks(&self) -> &'a Disks {
        self.context.worker.placement.disks
    }

    /// Whether the files wait as uploads.
    pub fn has_uploads(&self) -> bool {
        disk::properties(self.folder).has_uploads
    }

    /// Returns the path at which a file is written.
    pub fn path(&self, name: &str) -> PathBuf {
        let place = self.folder.join(name);
        let draft = match &self.own_folder {
            Some(own_folder) => staged::path(own_folder, name),
            None => disk::draft_of(&place),
        };
        disk::storage(&place).waiting_path(&place, draft)
    }

    /// Where a bucket holds bytes whose part is not full yet.
    pub fn aside(&self) -> PathBuf {
        let beside = || disk::draft_of(&self.folder.join(self.context.key));
        self.own_folder.clone().unwrap_or_else(beside)
    }

    /// All ranks call it before any begins one of the files.
    pub fn announce(&self, names: &[&str]) -> Result<()> {
        match &self.own_folder {
            Some(own_folder) if self.has_uploads() => {
                self.context.worker.comm.on_root(|| staged::announce(own_folder, names))
            }
            _ => Ok(()),
        }
    }

    /// Writes a file from front to back.
    pub fn write_whole(
        &self,
        place: usize,
        name: &str,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
    ) -> Result<(Declared, Checksum)> {
        let path = self.path(name);
        let durability = self.context.durability;
        let file = disk::storage(&path).write_output(&path, durability, Box::new(write))?;
        Ok((Declared::file(place, name, file.bytes, State::Whole(file.upload)), file.checksum))
    }
}
