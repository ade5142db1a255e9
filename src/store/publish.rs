//! Replacing the contents of an output folder, so that it never looks complete while it is not.
//!
//! Stages write their files below `.shuffle/` in the folder. A ledger there lists the files that
//! are ours, and only those are ever replaced or deleted. One file, the marker, says that the
//! output is complete: it goes first and comes back last.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{Lock, record};
use crate::disk::{self, Durability, Stamp};
use crate::error::{InFile, Result, bail, ensure};
use crate::table::Files;

/// The folder, inside an output folder, that is shuffle's own.
pub fn private(folder: &Path) -> PathBuf {
    folder.join(".shuffle")
}

/// Where a stage writes the files that will be published in `folder`.
pub fn staging(folder: &Path, stage: &str, key: &str) -> PathBuf {
    private(folder).join(format!("{stage}.{key}"))
}

/// The staging folders in `folder`, each with its stage's name.
pub fn stagings(folder: &Path) -> Vec<(String, PathBuf)> {
    let named = |path: PathBuf| {
        let (stage, key) = path.file_name()?.to_str()?.split_once('.')?;
        let is_key = key.len() == 32 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_key.then(|| (stage.to_owned(), path.clone()))
    };
    disk::entries(&private(folder)).into_iter().filter_map(named).collect()
}

/// Where the file that will be published as `name` waits.
pub fn staged_path(staging: &Path, name: &str) -> PathBuf {
    staging.join(name.replace('%', "%25").replace('/', "%2F"))
}

/// Where a file is now: waiting, or published.
pub(super) fn locate(files: &Files, name: &str, stamp: &Stamp) -> Option<PathBuf> {
    let waiting = files.staging.iter().map(|staging| staged_path(staging, name));
    waiting.chain([files.folder.join(name)]).find(|path| stamp.matches(path))
}

const LEDGER_PREFIX: &str = "ledger-";

pub(super) fn ledgers(folder: &Path) -> Vec<PathBuf> {
    let mut paths = disk::entries(&private(folder));
    paths.retain(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(LEDGER_PREFIX))
    });
    paths
}

pub struct Publisher<'a> {
    folder: &'a Path,
    marker: &'a str,
}

impl<'a> Publisher<'a> {
    pub fn new(folder: &'a Path, marker: &'a str) -> Self {
        Self { folder, marker }
    }

    /// Each kind of output has a ledger of its own, so that two kinds can share a folder.
    fn ledger_path(&self) -> PathBuf {
        private(self.folder).join(format!("{LEDGER_PREFIX}{}", self.marker))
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
        let ours = self.ledger()?;
        for name in files.stamps.keys().map(String::as_str).chain([self.marker]) {
            let path = self.folder.join(name);
            if !ours.contains(name) && path.symlink_metadata().is_ok() {
                bail!(
                    Input,
                    "{} is in the way, and shuffle did not write it; remove it, or choose \
                     another folder",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Puts all the files in place, and then the marker with these contents.
    pub fn publish(&self, sets: &[&Files], marker: &[u8], durability: Durability) -> Result<Files> {
        let (folder, marker_path) = (self.folder, self.folder.join(self.marker));
        let mut published = Files { folder: folder.to_owned(), ..Files::default() };
        let mut moves = Vec::new();
        for (files, (name, stamp)) in
            sets.iter().flat_map(|files| files.stamps.iter().map(move |file| (files, file)))
        {
            let (found, place) = (locate(files, name, stamp), folder.join(name));
            let Some(found) = found else {
                bail!(Disk, "{} was changed during the run; run again", place.display())
            };
            ensure!(
                published.stamps.insert(name.clone(), *stamp).is_none(),
                Plan,
                "two stages write {}",
                place.display()
            );
            moves.extend((found != place).then_some((found, place)));
        }
        published.checksums.extend(sets.iter().flat_map(|files| files.checksums.clone()));
        self.check_names(&published)?;

        // The ledger names a file before it exists, and until it is durably gone.
        let current: BTreeSet<_> =
            published.stamps.keys().cloned().chain([self.marker.to_owned()]).collect();
        let earlier = self.ledger()?;
        if current.is_subset(&earlier) {
            // The run that wrote it may not have synced it.
            disk::sync_all(&[self.ledger_path(), private(folder)], durability)?;
        } else {
            record::save(&self.ledger_path(), &(&earlier | &current), durability)?;
        }
        disk::remove(&marker_path)?;
        disk::sync(folder, durability)?;

        let mut touched = BTreeSet::from([folder.to_owned()]);
        let mut touch = |path: &Path| {
            touched.extend(
                path.ancestors().skip(1).take_while(|above| *above != folder).map(Path::to_owned),
            );
        };
        for (from, to) in &moves {
            disk::create_folder(disk::parent(to), Durability::Unsynced)?;
            disk::rename(from, to)?;
            touch(to);
        }
        // A run that was cut short may have moved the rest without syncing their folders.
        current.iter().for_each(|name| touch(&folder.join(name)));
        for stale in earlier.difference(&current).map(|name| folder.join(name)) {
            if !stale.is_dir() {
                disk::remove(&stale)?;
            }
            for above in stale.ancestors().skip(1).take_while(|above| *above != folder) {
                if above.is_dir() && disk::entries(above).is_empty() {
                    disk::remove_empty_folder(above).writing(above)?;
                }
            }
            touch(&stale);
        }
        disk::sync_all(
            &touched.into_iter().filter(|path| path.is_dir()).collect::<Vec<_>>(),
            durability,
        )?;

        let draft = private(folder).join(format!("draft-{}", self.marker));
        disk::File::create(&draft)?.finish_with(marker)?;
        disk::sync(&draft, durability)?;
        disk::rename(&draft, &marker_path)?;
        disk::sync(folder, durability)?;
        if !earlier.is_subset(&current) {
            record::save(&self.ledger_path(), &current, durability)?;
        }
        sets.iter().filter_map(|files| files.staging.as_deref()).try_for_each(disk::remove)?;
        published
            .stamps
            .insert(self.marker.to_owned(), Stamp::of(&marker_path).writing(&marker_path)?);
        published.checksums.insert(self.marker.to_owned(), crc32fast::hash(marker));
        Ok(published)
    }
}

/// Keeps other runs out of an output folder.
pub fn lock(comm: &crate::comm::Comm, folder: &Path, durability: Durability) -> Result<Lock> {
    Lock::acquire(comm, &private(folder), "the output folder", durability)
}
