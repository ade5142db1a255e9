//! The dirty check: each stage's recipe, and the stored result that fits it, if one does.
//!
//! Keys flow forwards from the source files. A result is found by its recipe. Names serve only to
//! say why a stage runs again, and which of its earlier results can go.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::files::StageFiles;
use super::foreign;
use super::lookup::Lookup;
use super::options::Plan;
use super::step::{Assumptions, Job, Journal, Step};
use crate::error::Result;
use crate::hooks;
use crate::operator::Op;
use crate::plan::{Behaviour, Stage, Target, reasons_against};
use crate::store::migrate::Begun;
use crate::store::results::{Found, StoredResult};
use crate::store::{
    Ingredient, Ingredients, Manifest, Recipe, ResultFolder, WorkDir, key_of, staged,
};

/// What the dirty check has found.
pub type Findings = (Vec<Step>, Vec<ResultFolder>);

/// Gives a step for each stage, and the folders of results that a macro no longer expands to.
pub fn check(
    plan: &Plan,
    files: &[Result<StageFiles>],
    (work, results): (&WorkDir, Vec<StoredResult>),
    assumed: Assumptions,
) -> Result<Findings> {
    let lookup = Lookup::new(plan, results);
    let unfinished = lookup.all().filter(|(_, result, _)| result.manifest().is_none());
    let unfinished = unfinished.filter_map(|(at, r, _)| Some((r.folder.key()?.to_owned(), at)));
    let mut check = DirtyCheck {
        plan,
        work,
        assumed,
        unfinished: unfinished.collect(),
        lookup,
        keys: HashSet::new(),
        steps: Vec::new(),
        pasts: Vec::new(),
    };
    for (stage, files) in plan.stages.iter().zip(files) {
        check.add(stage, files)?;
    }
    let DirtyCheck { lookup, mut steps, .. } = check;
    let positions =
        HashMap::<_, _>::from_iter(plan.stages.iter().map(|s| s.name.as_str()).zip(0..));
    let mut orphans = Vec::new();
    for (_, result, _) in lookup.all().filter(|(.., is_claimed)| !is_claimed) {
        match positions.get(result.stage()) {
            Some(&at) => steps[at].superseded.push(result.folder.clone()),
            None if plan.is_name_in_macro(result.stage()) => orphans.push(result.folder.clone()),
            None => {}
        }
    }
    Ok((steps, orphans))
}

/// It goes through the stages in order, so a stage finds its predecessors in both lists.
struct DirtyCheck<'a> {
    plan: &'a Plan,
    work: &'a WorkDir,
    assumed: Assumptions<'a>,
    lookup: Lookup,
    /// The results that were begun and have no manifest, by key.
    unfinished: HashMap<String, usize>,
    /// The keys that stages have got so far.
    keys: HashSet<String>,
    steps: Vec<Step>,
    pasts: Vec<Past>,
}

/// What the stages after a stage need to know of it, beside its step.
#[derive(Default)]
struct Past {
    /// Its stored result, if only the release has changed since. A correction may have disowned it.
    former: Option<usize>,
    /// A digest of the keys of the stages before it that write files.
    writers: Option<String>,
    /// Whether one of those will write other files than it did, and not because of a correction.
    is_after_rewrite: bool,
}

