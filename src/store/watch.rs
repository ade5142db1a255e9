//! Noticing that a source file changes while a run depends on it.
//!
//! A key holds a file's size and modification time, which a swap can put back. The time of its last
//! change of status cannot be put back, so a run compares that too. It stays out of keys, because
//! copying or restoring a file sets it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disks::Disks;
use super::keys::digest_of;
use crate::comm::Comm;
use crate::disk::{self, Stamp};
use crate::error::{Error, Result, error};

/// How many folders above a file are watched. Those further up are other people's too.
const NEAR: usize = 2;

/// What is seen of a file, a symbolic link or a folder.
#[derive(Clone, Copy, PartialEq)]
struct Sighting {
    stamp: Stamp,
    changed: (i64, i64),
    is_folder: bool,
}

impl Sighting {
    fn of(found: std::io::Result<Metadata>) -> Option<Self> {
        let found = found.ok()?;
        let changed = (found.ctime(), found.ctime_nsec());
        Some(Self { stamp: Stamp::from(&found), changed, is_folder: found.is_dir() })
    }

    /// A folder may gain and lose entries, which sets both of its times alike. Moving it sets only
    /// one.
    fn agrees_with(self, now: Self) -> bool {
        let has_other_entries =
            self.stamp.modified != now.stamp.modified || now.changed == now.stamp.modified;
        self == now || self.is_folder && now.is_folder && has_other_entries
    }
}

/// This rank's share of the source files, as they were when the run looked at them.
#[derive(Default)]
pub struct Sources {
    /// None for a file that had changed already.
    files: BTreeMap<PathBuf, Option<Sighting>>,
    /// The folders and symbolic links that lead to them.
    ways: BTreeMap<PathBuf, Option<Sighting>>,
}

impl Sources {
    /// `stamped` is the same on all ranks: the files, with the stamps that went into keys.
    /// Objects need no watching, since each read of one checks its version.
    pub fn look<'a>(
        disks: &Disks,
        stamped: impl Iterator<Item = (&'a PathBuf, &'a Stamp)>,
    ) -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        let stamped = stamped.filter(|(path, _)| !disk::properties(path).has_versions);
        stamped.for_each(|(path, stamp)| all.entry(path).or_default().push(*stamp));
        let mut sources = Self::default();
        for (path, stamps) in disks.dealt(all) {
            if disks.are_several() && !path.exists() {
                continue;
            }
            let as_in_keys = |seen: &Sighting| stamps.iter().all(|stamp| stamp.admits(seen.stamp));
            sources.add(path, Sighting::of(path.metadata()).filter(as_in_keys));
        }
        sources
    }

    /// For one rank that watches all of these that it can see. A [`Watch::check`] after this shows
    /// that they are those of the keys.
    pub fn look_alone(paths: &[PathBuf]) -> Self {
        let mut sources = Self::default();
        for path in
            paths.iter().filter(|path| !disk::properties(path).has_versions && path.exists())
        {
            sources.add(path, Sighting::of(path.metadata()));
        }
        sources
    }

    fn add(&mut self, path: &Path, seen: Option<Sighting>) {
        self.files.insert(path.to_owned(), seen);
        let near = |(depth, way): &(usize, &Path)| (1..=NEAR).contains(depth) || way.is_symlink();
        for (_, way) in path.ancestors().enumerate().filter(near) {
            let look = || Sighting::of(way.symlink_metadata());
            self.ways.entry(way.to_owned()).or_insert_with(look);
        }
    }

    pub fn check_all(&self) -> Result<()> {
        self.watch(self.files.keys().map(PathBuf::as_path)).check_share()
    }

    /// Watches the source files among `paths`, which are the same on all ranks.
    pub fn watch<'a>(&'a self, paths: impl Iterator<Item = &'a Path>) -> Watch<'a> {
        let mut paths = paths.peekable();
        let has_files = paths.peek().is_some();
        let files = paths.filter(|path| self.files.contains_key(*path));
        Watch { sources: self, files: files.collect(), has_files, is_over: Cell::new(false) }
    }
}

/// This rank's share of the files that one stage reads.
pub struct Watch<'a> {
    sources: &'a Sources,
    files: BTreeSet<&'a Path>,
    /// Whether any rank may have some.
    pub has_files: bool,
    is_over: Cell<bool>,
}

impl Watch<'_> {
    /// Fails unless all that the ranks have read so far is what the stage's key says. All ranks
    /// call it, before a commit.
    pub fn check(&self, comm: &Comm) -> Result<()> {
        if self.is_over.get() {
            return Ok(());
        }
        comm.barrier()?;
        self.check_share()?;
        comm.barrier()
    }

    /// This rank's part of a check, for a caller that has barriers of its own around it.
    pub fn check_share(&self) -> Result<()> {
        if self.is_over.get() {
            return Ok(());
        }
        let mut passed = BTreeSet::new();
        for &file in &self.files {
            let now = disk::refresh(file).and_then(|()| file.metadata());
            compare(file, self.sources.files[file], now)?;
            for way in file.ancestors().take_while(|way| passed.insert(*way)) {
                if let Some(before) = self.sources.ways.get(way) {
                    // A look may fall between the two times that a new entry sets.
                    let look = || compare(way, *before, way.symlink_metadata());
                    look().or_else(|_| look())?;
                }
            }
        }
        Ok(())
    }

    /// A digest of how this rank found its files. Those of the ranks add up, however they share them.
    pub fn digest(&self) -> u64 {
        let of_file =
            |file: &&Path| digest_of(&(file, self.sources.files[*file].map(|s| s.changed)));
        self.files.iter().map(of_file).fold(0, u64::wrapping_add)
    }

    /// The last check, once the stage will read no more. Later changes do it no harm.
    pub fn finish(&self, comm: &Comm) -> Result<()> {
        self.check(comm).map(|()| self.is_over.set(true))
    }
}

fn compare(path: &Path, before: Option<Sighting>, now: std::io::Result<Metadata>) -> Result<()> {
    match before.zip(Sighting::of(now)) {
        Some((before, now)) if before.agrees_with(now) => Ok(()),
        _ => Err(changed(path)),
    }
}

pub fn changed(path: &Path) -> Error {
    error!(Input, "{} changed during the run; run again once the input is at rest", path.display())
}
