//! The journal of files that one rank has written whole. A stage that is run again keeps them.
//!
//! Each rank has a log beside the files. Nothing is synced: a file is verified before it is kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::context::OutputContext;
use crate::dataset::Files;
use crate::disk::{self, Durability, Stamp, Upload, WrittenOutput};
use crate::error::{InFile, Result};
use crate::stop;
use crate::store::journal::{self, Log};
use crate::store::written;

/// The logs' folder, within the staging folder. No output's name starts with a dot. Files that were
/// made from other versions of the source files have their logs in another.
fn logs_folder(context: OutputContext, staging: &Path) -> PathBuf {
    staging.join(format!(".whole-{:016x}", context.sources_digest))
}

/// A file that needs no more writing.
#[derive(Clone, Serialize, Deserialize)]
pub struct WholeFile {
    pub name: String,
    pub stamp: Stamp,
    pub crc: u32,
    pub upload: Option<Upload>,
}

/// Returns the files, by name, that earlier runs have left whole in `staging`. All ranks call it.
pub fn intact_files(
    context: OutputContext,
    folder: &Path,
    staging: &Path,
) -> Result<BTreeMap<String, WholeFile>> {
    let (comm, disks) = (context.worker.comm, context.worker.placement.disks);
    if !context.may_find_files {
        return Ok(BTreeMap::new());
    }
    let mut listed = Vec::new();
    if disks.is_keeper() {
        listed.extend(
            disk::entries(&logs_folder(context, staging))?.into_iter().map(|at| (comm.rank(), at)),
        );
    }
    let mut logs = comm.all_concat(listed)?;
    if logs.is_empty() {
        return Ok(BTreeMap::new());
    }
    logs.retain(|(keeper, _)| *keeper == disks.neighbours()[0]);
    let mut own = Vec::new();
    for (_, log) in disks.dealt(logs) {
        journal::replay(&log, |file: WholeFile| {
            own.push(file);
            Ok(())
        })?;
    }
    // A file that was written twice has the later time.
    let mut all = comm.all_concat(own)?;
    all.sort_by_key(|file| file.stamp.modified);
    let mut all = BTreeMap::from_iter(all.into_iter().map(|file| (file.name.clone(), file)));
    let staging = Some(staging.to_owned());
    let mut files = Files { folder: folder.to_owned(), staging, ..Files::default() };
    for (name, file) in &all {
        files.stamps.insert(name.clone(), file.stamp);
        files.checksums.insert(name.clone(), file.crc);
        files.uploads.extend(file.upload.clone().map(|upload| (name.clone(), upload)));
    }
    let intact = written::find_intact(comm, disks, &files)?;
    all.retain(|name, _| intact.contains(name));
    Ok(all)
}

/// One rank's log of whole files.
pub struct FileJournal<'a> {
    context: OutputContext<'a>,
    /// It is `None` if nothing may be recorded.
    folder: Option<PathBuf>,
    /// It is opened at the first record.
    log: Option<Log>,
}

impl<'a> FileJournal<'a> {
    pub fn new(context: OutputContext<'a>, staging: Option<&Path>) -> Self {
        let folder = staging.map(|staging| logs_folder(context, staging));
        Self { context, folder, log: None }
    }

    /// Records the file at `path`, unless the stage has only just begun. It ends the run if a stop was
    /// requested.
    pub fn commit(&mut self, name: &str, path: &Path, file: &WrittenOutput) -> Result<()> {
        let worker = self.context.worker;
        let Some(folder) = &self.folder else { return Ok(()) };
        if !worker.is_worth_recording() {
            return Ok(());
        }
        let stamp = match file.upload {
            Some(_) => Stamp { bytes: file.bytes, ..Stamp::default() },
            None => disk::stamp(path).writing(path)?,
        };
        let log = match &mut self.log {
            Some(log) => log,
            none => {
                let name = format!("rank{}", worker.comm.rank());
                none.insert(Log::open(folder, &name, Durability::Unsynced)?)
            }
        };
        let crc = file.checksum.crc_within(0, file.bytes);
        log.append(&WholeFile { name: name.to_owned(), stamp, crc, upload: file.upload.clone() })?;
        log.sync()?;
        if stop::is_requested() { Err(stop::stopped()) } else { Ok(()) }
    }

    pub fn close(self) -> Result<()> {
        self.log.map_or(Ok(()), Log::close)
    }
}
