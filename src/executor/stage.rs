//! Running one stage, and committing it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::files::check_listing;
use super::leftovers::{LARGE, Leftovers};
use super::needs::{Needs, Shares, Traffic};
use super::references::{Holder, References, packs_of};
use super::replicate::replicate;
use super::runner::Runner;
use super::step::{Job, Step};
use crate::budget::{Budget, release_freed_memory};
use crate::dataflow::{Pace, Worker};
use crate::dataset::Dataset;
use crate::disk::{self, Durability};
use crate::error::Result;
use crate::meter::Spent;
use crate::operator::{Context, Inputs, Op};
use crate::plan::{Behaviour, Stage, Target};
use crate::store::watch::Watch;
use crate::store::{Folder, Manifest, Notes, TaskJournal, UnitJournal, Usage, digest_of};

/// The least time between two commits within a stage: on a disk, and where each takes requests.
const LOCAL_COMMITS: Duration = Duration::from_millis(250);
const REMOTE_COMMITS: Duration = Duration::from_secs(2);

/// A stage that is about to run.
pub struct Task<'a> {
    /// Its position in the plan.
    pub at: usize,
    pub stage: &'a Stage<Op>,
    pub step: &'a Step,
    pub job: &'a Job,
    pub inputs: &'a Inputs<'a>,
    pub watch: &'a Watch<'a>,
    pub is_kept: bool,
    /// Whether its inputs follow from commands, which may give other rows under the same key.
    pub follows_commands: bool,
    /// Whether any of its source files is in remote storage.
    pub has_remote_sources: bool,
    /// Whether the files of an earlier stage are still on their way to the device.
    pub follows_unsynced: bool,
    /// The memory that the descriptions of earlier outputs take.
    pub catalogue: u64,
    /// Whether an earlier run may have left files that wait to be published in its folder.
    pub may_find_files: bool,
    /// Those inputs of the next stage that are finished.
    pub next_inputs: &'a [&'a Dataset],
}

/// A manifest is synced where the files that it speaks of are.
pub fn manifest_durability(stage: &Stage<Op>, durability: Durability) -> Durability {
    if stage.built.target.is_some() { durability } else { Durability::Unsynced }
}

