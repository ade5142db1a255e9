//! The proof that a stage is done: what went into it, and where its results lie.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fingerprints, WorkDir, record};
use crate::disk::{self, Durability, Stamp};
use crate::error::Result;
use crate::meter::Spent;
use crate::table::{Dataset, shared_path};

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub recipe: Recipe,
    /// Formats 1 and 2 have none. The first run that reuses such a result adds them.
    #[serde(default)]
    pub fingerprints: Option<Fingerprints>,
    pub outputs: Vec<Dataset>,
    /// What the stage has to say of its result.
    pub notes: Notes,
    /// By rank.
    pub usage: Vec<Usage>,
    /// Whether the files that it wrote for users, and its journal, are known to be durable.
    #[serde(default)]
    pub synced: bool,
    /// The format version of the release that made it. Its record holds that beside the body.
    #[serde(skip)]
    pub format: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    pub warnings: Vec<String>,
    /// Figures for the summary and the report.
    pub facts: serde_json::Map<String, Value>,
}

/// What one rank spent on a stage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// From the start until this rank had done its share.
    pub seconds: f64,
    /// The part of that time spent waiting for other ranks.
    pub waiting: f64,
    pub peak_memory: u64,
    /// Until the manifest was made.
    #[serde(flatten)]
    pub spent: Spent,
}

/// Everything that a stage's outputs depend on. The key that decides whether it runs again and the
/// reason that is shown both come from here, so they cannot disagree.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub op: String,
    pub op_version: u32,
    pub params: BTreeMap<String, Value>,
    /// By port: each input's stage, output and key.
    pub inputs: BTreeMap<String, Vec<Ingredient>>,
    pub sources: BTreeMap<PathBuf, Stamp>,
    /// Format 2 put these words into some keys. A recipe that is made today has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<String>,
    /// The digest of the stage's fingerprints when it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprints: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ingredient {
    pub stage: String,
    pub output: String,
    pub key: String,
}

pub fn key_of(value: &impl Serialize) -> String {
    let text = serde_json::to_vec(value).expect("paths in a plan are UTF-8");
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&text))
}

impl Recipe {
    pub fn key(&self) -> String {
        key_of(self)
    }

    /// The same work under the version and the fingerprints of `old`, which are judged apart.
    pub fn in_the_release_of(&self, old: &Self) -> Self {
        let corrections = old.corrections.clone();
        Self {
            op_version: old.op_version,
            corrections,
            fingerprints: old.fingerprints,
            ..self.clone()
        }
    }

    /// The same work as formats 1 and 2 would have recorded it.
    pub fn as_first_released(&self) -> Self {
        Self { op_version: 1, fingerprints: None, ..self.clone() }
    }

    pub fn without(&self, params: &[&str]) -> Self {
        let mut recipe = self.clone();
        recipe.params.retain(|name, _| !params.contains(&name.as_str()));
        recipe
    }

    /// With just these inputs and parameters, and no files.
    pub fn only(&self, ports: &[&str], params: &[&str]) -> Self {
        fn some<V: Clone>(all: &BTreeMap<String, V>, names: &[&str]) -> BTreeMap<String, V> {
            names
                .iter()
                .filter_map(|&name| Some((name.to_owned(), all.get(name)?.clone())))
                .collect()
        }
        Self {
            op: self.op.clone(),
            op_version: self.op_version,
            params: some(&self.params, params),
            inputs: some(&self.inputs, ports),
            sources: BTreeMap::new(),
            corrections: Vec::new(),
            fingerprints: None,
        }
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

    /// What has changed since `old`, in words; none if nothing has.
    pub fn changes_since(&self, old: &Self) -> Option<String> {
        const LISTED: usize = 3;
        if (&self.op, self.op_version) != (&old.op, old.op_version) {
            return Some(format!(
                "op: {} v{} -> {} v{}",
                old.op, old.op_version, self.op, self.op_version
            ));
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
            let changed = now
                .into_iter()
                .flatten()
                .find(|input| !before.is_some_and(|before| before.contains(input)));
            format!("input `{}` changed", changed.map_or(port, |input| &input.stage))
        });
        let mut changes: Vec<_> = params.collect();
        if changes.is_empty() {
            changes.extend(sources);
        }
        changes.extend(inputs);
        if changes.is_empty() && self.key() != old.key() {
            changes.push("a parameter's entries are in another order".to_owned());
        }
        if changes.len() > LISTED {
            let more = changes.drain(LISTED..).count();
            changes.push(format!("and {more} more"));
        }
        (!changes.is_empty()).then(|| changes.join(", "))
    }
}

fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys = new.keys().chain(old.keys().filter(|key| !new.contains_key(key)));
    keys.map(|key| (key, old.get(key), new.get(key))).filter(|(_, before, now)| before != now)
}

impl Manifest {
    pub fn load(work: &WorkDir, stage: &str) -> Result<Option<Self>> {
        let Some((format, manifest)) = record::load_versioned(&work.manifest(stage))? else {
            return Ok(None);
        };
        let mut manifest = Self { format, ..manifest };
        let folder = work.stage(stage);
        let whole = |path: &Path| match path.strip_prefix("..") {
            Ok(in_another_stage) => work.stages().join(in_another_stage),
            Err(_) if !disk::properties(path).is_posix => path.to_owned(),
            Err(_) => folder.join(path),
        };
        manifest.relocate(whole);
        Ok(Some(manifest))
    }

    /// Checkpoints are stored by relative path, so that a work directory can be moved.
    pub fn save(&self, work: &WorkDir, stage: &str, durability: Durability) -> Result<()> {
        let mut stored = self.clone();
        let folder = work.stage(stage);
        stored.relocate(|path| {
            match (path.strip_prefix(&folder), path.strip_prefix(work.stages())) {
                (Ok(own), _) => own.to_owned(),
                (_, Ok(in_another_stage)) => Path::new("..").join(in_another_stage),
                _ => path.to_owned(),
            }
        });
        record::save(&work.manifest(stage), &stored, durability)
    }

    /// Many shards lie in one file, whose new path is worked out once.
    fn relocate(&mut self, new_path: impl Fn(&Path) -> PathBuf) {
        let mut moved = FxHashMap::<OsString, Arc<Path>>::default();
        for shard in self.outputs.iter_mut().flat_map(Dataset::shards_mut) {
            let old = shard.path.as_os_str();
            shard.path = moved.get(old).cloned().unwrap_or_else(|| {
                let new = shared_path(&new_path(&shard.path));
                moved.insert(old.to_owned(), new.clone());
                new
            });
        }
    }
}
