//! All that is known of formats 1 and 2. Their records become today's when they are loaded.
//!
//! Those formats kept a result in a folder with its stage's name, and had stages' names in their keys.
//! A migrated result stays where it is, and keeps the key by which its readers know it.

mod members;
mod plain_features;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fingerprint::Fingerprints;
use super::keys::key_of;
use super::manifest::{Manifest, Notes, TaskJournal, Usage};
use super::recipe::{Ingredient, Recipe};
use super::stored::Stored;
use super::workdir::{ResultFolder, WorkDir};
use crate::dataset::Dataset;
use crate::disk::{self, Stamp};
use crate::error::Result;
use members::Members;
use plain_features::{OldGraph, as_take_columns};

/// A manifest of format 1 or 2 in today's form.
pub struct Migrated {
    pub manifest: Manifest,
    /// What has been corrected in results like this one, beside its operator's revisions.
    pub correction: Option<&'static str>,
    record: PathBuf,
    recipe: OldRecipe,
}

/// A recipe as the keys of formats 1 and 2 spell it.
#[derive(Clone, Serialize, Deserialize)]
struct OldRecipe {
    op: String,
    op_version: u32,
    params: BTreeMap<String, Value>,
    inputs: BTreeMap<String, Vec<OldIngredient>>,
    sources: BTreeMap<PathBuf, Stamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    corrections: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OldIngredient {
    stage: String,
    output: String,
    key: String,
}

#[derive(Deserialize)]
struct OldBody {
    recipe: OldRecipe,
    outputs: Vec<Value>,
    notes: Notes,
    usage: Vec<Usage>,
    #[serde(default)]
    synced: bool,
}

/// A manifest of format 1 or 2 that has been read.
pub struct OldManifest {
    folder: ResultFolder,
    format: u64,
    recipe: OldRecipe,
    manifest: Manifest,
}

impl OldManifest {
    /// Gives `None` if the record is damaged.
    pub fn parse(folder: &ResultFolder, format: u64, body: &str) -> Option<Self> {
        let OldBody { recipe, outputs, notes, usage, synced } = serde_json::from_str(body).ok()?;
        let mut outputs = outputs.into_iter().map(dataset).collect::<Option<Vec<_>>>()?;
        outputs.relocate(|path| match path.strip_prefix("..") {
            Ok(in_another_stage) => disk::parent(folder.path()).join(in_another_stage),
            Err(_) => folder.path().join(path),
        });
        let blank = Manifest::new(key_of(&recipe), folder.first_stage(), recipe.of_today());
        let manifest = Manifest { outputs, notes, usage, synced, ..blank };
        Some(Self { folder: folder.clone(), format, recipe, manifest })
    }

    fn correction(&self) -> Option<&'static str> {
        let recipe = &self.manifest.recipe;
        let reverses = recipe.params.get("reverse") == Some(&true.into());
        let plain_tables = ["parquet", "npy", "h5", "hdf5", "json", "jsonl", "csv", "tsv"];
        match recipe.op.as_str() {
            "build_graph" if self.format > 1 && reverses => {
                if recipe.params.contains_key("reverse_data")
                    || recipe.mentions("edge_dst_hard_negative")
                {
                    return Some(
                        "reverse edges share their edges' masks, and not their hard negatives",
                    );
                }
                let why = "`reverse` does not repeat the edges of a symmetric matrix or of METIS's format";
                recipe.reads_more_than(&plain_tables).then_some(why)
            }
            _ if self.format > 1 => None,
            "read" if recipe.reads_more_than(&["npy"]) => {
                Some("values keep their spelling, and pandas' index and folders' names are columns")
            }
            "read_features" if recipe.reads_more_than(&["json", "npy", "csv", "txt"]) => Some(
                "pandas' index is no part of a feature, and small integers do not widen floats",
            ),
            "build_graph" => {
                Some("ends are taken by name, and masks hold whole pairs and only labelled nodes")
            }
            _ => None,
        }
    }

    fn migrated(&self, manifest: Manifest) -> Migrated {
        let (record, recipe) = (self.folder.manifest(), self.recipe.clone());
        Migrated { manifest, correction: self.correction(), record, recipe }
    }
}

