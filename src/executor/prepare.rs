//! What a run changes in the work directory before its first stage.

use super::free;
use super::options::Plan;
use super::references::References;
use super::runner::Runner;
use super::schedule::Schedule;
use super::stage::manifest_durability;
use super::step::State;
use crate::disk;
use crate::error::Result;

/// Saves the manifests that the dirty check has changed, and those that a disk may lack because it
/// is new to the job. Each keeper calls it.
pub fn save_manifests(runner: &Runner, plan: &Plan, schedule: &Schedule) -> Result<()> {
    let may_be_new = runner.site.disks(runner.work.path()).are_several();
    // Journals go first, since those of earlier releases are found through the old manifests.
    for journal in schedule.steps.iter().filter_map(|step| step.journal()) {
        if journal.needs_saving || may_be_new && journal.manifest.tasks.is_some() {
            disk::create_subfolder(journal.folder.path(), runner.durability)?;
            journal.manifest.save(&journal.folder, runner.durability)?;
        }
    }
    for (stage, step) in plan.stages.iter().zip(&schedule.steps) {
        let (Some(manifest), Some(job)) = (&step.manifest, &step.job) else { continue };
        if step.needs_saving || may_be_new && step.state == State::Done {
            let durability = manifest_durability(stage, runner.durability);
            disk::create_subfolder(job.folder.path(), durability)?;
            manifest.save(&job.folder, durability)?;
        }
    }
    Ok(())
}

/// Removes all that the forced stages have stored, from the last to the first. All ranks call it.
pub fn discard_forced(
    runner: &Runner,
    plan: &Plan,
    schedule: &Schedule,
    references: &References,
) -> Result<()> {
    for (at, step) in schedule.steps.iter().enumerate().rev() {
        if !schedule.discarded[at] {
            continue;
        }
        runner.site.disks(runner.work.path()).on_each(runner.comm, || {
            let own = step.job.iter().map(|job| &job.folder);
            let journal = step.journal().map(|journal| &journal.folder);
            for folder in own.chain(journal).chain(&step.superseded) {
                references.drop_result(folder)?;
            }
            Ok(())
        })?;
        free::abandon_stale_files(runner, plan, schedule, at, true)?;
    }
    Ok(())
}
