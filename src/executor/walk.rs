//! The walk over the plan, which every rank makes in the same order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use bytesize::ByteSize;

use super::agenda::{Agenda, State, Trust, inputs_of};
use super::files::StageFiles;
use super::forecast::Needs;
use super::monitor::{Monitor, check_signals};
use super::overlap::Searches;
use super::settle::settle;
use super::stage::{Runner, discard};
use super::summary::{Status, Summary};
use super::{Options, Plan, RunRecord, forecast, memory};
use crate::comm::Comm;
use crate::disk::{self, Durability};
use crate::error::{Error, Result, ensure, error};
use crate::meter::Spent;
use crate::plan::Link;
use crate::stages::{Context, Inputs};
use crate::store::watch::Sources;
use crate::store::{Lock, publish, record};
use crate::table::Dataset;

/// Runs what is pending. Rank 0's summary is the complete one, and holds the failure if any.
pub fn run(comm: &Comm, plan: &Plan, options: &Options) -> Summary {
    let start = Instant::now();
    let mut walk = Walk {
        comm,
        plan,
        options,
        summary: Summary::blank(plan, comm.size()),
        locks: BTreeMap::new(),
        recorded: false,
        searches: None,
        settled_needs: BTreeMap::new(),
        sources: Sources::default(),
    };
    let result = Monitor::watch(comm, |monitor| {
        let result = catch_unwind(AssertUnwindSafe(|| walk.walk(monitor)));
        let result = result.unwrap_or_else(|panic| {
            Err(Error::from_panic(&*panic).within(format_args!("rank {}", comm.rank())))
        });
        result.map_err(|error| comm.health().fail(error))
    });
    walk.summary.seconds = start.elapsed().as_secs_f64();
    if let Err(error) = &result {
        walk.summary.fail(error);
    }
    if walk.recorded && comm.is_root() {
        // After a failure the disk may refuse this too. The first error is the one to tell.
        if let (Err(error), Ok(())) = (walk.record(Some(walk.summary.clone())), result) {
            walk.summary.fail(&error);
        }
    }
    walk.summary
}

struct Walk<'a> {
    comm: &'a Comm,
    plan: &'a Plan,
    options: &'a Options,
    summary: Summary,
    /// By folder.
    locks: BTreeMap<PathBuf, Lock>,
    recorded: bool,
    /// On rank 0.
    searches: Option<Searches<'a>>,
    /// On rank 0, from the forecast.
    settled_needs: BTreeMap<usize, Needs>,
    sources: Sources,
}