/// Fills in the fields that the old formats lack, with what was true then.
fn dataset(mut old: Value) -> Option<Dataset> {
    if let Some(files) = old["files"].as_object_mut() {
        files.entry("checksums").or_insert(json!({}));
    }
    for table in old["tables"].as_object_mut()?.values_mut() {
        for column in table["columns"].as_array_mut()? {
            for list in ["shards", "spelling"] {
                for shard in
                    column.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
                {
                    let shard = shard.as_object_mut()?;
                    // In format 1, each shard was a file of its own.
                    shard.entry("offset").or_insert(json!(0));
                    let encoding = shard.remove("storage")?;
                    shard.insert("encoding".to_owned(), encoding);
                }
            }
        }
    }
    // Every table that was left in its files is corrected, so none is scanned by this origin.
    let origin = &old["origin"]["files"];
    if let Some(columns) = origin["columns"].as_array() {
        let counted = |column: &Value| origin["nodes"].get(column[0].as_u64()? as usize).cloned();
        old["origin"] = json!({
            "files": origin["files"],
            "firsts": origin["firsts"],
            "options": origin["options"],
            "counted_nodes": Vec::from_iter(columns.iter().map(counted)),
        });
    }
    old["backing"] = json!("stored");
    old["by_file"] = json!([]);
    serde_json::from_value(old).ok()
}

impl OldRecipe {
    fn of_today(&self) -> Recipe {
        let mut inputs = BTreeMap::new();
        for (port, old) in &self.inputs {
            let new =
                old.iter().cloned().map(|old| Ingredient { key: old.key, output: old.output });
            inputs.insert(port.clone(), new.collect());
        }
        Recipe {
            op: self.op.clone(),
            op_version: self.op_version,
            params: self.params.clone(),
            inputs,
            sources: self.sources.clone(),
            fingerprints: Fingerprints::default(),
            hooks: None,
            twin: 0,
        }
    }

    /// `stage_of` gives the name that an input's stage has in its own plan.
    fn like(recipe: &Recipe, stage_of: &dyn Fn(&str, usize) -> String) -> Self {
        let mut inputs = BTreeMap::new();
        for (port, ingredients) in &recipe.inputs {
            let old =
                ingredients.iter().cloned().enumerate().map(|(at, Ingredient { key, output })| {
                    OldIngredient { stage: stage_of(port, at), output, key }
                });
            inputs.insert(port.clone(), old.collect());
        }
        let Recipe { op, params, sources, .. } = recipe.clone();
        Self { op, op_version: 1, params, inputs, sources, corrections: Vec::new() }
    }

    fn only(&self, ports: &[&str], params: &[&str]) -> Self {
        let mut only = Self { sources: BTreeMap::new(), corrections: Vec::new(), ..self.clone() };
        only.inputs.retain(|port, _| ports.contains(&port.as_str()));
        only.params.retain(|name, _| params.contains(&name.as_str()));
        only
    }
}

/// `build_graph` had one manifest for these outputs, whose keys held these inputs and parameters.
const GRAPH_OUTPUTS: [(&str, &[&str], &[&str]); 6] = [
    ("edges", &["edges"], &["name", "reverse", "reverse_data", "numbering"]),
    ("node_features", &["node_features"], &[]),
    ("edge_features", &["edges", "edge_features"], &["reverse", "reverse_data", "numbering"]),
    ("ids", &["ids"], &[]),
    ("negatives", &["edges", "edge_features"], &["reverse", "reverse_data", "numbering"]),
    ("state", &["state"], &["nodes", "edges", "homogeneous"]),
];

