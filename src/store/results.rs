//! The results that a work directory holds, finished or not.

use std::collections::BTreeSet;

use super::disks::Disks;
use super::manifest::Manifest;
use super::migrate::{self, Migrated, OldManifest};
use super::record;
use super::workdir::{ResultFolder, WorkDir};
use crate::comm::Comm;
use crate::disk;
use crate::error::Result;

/// What one folder of a work directory holds.
pub struct StoredResult {
    pub folder: ResultFolder,
    pub state: Found,
}

/// What a folder has in place of a manifest.
pub enum Found {
    Finished(Box<Manifest>),
    /// The manifest of an earlier format, which is saved anew when it is reused.
    Migrated(Box<Migrated>),
    Unfinished,
    Damaged,
}

impl StoredResult {
    pub fn manifest(&self) -> Option<&Manifest> {
        match &self.state {
            Found::Finished(manifest) => Some(manifest),
            Found::Migrated(migrated) => Some(&migrated.manifest),
            Found::Unfinished | Found::Damaged => None,
        }
    }

    pub fn manifest_mut(&mut self) -> Option<&mut Manifest> {
        match &mut self.state {
            Found::Finished(manifest) => Some(manifest),
            Found::Migrated(migrated) => Some(&mut migrated.manifest),
            Found::Unfinished | Found::Damaged => None,
        }
    }

    /// The stage that had it last.
    pub fn stage(&self) -> &str {
        self.manifest().map_or(self.folder.first_stage(), |manifest| &manifest.stage)
    }
}

/// The folders of results on all disks. All ranks call it.
pub fn list(comm: &Comm, disks: &Disks, work: &WorkDir) -> Result<Vec<ResultFolder>> {
    let own = if disks.is_keeper() { work.result_folders()? } else { Vec::new() };
    let all = comm.gather(0, own)?.unwrap_or_default();
    Ok(BTreeSet::from_iter(all.into_iter().flatten()).into_iter().collect())
}

/// Reads the manifests in these folders. Any host may have them.
pub fn load(work: &WorkDir, folders: Vec<ResultFolder>) -> Result<Vec<StoredResult>> {
    let records =
        disk::each_in(work.path(), &folders, |folder| record::read_if_present(&folder.manifest()))?;
    let mut results = Vec::new();
    let mut old = Vec::new();
    for (folder, bytes) in folders.into_iter().zip(records) {
        let Some(bytes) = bytes else {
            results.push(StoredResult { folder, state: Found::Unfinished });
            continue;
        };
        let state = match record::open(&folder.manifest(), &bytes)? {
            Some((record::FORMAT_VERSION, body)) => match serde_json::from_str::<Manifest>(body) {
                Ok(manifest) => Found::Finished(Box::new(manifest.placed_below(&work.stages()))),
                Err(_) => Found::Damaged,
            },
            Some((format, body)) => match OldManifest::parse(&folder, format, body) {
                Some(manifest) => {
                    old.push(manifest);
                    continue;
                }
                None => Found::Damaged,
            },
            None => Found::Damaged,
        };
        results.push(StoredResult { folder, state });
    }
    for (folder, migrated) in migrate::manifests(work, old) {
        // A run that was cut short may have begun to save it, or finished that.
        if let Some(at) = results.iter().position(|result| result.folder == folder) {
            if results[at].manifest().is_some() {
                continue;
            }
            results.swap_remove(at);
        }
        let state = migrated.map_or(Found::Unfinished, |found| Found::Migrated(Box::new(found)));
        results.push(StoredResult { folder, state });
    }
    Ok(results)
}
