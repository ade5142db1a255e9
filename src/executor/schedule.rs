//! Which stages must run, and why.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::files::StageFiles;
use super::need::Need;
use super::options::{Options, Plan};
use super::step::{Assumptions, State, Step};
use super::wiring::{Wiring, followers};
use super::{conflicts, dirty};
use crate::comm::Comm;
use crate::dataset::Dataset;
use crate::disk;
use crate::error::{Error, Result};
use crate::operator::Inputs;
use crate::plan::{Behaviour, Link};
use crate::store::{ResultFolder, Site, results};

/// The state of every stage of a plan. All ranks hold the same one.
pub struct Schedule {
    pub steps: Vec<Step>,
    /// By stage: the files that it reads.
    pub files: Vec<Result<StageFiles>>,
    pub wiring: Wiring,
    /// By stage: whether its result goes before anything runs, because it is forced or its input
    /// will be made anew.
    pub discarded: Vec<bool>,
    /// The results of stages that a macro no longer expands to.
    pub orphans: Vec<ResultFolder>,
}

impl Schedule {
    /// Lists the source files, makes the dirty check, and verifies what is needed of earlier runs.
    /// It changes nothing. All ranks call it.
    pub fn make(
        comm: &Comm,
        site: &Site,
        plan: &Plan,
        options: &Options,
        assumed: Assumptions,
    ) -> Result<Self> {
        let mut forced = BTreeSet::new();
        for name in &options.force {
            forced.extend(plan.find(name)?);
        }
        let until = options.until.as_deref().map(|name| plan.ends_until(name)).transpose()?;
        let until = until.as_ref();
        let work = &options.work;
        disk::forget_all();
        let files = StageFiles::of_each(comm, site, work, &plan.stages);
        let folders = results::list(comm, site.disks(work.path()), work)?;
        let (mut steps, orphans) = comm.on_root(|| {
            dirty::check(plan, &files, (work, results::load(work, folders)?), assumed)
        })?;
        conflicts::check_sources(comm, plan, &steps)?;
        let discarded = force(plan, &mut steps, &forced, assumed.fresh);
        let wiring = Wiring::of(plan, until);
        Need { comm, site, plan, wiring: &wiring, until, assumed }.trace(&mut steps)?;
        Ok(Self { steps, files, wiring, discarded, orphans })
    }

    /// Whether a stage must run, and its files are there to be looked at. Those of one that waits for
    /// another may not exist yet.
    pub fn is_foreseeable(&self, plan: &Plan, at: usize) -> bool {
        let is_pending = |at: &usize| self.steps[*at].state == State::Pending;
        let waits = self.steps[at].has_sources() && plan.stages[at].after.iter().any(is_pending);
        is_pending(&at) && !waits
    }

    /// Reads the headers that a forecast needs. All ranks call it.
    pub fn open_pending(&self, comm: &Comm, plan: &Plan) {
        /// With no more requests than this in all, each rank asks for every header at once. That spares a
        /// wait for each table.
        const FEW_REQUESTS: usize = 128;
        let pending =
            Vec::from_iter((0..self.steps.len()).filter(|&at| self.is_foreseeable(plan, at)));
        let files = pending.iter().flat_map(|&at| &self.files[at]).flat_map(|of| of.stamps.keys());
        if files.clone().count() * comm.size() <= FEW_REQUESTS {
            files.for_each(|path| disk::expect_header(path));
        }
        for at in pending {
            self.open(comm, plan, at);
        }
    }

    pub fn open(&self, comm: &Comm, plan: &Plan, at: usize) {
        if let Ok(files) = &self.files[at] {
            files.open(comm, &plan.stages[at].built.op);
        }
    }

    /// The headers of a stage that has been opened.
    pub fn headers(&self, at: usize) -> Result<&dyn Any> {
        if let Some(problem) = &self.steps[at].problem {
            return Err(problem.clone());
        }
        self.files[at].as_ref().map_err(Error::clone)?.headers()
    }

    /// What every rank holds to describe the outputs of the stages that have a manifest.
    pub fn catalogue_bytes(&self) -> u64 {
        let manifests =
            self.steps.iter().flat_map(|step| step.manifest.iter().chain(&step.previous));
        manifests.map(|manifest| manifest.catalogue_bytes()).sum()
    }

    /// The folders for users into which the stages in that state write.
    pub fn output_folders(&self, plan: &Plan, state: State) -> BTreeSet<PathBuf> {
        let stages = plan.stages.iter().zip(&self.steps).filter(|(_, step)| step.state == state);
        stages.filter_map(|(stage, _)| stage.built.target.as_ref()?.folder().cloned()).collect()
    }

    /// Whether every stage that reads an output is done with it.
    pub fn is_spent(&self, link: Link) -> bool {
        self.wiring.is_spent(link, |reader| self.steps[reader].state == State::Done)
    }

    pub fn output(&self, link: Link) -> Option<&Dataset> {
        self.steps[link.stage].manifest.as_ref().map(|manifest| &manifest.outputs[link.output])
    }

    /// The finished inputs of the stage that will run after stage `at`.
    pub fn inputs_after(&self, plan: &Plan, at: usize) -> Vec<&Dataset> {
        let is_in = |state: State, at: usize| self.steps[at].state == state;
        let next = (at + 1..self.steps.len()).find(|&next| is_in(State::Pending, next));
        let links = next.into_iter().flat_map(|next| plan.stages[next].links());
        links
            .filter(|link| is_in(State::Done, link.stage))
            .filter_map(|link| self.output(link))
            .collect()
    }

    /// The inputs of stage `at`, if `output` knows them all. They lack its headers.
    pub fn inputs<'a>(
        &self,
        plan: &Plan,
        at: usize,
        ranks: usize,
        output: impl Fn(Link) -> Option<&'a Dataset>,
    ) -> Option<Inputs<'a>> {
        let stage = &plan.stages[at];
        let mut ports = Vec::new();
        for (port, links) in stage.interface.inputs.iter().zip(&stage.inputs) {
            ports.push((port.name, links.iter().map(|&link| output(link)).collect::<Option<_>>()?));
        }
        Some(Inputs { ports, ranks, headers: &(), access: self.wiring.access[at] })
    }
}

/// Takes the results from the stages that must run although nothing has changed. Returns, by
/// stage, whether what it has stored must go.
fn force(plan: &Plan, steps: &mut [Step], forced: &BTreeSet<usize>, fresh: &[bool]) -> Vec<bool> {
    let follows_forced = followers(plan, |at| forced.contains(&at));
    // A command may give another result when it runs again.
    let follows_loss = followers(plan, |at| steps[at].loss.is_some());
    let mut discarded = vec![false; steps.len()];
    for (at, step) in steps.iter_mut().enumerate() {
        let is_check = plan.stages[at].interface.behaviour == Behaviour::Check;
        let reason = if fresh[at] {
            continue;
        } else if forced.contains(&at) {
            "forced"
        } else if follows_forced[at] {
            "follows a forced stage"
        } else if follows_loss[at] {
            "follows tasks that run again"
        } else if is_check && step.manifest.is_some() {
            "a check runs every time"
        } else {
            continue;
        };
        discarded[at] = true;
        step.manifest = None;
        step.previous = None;
        step.needs_saving = false;
        step.reason = reason.to_owned();
        if let Some(journal) = step.job.as_mut().and_then(|job| job.journal.as_mut()) {
            journal.manifest.tasks = None;
            journal.needs_saving = false;
        }
    }
    discarded
}
