//! Where a stage's files wait to be published, and what the ranks tell each other of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::OutputContext;
use super::file_journal::{self, WholeFile};
use crate::dataset::{Dataset, Files};
use crate::disk::{self, Stamp, Upload, WrittenOutput};
use crate::error::Result;
use crate::formats::partition::Layout;
use crate::store::{Disks, staged, written};

/// The place where one stage's files wait for one output folder.
pub struct Staging<'a> {
    pub context: OutputContext<'a>,
    pub folder: &'a Path,
    /// None for a lone file, which waits as a draft beside its place.
    pub own_folder: Option<PathBuf>,
    /// By name: the files of an earlier run that need not be written again.
    pub kept: BTreeMap<String, WholeFile>,
    /// The names of those kept files that only a journal knew of.
    pub journalled: BTreeSet<String>,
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

/// How far some files have got.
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
    pub fn open(context: OutputContext<'a>, folder: &'a Path) -> Result<Self> {
        let comm = context.worker.comm;
        let disks = context.worker.placement.disks;
        let own_folder = staged::staging(folder, context.worker.stage, context.key);
        disks.on_each(comm, || disk::create_subfolder(&own_folder, context.durability))?;
        let mut kept = file_journal::intact_files(context, folder, &own_folder)?;
        let journalled = BTreeSet::from_iter(kept.keys().cloned());
        // What the surviving hosts hold stays.
        if let Some(earlier) = context.earlier_files
            && disks.are_several()
        {
            for name in written::find_intact(comm, disks, earlier)? {
                let (stamp, crc) = (earlier.stamps[&name], earlier.checksums[&name]);
                kept.insert(name.clone(), WholeFile { name, stamp, crc, upload: None });
            }
        }
        Ok(Self { context, folder, own_folder: Some(own_folder), kept, journalled })
    }

    pub fn for_lone_file(context: OutputContext<'a>, folder: &'a Path) -> Result<Self> {
        context.worker.comm.on_root(|| disk::create_folder(folder, context.durability))?;
        Ok(Self {
            context,
            folder,
            own_folder: None,
            kept: BTreeMap::new(),
            journalled: BTreeSet::new(),
        })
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
        name: &str,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
    ) -> Result<WrittenOutput> {
        let path = self.path(name);
        disk::storage(&path).write_output(&path, self.context.durability, Box::new(write))
    }
}
