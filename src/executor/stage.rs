//! Running one stage, and committing it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::agenda::{State, Step};
use super::files::check_listing;
use super::forecast::Needs;
use super::monitor::Monitor;
use super::summary::check_memory;
use super::{inheritance, memory};
use crate::budget::Budget;
use crate::comm::Comm;
use crate::dataflow::{Pace, Worker};
use crate::disk::{self, Durability};
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::meter::Spent;
use crate::plan::{Behaviour, Stage, Target};
use crate::stages::{Context, Inputs, Op};
use crate::store::manifest::{Manifest, Notes, Recipe, Usage};
use crate::store::record;
use crate::store::watch::Watch;
use crate::store::{Fingerprints, Folder, Site, UnitJournal, WorkDir, staged};
use crate::table::Dataset;

pub struct Runner<'a> {
    pub comm: &'a Comm,
    pub site: &'a Site,
    pub work: &'a WorkDir,
    pub memory: u64,
    pub durability: Durability,
    pub monitor: &'a Monitor,
    pub start: Instant,
}

/// A stage that is about to run.
pub struct Task<'a> {
    pub stage: &'a Stage<Op>,
    pub recipe: &'a Recipe,
    pub fingerprints: &'a Fingerprints,
    pub inputs: &'a Inputs<'a>,
    pub watch: &'a Watch<'a>,
    /// Whether any of its source files is in a bucket.
    pub reads_objects: bool,
    /// Whether the files of an earlier stage are still on their way to the device.
    pub follows_unsynced: bool,
    /// From a run with the same recipe, some of whose results are lost.
    pub earlier: Option<&'a Manifest>,
    /// The memory that the descriptions of earlier outputs take.
    pub catalogue: u64,
}

/// What a run of a stage can go on from.
pub struct Resumable {
    key: String,
    journal: PathBuf,
    units: PathBuf,
}

