//! Everything that a stage's outputs depend on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fingerprint::Fingerprints;
use super::keys::key_of;
use crate::disk::Stamp;

/// The outputs of other stages that a stage reads, by port.
pub type Ingredients = BTreeMap<String, Vec<Ingredient>>;

/// What goes into a result. It holds no stage's name, so a result is found whatever its stage is
/// called. The decision to run again and the reason that is shown both come from here.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub op: String,
    pub op_version: u32,
    pub params: BTreeMap<String, Value>,
    pub inputs: Ingredients,
    pub sources: BTreeMap<PathBuf, Stamp>,
    pub fingerprints: Fingerprints,
    /// The test hooks that change results, if any are set.
    pub hooks: Option<String>,
    /// How many earlier stages of its plan do the same work. Commands may give each another result.
    pub twin: usize,
}

/// An output of another result.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ingredient {
    pub key: String,
    pub output: String,
}

impl Recipe {
    /// The key of a result that is made by this recipe now.
    pub fn key(&self) -> String {
        key_of(self)
    }

    /// The key by which stored results are looked up. It leaves out what need not be equal.
    pub fn work_key(&self) -> String {
        key_of(&(&self.op, &self.params, &self.inputs, &self.hooks))
    }

    /// Whether a stored recipe with the same work key read the files that this one would.
    pub fn has_files_of(&self, stored: &Self) -> bool {
        self.sources == stored.sources
            && self.fingerprints.change_since(&stored.fingerprints).is_none()
    }

    pub fn without(&self, params: &[&str]) -> Self {
        let mut recipe = self.clone();
        recipe.params.retain(|name, _| !params.contains(&name.as_str()));
        recipe
    }

    /// Whether any of its source files has an ending other than these.
    pub fn reads_more_than(&self, endings: &[&str]) -> bool {
        let has_one = |path: &PathBuf| {
            path.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
        };
        !self.sources.keys().all(has_one)
    }

    /// Whether its parameters hold this text anywhere, as a key or in a value.
    pub fn mentions(&self, text: &str) -> bool {
        serde_json::to_string(&self.params).is_ok_and(|params| params.contains(text))
    }

    /// Takes the word of `old` for the files that it knows by their contents.
    pub fn adopt_digests(&mut self, old: &Self) {
        for (path, stamp) in &mut self.sources {
            *stamp =
                old.sources.get(path).copied().filter(|old| old.admits(*stamp)).unwrap_or(*stamp);
        }
    }

    /// What has changed since `old`, in words. `stage_of` names the stage that an input comes from,
    /// by its port and its position there.
    pub fn changes_since(&self, old: &Self, stage_of: impl Fn(&str, usize) -> String) -> String {
        const LISTED: usize = 3;
        if self.op != old.op || self.op_version < old.op_version {
            return format!(
                "op: {} v{} -> {} v{}",
                old.op, old.op_version, self.op, self.op_version
            );
        }
        let show = |value: Option<&Value>| match value {
            None | Some(Value::Null) => "unset".to_owned(),
            Some(Value::String(text)) => text.clone(),
            Some(other) if other.to_string().len() > 200 => "(a long list)".to_owned(),
            Some(other) => other.to_string(),
        };
        // A command may hold a token.
        let is_private = |key: &str| ["command", "values"].contains(&key);
        let params = differences(&old.params, &self.params).map(|(key, before, now)| {
            match is_private(key) {
                true => format!("{key} changed"),
                false => format!("{key}: {} -> {}", show(before), show(now)),
            }
        });
        let sources = differences(&old.sources, &self.sources).map(|(path, before, now)| {
            let what = before.map_or("is new", |_| now.map_or("is no longer read", |_| "changed"));
            format!("{} {what}", path.file_name().unwrap_or_default().display())
        });
        let inputs = differences(&old.inputs, &self.inputs).map(|(port, before, now)| {
            let is_new = |input| !before.is_some_and(|before| before.contains(input));
            let changed = now.and_then(|now| now.iter().position(is_new));
            format!("input `{}` changed", changed.map_or(port.clone(), |at| stage_of(port, at)))
        });
        let mut changes: Vec<_> = params.collect();
        if changes.is_empty() {
            changes.extend(sources);
        }
        changes.extend(inputs);
        if changes.is_empty() {
            let otherwise = match self.hooks == old.hooks {
                true => "a parameter's entries are in another order",
                false => "the test hooks changed",
            };
            let unseen = self.fingerprints.change_since(&old.fingerprints);
            changes.push(unseen.unwrap_or(otherwise.to_owned()));
        }
        if changes.len() > LISTED {
            let more = changes.drain(LISTED..).count();
            changes.push(format!("and {more} more"));
        }
        changes.join(", ")
    }
}

fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys = new.keys().chain(old.keys().filter(|key| !new.contains_key(key)));
    keys.map(|key| (key, old.get(key), new.get(key))).filter(|(_, before, now)| before != now)
}
