//! What rank 0 tells the user before the first stage runs.

use std::path::Path;

use bytesize::ByteSize;

use super::options::Plan;
use super::runner::Runner;
use super::schedule::Schedule;
use super::step::State;
use super::summary::Summary;

pub fn announce(runner: &Runner, plan: &Plan, schedule: &Schedule, summary: &Summary) {
    let pending = schedule.steps.iter().filter(|step| step.state == State::Pending).count();
    if let (1.., Some(estimate)) = (pending, summary.estimate) {
        let name = plan.source.name();
        let total = schedule.steps.len();
        let ranks = runner.comm.size();
        tracing::info!(
            "{name}: {pending} of {total} stages to run; ranks: {ranks}, with {} each",
            ByteSize(runner.memory)
        );
        warn_of_space(runner.work.path(), estimate.scratch_bytes);
        if let [only] = &Vec::from_iter(schedule.output_folders(plan, State::Pending))[..] {
            warn_of_space(only, estimate.output_bytes);
        }
    }
    for stage in &summary.stages {
        stage.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", stage.name));
    }
}

fn warn_of_space(folder: &Path, needed: u64) {
    let free = rustix::fs::statvfs(folder)
        .map_or(u64::MAX, |found| found.f_bavail.saturating_mul(found.f_frsize));
    if free < needed {
        tracing::warn!(
            "{} has {} free, and the run may need {} there",
            folder.display(),
            ByteSize(free),
            ByteSize(needed)
        );
    }
}
