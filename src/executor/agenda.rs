//! Which stages must run, and why.
//!
//! Keys flow forwards from the source files. Need flows backwards from the outputs: a finished
//! stage runs again only if something of its that is needed is gone or damaged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Options, Plan, overlap};
use crate::comm::Comm;
use crate::disk::Stamp;
use crate::error::{Error, InFile, Result, bail};
use crate::plan::{Link, Stage, Target};
use crate::stages::{Inputs, Op};
use crate::store::manifest::{Ingredient, Manifest, Recipe};
use crate::store::{WorkDir, is_intact, written};
use crate::table::Dataset;

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// None if the stage's source files, or those of one before it, cannot be listed.
    pub recipe: Option<Recipe>,
    pub key: String,
    /// Why its own source files cannot be listed.
    pub problem: Option<Error>,
    /// Only if it is of this recipe.
    pub manifest: Option<Manifest>,
    pub state: State,
    pub reason: String,
    /// Whether its outputs are needed, and were looked at.
    pub examined: bool,
}

/// What a survey need not read to rely on it.
#[derive(Clone, Copy)]
pub struct Trust<'a> {
    /// Which stages this run has made already.
    pub fresh: &'a [bool],
    /// Published files that were never synced, and which a power cut may therefore have spoilt.
    pub unsynced: bool,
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
    /// For each stage's each output, the stages that read it.
    readers: Vec<Vec<Vec<usize>>>,
    /// Whether a stage's outputs are results in their own right, and never freed.
    kept: Vec<bool>,
    /// Whether `--force` names the stage or one before it.
    pub forced: Vec<bool>,
}

impl Agenda {
    pub fn survey(comm: &Comm, plan: &Plan, options: &Options, trust: Trust) -> Result<Self> {
        let named: Vec<_> =
            options.force.iter().map(|name| plan.position(name)).collect::<Result<_>>()?;
        let until = options.until.as_deref().map(|name| plan.position(name)).transpose()?;
        let steps = comm.on_root(|| compare(plan, &options.work))?;
        let mut agenda = Self::wire(plan, steps, &named, until);
        for (at, step) in agenda.steps.iter_mut().enumerate().filter(|(at, _)| !trust.fresh[*at]) {
            let reason = match agenda.forced[at] {
                true if named.contains(&at) => "forced",
                true => "follows a forced stage",
                false if !plan.stages[at].interface.reusable && step.manifest.is_some() => {
                    "a check runs every time"
                }
                false => continue,
            };
            (step.manifest, step.reason) = (None, reason.to_owned());
        }
        agenda.trace_need(comm, plan, &options.work, until, trust)?;
        Ok(agenda)
    }

    fn wire(plan: &Plan, steps: Vec<Step>, named: &[usize], until: Option<usize>) -> Self {
        let (mut readers, mut forced) = (Vec::<Vec<Vec<usize>>>::new(), Vec::new());
        for (at, stage) in plan.stages.iter().enumerate() {
            readers.push(vec![Vec::new(); stage.interface.outputs.len()]);
            stage.links().for_each(|link| readers[link.stage][link.output].push(at));
            forced.push(named.contains(&at) || stage.links().any(|link| forced[link.stage]));
        }
        let kept = |(at, stage): (usize, &Stage<Op>)| {
            let publishes =
                matches!(stage.built.target, Some(Target::File(_) | Target::Published { .. }));
            stage.keep || publishes || until == Some(at) || readers[at].iter().all(Vec::is_empty)
        };
        let kept = plan.stages.iter().enumerate().map(kept).collect();
        Self { steps, readers, kept, forced }
    }

