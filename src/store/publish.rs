//! Replacing the contents of an output folder, so that it never looks complete while it is not.
//!
//! Stages write their files below `.shuffle/` in the folder. A ledger there lists the files that
//! are ours, and only those are ever replaced or deleted. One file, the marker, says that the
//! output is complete: it goes first and comes back last. Each disk behind the folder has its own
//! ledger and marker, and none has a marker before all have their files.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::disks::Disks;
use super::lock::Lock;
use super::record;
use super::site::Site;
use super::staged::{locate, private};
use crate::comm::Comm;
use crate::dataset::Files;
use crate::disk::{self, Durability, Stamp, Upload};
use crate::error::{InFile, Result, bail, ensure, error};

const LEDGER_PREFIX: &str = "ledger-";

pub(super) fn ledgers(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = disk::entries(&private(folder))?;
    paths.retain(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(LEDGER_PREFIX))
    });
    Ok(paths)
}

/// The names in all ledgers of a folder. A damaged ledger has none.
pub fn owned_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for ledger in ledgers(folder)? {
        names.extend(record::load::<Vec<String>>(&ledger)?.unwrap_or_default());
    }
    Ok(names)
}

/// Whether any of the names lies in a folder of this name.
fn has_below(names: &BTreeSet<String>, folder: &str) -> bool {
    let start = format!("{folder}/");
    names.range(start.clone()..).next().is_some_and(|name| name.starts_with(&start))
}

/// Publishes one kind of output, which is known by its marker, in one folder.
pub struct Publisher<'a> {
    folder: &'a Path,
    marker: &'a str,
}

/// What publishing changes on one disk.
#[derive(Default)]
struct Change<'a> {
    /// Each file's name, where it is, and its upload.
    arrivals: Vec<(&'a String, PathBuf, Option<&'a Upload>)>,
    /// The ledger before and after.
    earlier: BTreeSet<String>,
    current: BTreeSet<String>,
}

impl<'a> Publisher<'a> {
    pub fn new(folder: &'a Path, marker: &'a str) -> Self {
        Self { folder, marker }
    }

    /// Each kind of output has a ledger of its own, so that two kinds can share a folder.
    fn ledger_path(&self) -> PathBuf {
        private(self.folder).join(format!("{LEDGER_PREFIX}{}", self.marker))
    }

    fn marker_draft(&self) -> PathBuf {
        private(self.folder).join(format!("draft-{}", self.marker))
    }

