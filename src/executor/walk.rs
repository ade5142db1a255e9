//! The walk over the plan, which every rank makes in the same order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::agenda::{Agenda, State, Trust, inputs_of};
use super::announce::announce;
use super::files::StageFiles;
use super::forecast::Needs;
use super::monitor::{Monitor, check_signals};
use super::overlap::Searches;
use super::settle::{settle, sync_late};
use super::stage::{Runner, Task};
use super::summary::{Status, Summary};
use super::{Options, Plan, RunRecord, forecast, foreign, memory, sweep, together};
use crate::comm::Comm;
use crate::disk::{self, Durability};
use crate::error::{Error, Result, ensure, error};
use crate::meter::Spent;
use crate::plan::{Behaviour, Target};
use crate::stages::Inputs;
use crate::stop;
use crate::store::watch::Sources;
use crate::store::{Lock, Site, publish, record, staged};
use crate::table::Dataset;

const WORK_DIR: &str = "the work directory";

/// Runs what is pending. Rank 0's summary is the complete one, and holds the failure if any.
pub fn run(comm: &Comm, plan: &Plan, options: &Options) -> Summary {
    let start = Instant::now();
    let mut walk = Walk {
        comm,
        plan,
        options,
        summary: Summary::blank(plan, comm.size()),
        locks: BTreeMap::new(),
        records: false,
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
    walk.summary.gather_notes(plan);
    walk.summary.seconds = start.elapsed().as_secs_f64();
    if let Err(error) = &result {
        walk.summary.fail(error);
    }
    if walk.records {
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
    /// Whether this rank has written a record of the run.
    records: bool,
    /// On rank 0.
    searches: Option<Searches<'a>>,
    /// On rank 0, from the forecast.
    settled_needs: BTreeMap<usize, Needs>,
    sources: Sources,
}

impl Walk<'_> {
    fn walk(&mut self, monitor: &Monitor) -> Result<()> {
        let comm = self.comm;
        let plan = self.plan;
        let options = self.options;
        let spent_before = Spent::so_far();
        self.check_agreement()?;
        comm.on_root(|| self.searches.insert(Searches::of(plan)).check_plan(&options.work))?;
        let memory = memory::agree(comm, options.memory)?;
        let site = &self.explore()?;
        let work = &options.work;
        let folder = work.path();
        let durability = options.durability;
        let lock = Lock::acquire(comm, site, site.disks(folder), folder, WORK_DIR, durability)?;
        self.locks.insert(folder.to_owned(), lock);
        let runner =
            Runner { comm, site, work, memory, durability, monitor, start: Instant::now() };
        let busy_by_stage = site.serving_peers(comm, || self.run_pending(&runner))?;
        self.gather_spent(Spent::since(spent_before), busy_by_stage)?;
        if site.disks(folder).are_several() {
            self.summary = comm.on_root(|| Ok(self.summary.clone()))?;
        }
        Ok(())
    }

    /// Finds the hosts, and refuses folders that they should share and do not.
    fn explore(&self) -> Result<Site> {
        let comm = self.comm;
        let work = self.options.work.path();
        let mut site = Site::explore(comm, work, self.options.local_disks.clone())?;
        site.probe(comm, work, WORK_DIR)?;
        for target in self.plan.stages.iter().flat_map(|stage| &stage.built.target) {
            site.probe(comm, target.place(), "the output folder")?;
        }
        Ok(site)
    }

    /// Returns the time that this rank was busy, by stage.
    fn run_pending(&mut self, runner: &Runner) -> Result<Vec<f64>> {
        let comm = self.comm;
        let plan = self.plan;
        let mut busy_by_stage = vec![0.0; plan.stages.len()];
        let mut fresh = vec![false; plan.stages.len()];
        let mut agenda = self.survey(runner, &fresh)?;
        self.prepare(runner, &agenda)?;
        let mut at = 0;
        let mut looked_again = BTreeSet::new();
        let mut ran_since_survey = false;
        while let Some(stage) = plan.stages.get(at) {
            // A stage that comes after others may read files that they have just written.
            let reads_files = stage.interface.behaviour == Behaviour::Commands
                || agenda.steps[at].recipe.as_ref().is_none_or(|recipe| !recipe.sources.is_empty());
            if !stage.after.is_empty() && reads_files && ran_since_survey && looked_again.insert(at)
            {
                sync_late(runner, plan, &mut agenda, &fresh)?;
                agenda = self.survey(runner, &fresh)?;
                at = 0;
                ran_since_survey = false;
                continue;
            }
            if agenda.steps[at].state == State::Pending {
                let spent_before = Spent::so_far();
                check_signals()?;
                if comm.any(stop::is_requested())? {
                    return Err(stop::stopped());
                }
                if matches!(stage.built.target, Some(Target::Published { .. })) {
                    sync_late(runner, plan, &mut agenda, &fresh)?;
                }
                self.withdraw_stale_neighbours(runner.site, &agenda, at)?;
                self.run_stage(runner, &mut agenda, at)?;
                fresh[at] = true;
                ran_since_survey = true;
                sweep::free(runner, plan, &agenda, Agenda::touched_by(plan, at))?;
                busy_by_stage[at] += Spent::since(spent_before).busy_seconds;
            }
            at += 1;
        }
        sync_late(runner, plan, &mut agenda, &fresh)?;
        sweep::free_leftovers(runner, plan, &agenda)?;
        if self.options.until.is_none() {
            sweep::abandon_stagings(runner, plan, &agenda.output_folders(plan, State::Done))?;
        }
        Ok(busy_by_stage)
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
            options.local_disks.as_ref().map(|_| options.work.path().to_owned()),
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
    fn survey(&mut self, runner: &Runner, fresh: &[bool]) -> Result<Agenda> {
        let &Runner { site, memory, .. } = runner;
        let syncs = self.options.durability == Durability::Synced;
        let trust = Trust { fresh, unsynced: !syncs, other_hosts: false };
        let mut agenda = Agenda::survey(self.comm, site, self.plan, self.options, trust)?;
        if agenda.steps.iter().any(|step| step.state == State::Pending) {
            let recipes = agenda.steps.iter().flat_map(|step| &step.recipe);
            self.sources =
                Sources::look(site.input_disks(), recipes.flat_map(|recipe| &recipe.sources));
        }
        agenda.open_pending(self.comm, self.plan);
        self.summary.update(&agenda);
        self.comm.on_root(|| {
            let searches = self.searches.as_mut().expect("rank 0 has them");
            self.settled_needs =
                forecast::make(self.plan, &agenda, searches, self.comm.size(), &mut self.summary)?;
            foreign::check(self.plan, &agenda, runner.work)?;
            self.summary.check_memory(memory)
        })?;
        self.lock_outputs(site, &agenda)?;
        if syncs {
            settle(runner, self.plan, &mut agenda)?;
        }
        Ok(agenda)
    }

    /// Locks the folders that will be written, or tidied.
    fn lock_outputs(&mut self, site: &Site, agenda: &Agenda) -> Result<()> {
        let mut folders = agenda.output_folders(self.plan, State::Pending);
        for folder in &agenda.output_folders(self.plan, State::Done) - &folders {
            let is_untidy =
                site.disks(&folder).is_keeper() && !staged::stagings(&folder)?.is_empty();
            folders.extend(self.comm.any(is_untidy)?.then_some(folder));
        }
        folders.iter().try_for_each(|folder| self.lock_output(site, folder))
    }

    fn lock_output(&mut self, site: &Site, folder: &Path) -> Result<()> {
        if let Entry::Vacant(free) = self.locks.entry(staged::private(folder)) {
            free.insert(publish::lock(self.comm, site, folder, self.options.durability)?);
        }
        Ok(())
    }

    /// Takes the marker from each output that stage `at` would leave out of date in its folder.
    fn withdraw_stale_neighbours(&mut self, site: &Site, agenda: &Agenda, at: usize) -> Result<()> {
        for (folder, marker) in together::stale_markers(self.comm, site, self.plan, agenda, at)? {
            self.lock_output(site, folder)?;
            site.disks(folder).on_each(self.comm, || {
                disk::remove_file(&folder.join(marker))?;
                disk::sync(folder, self.options.durability)
            })?;
        }
        Ok(())
    }

    fn prepare(&mut self, runner: &Runner, agenda: &Agenda) -> Result<()> {
        let comm = self.comm;
        let work = &self.options.work;
        let disks = runner.site.disks(work.path());
        self.records = disks.is_keeper();
        disks.on_each(comm, || {
            self.record(None)?;
            disk::create_subfolder(&work.stages(), self.options.durability)?;
            let targets = self.plan.stages.iter().flat_map(|stage| &stage.built.target);
            work.make_private(targets.map(Target::place))?;
            for (stage, step) in self.plan.stages.iter().zip(&agenda.steps) {
                runner.restore(stage, step)?;
            }
            Ok(())
        })?;
        if comm.is_root() {
            announce(runner, self.plan, agenda, &self.summary);
        }
        let stages = self.plan.stages.iter().zip(&agenda.discarded);
        stages
            .filter(|(_, discarded)| **discarded)
            .rev()
            .try_for_each(|(stage, _)| runner.discard(stage, None))
    }

    fn record(&self, summary: Option<Summary>) -> Result<()> {
        let local_disks = self.options.local_disks.is_some();
        let record = RunRecord { source: self.plan.source.clone(), summary, local_disks };
        record::save(&self.options.work.run_record(), &record, self.options.durability)
    }

    fn run_stage(&mut self, runner: &Runner, agenda: &mut Agenda, at: usize) -> Result<()> {
        let stage = &self.plan.stages[at];
        let step = &agenda.steps[at];
        let start = Instant::now();
        if self.comm.is_root() {
            let name = &stage.name;
            let stages = self.plan.stages.len();
            tracing::info!(
                stage = name,
                position = at,
                stages,
                "{name}: running ({})",
                step.reason
            );
        }
        self.summary.stages[at].status = Status::Failed;
        agenda.open(self.comm, self.plan, at);
        let manifest = agenda.headers(at).and_then(|headers| {
            let inputs = inputs_of(stage, self.comm.size(), |link| agenda.output(link));
            let ready = step.recipe.as_ref().zip(inputs);
            let (recipe, inputs) = ready.ok_or_else(|| error!(Bug, "its inputs are not done"))?;
            let inputs = Inputs { headers, is_streamed: agenda.streamed[at], ..inputs };
            // Some files are read where they lie, by stages long after the one that names them.
            let datasets = inputs.ports.iter().flat_map(|(_, datasets)| datasets);
            let shards = datasets.flat_map(|dataset| dataset.shards());
            let in_place =
                shards.filter(|shard| shard.checksum.is_none()).map(|shard| &*shard.path);
            let unread =
                stage.links().filter(|&link| agenda.output(link).is_some_and(Dataset::is_unread));
            let recipes = unread.flat_map(|link| &agenda.steps[link.stage].recipe).chain([recipe]);
            let sources = Vec::from_iter(
                recipes.flat_map(|recipe| recipe.sources.keys()).map(PathBuf::as_path),
            );
            let reads_objects = sources.iter().any(|path| disk::properties(path).is_remote);
            let done = agenda.steps.iter().filter(|step| step.state == State::Done);
            let follows_unsynced = done.flat_map(|step| &step.manifest).any(|done| !done.synced);
            let watch = self.sources.watch(sources.into_iter().chain(in_place));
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
            let earlier = step.manifest.as_ref();
            let catalogue = agenda.catalogue_bytes();
            runner.run(
                &Task {
                    stage,
                    recipe,
                    fingerprints: &step.fingerprints,
                    inputs: &inputs,
                    watch: &watch,
                    reads_objects,
                    follows_unsynced,
                    earlier,
                    catalogue,
                },
                needs,
            )
        });
        agenda.files[at].iter_mut().for_each(StageFiles::close);
        let manifest = manifest.map_err(|error| self.summary.blame(self.plan, at, error))?;
        if self.comm.is_root() {
            manifest
                .notes
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{}: {warning}", stage.name));
        }
        self.summary.stages[at].ran(&manifest, start.elapsed().as_secs_f64());
        agenda.steps[at].manifest = Some(manifest);
        agenda.steps[at].state = State::Done;
        Ok(())
    }
}
