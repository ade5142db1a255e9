//! All files of a stage while the ranks fill them, numbered alike on every rank.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::staging::{Declared, Staging, State, merge};
use crate::dataflow::{Destination, Extents, Outlet, Receipt, Run};
use crate::dataset::Files;
use crate::disk::{self, Checksum, Parts, PartsState, Stamp, Upload};
use crate::error::{InFile, Result};

/// The files of a stage, with the ranks that write each of their extents.
pub struct StagedFiles<'a> {
    staging: Staging<'a>,
    declared: Vec<Declared>,
    /// The number of each place's first file.
    firsts: BTreeMap<usize, usize>,
    destination: Destination,
    uploads: BTreeMap<usize, Upload>,
    extents: OnceCell<Extents>,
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

    /// The file must be on this rank's disk.
    pub fn touch(&mut self, file: usize) {
        self.unsynced.insert(file);
    }
}

impl<'a> StagedFiles<'a> {
    /// Makes the files that each rank declares known to all, and begins those that are absent.
    pub fn declare(
        staging: Staging<'a>,
        own: Vec<Declared>,
        progress: &mut Progress,
    ) -> Result<Self> {
        let comm = staging.context.worker.comm;
        let mut declared = comm.all_concat(own)?;
        declared.sort_by_key(|declared| declared.place);
        let mut firsts = BTreeMap::new();
        let mut all = Vec::new();
        let mut uploads = BTreeMap::new();
        for Declared { place, files, state, .. } in &declared {
            firsts.insert(*place, all.len());
            match state {
                State::Absent => {}
                State::Begun(begun) => uploads.extend((all.len()..).zip(begun.clone())),
                State::Whole(upload) => uploads.extend((all.len()..).zip(upload.clone())),
            }
            all.extend(files.iter().map(|(name, bytes)| (name.as_str(), *bytes, state)));
        }
        let paths = Vec::from_iter(all.iter().map(|(name, ..)| staging.path(name)));
        let kept =
            BTreeSet::from_iter((0..all.len()).filter(|&at| staging.kept.contains_key(all[at].0)));
        let absent = |at: &usize| matches!(all[*at].2, State::Absent) && !kept.contains(at);
        let absent = Vec::from_iter((0..all.len()).filter(absent));
        if !absent.is_empty() {
            staging.announce(&Vec::from_iter(all.iter().map(|(name, ..)| *name)))?;
        }
        let own =
            Vec::from_iter(absent.into_iter().filter(|&at| staging.disks().takes(all[at].0, at)));
        let begin = |&at: &usize| disk::storage(&paths[at]).begin_output(&paths[at], all[at].1);
        let begun = disk::each_in(staging.folder, &own, begin)?;
        // No rank will write to an empty file.
        for &at in own.iter().filter(|&&at| all[at].1 == 0) {
            progress.touch(at);
        }
        // The run that wrote them may not have synced them.
        for &at in kept.iter().filter(|&&at| staging.journalled.contains(all[at].0)) {
            // One that has been put in place was synced before.
            if !staging.has_uploads()
                && staging.disks().takes(all[at].0, at)
                && disk::exists(&paths[at])?
            {
                progress.touch(at);
            }
        }

        let mut parts = None;
        if staging.has_uploads() {
            uploads.extend(
                comm.all_concat(own.into_iter().zip(begun.into_iter().flatten()).collect())?,
            );
            let open = uploads.iter().filter(|(at, _)| !matches!(all[**at].2, State::Whole(_)));
            let open =
                open.map(|(&at, upload)| (at, (paths[at].clone(), all[at].1, upload.clone())));
            parts = Some(RefCell::new(Parts::new(
                open.collect(),
                &staging.aside(),
                disk::transfer_allowance(),
            )));
        }
        let destination = Destination { paths, kept, parts };
        Ok(Self { staging, declared, firsts, destination, uploads, extents: OnceCell::new() })
    }

    /// The number of one of a place's files.
    pub fn number(&self, place: usize, file: usize) -> usize {
        self.firsts[&place] + file
    }

    fn files(&self) -> impl Iterator<Item = &(String, u64)> {
        self.declared.iter().flat_map(|declared| &declared.files)
    }

    /// Whether all of a place's files are an earlier run's.
    pub fn is_kept(&self, place: usize) -> bool {
        let declared = &self.declared[self.declared.partition_point(|other| other.place < place)];
        declared.files.iter().all(|(name, _)| self.staging.kept.contains_key(name))
    }

    /// Decides who writes what. All ranks call it once, each with the runs that it will put.
    pub fn claim(&self, runs: Vec<Run>) -> Result<()> {
        let placement = self.staging.context.worker.placement;
        let extents =
            placement.extents(&Vec::from_iter(self.files()), self.staging.folder, runs)?;
        self.extents.get_or_init(|| extents);
        Ok(())
    }

    fn extents(&self) -> &Extents {
        self.extents.get().expect("they were claimed")
    }