impl Walk<'_> {
    fn walk(&mut self, monitor: &Monitor) -> Result<()> {
        let (comm, plan, options) = (self.comm, self.plan, self.options);
        let spent_before = Spent::so_far();
        let mut busy_by_stage = vec![0.0; plan.stages.len()];
        self.check_agreement()?;
        comm.on_root(|| self.searches.insert(Searches::of(plan)).check_plan(&options.work))?;
        let memory = memory::agree(comm, options.memory)?;
        let lock =
            Lock::acquire(comm, options.work.path(), "the work directory", options.durability)?;
        self.locks.insert(options.work.path().to_owned(), lock);
        let mut fresh = vec![false; plan.stages.len()];
        let mut agenda = self.survey(&fresh, memory)?;
        self.prepare(&agenda, memory)?;

        let runner =
            Runner { comm, work: &options.work, memory, durability: options.durability, monitor };
        let (mut at, mut looked_again, mut ran_since_survey) = (0, BTreeSet::new(), false);
        while let Some(stage) = plan.stages.get(at) {
            // A stage that comes after others may read files that they have just written.
            let reads_files =
                agenda.steps[at].recipe.as_ref().is_none_or(|recipe| !recipe.sources.is_empty());
            if !stage.after.is_empty() && reads_files && ran_since_survey && looked_again.insert(at)
            {
                (agenda, at, ran_since_survey) = (self.survey(&fresh, memory)?, 0, false);
                continue;
            }
            if agenda.steps[at].state == State::Pending {
                let spent_before = Spent::so_far();
                check_signals()?;
                Context::stop_if_requested(comm)?;
                self.run_stage(&runner, &mut agenda, at)?;
                (fresh[at], ran_since_survey) = (true, true);
                self.free(&agenda, Agenda::touched_by(plan, at))?;
                busy_by_stage[at] += Spent::since(spent_before).busy_seconds;
            }
            at += 1;
        }
        self.tidy(&agenda)?;
        self.gather_spent(Spent::since(spent_before), busy_by_stage)
    }

    /// A manifest cannot hold what it took to save it, and to free checkpoints after that.
    fn gather_spent(&mut self, in_all: Spent, by_stage: Vec<f64>) -> Result<()> {
        let Some(ranks) = self.comm.gather(0, (in_all, by_stage))? else { return Ok(()) };
        self.summary.busy_seconds = ranks.iter().map(|(in_all, _)| in_all.busy_seconds).collect();
        self.summary.bytes_read_by_rank =
            ranks.iter().map(|(in_all, _)| in_all.bytes_read).collect();
        for (at, stage) in self.summary.stages.iter_mut().enumerate() {
            if stage.status == Status::Ran {
                stage.busy_seconds = ranks.iter().map(|(_, by_stage)| by_stage[at]).collect();
            }
        }
        Ok(())
    }

    fn check_agreement(&self) -> Result<()> {
        let options = self.options;
        let ours = (
            self.plan.fingerprint(),
            options.force.clone(),
            options.until.clone(),
            options.durability == Durability::Synced,
        );
        let same = self.comm.on_root(|| Ok(ours.clone()))? == ours;
        ensure!(
            same,
            Environment,
            "rank {} has another plan, other settings or another release than rank 0",
            self.comm.rank()
        );
        Ok(())
    }

    /// Decides what must run, and refuses now what would fail later.
    fn survey(&mut self, fresh: &[bool], memory: u64) -> Result<Agenda> {
        let syncs = self.options.durability == Durability::Synced;
        let trust = Trust { fresh, unsynced: !syncs };
        let mut agenda = Agenda::survey(self.comm, self.plan, self.options, trust)?;
        if agenda.steps.iter().any(|step| step.state == State::Pending) {
            let recipes = agenda.steps.iter().flat_map(|step| &step.recipe);
            self.sources = Sources::look(self.comm, recipes.flat_map(|recipe| &recipe.sources));
        }
        agenda.open_pending(self.comm, self.plan);
        self.summary.update(&agenda);
        self.comm.on_root(|| {
            let searches = self.searches.as_mut().expect("rank 0 has them");
            self.settled_needs =
                forecast::make(self.plan, &agenda, searches, self.comm.size(), &mut self.summary)?;
            self.summary.check_memory(memory)
        })?;
        self.lock_outputs(&agenda)?;
        if syncs {
            settle(self.comm, self.plan, &self.options.work, &mut agenda)?;
        }
        Ok(agenda)
    }

    /// Locks the folders that will be written, or tidied.
    fn lock_outputs(&mut self, agenda: &Agenda) -> Result<()> {
        let folders: Vec<PathBuf> = self.comm.on_root(|| {
            let done = self.output_folders(agenda, State::Done).into_iter();
            let untidy = done.filter(|folder| !publish::stagings(folder).is_empty());
            Ok(self.output_folders(agenda, State::Pending).into_iter().chain(untidy).collect())
        })?;
        for folder in folders {
            if let Entry::Vacant(free) = self.locks.entry(publish::private(&folder)) {
                free.insert(publish::lock(self.comm, &folder, self.options.durability)?);
            }
        }
        Ok(())
    }

    fn output_folders(&self, agenda: &Agenda, state: State) -> BTreeSet<PathBuf> {
        let stages =
            self.plan.stages.iter().zip(&agenda.steps).filter(|(_, step)| step.state == state);
        stages.filter_map(|(stage, _)| stage.built.target.as_ref()?.folder().cloned()).collect()
    }

    fn prepare(&mut self, agenda: &Agenda, memory: u64) -> Result<()> {
        let (comm, work) = (self.comm, &self.options.work);
        self.recorded = true;
        comm.on_root(|| {
            self.record(None)?;
            let pending = agenda.steps.iter().filter(|step| step.state == State::Pending).count();
            if let (1.., Some(estimate)) = (pending, self.summary.estimate) {
                let (name, total, ranks) =
                    (self.plan.source.name(), agenda.steps.len(), comm.size());
                tracing::info!(
                    "{name}: {pending} of {total} stages to run; ranks: {ranks}, with {} each",
                    ByteSize(memory)
                );
                warn_of_space(work.path(), estimate.scratch_bytes);
                let folders = Vec::from_iter(self.output_folders(agenda, State::Pending));
                folders
                    .iter()
                    .filter(|_| folders.len() == 1)
                    .for_each(|folder| warn_of_space(folder, estimate.output_bytes));
            }
            for stage in &self.summary.stages {
                stage
                    .warnings
                    .iter()
                    .for_each(|warning| tracing::warn!("{}: {warning}", stage.name));
            }
            disk::create_subfolder(&work.stages(), self.options.durability)?;
            let mut forced =
                self.plan.stages.iter().zip(&agenda.forced).filter(|(_, forced)| **forced).rev();
            forced.try_for_each(|(stage, _)| discard(work, stage, None))
        })
    }

    fn record(&self, summary: Option<Summary>) -> Result<()> {
        let record = RunRecord { source: self.plan.source.clone(), summary };
        record::save(&self.options.work.run_record(), &record, self.options.durability)
    }

    fn run_stage(&mut self, runner: &Runner, agenda: &mut Agenda, at: usize) -> Result<()> {
        let (stage, step, start) = (&self.plan.stages[at], &agenda.steps[at], Instant::now());
        if self.comm.is_root() {
            tracing::info!(stage = stage.name, "{}: running ({})", stage.name, step.reason);
        }
        self.summary.stages[at].status = Status::Failed;
        agenda.open(self.comm, self.plan, at);
        let manifest = agenda.headers(at).and_then(|headers| {
            let inputs = inputs_of(stage, self.comm.size(), |link| agenda.output(link));
            let ready = step.recipe.as_ref().zip(inputs);
            let (recipe, inputs) = ready.ok_or_else(|| error!(Bug, "its inputs are not done"))?;
            let inputs = Inputs { headers, ..inputs };
            // Some files are read where they lie, by stages long after the one that names them.
            let datasets = inputs.ports.iter().flat_map(|(_, datasets)| datasets);
            let shards = datasets.flat_map(|dataset| dataset.shards());
            let in_place =
                shards.filter(|shard| shard.checksum.is_none()).map(|shard| &*shard.path);
            let watch =
                self.sources.watch(recipe.sources.keys().map(PathBuf::as_path).chain(in_place));
            let needs = || {
                if let Some(needs) = self.settled_needs.get(&at) {
                    return Ok(*needs);
                }
                let estimate = stage.built.op.describe(&inputs)?;
                self.searches
                    .as_mut()
                    .expect("rank 0 has them")
                    .check_files(at, &estimate.outputs)?;
                Ok(Needs::of(&estimate, self.comm.size()))
            };
            runner.run(stage, recipe, &inputs, &watch, agenda.catalogue_bytes(), needs)
        });
        agenda.files[at].iter_mut().for_each(StageFiles::close);
        let manifest = manifest.map_err(|error| self.summary.blame(at, error))?;
        if self.comm.is_root() {
            manifest
                .notes
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{}: {warning}", stage.name));
        }
        self.summary.stages[at].ran(&manifest, start.elapsed().as_secs_f64());
        (agenda.steps[at].manifest, agenda.steps[at].state) = (Some(manifest), State::Done);
        Ok(())
    }

    /// Deletes the checkpoints among `outputs` that nothing will read again. The ranks share the
    /// work.
    fn free(&self, agenda: &Agenda, outputs: impl Iterator<Item = Link>) -> Result<()> {
        let mut folders = BTreeSet::new();
        for link in outputs.filter(|&link| {
            agenda.is_spent(link, |reader| agenda.steps[reader].state == State::Done)
        }) {
            let stage = &self.plan.stages[link.stage];
            let folder =
                self.options.work.output(&stage.name, stage.interface.outputs[link.output].name);
            if folders.insert(folder.clone()) {
                let shards = agenda.output(link).into_iter().flat_map(Dataset::shards);
                let files = crate::table::files_of(shards).filter(|file| file.starts_with(&folder));
                files
                    .skip(self.comm.rank())
                    .step_by(self.comm.size())
                    .try_for_each(disk::remove)?;
            }
        }
        if folders.is_empty() {
            return Ok(());
        }
        self.comm.barrier()?;
        self.comm.on_root(|| folders.iter().try_for_each(|folder| disk::remove(folder)))
    }

    /// Removes what runs that were cut short have left.
    fn tidy(&self, agenda: &Agenda) -> Result<()> {
        let outputs = self.plan.stages.iter().enumerate().flat_map(|(stage, found)| {
            (0..found.interface.outputs.len()).map(move |output| Link { stage, output })
        });
        let left = |link: &Link| {
            let stage = &self.plan.stages[link.stage];
            self.options
                .work
                .output(&stage.name, stage.interface.outputs[link.output].name)
                .exists()
        };
        let left: Vec<(usize, usize)> = self
            .comm
            .on_root(|| Ok(outputs.filter(left).map(|link| (link.stage, link.output)).collect()))?;
        self.free(agenda, left.into_iter().map(|(stage, output)| Link { stage, output }))?;
        if self.comm.is_root() && self.options.until.is_none() {
            let stagings = self
                .output_folders(agenda, State::Done)
                .into_iter()
                .flat_map(|folder| publish::stagings(&folder));
            stagings
                .filter(|(stage, _)| self.plan.position(stage).is_ok())
                .try_for_each(|(_, path)| disk::remove(&path))?;
        }
        Ok(())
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
