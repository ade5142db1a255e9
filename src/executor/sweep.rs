//! Deleting what a run no longer needs. All ranks call each of these.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Plan;
use super::agenda::{Agenda, State};
use super::stage::Runner;
use crate::disk;
use crate::error::Result;
use crate::plan::Link;
use crate::store::{WorkDir, staged};
use crate::table::{Dataset, files_of};

fn folder_of(work: &WorkDir, plan: &Plan, link: Link) -> PathBuf {
    let stage = &plan.stages[link.stage];
    work.output(&stage.name, stage.interface.outputs[link.output].name)
}

fn is_spent(agenda: &Agenda, link: Link) -> bool {
    agenda.is_spent(link, |reader| agenda.steps[reader].state == State::Done)
}

/// Deletes the checkpoints among `outputs` that nothing will read again. The ranks share the files,
/// except in a bucket, where one request deletes a thousand.
pub fn free(
    runner: &Runner,
    plan: &Plan,
    agenda: &Agenda,
    outputs: impl Iterator<Item = Link>,
) -> Result<()> {
    let Runner { comm, site, work, .. } = runner;
    let disks = site.disks(work.path());
    let mut folders = Vec::new();
    for link in outputs.filter(|&link| is_spent(agenda, link)) {
        let folder = folder_of(work, plan, link);
        if folders.contains(&folder) {
            continue;
        }
        let shards = agenda.output(link).into_iter().flat_map(Dataset::shards);
        let files = files_of(shards)
            .filter(|at| at.starts_with(&folder) && !disk::properties(at).removes_in_bulk);
        disks.dealt(files).try_for_each(disk::remove)?;
        disk::forget_below(&folder);
        folders.push(folder);
    }
    if folders.is_empty() {
        return Ok(());
    }
    comm.barrier()?;
    disks.on_each(comm, || disk::each_in(work.path(), &folders, |at| disk::remove(at)).map(drop))
}

/// Deletes the checkpoints that runs which were cut short have left.
pub fn free_leftovers(runner: &Runner, plan: &Plan, agenda: &Agenda) -> Result<()> {
    let Runner { comm, site, work, .. } = runner;
    let outputs = plan.stages.iter().enumerate().flat_map(|(stage, found)| {
        (0..found.interface.outputs.len()).map(move |output| Link { stage, output })
    });
    let spent = Vec::from_iter(outputs.filter(|&link| is_spent(agenda, link)));
    let mut folders = Vec::from_iter(spent.iter().map(|&link| folder_of(work, plan, link)));
    folders.retain(|_| site.disks(work.path()).is_keeper());
    let are_there = disk::each_in(work.path(), &folders, |folder| disk::exists(folder))?;
    let left = (0..are_there.len()).filter(|&at| are_there[at]).collect();
    let left = BTreeSet::from_iter(comm.all_concat(left)?);
    free(runner, plan, agenda, left.into_iter().map(|at| spent[at]))
}

/// Gives up the files that the plan's stages have left waiting in these folders.
pub fn abandon_stagings(runner: &Runner, plan: &Plan, folders: &BTreeSet<PathBuf>) -> Result<()> {
    for folder in folders.iter().filter(|folder| runner.site.disks(folder).is_keeper()) {
        for (stage, path) in staged::stagings(folder)? {
            if plan.stages.iter().any(|own| own.name == stage) {
                staged::abandon(folder, &path)?;
            }
        }
    }
    Ok(())
}
