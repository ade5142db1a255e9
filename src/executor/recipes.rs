//! Each stage's recipe, and whether its manifest is of that recipe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Plan;
use super::agenda::{State, Step, Trust};
use super::files::StageFiles;
use super::inheritance::{self, Inheritance};
use crate::disk::{self, Stamp};
use crate::error::Result;
use crate::plan::{Behaviour, Link, Role, Stage, reasons_against};
use crate::stages::{Makings, Op};
use crate::store::manifest::{Ingredient, Manifest, Recipe, key_of};
use crate::store::{Fingerprints, WorkDir};

/// A stage's manifest, or why it has none.
type Stored = Result<Manifest, &'static str>;

fn find_manifest(work: &WorkDir, stage: &str) -> Result<Stored> {
    Ok(match Manifest::load(work, stage)? {
        Some(manifest) => Ok(manifest),
        None if !disk::exists(&work.stage(stage))? => Err("has not run"),
        None if disk::exists(&work.manifest(stage))? => Err("its manifest is damaged"),
        None => Err("did not finish"),
    })
}

/// Compares every stage's recipe with that in its manifest.
pub fn compare(
    plan: &Plan,
    files: &[Result<StageFiles>],
    work: &WorkDir,
    trust: Trust,
) -> Result<Vec<Step>> {
    let names = Vec::from_iter(plan.stages.iter().map(|stage| stage.name.as_str()));
    let manifests = disk::each_in(work.path(), &names, |name| find_manifest(work, name))?;
    let mut comparison = Comparison { plan, work, trust, steps: Vec::new(), pasts: Vec::new() };
    for ((stage, files), stored) in plan.stages.iter().zip(files).zip(manifests) {
        comparison.add(stage, files, stored)?;
    }
    Ok(comparison.steps)
}

/// It goes through the stages in order, so a stage finds its predecessors in both lists.
struct Comparison<'a> {
    plan: &'a Plan,
    work: &'a WorkDir,
    trust: Trust<'a>,
    steps: Vec<Step>,
    pasts: Vec<Past>,
}

/// What the stages after a stage need to know of it, beside its step.
#[derive(Default)]
struct Past {
    /// The recipe of its stored result, if only the release has changed since.
    former: Option<Recipe>,
    /// The rows of each output of the stored result.
    rows: Vec<u64>,
    /// A digest of the keys of the stages before it that write files.
    writers: Option<String>,
    /// Whether one of those will write other files than it did, and not because of a correction.
    is_after_rewrite: bool,
}

