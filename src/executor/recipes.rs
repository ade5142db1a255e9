//! Each stage's recipe, and whether its manifest is of that recipe.

use super::Plan;
use super::agenda::{State, Step, Trust};
use super::files::StageFiles;
use crate::disk;
use crate::error::{Error, Result};
use crate::plan::{Link, Role, Stage, reasons_against};
use crate::stages::{Makings, Op};
use crate::store::WorkDir;
use crate::store::manifest::{Ingredient, Manifest, Recipe};

/// A stage's manifest, or why it has none.
fn find_manifest(work: &WorkDir, stage: &str) -> Result<Result<Manifest, &'static str>> {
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
    let mut steps: Vec<Step> = Vec::new();
    for ((stage, files), old) in plan.stages.iter().zip(files).zip(manifests) {
        let (mut recipe, problem) = files
            .as_ref()
            .map_err(Error::clone)
            .map(|files| recipe(plan, stage, files, &steps))
            .map_or_else(|error| (None, Some(error)), |recipe| (recipe, None));
        if let (Some(recipe), Ok(old), true) = (&mut recipe, &old, trust.other_hosts) {
            recipe.adopt_digests(&old.recipe);
        }
        let (manifest, reason) = match (&mut recipe, old) {
            (None, _) => (
                None,
                problem.as_ref().map_or("an input is not known yet".to_owned(), Error::to_string),
            ),
            (_, Err(why)) => (None, why.to_owned()),
            (Some(recipe), Ok(mut old)) => {
                // An output that came later is empty under the parameters that were possible then.
                old.outputs.resize_with(stage.interface.outputs.len(), Default::default);
                let changes = changes_since(stage, recipe, &old);
                changes.map_or((Some(old), "up to date".to_owned()), |why| (None, why))
            }
        };
        let key = recipe.as_ref().map(Recipe::key).unwrap_or_default();
        let op = &stage.built.op;
        let is_trusted = trust.fresh[steps.len()] || trust.other_hosts;
        let find_loss = |manifest: &Manifest| {
            op.find_loss(&work.journal(&stage.name, &manifest.recipe.without(op.tuning()).key()))
        };
        let loss = manifest.as_ref().filter(|_| !is_trusted).map_or(Ok(None), find_loss)?;
        steps.push(Step {
            loss,
            recipe,
            key,
            problem,
            manifest,
            state: State::Pending,
            reason,
            examined: false,
        });
    }
    Ok(steps)
}

fn recipe(plan: &Plan, stage: &Stage<Op>, files: &StageFiles, earlier: &[Step]) -> Option<Recipe> {
    if stage.links().any(|link| earlier[link.stage].recipe.is_none()) {
        return None;
    }
    let ingredient = |link: &Link| {
        let from = &plan.stages[link.stage];
        let output = from.interface.outputs[link.output].name;
        Ingredient {
            stage: from.local_name.clone(),
            output: output.to_owned(),
            key: output_key(from, &earlier[link.stage], output),
        }
    };
    let ports =
        stage.interface.inputs.iter().zip(&stage.inputs).filter(|(_, links)| !links.is_empty());
    let inputs = ports
        .map(|(port, links)| (port.name.to_owned(), links.iter().map(ingredient).collect()))
        .collect();
    let op = stage.interface.name.to_owned();
    let op_version = stage.interface.version();
    let params = stage.built.params.clone();
    let sources = files.stamps.clone();
    Some(Recipe { op, op_version, params, inputs, sources, corrections: Vec::new() })
}

/// The key by which readers know an output. Each of a pipeline's has its own, so that a change to
/// one leaves the readers of the others alone.
fn output_key(stage: &Stage<Op>, step: &Step, output: &str) -> String {
    let (Role::Front, Some(recipe)) = (stage.role, &step.recipe) else { return step.key.clone() };
    let Makings { ports, params } = stage.built.op.makings(output);
    recipe.only(ports, params).key()
}

/// Why a stored result is not that of `recipe`, if it is not. One that an earlier version of the
/// operator made, and that no revision since may change, keeps its recipe. So its readers keep
/// their keys.
fn changes_since(stage: &Stage<Op>, recipe: &mut Recipe, old: &Manifest) -> Option<String> {
    if old.recipe.op != recipe.op || old.recipe.op_version > recipe.op_version {
        return recipe.changes_since(&old.recipe);
    }
    let reasons = reasons_against(stage.interface.revisions, old);
    if !reasons.is_empty() {
        return Some(format!("an earlier release's result is corrected: {}", reasons.join("; ")));
    }
    let (op_version, corrections) = (old.recipe.op_version, old.recipe.corrections.clone());
    let as_then = Recipe { op_version, corrections, ..recipe.clone() };
    let changes = as_then.changes_since(&old.recipe);
    if changes.is_none() {
        *recipe = as_then;
    }
    changes
}