impl Task<'_> {
    /// The barriers of a stage are the broadcast that starts it and the gather that ends it. It deletes
    /// the `leftovers` of the last stage, and puts its own there. Rank 0 works out what it `needs`.
    pub fn run(
        &self,
        runner: &Runner,
        references: &mut References,
        leftovers: &mut Leftovers,
        needs: impl FnOnce() -> Result<Needs>,
    ) -> Result<Manifest> {
        let Self { stage, job, watch, .. } = *self;
        let comm = runner.comm;
        let spent_before = Spent::so_far();
        if watch.has_files {
            watch.check(comm)?;
        }
        let (shares, attempt) =
            comm.on_root(|| Ok((self.shares(runner, needs()?)?, fastrand::u32(..))))?;
        disk::allow_backlog(shares.backlog, runner.durability);
        let durability = if shares.syncs_later { Durability::Unsynced } else { runner.durability };
        let runner = &Runner { durability, ..*runner };
        disk::allow_transfers(shares.transfers, shares.cache);
        let sources_digest = self.digest_of_sources(runner)?;
        let units = job.folder.units(sources_digest);
        self.clear(runner, references, &units)?;
        disk::forget_below(job.folder.path());
        runner.monitor.set_patient(stage.interface.behaviour == Behaviour::Commands);

        let start = Instant::now();
        let _ = (comm.take_timings(), runner.monitor.take_peak());
        let mut writer = runner.site.writer_name(comm.rank(), runner.work.path());
        if job.is_begun {
            writer += &format!("-{attempt:08x}");
        }
        let scratch = Folder::for_scratch(&job.folder.scratch(), &writer);
        let worker = self.worker(runner, shares, &scratch, &units, &writer);
        let (outputs, notes) = disk::keeping_inputs_open(job.folder.path(), || {
            self.work(runner, worker, &writer, sources_digest)
        })?;
        disk::free_read_ahead();
        if shares.transfers > 0 {
            release_freed_memory();
        }
        let timings = comm.take_timings();
        let seconds = start.elapsed().as_secs_f64();
        disk::finish_commit()?;
        let has_written_much = comm.any(Spent::since(spent_before).bytes_written > LARGE)?;
        leftovers.remove_packs()?;
        watch.check_share()?;
        check_listing(comm, &stage.built.op, &job.recipe)?;
        let usage = Usage {
            seconds,
            waiting: (timings.send + timings.wait).as_secs_f64(),
            peak_memory: runner.monitor.take_peak(),
            spent: Spent::since(spent_before),
        };
        log_usage(&stage.name, &usage);
        let manifest = self.commit(runner, references, (outputs, notes, usage))?;
        // The keepers have heard from all ranks since those removed their packs.
        leftovers.sweep_folders(runner, references)?;
        leftovers.packs.extend(scratch.release_all());
        leftovers.are_large = has_written_much || job.is_begun;
        leftovers.folders = self.tidy(runner, references, &units)?;
        replicate(runner, &manifest, job.folder.path(), self.is_kept)?;
        Ok(manifest)
    }

    fn shares(&self, runner: &Runner, needs: Needs) -> Result<Shares> {
        let target = self.stage.built.target.as_ref();
        let has_transfers = runner.site.is_scattered()
            || self.has_remote_sources
            || target.is_some_and(|target| disk::properties(target.place()).is_remote);
        let may_sync_later = match target {
            Some(Target::Staged { folder, .. }) => disk::properties(folder).needs_sync,
            _ => false,
        };
        let traffic = if disk::properties(runner.work.path()).is_remote {
            Traffic::Packs
        } else if has_transfers {
            Traffic::Files
        } else {
            Traffic::None
        };
        let mut shares =
            needs.divide(runner.memory, self.catalogue, traffic, runner.comm.size())?;
        shares.syncs_later =
            may_sync_later && needs.fits_backlog(shares, self.follows_unsynced, runner.comm.size());
        Ok(shares)
    }

    /// Units count only while the source files are as they were when those were committed. A file
    /// that was swapped and put back has its old key, but another digest.
    fn digest_of_sources(&self, runner: &Runner) -> Result<u64> {
        let mut digest = 0;
        if self.follows_commands {
            let shards = self.inputs.all().flat_map(Dataset::shards);
            digest = digest_of(&Vec::from_iter(shards.map(|shard| shard.checksum)));
        }
        if !self.watch.has_files {
            return Ok(digest);
        }
        let by_rank = runner.comm.all_gather(self.watch.digest())?;
        let neighbours = runner.site.disks(runner.work.path()).neighbours().iter();
        Ok(neighbours.fold(digest, |sum: u64, &rank| sum.wrapping_add(by_rank[rank])))
    }

    /// Removes what earlier runs have left, unless this one goes on from it.
    fn clear(&self, runner: &Runner, references: &References, units: &Path) -> Result<()> {
        let Self { stage, step, job, .. } = *self;
        runner.site.disks(runner.work.path()).on_each(runner.comm, || {
            // Users' code, which may end the job, finds every earlier stage done.
            if matches!(stage.interface.behaviour, Behaviour::Commands | Behaviour::Remembering) {
                disk::finish_commit()?;
            }
            for folder in &step.superseded {
                // The manifest of the previous result tells where the rows that are reused lie.
                if step
                    .previous
                    .as_ref()
                    .is_none_or(|previous| folder.key() != Some(previous.key.as_str()))
                {
                    references.drop_result(folder)?;
                }
            }
            if job.is_begun {
                // The manifest of a result that is made again keeps its key for it. Checksums show
                // what is lost, but not that commands have run once more.
                if step.manifest.is_none() || step.loss.is_some() {
                    disk::remove_file(&job.folder.manifest())?;
                }
                if !disk::exists(units)? {
                    for entry in disk::entries(job.folder.path())? {
                        if entry != job.folder.manifest() {
                            references.sweep(&entry)?;
                        }
                    }
                }
            }
            disk::create_subfolder(job.folder.path(), manifest_durability(stage, runner.durability))
        })
    }

    fn worker<'w>(
        &'w self,
        runner: &Runner<'w>,
        shares: Shares,
        scratch: &Folder,
        units: &Path,
        writer: &str,
    ) -> Worker<'w> {
        let Runner { comm, site, work, .. } = *runner;
        let mut journal = UnitJournal::new(
            units.to_owned(),
            work.stages(),
            writer,
            site.disks(work.path()).clone(),
        );
        if !self.job.is_begun {
            journal = journal.without_earlier_runs();
        }
        let is_remote = disk::properties(work.path()).is_remote;
        let pace = Pace::new(runner.start, if is_remote { REMOTE_COMMITS } else { LOCAL_COMMITS });
        let disks = site.disks(self.stage.built.target.as_ref().map_or(work.path(), Target::place));
        let budget = Budget::new(shares.budget);
        Worker::new(comm, disks, budget, scratch.clone(), &self.stage.name, journal, pace)
    }

    fn work(
        &self,
        runner: &Runner,
        worker: Worker,
        writer: &str,
        sources_digest: u64,
    ) -> Result<(Vec<Dataset>, Notes)> {
        let Self { stage, step, job, .. } = *self;
        let ports = stage.interface.outputs.iter();
        let earlier = step.manifest.as_ref().and_then(|manifest| manifest.outputs.first());
        let context = Context {
            worker,
            outputs: ports
                .map(|port| Folder::for_output(&job.folder.output(port.name), writer))
                .collect(),
            key: &job.key,
            journal: self.open_journal(runner)?,
            earlier_files: earlier.and_then(|output| output.files.as_ref()),
            previous: step
                .previous
                .as_ref()
                .zip(stage.interface.reused_output())
                .map(|(manifest, at)| &manifest.outputs[at]),
            source_keys: self.source_keys(),
            durability: runner.durability,
            watch: self.watch,
            sources_digest,
            may_find_files: self.may_find_files,
            next_inputs: self.next_inputs,
            notes: RefCell::default(),
        };
        let mut outputs = stage.built.op.run(&context, self.inputs)?;
        for output in &mut outputs {
            output.estimated = false;
            if stage.interface.behaviour != Behaviour::Incremental {
                output.by_file.clear();
            }
        }
        context.worker.close()?;
        Ok((outputs, context.notes.take()))
    }

    fn source_keys(&self) -> BTreeMap<&Path, u64> {
        let recipe = &self.job.recipe;
        let mut keys = BTreeMap::new();
        for (path, stamp) in &recipe.sources {
            let version = (stamp, recipe.fingerprints.sources.get(path));
            keys.insert(path.as_path(), digest_of(&(&recipe.op, recipe.op_version, path, version)));
        }
        keys
    }

    /// The folder for the outcomes of the stage's commands, whose manifest is in place before any.
    fn open_journal(&self, runner: &Runner) -> Result<PathBuf> {
        let Some(journal) = &self.job.journal else { return Ok(PathBuf::new()) };
        let rows = self.inputs.all().map(Dataset::rows).sum();
        if let Some(tasks) = journal.manifest.tasks.as_ref().filter(|tasks| tasks.rows == rows) {
            return Ok(tasks.folder.clone());
        }
        let folder = journal.folder.task_journal();
        let tasks = Some(TaskJournal { folder: folder.clone(), rows });
        runner.site.disks(runner.work.path()).on_each(runner.comm, || {
            // A journal whose manifest was merely damaged has the right outcomes.
            if journal.manifest.tasks.is_some() {
                disk::remove(&folder)?;
            }
            disk::create_subfolder(journal.folder.path(), runner.durability)?;
            Manifest { tasks, ..journal.manifest.clone() }.save(&journal.folder, runner.durability)
        })?;
        Ok(folder)
    }

    fn commit(
        &self,
        runner: &Runner,
        references: &mut References,
        (outputs, notes, usage): (Vec<Dataset>, Notes, Usage),
    ) -> Result<Manifest> {
        let Self { stage, job, .. } = *self;
        let comm = runner.comm;
        let disks = runner.site.disks(runner.work.path());
        // Every disk gets the manifest, so that any host may be lost.
        let (usage, notes) = match disks.are_several() {
            true => (comm.all_gather(usage)?, comm.on_root(|| Ok(notes))?),
            false => (comm.gather(0, usage)?.unwrap_or_default(), notes),
        };
        let synced = runner.durability == Durability::Synced;
        let blank = Manifest::new(job.key.clone(), &stage.name, job.recipe.clone());
        let manifest = Manifest { outputs, notes, usage, synced, ..blank };
        for (output, dataset) in manifest.outputs.iter().enumerate() {
            references.hold(Holder::Output(self.at, output), packs_of(dataset));
        }
        references.release(Holder::Previous(self.at));
        let durability = manifest_durability(stage, runner.durability);
        if disks.is_keeper() {
            manifest.commit(&job.folder, durability)?;
        }
        Ok(manifest)
    }

    /// Removes the results that this one replaces. On a keeper, it returns what else the stage no longer
    /// needs.
    fn tidy(&self, runner: &Runner, references: &References, units: &Path) -> Result<Vec<PathBuf>> {
        let Self { step, job, .. } = *self;
        let disks = runner.site.disks(runner.work.path());
        if job.is_begun || step.previous.is_some() {
            disks.on_each(runner.comm, disk::finish_commit)?;
        }
        if !disks.is_keeper() {
            return Ok(Vec::new());
        }
        if step.previous.is_some() {
            for folder in &step.superseded {
                references.drop_result(folder)?;
            }
        }
        let mut spent = vec![job.folder.scratch(), units.to_owned()];
        if job.is_begun {
            spent = disk::entries(job.folder.path())?;
            spent.retain(|path| *path != job.folder.manifest());
        }
        // With several disks the units stay, so that only a lost host's are ever made again.
        if disks.are_several() {
            spent.retain(|path| path != units);
        }
        Ok(spent)
    }
}

fn log_usage(stage: &str, usage: &Usage) {
    tracing::debug!(
        stage,
        seconds = usage.seconds,
        waiting = usage.waiting,
        busy_seconds = usage.spent.busy_seconds,
        bytes_read = usage.spent.bytes_read,
        bytes_written = usage.spent.bytes_written,
        peak_memory = usage.peak_memory,
        "{stage}: finished",
    );
}
