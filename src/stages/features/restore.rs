//! Taking a feature's state from a file that `write_state` or gconstruct has saved.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::saved::{BY_COLUMN, FITTED, NAMES, is_entry_of};
use super::spec::{Feature, Method};
use crate::error::suggest;
use crate::formats::document::{read_text, typed};
use crate::stages::prelude::*;

const LARGEST_FILE_MIB: u64 = 64;

/// A saved state. Its entries stay text until they are asked for, since together they may be large.
pub struct Saved {
    path: PathBuf,
    file: SavedBlock,
}

/// One table's block, or the whole file.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a saved state")]
struct SavedBlock {
    node_type: Option<String>,
    relation: Vec<String>,
    features: Vec<Box<RawValue>>,
    labels: Vec<Box<RawValue>>,
    nodes: Vec<SavedBlock>,
    edges: Vec<SavedBlock>,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, LARGEST_FILE_MIB)?;
        let file = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| error!(Input, "{}: {cause}", path.display()))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// The one entry for a feature. `subject` is its node or edge type, or empty.
    fn entry(&self, subject: &str, name: &str, feature: &Feature) -> Result<Value> {
        let path = self.path.display();
        let malformed = |cause| error!(Input, "{path}: one of its entries: {cause}");
        let is_own = |block: &&SavedBlock| {
            let node_type = block.node_type.as_deref();
            subject.is_empty() || node_type == Some(subject) || block.relation.join(":") == subject
        };
        let of_graph = self.file.nodes.iter().chain(&self.file.edges).filter(is_own);
        let mut known = Vec::new();
        let mut found: Option<Value> = None;
        for block in of_graph.chain([&self.file]) {
            for text in if feature.transform.is_label() { &block.labels } else { &block.features } {
                let fields: IndexMap<String, &RawValue> =
                    serde_json::from_str(text.get()).map_err(malformed)?;
                let mut names = json!({});
                for (key, value) in fields.iter().filter(|(key, _)| NAMES.contains(&key.as_str())) {
                    names[key] = serde_json::from_str(value.get()).map_err(malformed)?;
                }
                known.extend(names["feature_name"].as_str().map(str::to_owned));
                if !is_entry_of(&names, name) {
                    continue;
                }
                let entry: Value = serde_json::from_str(text.get()).map_err(malformed)?;
                ensure!(
                    found.as_ref().is_none_or(|first| first["transform"] == entry["transform"]),
                    Input,
                    "{path} has several states for `{name}`; set `of` to the type that is meant"
                );
                found.get_or_insert(entry);
            }
        }
        let advice = || suggest(name, &known);
        found.ok_or_else(|| error!(Input, "{path} has no state for `{name}`; {}", advice()))
    }

    /// The feature with the state that the file has for it.
    pub fn restore(&self, subject: &str, name: &str, feature: &Feature) -> Result<Feature> {
        let path = self.path.display();
        let entry = self.entry(subject, name, feature)?;
        let options = if feature.transform.is_label() { &entry } else { &entry["transform"] };
        let method = options["name"].as_str().unwrap_or("no-op");
        ensure!(
            feature.transform.is_label() || method == feature.transform.name(),
            Input,
            "{path}: `{name}` was fitted for `{method}`, not for `{}`",
            feature.transform.name()
        );
        let mut merged = json!(feature);
        merged["feature_dim"] = entry["feature_dim"].clone();
        for options in [options, &options[BY_COLUMN]] {
            for key in FITTED.into_iter().filter(|key| !options[key].is_null()) {
                merged[key] = options[key].clone();
            }
        }
        let checked = typed::<Feature>(&merged).and_then(|merged| merged.check().map(|()| merged));
        let merged = checked.map_err(|fault| {
            error!(Input, "{path}: {name}: {}: {}", fault.keys.join("."), fault.cause)
        })?;
        let lacking = match merged.transform {
            _ if merged.imputer.is_some() && merged.imputed.is_none() => "imputed",
            Method::MaxMinNorm if merged.min_val.is_none() || merged.max_val.is_none() => "max_val",
            Method::Standard if merged.sum.is_none() => "sum",
            Method::RankGauss if merged.quantiles.is_none() => "quantiles",
            Method::ToCategorical if merged.mapping.is_none() => "mapping",
            _ => return Ok(merged),
        };
        bail!(
            Input,
            "{path}: `{name}` has no `{lacking}`; run the plan on the training tables, without \
             `saved`, and save its state"
        )
    }
}
