//! Finding stored results by what went into them.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::options::Plan;
use crate::plan::Meaning;
use crate::store::results::StoredResult;
use crate::store::{Manifest, Recipe, digest_of};

/// The results of a work directory. Each goes to at most one stage, which claims it.
pub struct Lookup {
    results: Vec<StoredResult>,
    is_claimed: Vec<bool>,
    by_work: HashMap<String, Vec<usize>>,
    by_stage: HashMap<String, Vec<usize>>,
    /// The keys of the finished results.
    keys: HashSet<String>,
    /// By the name of each stage of the plan: a digest of its work, which its twins share.
    works: HashMap<String, u64>,
}

impl Lookup {
    pub fn new(plan: &Plan, mut results: Vec<StoredResult>) -> Self {
        let mut by_work = HashMap::<_, Vec<_>>::new();
        let mut by_stage = HashMap::<_, Vec<_>>::new();
        for (at, result) in results.iter_mut().enumerate() {
            if let Some(manifest) = result.manifest_mut() {
                add_new_params(plan, &mut manifest.recipe);
                by_work.entry(manifest.recipe.work_key()).or_default().push(at);
            }
            by_stage.entry(result.stage().to_owned()).or_default().push(at);
        }
        let keys =
            results.iter().filter_map(|result| Some(result.manifest()?.key.clone())).collect();
        let is_claimed = vec![false; results.len()];
        Self { results, is_claimed, by_work, by_stage, keys, works: works_of(plan) }
    }

    /// Whether a finished result has this key.
    pub fn has_key(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    pub fn get(&self, at: usize) -> &StoredResult {
        &self.results[at]
    }

    /// The manifest of a result that `doing` has found.
    pub fn manifest(&self, at: usize) -> &Manifest {
        self.results[at].manifest().expect("only finished results have a recipe")
    }

    pub fn claim(&mut self, at: usize) {
        self.is_claimed[at] = true;
    }

    /// The unclaimed results of the same work as `recipe`, on whatever files. Those that `stage` had
    /// last come first. Those of its twins stay theirs.
    pub fn doing(&self, recipe: &Recipe, stage: &str) -> Vec<usize> {
        let mut found = self.by_work.get(&recipe.work_key()).cloned().unwrap_or_default();
        found.retain(|&at| {
            let owner = self.results[at].stage();
            let is_twins = owner != stage && self.works.get(owner) == self.works.get(stage);
            !self.is_claimed[at] && !is_twins
        });
        found.sort_by_key(|&at| self.results[at].stage() != stage);
        found
    }

    /// The results that a stage of this name had last, claimed or not.
    pub fn of_stage(&self, stage: &str) -> impl Iterator<Item = (usize, &StoredResult)> {
        self.by_stage.get(stage).into_iter().flatten().map(|&at| (at, &self.results[at]))
    }

    /// All results, each with its position and whether it is claimed.
    pub fn all(&self) -> impl Iterator<Item = (usize, &StoredResult, bool)> {
        self.results.iter().enumerate().map(|(at, result)| (at, result, self.is_claimed[at]))
    }
}

/// Two stages are twins if they have the same operator and parameters, and so do their inputs.
fn works_of(plan: &Plan) -> HashMap<String, u64> {
    let mut works: Vec<u64> = Vec::new();
    for stage in &plan.stages {
        let inputs = Vec::from_iter(stage.links().map(|link| (works[link.stage], link.output)));
        works.push(digest_of(&(stage.interface.name, &stage.built.params, inputs)));
    }
    plan.stages.iter().map(|stage| stage.name.clone()).zip(works).collect()
}

/// Passes stored parameters through today's operator, which gives the defaults of those that have
/// been added since. So a new parameter leaves the results of earlier releases valid.
fn add_new_params(plan: &Plan, stored: &mut Recipe) {
    let signature = plan.operators.iter().find(|known| known.interface.name == stored.op);
    let params = Value::Object(stored.params.clone().into_iter().collect());
    let Some(Ok(Meaning::Stage(today))) = signature.map(|known| (known.build)(&params)) else {
        return;
    };
    for (name, today) in today.params {
        let old = stored.params.remove(&name);
        stored.params.insert(name, with_new_keys(old, today));
    }
}

/// Adds what `old` lacks, at any depth, and changes none of its values.
fn with_new_keys(old: Option<Value>, today: Value) -> Value {
    match (old, today) {
        (None, today) => today,
        (Some(Value::Object(mut old)), Value::Object(today)) => {
            let mut merged = serde_json::Map::new();
            for (key, today) in today {
                let value = with_new_keys(old.shift_remove(&key), today);
                merged.insert(key, value);
            }
            merged.extend(old);
            Value::Object(merged)
        }
        (Some(Value::Array(old)), Value::Array(today)) if old.len() == today.len() => {
            old.into_iter().zip(today).map(|(old, today)| with_new_keys(Some(old), today)).collect()
        }
        (Some(old), _) => old,
    }
}