impl Comparison<'_> {
    fn add(&mut self, stage: &Stage<Op>, files: &Result<StageFiles>, stored: Stored) -> Result<()> {
        let mut past = self.look_back(stage);
        let mut step = Step::new("an input is not known yet");
        match files {
            Err(problem) => {
                step.reason = problem.to_string();
                step.problem = Some(problem.clone());
            }
            Ok(files) if self.is_known(stage) => {
                step = self.judge(stage, files, stored, &mut past)?;
            }
            Ok(_) => {}
        }
        self.steps.push(step);
        self.pasts.push(past);
        Ok(())
    }

    /// Whether all that a stage's key depends on has a key.
    fn is_known(&self, stage: &Stage<Op>) -> bool {
        let has_key = |at: usize| self.steps[at].recipe.is_some();
        match stage.interface.behaviour {
            Behaviour::Commands => stage.predecessors().all(has_key),
            _ => stage.links().all(|link| has_key(link.stage)),
        }
    }

    fn look_back(&self, stage: &Stage<Op>) -> Past {
        let mut past = Past::default();
        let mut keys = BTreeSet::new();
        for at in stage.predecessors() {
            let before = &self.pasts[at];
            keys.extend(&before.writers);
            past.is_after_rewrite |= before.is_after_rewrite;
            if self.plan.stages[at].writes_files() {
                keys.insert(&self.steps[at].key);
                past.is_after_rewrite |= before.former.is_none();
            }
        }
        if !keys.is_empty() {
            past.writers = Some(key_of(&keys));
        }
        past
    }

    fn judge(
        &self,
        stage: &Stage<Op>,
        files: &StageFiles,
        stored: Stored,
        past: &mut Past,
    ) -> Result<Step> {
        let runs_commands = stage.interface.behaviour == Behaviour::Commands;
        let mut step = Step::new("up to date");
        step.fingerprints = files.fingerprints.clone();
        if runs_commands {
            step.fingerprints.writers = past.writers.clone();
        }
        let mut recipe = self.recipe(stage, files, &step.fingerprints);
        match stored {
            Ok(mut old) => {
                if self.trust.other_hosts {
                    recipe.adopt_digests(&old.recipe);
                }
                // An output that came later is empty under the parameters that were possible then.
                old.outputs.resize_with(stage.interface.outputs.len(), Default::default);
                past.rows = old.outputs.iter().map(|output| output.rows()).collect();
                match self.changes(stage, &recipe, &step.fingerprints, &old, past) {
                    Some(why) => step.reason = why,
                    None => {
                        // The stored recipe stays, so that the stage's readers keep their keys.
                        recipe = old.recipe.clone();
                        step.manifest = Some(old);
                    }
                }
            }
            Err(why) => step.reason = why.to_owned(),
        }
        if runs_commands {
            match step.manifest {
                Some(_) => step.loss = self.find_loss(stage, &recipe)?,
                None => {
                    step.inheritance = self.inherit(stage, &recipe, &step.fingerprints, past)?
                }
            }
        }
        step.key = recipe.key();
        step.recipe = Some(recipe);
        Ok(step)
    }

    fn recipe(&self, stage: &Stage<Op>, files: &StageFiles, fingerprints: &Fingerprints) -> Recipe {
        let inputs = self.inputs(stage, |at| self.steps[at].recipe.as_ref());
        Recipe {
            op: stage.interface.name.to_owned(),
            op_version: stage.interface.version(),
            params: stage.built.params.clone(),
            inputs: inputs.expect("the inputs are known"),
            sources: files.stamps.clone(),
            corrections: Vec::new(),
            fingerprints: fingerprints.digest(),
        }
    }

    /// The inputs of a recipe, if `recipe_of` knows each stage that they come from.
    fn inputs<'r>(
        &self,
        stage: &Stage<Op>,
        recipe_of: impl Fn(usize) -> Option<&'r Recipe>,
    ) -> Option<BTreeMap<String, Vec<Ingredient>>> {
        let ingredient = |link: &Link| {
            let from = &self.plan.stages[link.stage];
            let output = from.interface.outputs[link.output].name;
            let key = output_key(from, recipe_of(link.stage)?, output);
            Some(Ingredient { stage: from.local_name.clone(), output: output.to_owned(), key })
        };
        let mut inputs = BTreeMap::new();
        for (port, links) in stage.interface.inputs.iter().zip(&stage.inputs) {
            if !links.is_empty() {
                let ingredients = links.iter().map(ingredient).collect::<Option<_>>()?;
                inputs.insert(port.name.to_owned(), ingredients);
            }
        }
        Some(inputs)
    }

    /// Why a stored result is not that of `recipe`, if it is not. It notes the former recipe.
    fn changes(
        &self,
        stage: &Stage<Op>,
        recipe: &Recipe,
        fingerprints: &Fingerprints,
        old: &Manifest,
        past: &mut Past,
    ) -> Option<String> {
        if old.recipe.op != recipe.op || old.recipe.op_version > recipe.op_version {
            return recipe.changes_since(&old.recipe);
        }
        let unseen = match &old.fingerprints {
            Some(before) => fingerprints.change_since(before),
            None => change_after(&self.work.manifest(&stage.name), stage, fingerprints, past),
        };
        let as_then = recipe.in_the_release_of(&old.recipe);
        if unseen.is_none()
            && let Some(inputs) = self.inputs(stage, |at| self.pasts[at].former.as_ref())
            && (Recipe { inputs, ..as_then.clone() }).key() == old.recipe.key()
        {
            past.former = Some(old.recipe.clone());
        }
        let reasons = reasons_against(stage.interface.revisions, old);
        if !reasons.is_empty() {
            return Some(format!(
                "an earlier release's result is corrected: {}",
                reasons.join("; ")
            ));
        }
        as_then.changes_since(&old.recipe).or(unseen)
    }

    /// The rows that a stage's stored inputs have.
    fn stored_rows(&self, stage: &Stage<Op>) -> u64 {
        stage.links().filter_map(|link| self.pasts[link.stage].rows.get(link.output)).sum()
    }

    /// What is gone of the files that a finished stage's commands made.
    fn find_loss(&self, stage: &Stage<Op>, recipe: &Recipe) -> Result<Option<String>> {
        if self.trust.fresh[self.steps.len()] || self.trust.other_hosts {
            return Ok(None);
        }
        let key = inheritance::journal_key(self.work, stage, recipe, self.stored_rows(stage))?;
        stage.built.op.find_loss(&self.work.journal(&stage.name, &key))
    }

    /// The journal of the same commands under an earlier release, if there is one.
    fn inherit(
        &self,
        stage: &Stage<Op>,
        recipe: &Recipe,
        fingerprints: &Fingerprints,
        past: &Past,
    ) -> Result<Option<Inheritance>> {
        let find =
            |former| Inheritance::find(self.work, stage, recipe, former, self.stored_rows(stage));
        let has_finished = !past.rows.is_empty();
        if has_finished {
            return past.former.as_ref().map_or(Ok(None), find);
        }
        let Some(inputs) = self.inputs(stage, |at| self.pasts[at].former.as_ref()) else {
            return Ok(None);
        };
        let Some(found) = find(&Recipe { inputs, ..recipe.as_first_released() })? else {
            return Ok(None);
        };
        let change = change_after(&found.journal(self.work, stage), stage, fingerprints, past);
        Ok(change.is_none().then_some(found))
    }
}

/// What has changed since a `record` was written that holds no fingerprints, as far as times tell.
fn change_after(
    record: &Path,
    stage: &Stage<Op>,
    now: &Fingerprints,
    past: &Past,
) -> Option<String> {
    if stage.interface.behaviour == Behaviour::Commands && past.is_after_rewrite {
        return Some("a stage before it writes other files".to_owned());
    }
    let modified = |path: &Path| Some(Stamp::from(&path.metadata().ok()?).modified);
    let written = modified(record)?;
    let edited = now.scripts.keys().find(|script| modified(script) > Some(written))?;
    Some(format!("{} changed", edited.file_name().unwrap_or_default().display()))
}

/// The key by which readers know an output. Each of a pipeline's has its own, so that a change to
/// one leaves the readers of the others alone.
fn output_key(stage: &Stage<Op>, recipe: &Recipe, output: &str) -> String {
    if stage.role != Role::Front {
        return recipe.key();
    }
    let Makings { ports, params } = stage.built.op.makings(output);
    recipe.only(ports, params).key()
}

impl Step {
    fn new(reason: &str) -> Self {
        Self {
            recipe: None,
            key: String::new(),
            fingerprints: Fingerprints::default(),
            problem: None,
            manifest: None,
            inheritance: None,
            state: State::Pending,
            reason: reason.to_owned(),
            examined: false,
            loss: None,
        }
    }
}