impl Runner<'_> {
    /// Removes what a stage has left behind, except what is `kept`. All ranks call it.
    pub fn discard(&self, stage: &Stage<Op>, kept: Option<&Resumable>) -> Result<()> {
        let Self { comm, site, work, .. } = self;
        site.disks(work.path()).on_each(comm, || {
            let mut leftovers = disk::entries(&work.stage(&stage.name))?;
            if let Some(kept) = kept {
                leftovers
                    .retain(|path| *path != kept.journal && *path != work.inheritance(&stage.name));
            }
            if let Some(kept) = kept
                && disk::exists(&kept.units)?
            {
                leftovers.retain(|path| *path == work.manifest(&stage.name));
            }
            // It goes first, since it vouches for the rest.
            leftovers.sort_by_key(|path| *path != work.manifest(&stage.name));
            leftovers.iter().try_for_each(|path| disk::remove(path))?;
            let durability = self.durability_of(stage);
            kept.map_or(Ok(()), |_| disk::create_subfolder(&work.stage(&stage.name), durability))
        })?;
        let Some(folder) = stage.built.target.as_ref().and_then(Target::folder) else {
            return Ok(());
        };
        let current = kept.map(|kept| staged::staging(folder, &stage.name, &kept.key));
        site.disks(folder).on_each(comm, || {
            let mut stagings = staged::stagings(folder)?;
            stagings.retain(|(name, path)| *name == stage.name && Some(path) != current.as_ref());
            stagings.iter().try_for_each(|(_, path)| staged::abandon(folder, path))
        })
    }

    /// Divides a rank's memory between the stage's budget and its transfers.
    fn divide_memory(&self, task: &Task, needs: Needs) -> Result<(u64, u64)> {
        let overhead = memory::overhead(task.catalogue + needs.catalogue);
        let least = needs.to_work.saturating_add(overhead + needs.large_parts);
        check_memory(self.memory, least, self.comm.size())?;
        let datasets = task.inputs.ports.iter().flat_map(|(_, datasets)| datasets);
        let shards = datasets.flat_map(|dataset| dataset.shards()).map(|shard| &*shard.path);
        let mut paths = shards
            .chain(task.stage.built.target.as_ref().map(Target::place))
            .chain([self.work.path()]);
        let transfers = match self.site.is_scattered()
            || task.reads_objects
            || paths.any(|at| disk::properties(at).is_remote)
        {
            true => needs.large_parts + disk::transfer_share(self.memory - least),
            false => 0,
        };
        Ok((self.memory - overhead - transfers, transfers))
    }

    /// How many bytes of output a rank may have waiting for the device.
    fn backlog(&self) -> u64 {
        (self.memory / 2).clamp(disk::LEAST_BACKLOG, 1 << 30)
    }

    /// Whether a stage's files may go to the device while the next stages run. All of them must fit
    /// the backlog, since a power cut may then cost the whole stage.
    fn may_sync_later(&self, task: &Task, needs: Needs) -> bool {
        let waits_on_disk = match &task.stage.built.target {
            Some(Target::Staged { folder, .. }) => disk::properties(folder).needs_sync,
            _ => false,
        };
        // A few files are synced so quickly that there is nothing to gain, unless others are ahead.
        let least =
            if task.follows_unsynced { 0 } else { HOOKS.late_sync.unwrap_or(disk::LEAST_BACKLOG) };
        waits_on_disk && (least..self.backlog() * self.comm.size() as u64).contains(&needs.files)
    }

    /// The barriers of a stage are the broadcast that starts it and the gather that ends it. No
    /// rank goes on before the manifest is in place. Rank 0 works out what it `needs`.
    pub fn run(&self, task: &Task, needs: impl FnOnce() -> Result<Needs>) -> Result<Manifest> {
        let &Task { stage, recipe, watch, .. } = task;
        let comm = self.comm;
        let spent_before = Spent::so_far();
        if watch.has_files {
            watch.check(comm)?;
        }
        let ((memory, transfers), syncs_later, journal) = comm.on_root(|| {
            let needs = needs()?;
            let inputs = task.inputs.ports.iter().flat_map(|(_, datasets)| datasets);
            let rows = inputs.map(|input| input.rows()).sum();
            let journal = inheritance::journal_key(self.work, stage, recipe, rows)?;
            Ok((self.divide_memory(task, needs)?, self.may_sync_later(task, needs), journal))
        })?;
        let journal = self.work.journal(&stage.name, &journal);
        let units = self.work.stage(&stage.name).join(format!("units-{}", recipe.key()));
        let attempt = comm.on_root(|| Ok(disk::exists(&units)?.then(|| fastrand::u32(..))))?;
        let resumable = Resumable { key: recipe.key(), journal, units };
        self.monitor.set_patient(stage.interface.behaviour == Behaviour::Commands);
        let durability = if syncs_later { Durability::Unsynced } else { self.durability };
        let runner = Runner { durability, ..*self };
        disk::allow_backlog(self.backlog());
        disk::allow_transfers(transfers);
        runner.discard(stage, Some(&resumable))?;
        let own_folder = self.work.stage(&stage.name);
        disk::forget_below(&own_folder);

        let start = Instant::now();
        let _ = (comm.take_timings(), self.monitor.take_peak());
        let mut writer = self.site.writer_name(comm.rank(), self.work.path());
        if let Some(attempt) = attempt {
            writer += &format!("-{attempt:08x}");
        }
        let work_disks = self.site.disks(self.work.path());
        let units = UnitJournal::new(
            resumable.units.clone(),
            self.work.stages(),
            &writer,
            work_disks.clone(),
        );
        let pace = Pace::new(self.start, Duration::from_millis(250));
        let scratch = Folder::for_scratch(&self.work.scratch(&stage.name), &writer);
        let place = stage.built.target.as_ref().map_or(self.work.path(), Target::place);
        let disks = self.site.disks(place);
        let worker = Worker::new(
            comm,
            disks,
            Budget::new(memory),
            scratch.clone(),
            &stage.name,
            units,
            pace,
        );
        let (outputs, notes) = disk::keeping_inputs_open(&own_folder, || {
            runner.work_on(worker, task, &resumable, &writer)
        })?;
        disk::free_read_ahead();
        let timings = comm.take_timings();
        let seconds = start.elapsed().as_secs_f64();
        comm.barrier()?;
        watch.check_share()?;
        check_listing(comm, &stage.built.op, recipe)?;
        scratch.release_all()?;
        let usage = Usage {
            seconds,
            waiting: (timings.send + timings.wait).as_secs_f64(),
            peak_memory: self.monitor.take_peak(),
            spent: Spent::since(spent_before),
        };
        tracing::debug!(
            stage = stage.name,
            seconds,
            waiting = usage.waiting,
            busy_seconds = usage.spent.busy_seconds,
            bytes_read = usage.spent.bytes_read,
            bytes_written = usage.spent.bytes_written,
            peak_memory = usage.peak_memory,
            "{}: finished",
            stage.name
        );

        // Every disk gets the manifest, so that any host may be lost.
        let (usage, notes) = match work_disks.are_several() {
            true => (comm.all_gather(usage)?, comm.on_root(|| Ok(notes))?),
            false => (comm.gather(0, usage)?.unwrap_or_default(), notes),
        };
        let synced = durability == Durability::Synced;
        let manifest = Manifest {
            recipe: recipe.clone(),
            fingerprints: Some(task.fingerprints.clone()),
            outputs,
            notes,
            usage,
            synced,
            format: record::FORMAT_VERSION,
        };
        work_disks.on_each(comm, || {
            disk::remove(&self.work.scratch(&stage.name))?;
            manifest.save(self.work, &stage.name, runner.durability_of(stage))?;
            if work_disks.are_several() { Ok(()) } else { disk::remove(&resumable.units) }
        })?;
        Ok(manifest)
    }

    /// Gives this rank's disk what the survey has learned of a stage: the journal that it inherits,
    /// or its manifest if that lacks fingerprints, or if the disk may be new to the job.
    pub fn restore(&self, stage: &Stage<Op>, step: &Step) -> Result<()> {
        if let Some(inheritance) = &step.inheritance {
            inheritance.save(self.work, &stage.name, self.durability)?;
        }
        let Some(manifest) = &step.manifest else { return Ok(()) };
        let may_lack_it =
            self.site.disks(self.work.path()).are_several() && step.state == State::Done;
        if !may_lack_it && manifest.fingerprints.is_some() {
            return Ok(());
        }
        let manifest =
            Manifest { fingerprints: Some(step.fingerprints.clone()), ..manifest.clone() };
        disk::create_subfolder(&self.work.stage(&stage.name), self.durability_of(stage))?;
        manifest.save(self.work, &stage.name, self.durability_of(stage))
    }

    /// A manifest is synced where the files that it speaks of are.
    fn durability_of(&self, stage: &Stage<Op>) -> Durability {
        if stage.built.target.is_some() { self.durability } else { Durability::Unsynced }
    }

    fn work_on(
        &self,
        worker: Worker,
        &Task { stage, inputs, watch, earlier, .. }: &Task,
        resumable: &Resumable,
        writer: &str,
    ) -> Result<(Vec<Dataset>, Notes)> {
        let name = &stage.name;
        let context = Context {
            worker,
            outputs: stage
                .interface
                .outputs
                .iter()
                .map(|port| Folder::for_output(&self.work.output(name, port.name), writer))
                .collect(),
            key: &resumable.key,
            journal: resumable.journal.clone(),
            earlier_files: earlier.and_then(|manifest| manifest.outputs.first()?.files.as_ref()),
            durability: self.durability,
            watch,
            notes: RefCell::default(),
        };
        let mut outputs = stage.built.op.run(&context, inputs)?;
        outputs.iter_mut().for_each(|output| output.estimated = false);
        context.worker.close()?;
        Ok((outputs, context.notes.take()))
    }
}
