//! Which stages must run, and why.
//!
//! Keys flow forwards from the source files. Need flows backwards from the outputs: a finished
//! stage runs again only if something of its that is needed is gone or damaged.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::files::StageFiles;
use super::inheritance::Inheritance;
use super::{Options, Plan, overlap, recipes};
use crate::comm::Comm;
use crate::disk;
use crate::error::{Error, Result};
use crate::plan::{Behaviour, Link, Role, Stage, Target};
use crate::stages::{Inputs, Op};
use crate::store::manifest::{Manifest, Recipe};
use crate::store::{Fingerprints, Site, WorkDir, first_damaged, written};
use crate::table::{Dataset, files_of};

/// The reason of a stage in that state.
pub const POSTPONED: &str = "comes after --until";

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// None if the stage's source files, or those of one before it, cannot be listed.
    pub recipe: Option<Recipe>,
    pub key: String,
    pub fingerprints: Fingerprints,
    /// Why its own source files cannot be listed.
    pub problem: Option<Error>,
    /// The stored manifest; none if it is missing or stale.
    pub manifest: Option<Manifest>,
    /// A journal from an earlier release that the stage will go on from.
    pub inheritance: Option<Inheritance>,
    pub state: State,
    pub reason: String,
    /// Whether its outputs are needed, and were looked at.
    pub examined: bool,
    /// What is gone of all that it made outside its outputs.
    pub loss: Option<String>,
}

/// What a survey need not read to rely on it.
#[derive(Clone, Copy)]
pub struct Trust<'a> {
    /// Which stages this run has made already.
    pub fresh: &'a [bool],
    /// Published files that were never synced, and which a power cut may therefore have spoilt.
    pub unsynced: bool,
    /// That the hosts which cannot be asked still hold what they did.
    pub other_hosts: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Done,
    Pending,
    /// Beyond `--until`, and not done.
    Postponed,
}

pub struct Agenda {
    pub steps: Vec<Step>,
    /// By stage.
    pub files: Vec<Result<StageFiles>>,
    /// For each stage's each output, the stages that read it.
    readers: Vec<Vec<Vec<usize>>>,
    /// Whether a stage's outputs are results in their own right, and never freed.
    kept: Vec<bool>,
    /// Whether they are never freed, although they are made only if they are needed.
    retained: Vec<bool>,
    /// Whether all their readers stream them.
    pub streamed: Vec<bool>,
    /// Whether its results go before anything runs: it is forced, or its input will be made anew.
    pub discarded: Vec<bool>,
}

impl Agenda {
    pub fn survey(
        comm: &Comm,
        site: &Site,
        plan: &Plan,
        options: &Options,
        trust: Trust,
    ) -> Result<Self> {
        let named = options.force.iter().map(|name| plan.find(name)).collect::<Result<Vec<_>>>()?;
        let named = BTreeSet::from_iter(named.into_iter().flatten());
        let until = options.until.as_deref().map(|name| plan.find(name)).transpose()?;
        let until = until.as_ref();
        disk::forget_all();
        let list = |stage: &Stage<Op>| StageFiles::list(comm, site, &options.work, stage);
        let files = Vec::from_iter(plan.stages.iter().map(list));
        let steps = comm.on_root(|| recipes::compare(plan, &files, &options.work, trust))?;
        overlap::check_sources(comm, plan, &steps)?;
        let follows_forced = followers(plan, |at| named.contains(&at));
        // A command may give another result when it runs again.
        let follows_loss = followers(plan, |at| steps[at].loss.is_some());
        let mut agenda = Self::wire(plan, steps, files, until);
        for (at, step) in agenda.steps.iter_mut().enumerate().filter(|(at, _)| !trust.fresh[*at]) {
            agenda.discarded[at] = named.contains(&at) || follows_forced[at] || follows_loss[at];
            let reason = match agenda.discarded[at] {
                true if named.contains(&at) => "forced",
                true if follows_forced[at] => "follows a forced stage",
                true => "follows tasks that run again",
                false
                    if plan.stages[at].interface.behaviour == Behaviour::Check
                        && step.manifest.is_some() =>
                {
                    "a check runs every time"
                }
                false => continue,
            };
            step.manifest = None;
            step.reason = reason.to_owned();
        }
        agenda.trace_need(comm, site, plan, &options.work, until, trust)?;
        Ok(agenda)
    }