impl DirtyCheck<'_> {
    fn add(&mut self, stage: &Stage<Op>, files: &Result<StageFiles>) -> Result<()> {
        let mut past = self.look_back(stage);
        let mut step = Step::pending("an input is not known yet");
        match files {
            Err(problem) => {
                step.reason = problem.to_string();
                step.problem = Some(problem.clone());
            }
            Ok(files) => {
                if let Some(recipe) = self.recipe(stage, files, &past) {
                    step = self.judge(stage, recipe, &mut past)?;
                }
            }
        }
        self.steps.push(step);
        self.pasts.push(past);
        Ok(())
    }

    fn look_back(&self, stage: &Stage<Op>) -> Past {
        let mut past = Past::default();
        let mut keys = BTreeSet::new();
        for at in stage.predecessors() {
            let before = &self.pasts[at];
            keys.extend(&before.writers);
            past.is_after_rewrite |= before.is_after_rewrite;
            if self.plan.stages[at].writes_files() {
                keys.extend(self.steps[at].job.as_ref().map(|job| &job.key));
                past.is_after_rewrite |= before.former.is_none();
            }
        }
        if !keys.is_empty() {
            past.writers = Some(key_of(&keys));
        }
        past
    }

    /// Gives `None` unless all that the recipe depends on has a key.
    fn recipe(&self, stage: &Stage<Op>, files: &StageFiles, past: &Past) -> Option<Recipe> {
        let key_of_stage = |at: usize| self.steps[at].job.as_ref().map(|job| &job.key);
        let mut fingerprints = files.fingerprints.clone();
        if stage.interface.behaviour == Behaviour::Commands {
            if !stage.predecessors().all(|at| key_of_stage(at).is_some()) {
                return None;
            }
            fingerprints.writers = Some(past.writers.clone().unwrap_or_default());
        }
        Some(Recipe {
            op: stage.interface.name.to_owned(),
            op_version: stage.interface.version(),
            params: stage.built.params.clone(),
            inputs: self.ingredients(stage, key_of_stage)?,
            sources: files.stamps.clone(),
            fingerprints,
            hooks: hooks::in_keys(),
            twin: 0,
        })
    }

    /// The inputs of a recipe, if `key_of` knows each stage that they come from.
    fn ingredients<'k>(
        &self,
        stage: &Stage<Op>,
        key_of: impl Fn(usize) -> Option<&'k String>,
    ) -> Option<Ingredients> {
        let mut inputs = BTreeMap::<_, Vec<_>>::new();
        for (port, links) in stage.interface.inputs.iter().zip(&stage.inputs) {
            for link in links {
                let output = self.plan.stages[link.stage].interface.outputs[link.output].name;
                let ingredient =
                    Ingredient { key: key_of(link.stage)?.clone(), output: output.into() };
                inputs.entry(port.name.to_owned()).or_default().push(ingredient);
            }
        }
        Some(inputs)
    }

    /// The recipe with the keys that its inputs had before any correction.
    fn former_recipe(&self, stage: &Stage<Op>, recipe: &Recipe) -> Option<Recipe> {
        let key_of = |at: usize| Some(&self.lookup.manifest(self.pasts[at].former?).key);
        Some(Recipe { inputs: self.ingredients(stage, key_of)?, ..recipe.clone() })
    }

    fn judge(&mut self, stage: &Stage<Op>, recipe: Recipe, past: &mut Past) -> Result<Step> {
        let former_recipe = self.former_recipe(stage, &recipe);
        let fitting = self.fitting(stage, &recipe, past);
        let found = fitting.into_iter().find(|&at| self.corrections(stage, at).is_empty());
        past.former =
            found.or_else(|| self.fitting(stage, former_recipe.as_ref()?, past).first().copied());
        let (mut step, mut job) = match found {
            Some(at) => self.reuse(stage, recipe, at),
            None => self.start(stage, recipe, past, former_recipe.as_ref())?,
        };
        self.keys.insert(job.key.clone());
        step.has_foreign_file = foreign::has_foreign_file(self.plan, stage, &self.lookup)?;
        if let Some(commands) = stage.built.op.commands() {
            let journal = self.find_journal(stage, &job, former_recipe.as_ref(), past)?;
            let is_trusted =
                self.assumed.fresh[self.steps.len()] || self.assumed.other_hosts_are_whole;
            if let Some(tasks) = &journal.manifest.tasks
                && step.manifest.is_some()
                && !is_trusted
            {
                step.loss = commands.find_loss(&tasks.folder)?;
            }
            job.journal = Some(Box::new(journal));
        }
        step.job = Some(job);
        Ok(step)
    }

    /// The stored results of a recipe, under this release or an earlier one.
    fn fitting(&self, stage: &Stage<Op>, recipe: &Recipe, past: &Past) -> Vec<usize> {
        let mut found = self.lookup.doing(recipe, &stage.name);
        // A stage's later commands may have replaced the files of those under its former name.
        let mut own = self.lookup.of_stage(&stage.name).filter_map(|(_, result)| result.manifest());
        if stage.interface.behaviour == Behaviour::Commands && own.any(|own| own.tasks.is_some()) {
            found.retain(|&at| self.lookup.get(at).stage() == stage.name);
        }
        found.retain(|&at| {
            let stored = &self.lookup.manifest(at).recipe;
            let mut today = recipe.clone();
            if self.assumed.other_hosts_are_whole {
                today.adopt_digests(stored);
            }
            stored.op_version <= recipe.op_version
                && today.has_files_of(stored)
                && self.unseen_change(at, recipe, past).is_none()
        });
        found
    }

    fn unseen_change(&self, at: usize, recipe: &Recipe, past: &Past) -> Option<String> {
        let Found::Migrated(old) = &self.lookup.get(at).state else { return None };
        old.unseen_change(&recipe.fingerprints, past.is_after_rewrite)
    }

    /// What has been corrected since a result was made that may change it.
    fn corrections(&self, stage: &Stage<Op>, at: usize) -> Vec<&'static str> {
        let stored = self.lookup.manifest(at);
        let mut reasons = Vec::new();
        if let Found::Migrated(old) = &self.lookup.get(at).state {
            reasons.extend(old.correction);
        }
        if stored.recipe.op == stage.interface.name {
            reasons.extend(reasons_against(stage.interface.revisions, stored));
        }
        reasons
    }

    fn reuse(&mut self, stage: &Stage<Op>, recipe: Recipe, at: usize) -> (Step, Job) {
        self.lookup.claim(at);
        let mut manifest = self.lookup.manifest(at).clone();
        let result = self.lookup.get(at);
        let mut step = Step::pending("up to date");
        step.needs_saving = manifest.stage != stage.name;
        manifest.stage.clone_from(&stage.name);
        if let Found::Migrated(_) = result.state {
            step.needs_saving = true;
            manifest.recipe.fingerprints.clone_from(&recipe.fingerprints);
        }
        // An output that came later is empty under the parameters that were possible then.
        manifest.outputs.resize_with(stage.interface.outputs.len(), Default::default);
        let (key, folder) = (manifest.key.clone(), result.folder.clone());
        // It may have to run again for an output that was freed.
        if stage.interface.behaviour == Behaviour::Remembering {
            step.previous = Some(manifest.clone());
        }
        step.manifest = Some(manifest);
        (step, Job { key, recipe, folder, is_begun: true, journal: None })
    }

    /// For a stage that has no result. It goes on from what an earlier run has begun.
    fn start(
        &mut self,
        stage: &Stage<Op>,
        mut recipe: Recipe,
        past: &Past,
        former_recipe: Option<&Recipe>,
    ) -> Result<(Step, Job)> {
        while self.keys.contains(&recipe.key()) || self.lookup.has_key(&recipe.key()) {
            recipe.twin += 1;
        }
        let key = self.key_of_waiting_files(stage, &recipe, former_recipe)?.unwrap_or(recipe.key());
        let begun = self.unfinished.get(&key).copied();
        let mut step = Step::pending(&self.explain(stage, &recipe, past, begun));
        if stage.interface.reused_output().is_some() {
            step.previous = self.previous(stage, &recipe).cloned();
        }
        let mut folder = self.work.result_folder(&stage.name, &key);
        if let Some(at) = begun {
            self.lookup.claim(at);
            folder.clone_from(&self.lookup.get(at).folder);
        }
        Ok((step, Job { key, recipe, folder, is_begun: begun.is_some(), journal: None }))
    }

    /// The key under which an earlier release began the stage's files, if they still wait.
    fn key_of_waiting_files(
        &self,
        stage: &Stage<Op>,
        recipe: &Recipe,
        former_recipe: Option<&Recipe>,
    ) -> Result<Option<String>> {
        let Some(Target::Staged { folder, .. }) = &stage.built.target else { return Ok(None) };
        let was_begun = self.lookup.of_stage(&stage.name).any(|(_, r)| r.manifest().is_none());
        let has_same_inputs = former_recipe.is_some_and(|former| former.inputs == recipe.inputs);
        if !was_begun || !has_same_inputs || recipe.op_version > 1 {
            return Ok(None);
        }
        let stage_of = |port: &str, at| self.plan.name_of_input(stage, port, at);
        let key = Begun { stage: &stage.name, recipe, stage_of: &stage_of }.key();
        Ok(crate::disk::exists(&staged::staging(folder, &stage.name, &key))?.then_some(key))
    }

    /// The result that a stage of this name had last.
    fn last_result(&self, stage: &Stage<Op>) -> Option<usize> {
        let is_result =
            |result: &StoredResult| result.manifest().is_some_and(|m| m.tasks.is_none());
        self.lookup.of_stage(&stage.name).find(|(_, result)| is_result(result)).map(|(at, _)| at)
    }

    /// The last result of a stage that builds on it, if this release made it.
    fn previous(&self, stage: &Stage<Op>, recipe: &Recipe) -> Option<&Manifest> {
        let last = self.lookup.manifest(self.last_result(stage)?);
        (last.recipe.op == recipe.op && last.recipe.op_version == recipe.op_version).then_some(last)
    }

    /// Says why a stage has no result.
    fn explain(
        &self,
        stage: &Stage<Op>,
        recipe: &Recipe,
        past: &Past,
        begun: Option<usize>,
    ) -> String {
        let last = past.former.or(self.last_result(stage));
        let by_name = self.lookup.of_stage(&stage.name).next().map(|(at, _)| at);
        let (Some(last), None) = (last, begun) else {
            return match begun.or(by_name).map(|at| &self.lookup.get(at).state) {
                None => "has not run",
                Some(Found::Damaged) => "its manifest is damaged",
                Some(_) => "did not finish",
            }
            .to_owned();
        };
        let corrections = self.corrections(stage, last);
        if !corrections.is_empty() {
            return format!("an earlier release's result is corrected: {}", corrections.join("; "));
        }
        let stored = &self.lookup.manifest(last).recipe;
        if stored.work_key() == recipe.work_key() && recipe.has_files_of(stored) {
            return self.unseen_change(last, recipe, past).unwrap_or("has not run".to_owned());
        }
        let stage_of = |port: &str, at| self.plan.name_of_input(stage, port, at);
        recipe.changes_since(stored, stage_of)
    }

    /// The journal of the same commands, also under other tuning or from before a correction.
    fn find_journal(
        &mut self,
        stage: &Stage<Op>,
        job: &Job,
        former_recipe: Option<&Recipe>,
        past: &Past,
    ) -> Result<Journal> {
        let tuning = stage.built.op.commands().map_or(&[][..], |commands| commands.tuning());
        let of_journal = |recipe: &Recipe| Recipe {
            op: format!("journal of {}", recipe.op),
            ..recipe.without(tuning)
        };
        let mut recipe = of_journal(&job.recipe);
        let mut found = self.fitting(stage, &recipe, past).first().copied();
        if let Some(former) = former_recipe.filter(|_| found.is_none()) {
            found = self.fitting(stage, &of_journal(former), past).first().copied();
        }
        let is_corrected = past.former.is_some_and(|at| !self.corrections(stage, at).is_empty());
        if let (Some(at), false) = (found, is_corrected) {
            self.lookup.claim(at);
            let stored = self.lookup.manifest(at);
            let needs_saving = stored.stage != stage.name || stored.recipe.inputs != recipe.inputs;
            let manifest = Manifest { stage: stage.name.clone(), recipe, ..stored.clone() };
            self.keys.insert(manifest.key.clone());
            return Ok(Journal {
                folder: self.lookup.get(at).folder.clone(),
                manifest,
                needs_saving,
            });
        }
        while self.lookup.has_key(&recipe.key()) || !self.keys.insert(recipe.key()) {
            recipe.twin += 1;
        }
        let mut manifest = Manifest::new(recipe.key(), &stage.name, recipe);
        let mut folder = self.work.result_folder(&stage.name, &manifest.key);
        if let Some(&at) = self.unfinished.get(&manifest.key) {
            self.lookup.claim(at);
            folder.clone_from(&self.lookup.get(at).folder);
        }
        if let (Some(recipe), false) = (former_recipe, is_corrected) {
            let finished = past.former.and_then(|at| match &self.lookup.get(at).state {
                Found::Migrated(old) => Some(&**old),
                _ => None,
            });
            let stage_of = |port: &str, at| self.plan.name_of_input(stage, port, at);
            let begun = Begun { stage: &stage.name, recipe, stage_of: &stage_of };
            let then = (self.former_rows(stage), past.is_after_rewrite);
            manifest.tasks = begun.journal(self.work, finished, tuning, then)?;
        }
        Ok(Journal { folder, needs_saving: manifest.tasks.is_some(), manifest })
    }

    /// The rows that a stage's inputs had before any correction.
    fn former_rows(&self, stage: &Stage<Op>) -> u64 {
        let mut rows = 0;
        for link in stage.links() {
            let former = self.pasts[link.stage].former.map(|at| self.lookup.manifest(at));
            rows +=
                former.and_then(|m| m.outputs.get(link.output)).map_or(0, |output| output.rows());
        }
        rows
    }
}