    fn writes(&self, file: usize, offset: u64) -> bool {
        self.extents().writer(file, offset).0 == self.staging.context.worker.comm.rank()
    }

    pub fn outlet(&self) -> Outlet<'_> {
        let context = self.staging.context;
        Outlet::open(context.worker, &self.destination, self.extents(), context.durability)
    }

    /// Goes on from what an earlier run got into the bucket.
    pub fn adopt(&self, state: &PartsState) {
        if let Some(parts) = &self.destination.parts {
            parts.borrow_mut().adopt(state, |file, offset| self.writes(file, offset));
        }
    }

    /// The uploads of a place's files.
    pub fn uploads(&self, place: usize, files: usize) -> Vec<Upload> {
        let first = self.number(place, 0);
        self.uploads.range(first..first + files).map(|(_, upload)| upload.clone()).collect()
    }

    /// Makes what all ranks have written durable, with the files' names. Returns what this rank has
    /// got into a bucket.
    pub fn sync(&self, progress: &mut Progress) -> Result<PartsState> {
        if let Some(parts) = &self.destination.parts {
            return parts.borrow_mut().flush();
        }
        let Staging { context, own_folder, .. } = &self.staging;
        let unsynced = std::mem::take(&mut progress.unsynced).into_iter();
        let unsynced = Vec::from_iter(unsynced.map(|at| self.destination.paths[at].clone()));
        disk::sync_all(&unsynced, context.durability)?;
        context.worker.comm.barrier()?;
        self.staging.disks().on_each(context.worker.comm, || match own_folder {
            Some(folder) => disk::sync(folder, context.durability),
            None => Ok(()),
        })?;
        Ok(PartsState::default())
    }

    /// Sends the last parts, and gives every upload the list of its own.
    fn finish_uploads(&mut self, parts: RefCell<Parts>) -> Result<()> {
        let comm = self.staging.context.worker.comm;
        let mut parts = parts.into_inner();
        parts.send_rest(|file, offset| self.writes(file, offset))?;
        self.staging.context.begin_next_reads();
        let own = parts.flush()?;
        for (file, tags) in comm.all_reduce(own, PartsState::merge)?.into_tags() {
            self.uploads.get_mut(&file).expect("parts are of uploads").parts = tags;
        }
        let is_lone = self.staging.own_folder.is_none();
        if is_lone { comm.on_root(|| disk::remove(&self.staging.aside())) } else { Ok(()) }
    }

    /// By number: the stamps of the files that were written to a disk.
    fn stamps(&self) -> Result<BTreeMap<usize, Stamp>> {
        let Destination { paths, kept, .. } = &self.destination;
        let is_own = |&(at, (name, _)): &(usize, &(String, u64))| {
            self.staging.disks().takes(name, at) && !kept.contains(&at)
        };
        let own = self.files().enumerate().filter(is_own);
        let own = own.map(|(at, _)| Ok((at, disk::stamp(&paths[at]).writing(&paths[at])?)));
        let all = self.staging.context.worker.comm.all_concat(own.collect::<Result<_>>()?)?;
        Ok(BTreeMap::from_iter(all))
    }

    /// Syncs the files and describes them, unless an input has changed. `index` comes before what
    /// they add.
    pub fn finish(mut self, mut progress: Progress, mut index: Value) -> Result<Files> {
        let context = self.staging.context;
        context.watch.finish(context.worker.comm)?;
        let stamps = match self.destination.parts.take() {
            Some(parts) => self.finish_uploads(parts).map(|()| BTreeMap::new())?,
            None => self.sync(&mut progress).and_then(|_| self.stamps())?,
        };
        let sums = context.worker.comm.all_reduce(progress.checksums, |mut sums, more| {
            more.into_iter().for_each(|(at, sum)| sums.entry(at).or_default().merge(sum));
            sums
        })?;
        self.declared.iter().for_each(|declared| merge(&mut index, &declared.index));
        let folder = self.staging.folder.to_owned();
        let staging = self.staging.own_folder.clone();
        let mut files = Files { folder, staging, index, ..Files::default() };
        for (at, &(ref name, bytes)) in self.files().enumerate() {
            let made = || {
                let stamp = stamps.get(&at).copied().unwrap_or(Stamp { bytes, ..Stamp::default() });
                Some((stamp, sums.get(&at).copied().unwrap_or_default().crc(bytes)?))
            };
            let found =
                self.staging.kept.get(name).map(|kept| (kept.stamp, kept.crc)).or_else(made);
            let sound = found.filter(|(stamp, _)| stamp.bytes == bytes);
            let sound = sound.ok_or("it has another size than what was written");
            let (stamp, crc) = sound.writing(&self.destination.paths[at])?;
            files.stamps.insert(name.clone(), stamp);
            files.checksums.insert(name.clone(), crc);
            files
                .uploads
                .extend(self.uploads.get(&at).map(|upload| (name.clone(), upload.clone())));
        }
        Ok(files)
    }
}