    fn wire(
        plan: &Plan,
        steps: Vec<Step>,
        files: Vec<Result<StageFiles>>,
        until: Option<&BTreeSet<usize>>,
    ) -> Self {
        let mut readers = Vec::<Vec<Vec<usize>>>::new();
        for (at, stage) in plan.stages.iter().enumerate() {
            readers.push(vec![Vec::new(); stage.interface.outputs.len()]);
            stage.links().for_each(|link| readers[link.stage][link.output].push(at));
        }
        let kept = |(at, stage): (usize, &Stage<Op>)| {
            let publishes =
                matches!(stage.built.target, Some(Target::File(_) | Target::Published { .. }));
            let mut readers = readers[at].iter().flatten();
            let is_last = |last: &BTreeSet<_>| {
                last.contains(&at) && !readers.clone().any(|r| last.contains(r))
            };
            stage.keep || publishes || until.is_some_and(is_last) || readers.next().is_none()
        };
        let kept = Vec::from_iter(plan.stages.iter().enumerate().map(kept));
        let retained = plan.stages.iter().map(|stage| stage.role != Role::Plain).collect();
        let streams = |at: usize, reader: usize| {
            let reader = &plan.stages[reader].built.op;
            match plan.stages[at].built.op.gives_features() {
                true => reader.streams_features(),
                false => reader.streams(),
            }
        };
        let streamed = (0..kept.len())
            .map(|at| !kept[at] && readers[at].iter().flatten().all(|&reader| streams(at, reader)))
            .collect();
        let discarded = vec![false; kept.len()];
        Self { steps, files, readers, kept, retained, streamed, discarded }
    }

    /// Settles each stage's state, from the last to the first.
    fn trace_need(
        &mut self,
        comm: &Comm,
        site: &Site,
        plan: &Plan,
        work: &WorkDir,
        until: Option<&BTreeSet<usize>>,
        trust: Trust,
    ) -> Result<()> {
        let mut in_scope: Vec<_> =
            (0..plan.stages.len()).map(|at| until.is_none_or(|last| last.contains(&at))).collect();
        let mut awaited = vec![false; plan.stages.len()];
        let mut doubted = vec![false; plan.stages.len()];
        for (at, stage) in plan.stages.iter().enumerate().rev() {
            let is_pending = |reader: &usize| self.steps[*reader].state == State::Pending;
            let needed =
                |output: &usize| self.kept[at] || self.readers[at][*output].iter().any(is_pending);
            let mut needed = (0..stage.interface.outputs.len()).filter(needed);
            let mut examined = false;
            let (state, reason) = match &self.steps[at].manifest {
                None if !in_scope[at] => (State::Postponed, Some(POSTPONED.to_owned())),
                None if awaited[at] || self.kept[at] || needed.next().is_some() => {
                    (State::Pending, None)
                }
                None => (State::Done, Some("nothing needs it".to_owned())),
                Some(_) if !in_scope[at] || trust.other_hosts => (State::Done, None),
                Some(manifest) => {
                    let in_doubt = doubted[at] || !manifest.synced && !trust.unsynced;
                    let mut loss = self.steps[at].loss.clone();
                    for output in needed {
                        if manifest.outputs[output].must_be_streamed() && !self.streamed[at] {
                            loss = Some("its rows are needed as a checkpoint".to_owned());
                        }
                        let folder = work.output(&stage.name, stage.interface.outputs[output].name);
                        loss = loss.or(find_loss(
                            comm,
                            site,
                            &manifest.outputs[output],
                            &folder,
                            trust.fresh[at],
                            in_doubt,
                        )?);
                        examined = true;
                    }
                    // Publishing again must not take a damaged file back from its writer.
                    stage
                        .links()
                        .for_each(|link| doubted[link.stage] |= in_doubt && loss.is_some());
                    (if loss.is_some() { State::Pending } else { State::Done }, loss)
                }
            };
            stage.predecessors().for_each(|before| in_scope[before] |= in_scope[at]);
            stage.after.iter().for_each(|&before| awaited[before] |= state == State::Pending);
            let step = &mut self.steps[at];
            step.state = state;
            step.examined = examined;
            step.reason = reason.unwrap_or(std::mem::take(&mut step.reason));
        }
        Ok(())
    }

    /// Whether a stage must run, and its files are there to be looked at: those of one that waits for
    /// another may not exist yet.
    pub fn is_foreseeable(&self, plan: &Plan, at: usize) -> bool {
        let is_pending = |at: &usize| self.steps[*at].state == State::Pending;
        let reads_files = self.steps[at].recipe.as_ref().is_none_or(|r| !r.sources.is_empty());
        is_pending(&at) && !(reads_files && plan.stages[at].after.iter().any(is_pending))
    }

    /// Reads the headers that a forecast needs. All ranks call it.
    pub fn open_pending(&self, comm: &Comm, plan: &Plan) {
        for at in (0..self.steps.len()).filter(|&at| self.is_foreseeable(plan, at)) {
            self.open(comm, plan, at);
        }
    }