    /// The files that publishing may replace or delete.
    pub fn ledger(&self) -> Result<BTreeSet<String>> {
        let remedy = "it is the ledger of the files that shuffle wrote there, so remove it and the \
                      old output, or choose another folder";
        let mut names: BTreeSet<String> =
            record::load_undamaged(&self.ledger_path(), remedy)?.unwrap_or_default();
        names.retain(|name| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        });
        Ok(names)
    }

    /// Refuses names that would replace a file that is not ours.
    pub fn check_names(&self, files: &Files) -> Result<()> {
        let names = files.stamps.keys().map(String::as_str).chain([self.marker]);
        self.check_free(names, &self.ledger()?)
    }

    fn check_free<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
        ours: &BTreeSet<String>,
    ) -> Result<()> {
        let new = names.filter(|name| !ours.contains(*name));
        let is_ours = |path: &PathBuf| {
            path.strip_prefix(self.folder).is_ok_and(|name| ours.contains(&*name.to_string_lossy()))
        };
        let check = |name: &&str| {
            let path = &self.folder.join(name);
            // A folder of our files alone may give way to a file.
            if has_below(ours, name) && path.is_dir() && disk::entries(path)?.iter().all(is_ours) {
                return Ok(());
            }
            ensure!(
                !disk::exists(path)?,
                Input,
                "{} is in the way, and is no part of this output; remove it, or choose another folder",
                path.display()
            );
            Ok(())
        };
        disk::each_in(self.folder, &Vec::from_iter(new), check).map(drop)
    }

    /// Puts all the files in place, and then the marker with these contents. All ranks call it.
    pub fn publish(
        &self,
        comm: &Comm,
        disks: &Disks,
        sets: &[&Files],
        marker: &[u8],
        durability: Durability,
    ) -> Result<Files> {
        let mut published = Files { folder: self.folder.to_owned(), ..Files::default() };
        for (name, stamp) in sets.iter().flat_map(|files| &files.stamps) {
            if published.stamps.insert(name.clone(), *stamp).is_some() {
                bail!(Plan, "two stages write {}", self.folder.join(name).display());
            }
        }
        published.checksums.extend(sets.iter().flat_map(|files| files.checksums.clone()));
        published.checksums.insert(self.marker.to_owned(), crc32fast::hash(marker));
        published.marker = Some(self.marker.to_owned());

        let mut change = Change::default();
        let mut new_stamps = Vec::new();
        disks.on_each(comm, || self.plan(disks, sets).map(|planned| change = planned))?;
        disks.on_each(comm, || self.withdraw_marker(&change, durability))?;
        disks.on_each(comm, || {
            self.clear_way(&change)?;
            new_stamps = self.put_in_place(&change)?;
            self.sweep(&change, durability)
        })?;
        disks.on_each(comm, || {
            new_stamps.push((self.marker.to_owned(), self.put_marker(marker, durability)?));
            if !change.earlier.is_subset(&change.current) {
                record::save(&self.ledger_path(), &change.current, durability)?;
            }
            let mut stagings = sets.iter().filter_map(|files| files.staging.as_deref());
            stagings.try_for_each(disk::remove_later)
        })?;
        published.stamps.extend(comm.on_root(|| Ok(new_stamps))?);
        Ok(published)
    }

    /// Changes nothing, and refuses what would fail later.
    fn plan<'f>(&self, disks: &Disks, sets: &[&'f Files]) -> Result<Change<'f>> {
        let all = sets.iter().flat_map(|&files| files.stamps.keys().map(move |name| (files, name)));
        let own = Vec::from_iter(all.filter(|(_, name)| disks.holds(name)));
        let arrivals = disk::each_in(self.folder, &own, |&(files, name)| {
            let place = self.folder.join(name);
            let changed =
                || error!(Disk, "{} was changed during the run; run again", place.display());
            Ok((name, locate(files, name)?.ok_or_else(changed)?, files.uploads.get(name)))
        })?;
        let names = own.iter().map(|(_, name)| name.as_str()).chain([self.marker]);
        let earlier = self.ledger()?;
        self.check_free(names.clone(), &earlier)?;
        Ok(Change { arrivals, earlier, current: names.map(str::to_owned).collect() })
    }

    fn withdraw_marker(&self, change: &Change, durability: Durability) -> Result<()> {
        // The ledger names a file before it exists, and until it is durably gone.
        if change.current.is_subset(&change.earlier) {
            // The run that wrote it may not have synced it.
            disk::sync_all(&[self.ledger_path(), private(self.folder)], durability)?;
        } else {
            record::save(&self.ledger_path(), &(&change.earlier | &change.current), durability)?;
        }
        let marker = self.folder.join(self.marker);
        disk::storage(&marker).withdraw_marker(&marker, &self.marker_draft(), durability)
    }

    /// Removes our files that become folders, and our folders that become files.
    fn clear_way(&self, change: &Change) -> Result<()> {
        for name in change.earlier.difference(&change.current) {
            let path = self.folder.join(name);
            let above = name.rsplit_once('/').map_or("", |(above, _)| above);
            if has_below(&change.current, name) || change.current.contains(above) {
                disk::remove_file(&path)?;
            }
            let above_path = disk::parent(&path);
            if change.current.contains(above)
                && above_path.is_dir()
                && disk::entries(above_path)?.is_empty()
            {
                disk::remove_empty_folder(above_path).writing(above_path)?;
            }
        }
        Ok(())
    }

    /// Returns the stamps that uploads have got.
    fn put_in_place(&self, change: &Change) -> Result<Vec<(String, Stamp)>> {
        let stamps = disk::each_in(self.folder, &change.arrivals, |(name, found, upload)| {
            let place = self.folder.join(name);
            let stamp = disk::storage(&place).put_in_place(found, &place, *upload)?;
            Ok(stamp.map(|stamp| ((*name).clone(), stamp)))
        })?;
        Ok(stamps.into_iter().flatten().collect())
    }

    /// Removes the files of ours that are no longer wanted, and syncs every folder that changed.
    fn sweep(&self, change: &Change, durability: Durability) -> Result<()> {
        let folder = self.folder;
        let stale = change.earlier.difference(&change.current).map(|name| folder.join(name));
        disk::each_in(folder, &Vec::from_iter(stale.clone()), |path| disk::remove_file(path))?;
        if !disk::properties(folder).is_posix {
            return Ok(());
        }
        let folders_of = |path: PathBuf| {
            let above = path.ancestors().skip(1).take_while(|above| *above != folder);
            Vec::from_iter(above.map(Path::to_owned))
        };
        for above in stale.clone().flat_map(folders_of) {
            if above.is_dir() && disk::entries(&above)?.is_empty() {
                disk::remove_empty_folder(&above).writing(&above)?;
            }
        }
        // A run that was cut short may have moved files without syncing their folders.
        let all = change.current.iter().map(|name| folder.join(name)).chain(stale);
        let touched = BTreeSet::from_iter(all.flat_map(folders_of).chain([folder.to_owned()]));
        disk::sync_all(&Vec::from_iter(touched.into_iter().filter(|at| at.is_dir())), durability)
    }

    fn put_marker(&self, contents: &[u8], durability: Durability) -> Result<Stamp> {
        let path = self.folder.join(self.marker);
        disk::storage(&path).put_marker(&path, &self.marker_draft(), contents, durability)
    }
}

/// Keeps other runs out of an output folder.
pub fn lock(comm: &Comm, site: &Site, folder: &Path, durability: Durability) -> Result<Lock> {
    Lock::acquire(comm, site, site.disks(folder), &private(folder), "the output folder", durability)
}
