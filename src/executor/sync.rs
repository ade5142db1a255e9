//! Syncs what stages have left unsynced.

use super::options::Plan;
use super::runner::Runner;
use super::schedule::Schedule;
use super::step::State;
use crate::disk::{self, Durability::Synced};
use crate::error::Result;
use crate::store::{Manifest, ResultFolder, written};

/// For the stages of earlier runs, before a run without `--no-sync` relies on them.
pub fn sync_earlier(runner: &Runner, plan: &Plan, schedule: &mut Schedule) -> Result<()> {
    for (stage, step) in plan.stages.iter().zip(&mut schedule.steps) {
        let (Some(manifest), Some(job)) = (&mut step.manifest, &step.job) else { continue };
        if manifest.synced || step.state != State::Done {
            continue;
        }
        if stage.built.target.is_some() && step.examined {
            sync_files(runner, &job.folder, manifest)?;
        }
        // Checkpoints can be made again, but commands must not run twice.
        if let Some(journal) = &job.journal
            && let Some(tasks) = &journal.manifest.tasks
            && runner.comm.is_root()
        {
            let mut files = disk::entries(&tasks.folder)?;
            if !journal.needs_saving && disk::exists(&journal.folder.manifest())? {
                files.push(journal.folder.manifest());
            }
            for file in files {
                disk::sync(&file, Synced)?;
                disk::sync_way_to(&file, Synced)?;
            }
        }
    }
    Ok(())
}

/// For the stages at some positions, which this run has finished and which left that for later.
pub fn sync_late(runner: &Runner, schedule: &mut Schedule, unsynced: Vec<usize>) -> Result<()> {
    for at in unsynced {
        let step = &mut schedule.steps[at];
        if let (Some(manifest), Some(job)) = (&mut step.manifest, &step.job) {
            sync_files(runner, &job.folder, manifest)?;
        }
    }
    Ok(())
}

/// Makes a finished stage's files for users durable, and then its manifest, which says so.
fn sync_files(runner: &Runner, folder: &ResultFolder, manifest: &mut Manifest) -> Result<()> {
    let &Runner { comm, site, work, .. } = runner;
    for files in manifest.outputs.iter().flat_map(|output| &output.files) {
        written::sync(comm, site.disks(&files.folder), files)?;
    }
    manifest.synced = true;
    site.disks(work.path()).on_each(comm, || {
        disk::create_subfolder(folder.path(), Synced)?;
        manifest.save(folder, Synced)?;
        disk::sync_way_to(folder.path(), Synced)
    })
}
