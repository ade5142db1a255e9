//! Running one stage, and committing it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Instant;

use super::files::check_listing;
use super::forecast::Needs;
use super::memory;
use super::monitor::Monitor;
use super::summary::check_memory;
use crate::budget::Budget;
use crate::comm::Comm;
use crate::dataflow::Worker;
use crate::disk::{self, Durability};
use crate::error::Result;
use crate::meter::Spent;
use crate::plan::Stage;
use crate::stages::{Context, Inputs, Op};
use crate::store::manifest::{Manifest, Notes, Recipe, Usage};
use crate::store::watch::Watch;
use crate::store::{Folder, WorkDir, publish};
use crate::table::Dataset;

pub struct Runner<'a> {
    pub comm: &'a Comm,
    pub work: &'a WorkDir,
    pub memory: u64,
    pub durability: Durability,
    pub monitor: &'a Monitor,
}

/// What a run of a stage can go on from.
pub struct Resumable {
    key: String,
    journal: PathBuf,
}

/// Removes what a stage has left behind, except what is `kept`.
pub fn discard(work: &WorkDir, stage: &Stage<Op>, kept: Option<&Resumable>) -> Result<()> {
    disk::remove(&work.manifest(&stage.name))?;
    let mut leftovers = disk::entries(&work.stage(&stage.name));
    leftovers.retain(|path| kept.is_none_or(|kept| *path != kept.journal));
    if let Some(folder) = stage.built.target.as_ref().and_then(|target| target.folder()) {
        let current = kept.map(|kept| publish::staging(folder, &stage.name, &kept.key));
        let stagings = publish::stagings(folder).into_iter();
        leftovers.extend(
            stagings
                .filter(|(name, path)| *name == stage.name && Some(path) != current.as_ref())
                .map(|(_, path)| path),
        );
    }
    leftovers.iter().try_for_each(|path| disk::remove(path))
}

impl Runner<'_> {
    /// The barriers of a stage are the broadcast that starts it and the gather that ends it. No
    /// rank goes on before the manifest is in place. Rank 0 works out what it `needs`.
    pub fn run(
        &self,
        stage: &Stage<Op>,
        recipe: &Recipe,
        inputs: &Inputs,
        watch: &Watch,
        catalogue: u64,
        needs: impl FnOnce() -> Result<Needs>,
    ) -> Result<Manifest> {
        let comm = self.comm;
        let spent_before = Spent::so_far();
        let journal_key = recipe.without(stage.built.op.tuning()).key();
        let resumable =
            Resumable { key: recipe.key(), journal: self.work.journal(&stage.name, &journal_key) };
        if watch.has_files {
            watch.check(comm)?;
        }
        let memory = comm.on_root(|| {
            let needs = needs()?;
            let overhead = memory::overhead(catalogue + needs.catalogue);
            check_memory(self.memory, needs.to_work.saturating_add(overhead), comm.size())?;
            discard(self.work, stage, Some(&resumable))?;
            disk::create_subfolder(&self.work.stage(&stage.name), self.durability_of(stage))?;
            Ok(self.memory - overhead)
        })?;

        let start = Instant::now();
        let _ = (comm.take_timings(), self.monitor.take_peak());
        let scratch = Folder::for_scratch(&self.work.scratch(&stage.name), comm.rank());
        let work_on = |comm: &Comm| {
            let worker = Worker::new(comm, Budget::new(memory), scratch.clone(), &stage.name);
            self.work_on(worker, stage, &resumable, inputs, watch)
        };
        let (outputs, notes) = match stage.interface.collective {
            true => work_on(comm)?,
            false => comm.on_root(|| work_on(&comm.alone()))?,
        };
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

        let manifest = Manifest {
            recipe: recipe.clone(),
            outputs,
            notes,
            usage: comm.gather(0, usage)?.unwrap_or_default(),
            synced: self.durability == Durability::Synced,
        };
        comm.on_root(|| {
            disk::remove(&self.work.scratch(&stage.name))?;
            manifest.save(self.work, &stage.name, self.durability_of(stage))
        })?;
        Ok(manifest)
    }

    /// A manifest is synced where the files that it speaks of are.
    fn durability_of(&self, stage: &Stage<Op>) -> Durability {
        if stage.built.target.is_some() { self.durability } else { Durability::Unsynced }
    }

    fn work_on(
        &self,
        worker: Worker,
        stage: &Stage<Op>,
        resumable: &Resumable,
        inputs: &Inputs,
        watch: &Watch,
    ) -> Result<(Vec<Dataset>, Notes)> {
        let name = &stage.name;
        let comm = worker.comm;
        let context = Context {
            worker,
            outputs: stage
                .interface
                .outputs
                .iter()
                .map(|port| Folder::for_output(&self.work.output(name, port.name), comm.rank()))
                .collect(),
            key: &resumable.key,
            journal: resumable.journal.clone(),
            durability: self.durability,
            watch,
            notes: RefCell::default(),
        };
        let mut outputs = stage.built.op.run(&context, inputs)?;
        outputs.iter_mut().for_each(|output| output.estimated = false);
        Ok((outputs, context.notes.take()))
    }
}
