//! The walk over the plan, which every rank makes in the same order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Instant;

use super::announce::announce;
use super::conflicts::Searches;
use super::leftovers::Leftovers;
use super::locks::{Locks, WORK_DIR};
use super::monitor::{Monitor, check_signals};
use super::needs::Needs;
use super::options::{Options, Plan};
use super::references::References;
use super::run_record::RunRecord;
use super::runner::Runner;
use super::schedule::Schedule;
use super::stage::Task;
use super::step::{Assumptions, State};
use super::summary::{Status, Summary};
use super::sync::{sync_earlier, sync_late};
use super::{forecast, foreign, free, memory, prepare};
use crate::comm::Comm;
use crate::dataflow::PROGRESS;
use crate::dataset::Dataset;
use crate::disk::{self, Durability};
use crate::error::{Error, Result, ensure, error};
use crate::meter::Spent;
use crate::operator::Inputs;
use crate::plan::{Behaviour, Link, Target};
use crate::stop;
use crate::store::watch::Sources;
use crate::store::{Manifest, Site, record};

/// What rank 0 does with the stages' outputs once they are done, while it can still read them.
pub type Look<'a> = &'a (dyn Fn(&Plan, &[&[Dataset]]) -> Result<()> + Sync);

/// Runs what is pending. Rank 0's summary is the complete one, and holds the failure if any.
pub fn run(comm: &Comm, plan: &Plan, options: &Options, look: Option<Look>) -> Summary {
    let start = Instant::now();
    let mut walk = Walk {
        comm,
        plan,
        options,
        look,
        summary: Summary::blank(plan, comm.size()),
        locks: Locks::default(),
        records: false,
        searches: None,
        settled_needs: BTreeMap::new(),
        sources: Sources::default(),
        references: References::default(),
        leftovers: Leftovers::default(),
        users_files: HashMap::new(),
        catalogue: 0,
        unsynced: Vec::new(),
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
        disk::finish_commit_after_failure();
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
    look: Option<Look<'a>>,
    summary: Summary,
    locks: Locks,
    /// Whether this rank has written a record of the run.
    records: bool,
    /// On rank 0.
    searches: Option<Searches<'a>>,
    /// On rank 0, from the forecast.
    settled_needs: BTreeMap<usize, Needs>,
    sources: Sources,
    references: References,
    leftovers: Leftovers,
    /// By output: the users' files in which it lies. Many stages may read one wide output.
    users_files: HashMap<Link, Vec<PathBuf>>,
    /// The memory that the descriptions of all finished outputs take.
    catalogue: u64,
    /// The stages of this run whose files are still on their way to the device.
    unsynced: Vec<usize>,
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
        let runner =
            Runner { comm, site, work, memory, durability, monitor, start: Instant::now() };
        self.locks.take_work_dir(&runner)?;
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
        let mut schedule = self.schedule(runner, &fresh)?;
        self.prepare(runner, &schedule)?;
        let mut at = 0;
        let mut looked_again = BTreeSet::new();
        let mut ran_since_check = false;
        while let Some(stage) = plan.stages.get(at) {
            // A stage that comes after others may read files that they have just written.
            let reads_files = stage.interface.behaviour == Behaviour::Commands
                || schedule.steps[at].has_sources();
            if !stage.after.is_empty() && reads_files && ran_since_check && looked_again.insert(at)
            {
                sync_late(runner, &mut schedule, std::mem::take(&mut self.unsynced))?;
                self.finish_changes(runner)?;
                schedule = self.schedule(runner, &fresh)?;
                let disks = runner.site.disks(runner.work.path());
                disks.on_each(comm, || prepare::save_manifests(runner, plan, &schedule))?;
                at = 0;
                ran_since_check = false;
                continue;
            }
            if schedule.steps[at].state == State::Pending {
                let spent_before = Spent::so_far();
                check_signals()?;
                if comm.any(stop::is_requested())? {
                    self.finish_changes(runner)?;
                    return Err(stop::stopped());
                }
                if matches!(stage.built.target, Some(Target::Published { .. })) {
                    sync_late(runner, &mut schedule, std::mem::take(&mut self.unsynced))?;
                }
                self.locks.withdraw_stale_neighbours(runner, plan, &schedule, at)?;
                self.run_stage(runner, &mut schedule, at)?;
                fresh[at] = true;
                ran_since_check = true;
                let Self { references, leftovers, .. } = self;
                free::free_after(runner, plan, &schedule, references, leftovers, at);
                leftovers.delete_if_large(runner, references)?;
                busy_by_stage[at] += Spent::since(spent_before).busy_seconds;
            }
            at += 1;
        }
        sync_late(runner, &mut schedule, std::mem::take(&mut self.unsynced))?;
        self.finish_changes(runner)?;
        free::free_after_earlier_runs(runner, plan, &schedule, &self.references, &fresh)?;
        if self.options.until.is_none() {
            free::abandon_all_files(runner, plan, &schedule)?;
        }
        self.summary.count_rows(plan, &schedule);
        if let Some(look) = self.look {
            let manifests = schedule.steps.iter().map(|step| step.manifest.as_ref());
            let outputs = manifests.map(|manifest| manifest.map_or(&[][..], |of| &of.outputs));
            comm.on_root(|| look(plan, &Vec::from_iter(outputs)))?;
        }
        Ok(busy_by_stage)
    }

    /// Waits until the work directory is at rest.
    fn finish_changes(&mut self, runner: &Runner) -> Result<()> {
        self.leftovers.delete(runner, &self.references)?;
        self.comm.barrier()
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
    fn schedule(&mut self, runner: &Runner, fresh: &[bool]) -> Result<Schedule> {
        let &Runner { site, memory, .. } = runner;
        let syncs = self.options.durability == Durability::Synced;
        let assumed =
            Assumptions { fresh, unsynced_are_whole: !syncs, other_hosts_are_whole: false };
        // The headers of remote files are requested ahead, and little else takes memory yet.
        disk::allow_transfers(disk::transfer_share(memory / 2), 0);
        let mut schedule = Schedule::make(self.comm, site, self.plan, self.options, assumed)?;
        if schedule.steps.iter().any(|step| step.state == State::Pending) {
            let recipes = schedule.steps.iter().filter_map(|step| step.recipe());
            self.sources =
                Sources::look(site.input_disks(), recipes.flat_map(|recipe| &recipe.sources));
        }
        schedule.open_pending(self.comm, self.plan);
        self.summary.update(&schedule);
        self.comm.on_root(|| {
            let searches = self.searches.as_mut().expect("rank 0 has them");
            self.settled_needs = forecast::make(
                self.plan,
                &schedule,
                searches,
                self.comm.size(),
                &mut self.summary,
            )?;
            foreign::check(self.plan, &schedule.steps)?;
            self.summary.check_memory(memory)
        })?;
        self.locks.take_outputs(runner, self.plan, &schedule)?;
        if syncs {
            sync_earlier(runner, self.plan, &mut schedule)?;
        }
        self.references = free::references(&schedule);
        self.users_files.clear();
        self.catalogue = schedule.catalogue_bytes();
        Ok(schedule)
    }

    fn prepare(&mut self, runner: &Runner, schedule: &Schedule) -> Result<()> {
        let comm = self.comm;
        let work = &self.options.work;
        let disks = runner.site.disks(work.path());
        self.records = disks.is_keeper();
        disks.on_each(comm, || {
            self.record(None)?;
            disk::create_subfolder(&work.stages(), self.options.durability)?;
            let targets = self.plan.stages.iter().flat_map(|stage| &stage.built.target);
            work.make_private(targets.map(Target::place))?;
            prepare::save_manifests(runner, self.plan, schedule)
        })?;
        if comm.is_root() {
            announce(runner, self.plan, schedule, &self.summary);
        }
        prepare::discard_forced(runner, self.plan, schedule, &self.references)
    }

    fn record(&self, summary: Option<Summary>) -> Result<()> {
        let local_disks = self.options.local_disks.is_some();
        let record = RunRecord { source: self.plan.source.clone(), summary, local_disks };
        record::save(&self.options.work.run_record(), &record, self.options.durability)
    }

    fn run_stage(&mut self, runner: &Runner, schedule: &mut Schedule, at: usize) -> Result<()> {
        let stage = &self.plan.stages[at];
        let step = &schedule.steps[at];
        let start = Instant::now();
        if self.comm.is_root() {
            let name = &stage.name;
            let stages = self.plan.stages.len();
            let group = self.plan.groups_of(stage).last().map(|at| &self.plan.groups[at].name);
            tracing::info!(
                target: PROGRESS,
                stage = name,
                group,
                position = at,
                stages,
                "{name}: running ({})",
                step.reason
            );
        }
        self.summary.stages[at].status = Status::Failed;
        schedule.open(self.comm, self.plan, at);
        let manifest = self.run_task(runner, schedule, at);
        if let Ok(files) = &mut schedule.files[at] {
            files.close();
        }
        let manifest = manifest.map_err(|error| self.summary.blame(self.plan, at, error))?;
        if self.comm.is_root() {
            for warning in &manifest.notes.warnings {
                tracing::warn!("{}: {warning}", stage.name);
            }
        }
        self.summary.stages[at].ran(&manifest, start.elapsed().as_secs_f64());
        if !manifest.synced && runner.durability == Durability::Synced {
            self.unsynced.push(at);
        }
        let step = &mut schedule.steps[at];
        self.catalogue += manifest.catalogue_bytes();
        for replaced in step.manifest.replace(manifest).into_iter().chain(step.previous.take()) {
            self.catalogue -= replaced.catalogue_bytes();
        }
        step.state = State::Done;
        Ok(())
    }

    fn run_task(&mut self, runner: &Runner, schedule: &Schedule, at: usize) -> Result<Manifest> {
        let plan = self.plan;
        let (stage, step) = (&plan.stages[at], &schedule.steps[at]);
        let headers = schedule.headers(at)?;
        let inputs = schedule.inputs(plan, at, self.comm.size(), |link| schedule.output(link));
        let ready = step.job.as_ref().zip(inputs);
        let (job, inputs) = ready.ok_or_else(|| error!(Bug, "its inputs are not done"))?;
        let inputs = Inputs { headers, ..inputs };
        // Some files are read where they lie, by stages long after the one that names them.
        let mut sources = Vec::from_iter(job.recipe.sources.keys().map(PathBuf::as_path));
        for link in stage.links() {
            let files = || schedule.output(link).map(Dataset::users_files).unwrap_or_default();
            self.users_files.entry(link).or_insert_with(files);
        }
        sources
            .extend(stage.links().flat_map(|link| &self.users_files[&link]).map(PathBuf::as_path));
        let has_remote_sources = sources.iter().any(|path| disk::properties(path).is_remote);
        let watch = self.sources.watch(sources.into_iter());
        let needs = || {
            if let Some(needs) = self.settled_needs.get(&at) {
                return Ok(*needs);
            }
            let estimate = stage.built.op.describe(&inputs)?;
            self.searches.as_mut().expect("rank 0 has them").check_files(at, &estimate.outputs)?;
            Ok(Needs::of(&estimate, self.comm.size()))
        };
        let folder = stage.built.target.as_ref().and_then(Target::folder);
        let may_find_files = folder.is_none_or(|folder| !self.locks.found_tidy(folder));
        if may_find_files {
            free::abandon_stale_files(runner, plan, schedule, at, false)?;
        }
        let task = Task {
            at,
            stage,
            step,
            job,
            inputs: &inputs,
            watch: &watch,
            is_kept: schedule.wiring.kept[at],
            follows_commands: schedule.wiring.follows_commands[at],
            has_remote_sources,
            follows_unsynced: !self.unsynced.is_empty(),
            catalogue: self.catalogue,
            may_find_files,
            next_inputs: &schedule.inputs_after(plan, at),
        };
        task.run(runner, &mut self.references, &mut self.leftovers, needs)
    }
}
