//! Syncs what stages have left unsynced.

use super::Plan;
use super::agenda::{Agenda, State};
use super::stage::Runner;
use crate::disk::{self, Durability::Synced};
use crate::error::Result;
use crate::store::manifest::Manifest;
use crate::store::{WorkDir, written};

/// For the stages of earlier runs, before a run without `--no-sync` relies on them.
pub fn settle(runner: &Runner, plan: &Plan, agenda: &mut Agenda) -> Result<()> {
    for (stage, step) in plan.stages.iter().zip(&mut agenda.steps) {
        let unsynced = step.manifest.as_mut().filter(|manifest| !manifest.synced);
        let Some(manifest) = unsynced.filter(|_| step.state == State::Done) else { continue };
        if stage.built.target.is_none() {
            if runner.comm.is_root() {
                sync_journals(runner.work, &stage.name)?;
            }
        } else if step.examined {
            sync_files(runner, &stage.name, manifest)?;
        }
    }
    Ok(())
}

/// For the `fresh` stages, which this run has finished and which left that for later.
pub fn sync_late(runner: &Runner, plan: &Plan, agenda: &mut Agenda, fresh: &[bool]) -> Result<()> {
    if runner.durability != Synced {
        return Ok(());
    }
    let stages = plan.stages.iter().zip(&mut agenda.steps).zip(fresh);
    for ((stage, step), _) in stages.filter(|(_, is_fresh)| **is_fresh) {
        if let Some(manifest) = step.manifest.as_mut().filter(|manifest| !manifest.synced) {
            sync_files(runner, &stage.name, manifest)?;
        }
    }
    Ok(())
}

/// Makes a finished stage's files for users durable, and then its manifest, which says so.
fn sync_files(runner: &Runner, stage: &str, manifest: &mut Manifest) -> Result<()> {
    let &Runner { comm, site, work, .. } = runner;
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
