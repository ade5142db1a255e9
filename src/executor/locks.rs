//! The folders from which a run keeps other runs out. All ranks call each of these.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::options::Plan;
use super::runner::Runner;
use super::schedule::Schedule;
use super::step::State;
use super::together;
use crate::disk;
use crate::error::Result;
use crate::store::{Lock, publish, staged};

/// How messages name it.
pub const WORK_DIR: &str = "the work directory";

/// The locks that a run holds until it ends.
#[derive(Default)]
pub struct Locks {
    by_folder: BTreeMap<PathBuf, Lock>,
    /// The output folders in which no files waited when the schedule was made.
    tidy_folders: BTreeSet<PathBuf>,
}

impl Locks {
    pub fn take_work_dir(&mut self, runner: &Runner) -> Result<()> {
        let &Runner { comm, site, work, durability, .. } = runner;
        let folder = work.path();
        let lock = Lock::acquire(comm, site, site.disks(folder), folder, WORK_DIR, durability)?;
        self.by_folder.insert(folder.to_owned(), lock);
        Ok(())
    }

    /// Locks the folders that will be written, or tidied.
    pub fn take_outputs(
        &mut self,
        runner: &Runner,
        plan: &Plan,
        schedule: &Schedule,
    ) -> Result<()> {
        let pending = schedule.output_folders(plan, State::Pending);
        let is_untidy = |folder: &Path| {
            let is_keeper = runner.site.disks(folder).is_keeper();
            runner.comm.any(is_keeper && !staged::stagings(folder)?.is_empty())
        };
        self.tidy_folders.clear();
        for folder in &schedule.output_folders(plan, State::Done) | &pending {
            if pending.contains(&folder) || is_untidy(&folder)? {
                self.take_output(runner, &folder)?;
            }
            if pending.contains(&folder) && !is_untidy(&folder)? {
                self.tidy_folders.insert(folder);
            }
        }
        Ok(())
    }

    fn take_output(&mut self, runner: &Runner, folder: &Path) -> Result<()> {
        if let Entry::Vacant(free) = self.by_folder.entry(staged::private(folder)) {
            free.insert(publish::lock(runner.comm, runner.site, folder, runner.durability)?);
        }
        Ok(())
    }

    /// Whether no earlier run had left files in an output folder when it was locked.
    pub fn found_tidy(&self, folder: &Path) -> bool {
        self.tidy_folders.contains(folder)
    }

    /// Takes the marker from each output that stage `at` would leave out of date in its folder.
    pub fn withdraw_stale_neighbours(
        &mut self,
        runner: &Runner,
        plan: &Plan,
        schedule: &Schedule,
        at: usize,
    ) -> Result<()> {
        let &Runner { comm, site, durability, .. } = runner;
        for (folder, marker) in together::stale_markers(comm, site, plan, schedule, at)? {
            self.take_output(runner, folder)?;
            site.disks(folder).on_each(comm, || {
                disk::remove_file(&folder.join(marker))?;
                disk::sync(folder, durability)
            })?;
        }
        Ok(())
    }
}
