//! Writing files where they wait to be published.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use crate::dataflow::{Extents, Outlet, Receipt, Run};
use crate::disk::{self, Checksum, Stamp};
use crate::error::InFile;
use crate::formats::partition::Layout;
use crate::stages::prelude::*;
use crate::store::publish;
use crate::table::Files;

pub struct Staging<'a> {
    pub context: &'a Context<'a>,
    folder: &'a Path,
    /// None for a lone file, which waits as a draft beside its place.
    staging: Option<PathBuf>,
}

/// The files of one partition, or of one place in another order, as one rank makes them known.
#[derive(Serialize, Deserialize)]
pub struct Declared {
    pub place: usize,
    /// Each one's name and size.
    pub files: Vec<(String, u64)>,
    /// What they add to the index.
    pub index: Value,
}

impl Declared {
    pub fn partition<K>(part: usize, layout: &Layout<K>) -> Self {
        let files = layout.files.iter().map(|file| (file.name.clone(), file.bytes)).collect();
        Self {
            place: part,
            files,
            index: serde_json::json!({ format!("part-{part}"): layout.entry }),
        }
    }
}

/// All files of a stage, numbered alike on every rank.
pub struct StagedFiles<'a> {
    staging: Staging<'a>,
    declared: Vec<Declared>,
    /// The number of each place's first file.
    firsts: BTreeMap<usize, usize>,
    pub paths: Vec<PathBuf>,
}

/// What a rank has written and not yet synced, and the checksums of all that it has made.
#[derive(Default)]
pub struct Progress {
    unsynced: BTreeSet<usize>,
    checksums: BTreeMap<usize, Checksum>,
}

impl Progress {
    pub fn add(&mut self, Receipt { checksums, written }: Receipt) {
        self.unsynced.extend(written);
        checksums.into_iter().for_each(|(file, checksum)| self.count(file, checksum));
    }

    /// Each byte that is not zero must be counted once, by some rank.
    pub fn count(&mut self, file: usize, checksum: Checksum) {
        self.checksums.entry(file).or_default().merge(checksum);
    }

    pub fn touch(&mut self, files: impl IntoIterator<Item = usize>) {
        self.unsynced.extend(files);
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
        Ok(Self { context, folder, staging: Some(staging) })
    }

    pub fn for_lone_file(context: &'a Context, folder: &'a Path) -> Result<Self> {
        context.worker.comm.on_root(|| disk::create_folder(folder, context.durability))?;
        Ok(Self { context, folder, staging: None })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        match &self.staging {
            Some(staging) => publish::staged_path(staging, name),
            None => disk::draft_of(&self.folder.join(name)),
        }
    }

    /// Creates files full of zeros. Other ranks may write to them after the next collective.
    pub fn create(&self, declared: &Declared) -> Result<()> {
        for (name, bytes) in &declared.files {
            let file = disk::File::create(&self.path(name))?;
            file.allocate(*bytes)?;
            file.close()?;
        }
        Ok(())
    }

    /// Makes the files that each rank declares known to all.
    pub fn declare(self, own: Vec<Declared>) -> Result<StagedFiles<'a>> {
        let mut declared = self.context.worker.comm.all_concat(own)?;
        declared.sort_by_key(|declared| declared.place);
        let (mut firsts, mut paths) = (BTreeMap::new(), Vec::new());
        for Declared { place, files, .. } in &declared {
            firsts.insert(*place, paths.len());
            paths.extend(files.iter().map(|(name, _)| self.path(name)));
        }
        Ok(StagedFiles { staging: self, declared, firsts, paths })
    }
}

impl<'a> StagedFiles<'a> {
    /// The number of one of a place's files.
    pub fn number(&self, place: usize, file: usize) -> usize {
        self.firsts[&place] + file
    }

    fn files(&self) -> impl Iterator<Item = &(String, u64)> {
        self.declared.iter().flat_map(|declared| &declared.files)
    }

    /// All ranks call it, each with the runs that it will put into the files.
    pub fn extents(&self, runs: Vec<Run>) -> Result<Extents> {
        let sizes = Vec::from_iter(self.files().map(|(_, bytes)| *bytes));
        self.staging.context.worker.placement.extents(&sizes, runs)
    }

    pub fn outlet<'o>(&'o self, extents: &'o Extents) -> Outlet<'o> {
        let context = self.staging.context;
        Outlet::open(&context.worker, &self.paths, extents, context.durability)
    }

    /// Makes what all ranks have written durable, with the files' names.
    pub fn sync(&self, progress: &mut Progress) -> Result<()> {
        let Staging { context, staging, .. } = &self.staging;
        let unsynced = std::mem::take(&mut progress.unsynced).into_iter();
        disk::sync_all(
            &Vec::from_iter(unsynced.map(|at| self.paths[at].clone())),
            context.durability,
        )?;
        context.worker.comm.barrier()?;
        let sync_names =
            || staging.iter().try_for_each(|path| disk::sync(path, context.durability));
        context.worker.comm.on_root(sync_names)
    }

    /// Syncs the files and describes them, unless an input has changed. `index` comes before what
    /// they add.
    pub fn finish(self, mut progress: Progress, mut index: Value) -> Result<Files> {
        let context = self.staging.context;
        let comm = context.worker.comm;
        context.watch.finish(comm)?;
        self.sync(&mut progress)?;
        let stamp = |at: usize| Ok((at, Stamp::afresh(&self.paths[at]).writing(&self.paths[at])?));
        let stamps: Vec<_> = comm.dealt(self.paths.len()).map(stamp).collect::<Result<_>>()?;
        let own = (BTreeMap::from_iter(stamps), progress.checksums);
        let (stamps, sums) =
            comm.all_reduce(own, |(mut stamps, mut sums), (more_stamps, more)| {
                stamps.extend(more_stamps);
                more.into_iter().for_each(|(at, sum)| sums.entry(at).or_default().merge(sum));
                (stamps, sums)
            })?;
        self.declared.iter().for_each(|declared| merge(&mut index, &declared.index));
        let (folder, staging) = (self.staging.folder.to_owned(), self.staging.staging.clone());
        let mut files = Files { folder, staging, index, ..Files::default() };
        for (at, (name, bytes)) in self.files().enumerate() {
            let crc = sums.get(&at).copied().unwrap_or_default().crc(*bytes);
            let crc = crc.filter(|_| stamps[&at].bytes == *bytes);
            let crc =
                crc.ok_or("it has another size than what was written").writing(&self.paths[at])?;
            files.stamps.insert(name.clone(), stamps[&at]);
            files.checksums.insert(name.clone(), crc);
        }
        Ok(files)
    }
}