/// Today's results for all old manifests of a work directory, each with its folder. A folder
/// without one has nothing of its own left.
pub fn manifests(work: &WorkDir, old: Vec<OldManifest>) -> Vec<(ResultFolder, Option<Migrated>)> {
    let members = Members(old.iter().map(|one| (&one.manifest.key[..], &one.manifest)).collect());
    let mut results = Vec::new();
    for one in &old {
        if one.recipe.op != "build_graph" {
            let updated = match one.recipe.op.as_str() {
                "take_features" => as_take_columns(&one.manifest),
                _ => members.updated(&one.manifest),
            };
            let manifest = updated.unwrap_or_else(|| one.manifest.clone());
            results.push((one.folder.clone(), Some(one.migrated(manifest))));
            continue;
        }
        let edge_tables = format!("{}.edges", one.manifest.stage);
        let mut edge_files = BTreeMap::new();
        for member in old.iter().filter(|member| member.recipe.op == "take_ids") {
            if member.manifest.stage.starts_with(&edge_tables) {
                edge_files.extend(member.recipe.sources.clone());
            }
        }
        for mut manifest in split_graph(one, &edge_files) {
            OldGraph { graph: &one.manifest, members: &members }
                .update_assemble(&mut manifest.recipe);
            let folder = work.result_folder(&manifest.stage, &manifest.key);
            results.push((folder, Some(one.migrated(manifest))));
        }
        results.push((one.folder.clone(), None));
    }
    results
}

/// A result of today's `assemble` for each output of a `build_graph`.
fn split_graph(graph: &OldManifest, edge_files: &BTreeMap<PathBuf, Stamp>) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for (at, (output, ports, params)) in GRAPH_OUTPUTS.into_iter().enumerate() {
        let old = graph.recipe.only(ports, params);
        let mut recipe = Recipe { op: "assemble".to_owned(), ..old.of_today() };
        recipe.params.insert("output".to_owned(), output.into());
        if recipe.params.get("reverse") == Some(&true.into()) {
            recipe.sources.clone_from(edge_files);
        }
        let stage = format!("{}.{output}", graph.manifest.stage);
        let outputs = vec![graph.manifest.outputs.get(at).cloned().unwrap_or_default()];
        let blank = Manifest::new(key_of(&old), &stage, recipe);
        manifests.push(Manifest { outputs, synced: true, ..blank });
    }
    manifests
}

impl Migrated {
    /// What has changed since it was made that its recipe cannot show. It has no fingerprints, so
    /// times must tell.
    pub fn unseen_change(&self, now: &Fingerprints, is_after_rewrite: bool) -> Option<String> {
        change_after(&self.record, now, is_after_rewrite)
    }
}

fn change_after(record: &Path, now: &Fingerprints, is_after_rewrite: bool) -> Option<String> {
    if now.writers.is_some() && is_after_rewrite {
        return Some("a stage before it writes other files".to_owned());
    }
    let modified = |path: &Path| Some(Stamp::from(&path.metadata().ok()?).modified);
    let written = modified(record)?;
    let edited = now.scripts.keys().find(|script| modified(script) > Some(written))?;
    Some(format!("{} changed", edited.file_name().unwrap_or_default().display()))
}

/// A stage of today's plan as an earlier release may have begun it.
pub struct Begun<'a> {
    pub stage: &'a str,
    /// Its recipe, with the keys that its inputs had then.
    pub recipe: &'a Recipe,
    /// It names the stage that an input comes from, by its port and its position there.
    pub stage_of: &'a dyn Fn(&str, usize) -> String,
}

impl Begun<'_> {
    /// The key under which its files wait, if it was cut short while it wrote them.
    pub fn key(&self) -> String {
        key_of(&OldRecipe::like(self.recipe, self.stage_of))
    }

    /// The journal of its commands, if they were the same. `finished` is its result, if it has one.
    /// The parameters in `tuning` had no part in the journal's name.
    pub fn journal(
        &self,
        work: &WorkDir,
        finished: Option<&Migrated>,
        tuning: &[&str],
        (rows, is_after_rewrite): (u64, bool),
    ) -> Result<Option<TaskJournal>> {
        let mut recipe = OldRecipe::like(self.recipe, self.stage_of);
        let mut stage = self.stage;
        if let Some(finished) = finished {
            recipe.clone_from(&finished.recipe);
            stage = &finished.manifest.stage;
        }
        let tuning = BTreeSet::from_iter(tuning.iter().copied());
        recipe.params.retain(|name, _| !tuning.contains(name.as_str()));
        let folder = work.stages().join(stage).join(format!("journal-{}", key_of(&recipe)));
        let now = &self.recipe.fingerprints;
        let is_stale = finished.is_none() && change_after(&folder, now, is_after_rewrite).is_some();
        Ok((!is_stale && disk::exists(&folder)?).then_some(TaskJournal { folder, rows }))
    }
}