    /// Settles each stage's state, from the last to the first.
    fn trace_need(
        &mut self,
        comm: &Comm,
        plan: &Plan,
        work: &WorkDir,
        until: Option<usize>,
        trust: Trust,
    ) -> Result<()> {
        let mut in_scope: Vec<_> =
            (0..plan.stages.len()).map(|at| until.is_none_or(|last| last == at)).collect();
        let mut awaited = vec![false; plan.stages.len()];
        let mut doubted = vec![false; plan.stages.len()];
        for (at, stage) in plan.stages.iter().enumerate().rev() {
            let is_pending = |reader: &usize| self.steps[*reader].state == State::Pending;
            let needed =
                |output: &usize| self.kept[at] || self.readers[at][*output].iter().any(is_pending);
            let mut needed = (0..stage.interface.outputs.len()).filter(needed);
            let mut examined = false;
            let (state, reason) = match &self.steps[at].manifest {
                None if !in_scope[at] => (State::Postponed, Some("comes after --until".to_owned())),
                None if awaited[at] || self.kept[at] || needed.next().is_some() => {
                    (State::Pending, None)
                }
                None => (State::Done, Some("nothing needs it".to_owned())),
                Some(_) if !in_scope[at] => (State::Done, None),
                Some(manifest) => {
                    let in_doubt = doubted[at] || !manifest.synced && !trust.unsynced;
                    let mut loss = None;
                    for output in needed {
                        let folder = work.output(&stage.name, stage.interface.outputs[output].name);
                        loss = loss.or(find_loss(
                            comm,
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

    /// What every rank holds to describe the outputs of the stages that have a manifest.
    pub fn catalogue_bytes(&self) -> u64 {
        let manifests = self.steps.iter().flat_map(|step| &step.manifest);
        manifests.flat_map(|manifest| &manifest.outputs).map(Dataset::catalogue_bytes).sum()
    }

    /// Whether no stage will read an output again.
    pub fn is_spent(&self, link: Link, is_done: impl Fn(usize) -> bool) -> bool {
        !self.kept[link.stage]
            && self.readers[link.stage][link.output].iter().all(|&reader| is_done(reader))
    }

    /// The outputs that may be spent once a stage is done: those that it reads, and its own.
    pub fn touched_by(plan: &Plan, at: usize) -> impl Iterator<Item = Link> {
        let stage = &plan.stages[at];
        stage
            .links()
            .chain((0..stage.interface.outputs.len()).map(move |output| Link { stage: at, output }))
    }

    pub fn output(&self, link: Link) -> Option<&Dataset> {
        self.steps[link.stage].manifest.as_ref().map(|manifest| &manifest.outputs[link.output])
    }
}

/// A stage's inputs, if `output` knows them all.
pub fn inputs_of<'a>(
    stage: &Stage<Op>,
    ranks: usize,
    output: impl Fn(Link) -> Option<&'a Dataset>,
) -> Option<Inputs<'a>> {
    let ports = stage.interface.inputs.iter().zip(&stage.inputs);
    let ports = ports.map(|(port, links)| {
        Some((port.name, links.iter().map(|&link| output(link)).collect::<Option<_>>()?))
    });
    Some(Inputs { ports: ports.collect::<Option<_>>()?, ranks })
}

/// Compares every stage's recipe with that in its manifest.
fn compare(plan: &Plan, work: &WorkDir) -> Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    for stage in &plan.stages {
        let (recipe, problem) = recipe(plan, stage, &steps)
            .map_or_else(|error| (None, Some(error)), |recipe| (recipe, None));
        let (manifest, reason) = match (&recipe, Manifest::load(work, &stage.name)?) {
            (None, _) => (
                None,
                problem.as_ref().map_or("an input is not known yet".to_owned(), Error::to_string),
            ),
            (_, None) if work.manifest(&stage.name).exists() => {
                (None, "its manifest is damaged".to_owned())
            }
            (_, None) if work.stage(&stage.name).exists() => (None, "did not finish".to_owned()),
            (_, None) => (None, "has not run".to_owned()),
            (Some(recipe), Some(old)) => recipe
                .changes_since(&old.recipe)
                .map_or((Some(old), "up to date".to_owned()), |why| (None, why)),
        };
        let key = recipe.as_ref().map(Recipe::key).unwrap_or_default();
        steps.push(Step {
            recipe,
            key,
            problem,
            manifest,
            state: State::Pending,
            reason,
            examined: false,
        });
    }
    overlap::check_sources(plan, &steps)?;
    Ok(steps)
}

fn recipe(plan: &Plan, stage: &Stage<Op>, earlier: &[Step]) -> Result<Option<Recipe>> {
    let stamped =
        |path: std::path::PathBuf| Stamp::of(&path).reading(&path).map(|stamp| (path, stamp));
    let sources: BTreeMap<_, _> =
        stage.built.op.sources()?.into_iter().map(stamped).collect::<Result<_>>()?;
    if let Some(path) = sources.keys().find(|path| path.to_str().is_none()) {
        bail!(Input, "{}: the name is not UTF-8", path.display());
    }
    if stage.links().any(|link| earlier[link.stage].recipe.is_none()) {
        return Ok(None);
    }
    let ingredient = |link: &Link| {
        let from = &plan.stages[link.stage];
        Ingredient {
            stage: from.name.clone(),
            output: from.interface.outputs[link.output].name.to_owned(),
            key: earlier[link.stage].key.clone(),
        }
    };
    let ports =
        stage.interface.inputs.iter().zip(&stage.inputs).filter(|(_, links)| !links.is_empty());
    let inputs = ports
        .map(|(port, links)| (port.name.to_owned(), links.iter().map(ingredient).collect()))
        .collect();
    let (op, op_version) = (stage.interface.name.to_owned(), stage.interface.version);
    let (params, corrections) = (stage.built.params.clone(), stage.built.op.corrections()?);
    Ok(Some(Recipe { op, op_version, params, inputs, sources, corrections }))
}

/// What is missing from an output, if anything is. The ranks share the checksums. A `fresh` output
/// needs none, but it may have been freed.
fn find_loss(
    comm: &Comm,
    output: &Dataset,
    folder: &std::path::Path,
    fresh: bool,
    in_doubt: bool,
) -> Result<Option<String>> {
    let mut loss = match &output.files {
        Some(files) if !fresh => written::find_loss(comm, files, in_doubt)?,
        _ => None,
    };
    for shard in output.shards().skip(comm.rank()).step_by(comm.size()) {
        comm.check()?;
        let is_there = || if fresh { shard.path.exists() } else { is_intact(shard) };
        if loss.is_none() && !is_there() {
            let damaged = format!("checkpoint {} is missing or damaged", shard.path.display());
            loss = Some(if folder.exists() {
                damaged
            } else {
                "its checkpoint was freed, and is needed again".to_owned()
            });
        }
    }
    comm.all_reduce(loss, Option::or)
}
