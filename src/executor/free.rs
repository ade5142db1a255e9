//! Deleting what a run no longer needs. All ranks call each of these.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::leftovers::{LARGE, Leftovers};
use super::options::Plan;
use super::references::{Holder, References, packs_of};
use super::runner::Runner;
use super::schedule::Schedule;
use super::step::State;
use super::wiring::touched_by;
use crate::dataset::Dataset;
use crate::disk;
use crate::error::Result;
use crate::plan::{Holds, Link, Target};
use crate::store::{ResultFolder, split_key, staged};

/// The references of all that a run may still read.
pub fn references(schedule: &Schedule) -> References {
    let mut references = References::default();
    for (at, step) in schedule.steps.iter().enumerate() {
        let done = step.manifest.iter().filter(|_| step.state == State::Done);
        for (output, dataset) in done.flat_map(|manifest| manifest.outputs.iter().enumerate()) {
            if !schedule.is_spent(Link { stage: at, output }) {
                references.hold(Holder::Output(at, output), packs_of(dataset));
            }
        }
        if let Some(previous) = &step.previous {
            references
                .hold(Holder::Previous(at), previous.outputs.iter().flat_map(packs_of).collect());
        }
        if let Some(tasks) = step.journal().and_then(|journal| journal.manifest.tasks.as_ref()) {
            references.hold(Holder::Journal(at), vec![tasks.folder.clone()]);
        }
    }
    references
}

/// Adds the packs to the `leftovers` that nothing refers to once stage `at` is done.
pub fn free_after(
    runner: &Runner,
    plan: &Plan,
    schedule: &Schedule,
    references: &mut References,
    leftovers: &mut Leftovers,
    at: usize,
) {
    let mut dead = Vec::new();
    let mut dead_bytes = 0;
    let mut folders = BTreeSet::new();
    for link in touched_by(plan, at).filter(|&link| schedule.is_spent(link)) {
        let Some(packs) = references.release(Holder::Output(link.stage, link.output)) else {
            continue;
        };
        folders.extend(packs.iter().map(|pack| disk::parent(pack).to_owned()));
        if !packs.is_empty() {
            let shards = schedule.output(link).into_iter().flat_map(Dataset::shards);
            dead_bytes += shards.map(|shard| shard.bytes).sum::<u64>();
        }
        dead.extend(packs);
        let port = &plan.stages[link.stage].interface.outputs[link.output];
        if let Some(job) = &schedule.steps[link.stage].job
            && port.holds != Holds::Files
        {
            folders.insert(job.folder.output(port.name));
        }
    }
    let Runner { comm, site, work, .. } = runner;
    let disks = site.disks(work.path());
    leftovers.are_large |= dead_bytes > LARGE * comm.size() as u64;
    // The ranks share the packs, except where one request deletes a thousand.
    if !disk::properties(work.path()).removes_in_bulk {
        leftovers.packs.extend(disks.dealt(&dead).cloned());
    }
    for pack in &dead {
        disk::uncache(pack);
    }
    for folder in &folders {
        disk::forget_below(folder);
    }
    if disks.is_keeper() {
        leftovers.folders.extend(folders);
    }
}

/// Deletes what runs that were cut short have left of the stages that are done, and the results that
/// those have superseded.
pub fn free_after_earlier_runs(
    runner: &Runner,
    plan: &Plan,
    schedule: &Schedule,
    references: &References,
    fresh: &[bool],
) -> Result<()> {
    let mut results: Vec<&ResultFolder> = Vec::new();
    let mut reused = Vec::new();
    let mut outputs = HashSet::new();
    if schedule.steps.iter().all(|step| step.state == State::Done) {
        results.extend(&schedule.orphans);
    }
    for (at, (stage, step)) in plan.stages.iter().zip(&schedule.steps).enumerate() {
        let Some(job) = step.job.as_ref().filter(|_| step.state == State::Done) else { continue };
        if step.manifest.is_none() {
            results.extend(Some(&job.folder).filter(|_| job.is_begun));
            continue;
        }
        if !fresh[at] || step.superseded.iter().any(|old| references.holds_within(old.path())) {
            results.extend(&step.superseded);
        }
        if !fresh[at] {
            reused.push(&job.folder);
        }
        for (output, port) in stage.interface.outputs.iter().enumerate() {
            if port.holds != Holds::Files
                && !fresh[at]
                && schedule.is_spent(Link { stage: at, output })
            {
                outputs.insert(job.folder.output(port.name));
            }
        }
    }
    let Runner { comm, site, work, .. } = runner;
    let disks = site.disks(work.path());
    let sweep_reused = |folder: &&ResultFolder| {
        for entry in disk::entries(folder.path())? {
            let is_journal = ResultFolder::is_unit_journal(&entry) && !disks.are_several();
            if is_journal || entry == folder.scratch() || outputs.contains(&entry) {
                references.sweep(&entry)?;
            }
        }
        Ok(())
    };
    disks.on_each(comm, || {
        disk::each_in(work.path(), &results, |folder| references.drop_result(folder))?;
        disk::each_in(work.path(), &reused, sweep_reused).map(drop)
    })
}

/// Gives up the files that wait in `folder` for the stages that are `meant`, by name and key.
fn abandon_stagings(
    runner: &Runner,
    folder: &Path,
    is_meant: impl Fn(&str, &str) -> bool,
) -> Result<()> {
    runner.site.disks(folder).on_each(runner.comm, || {
        for (_, path) in staged::stagings(folder)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if split_key(&name).is_some_and(|(stage, key)| is_meant(stage, key)) {
                staged::abandon(folder, &path)?;
            }
        }
        Ok(())
    })
}

/// Gives up the files that stage `at` has left waiting under another key or name. Those that another
/// stage has taken over stay. With `is_forced`, its own go too.
pub fn abandon_stale_files(
    runner: &Runner,
    plan: &Plan,
    schedule: &Schedule,
    at: usize,
    is_forced: bool,
) -> Result<()> {
    let stage = &plan.stages[at];
    let Some(folder) = stage.built.target.as_ref().and_then(Target::folder) else { return Ok(()) };
    let keys =
        Vec::from_iter(schedule.steps.iter().map(|step| Some(step.job.as_ref()?.key.as_str())));
    abandon_stagings(runner, folder, |name, key| match keys[at] == Some(key) {
        true => is_forced || name != stage.name,
        false => name == stage.name && !keys.contains(&Some(key)),
    })
}

/// Gives up all files that the plan's stages have left waiting, once the whole plan is done.
pub fn abandon_all_files(runner: &Runner, plan: &Plan, schedule: &Schedule) -> Result<()> {
    let names = HashSet::<&str>::from_iter(plan.stages.iter().map(|stage| stage.name.as_str()));
    let jobs = schedule.steps.iter().flat_map(|step| &step.job);
    let keys = HashSet::<&str>::from_iter(jobs.map(|job| job.key.as_str()));
    for folder in schedule.output_folders(plan, State::Done) {
        abandon_stagings(runner, &folder, |name, key| names.contains(name) || keys.contains(key))?;
    }
    Ok(())
}