    pub fn open(&self, comm: &Comm, plan: &Plan, at: usize) {
        self.files[at].iter().for_each(|files| files.open(comm, &plan.stages[at].built.op));
    }

    /// What every rank holds to describe the outputs of the stages that have a manifest.
    pub fn catalogue_bytes(&self) -> u64 {
        let manifests = self.steps.iter().flat_map(|step| &step.manifest);
        // Their shards are written, so the number of ranks no longer matters.
        manifests
            .flat_map(|manifest| &manifest.outputs)
            .map(|output| output.catalogue_bytes(1))
            .sum()
    }

    /// The folders for users into which the stages in that state write.
    pub fn output_folders(&self, plan: &Plan, state: State) -> BTreeSet<PathBuf> {
        let stages = plan.stages.iter().zip(&self.steps).filter(|(_, step)| step.state == state);
        stages.filter_map(|(stage, _)| stage.built.target.as_ref()?.folder().cloned()).collect()
    }

    /// Whether no stage will read an output again.
    pub fn is_spent(&self, link: Link, is_done: impl Fn(usize) -> bool) -> bool {
        !self.kept[link.stage]
            && !self.retained[link.stage]
            && self.readers[link.stage][link.output].iter().all(|&reader| is_done(reader))
    }

    /// The outputs that may be spent once a stage is done: those that it reads, and its own.
    pub fn touched_by(plan: &Plan, at: usize) -> impl Iterator<Item = Link> {
        let stage = &plan.stages[at];
        stage
            .links()
            .chain((0..stage.interface.outputs.len()).map(move |output| Link { stage: at, output }))
    }

    /// Of a stage that has been opened.
    pub fn headers(&self, at: usize) -> Result<&dyn Any> {
        self.steps[at].problem.clone().map_or(Ok(()), Err)?;
        self.files[at].as_ref().map_err(Error::clone)?.headers()
    }

    pub fn output(&self, link: Link) -> Option<&Dataset> {
        self.steps[link.stage].manifest.as_ref().map(|manifest| &manifest.outputs[link.output])
    }
}

/// By stage: whether it reads a `changed` one, directly or not. A command may read the files of
/// any stage before it.
fn followers(plan: &Plan, changed: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut follows: Vec<bool> = Vec::new();
    let mut is_after_rewrite: Vec<bool> = Vec::new();
    for stage in &plan.stages {
        let reruns = |at: usize| changed(at) || follows[at];
        let rewrites = |at: usize| plan.stages[at].writes_files() && reruns(at);
        let after_rewrite = stage.predecessors().any(|at| rewrites(at) || is_after_rewrite[at]);
        let runs_commands = stage.interface.behaviour == Behaviour::Commands;
        let reads_rerun = stage.links().any(|link| reruns(link.stage));
        follows.push(reads_rerun || runs_commands && after_rewrite);
        is_after_rewrite.push(after_rewrite);
    }
    follows
}

/// A stage's inputs, if `output` knows them all. They lack its headers.
pub fn inputs_of<'a>(
    stage: &Stage<Op>,
    ranks: usize,
    output: impl Fn(Link) -> Option<&'a Dataset>,
) -> Option<Inputs<'a>> {
    let ports = stage.interface.inputs.iter().zip(&stage.inputs);
    let ports = ports.map(|(port, links)| {
        Some((port.name, links.iter().map(|&link| output(link)).collect::<Option<_>>()?))
    });
    Some(Inputs { ports: ports.collect::<Option<_>>()?, ranks, headers: &(), is_streamed: false })
}

/// What is missing from an output, if anything is. The ranks share the checksums. A `fresh` output
/// needs none, but it may have been freed.
fn find_loss(
    comm: &Comm,
    site: &Site,
    output: &Dataset,
    folder: &std::path::Path,
    fresh: bool,
    in_doubt: bool,
) -> Result<Option<String>> {
    if let Some(files) = output.files.as_ref().filter(|_| !fresh)
        && let Some(loss) = written::find_loss(comm, site.disks(&files.folder), files, in_doubt)?
    {
        return Ok(Some(loss));
    }
    let lost = if fresh {
        let files = Vec::from_iter(files_of(output.shards()));
        let are_there = comm.in_turn(&files, |file| Ok(disk::find(file)?.is_some()))?;
        are_there.iter().position(|is_there| !is_there).map(|at| files[at])
    } else {
        first_damaged(comm, output.shards())?.map(|shard| &*shard.path)
    };
    let explain = |file: &std::path::Path| {
        comm.once(|| match disk::is_folder(folder)? {
            true => Ok(format!("checkpoint {} is missing or damaged", file.display())),
            false => Ok("its checkpoint was freed, and is needed again".to_owned()),
        })
    };
    lost.map(explain).transpose()
}
