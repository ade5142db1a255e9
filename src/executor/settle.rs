//! Syncs what a stage has left unsynced, before a run without `--no-sync` relies on that.

use super::Plan;
use super::agenda::{Agenda, State};
use crate::comm::Comm;
use crate::disk::{self, Durability::Synced};
use crate::error::Result;
use crate::store::manifest::Manifest;
use crate::store::{Site, WorkDir, written};

pub fn settle(
    comm: &Comm,
    site: &Site,
    plan: &Plan,
    work: &WorkDir,
    agenda: &mut Agenda,
) -> Result<()> {
    for (stage, step) in plan.stages.iter().zip(&mut agenda.steps) {
        let unsynced = step.manifest.as_mut().filter(|manifest| !manifest.synced);
        let Some(manifest) = unsynced.filter(|_| step.state == State::Done) else { continue };
        if stage.built.target.is_none() {
            if comm.is_root() {
                sync_journals(work, &stage.name)?;
            }
        } else if step.examined {
            sync_files(comm, site, work, &stage.name, manifest)?;
        }
    }
    Ok(())
}

/// Makes a finished stage's files for users durable, and then its manifest, which says so.
pub fn sync_files(
    comm: &Comm,
    site: &Site,
    work: &WorkDir,
    stage: &str,
    manifest: &mut Manifest,
) -> Result<()> {
    let mut files = manifest.outputs.iter().flat_map(|output| &output.files);
    files.try_for_each(|files| written::sync(comm, site.disks(&files.folder), files))?;
    manifest.synced = true;
    site.disks(work.path()).on_each(comm, || {
        manifest.save(work, stage, Synced)?;
        disk::sync_way_to(&work.stage(stage), Synced)
    })
}

/// Checkpoints can be made again, but the tasks of a `map` must not run twice.
fn sync_journals(work: &WorkDir, stage: &str) -> Result<()> {
    for journal in disk::entries(&work.stage(stage))?.iter().filter(|at| WorkDir::is_journal(at)) {
        for file in disk::entries(journal)? {
            disk::sync(&file, Synced)?;
            disk::sync_way_to(&file, Synced)?;
        }
    }
    Ok(())
}
