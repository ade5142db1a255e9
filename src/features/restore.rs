//! Taking a feature's state from a file that `write_state` or gconstruct has saved.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::saved::{BY_COLUMN, FITTED, NAMES, name_of};
use super::spec::{Feature, Method};
use crate::disk::{self, Stamp};
use crate::error::{InFile, Result, bail, ensure, error, suggest};
use crate::formats::document::{read_text, typed};

const LARGEST_FILE_MIB: u64 = 64;

/// The index of a saved state. The fits of one graph share it, so that the file is parsed once.
#[derive(Clone, Default)]
pub struct SavedIndex(Arc<Mutex<Option<Arc<Saved>>>>);

impl SavedIndex {
    /// The index of the file as it is now.
    pub fn of(&self, path: &Path) -> Result<Arc<Saved>> {
        let stamp = disk::stamp(path).ok();
        let mut last = self.0.lock().expect("no reader panics");
        if let Some(saved) = &*last
            && saved.stamp.is_some()
            && saved.stamp == stamp
        {
            return Ok(saved.clone());
        }
        Ok(last.insert(Arc::new(Saved::read(path, stamp)?)).clone())
    }
}

/// Where the entries of a saved state are. They stay in the file, since together they may be large.
pub struct Saved {
    path: PathBuf,
    stamp: Option<Stamp>,
    /// By the name of their feature or label.
    entries: IndexMap<String, Vec<Entry>>,
    /// The file's text, if its bytes are not just that text in UTF-8.
    decoded: Option<String>,
}

struct Entry {
    /// The node type or the edge type of its block. An entry at the top of the file serves any.
    type_name: Option<String>,
    is_label: bool,
    bytes: Range<usize>,
}

/// One table's block, or the whole file.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a saved state")]
struct SavedBlock<'a> {
    node_type: Option<String>,
    relation: Vec<String>,
    #[serde(borrow)]
    features: Vec<&'a RawValue>,
    labels: Vec<&'a RawValue>,
    nodes: Vec<SavedBlock<'a>>,
    edges: Vec<SavedBlock<'a>>,
}

/// The name of an entry, without parsing its state.
fn name_in(entry: &RawValue) -> serde_json::Result<Option<String>> {
    let fields: IndexMap<String, &RawValue> = serde_json::from_str(entry.get())?;
    let mut names = json!({});
    for (key, value) in fields.iter().filter(|(key, _)| NAMES.contains(&key.as_str())) {
        names[key] = serde_json::from_str(value.get())?;
    }
    Ok(name_of(&names).map(str::to_owned))
}

fn malformed(path: &Path, cause: serde_json::Error) -> crate::Error {
    error!(Input, "{}: one of its entries: {cause}", path.display())
}

impl Saved {
    fn read(path: &Path, stamp: Option<Stamp>) -> Result<Self> {
        let text = read_text(path, LARGEST_FILE_MIB)?;
        let file: SavedBlock = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| error!(Input, "{}: {cause}", path.display()))?;
        let mut blocks = Vec::new();
        for block in file.nodes.iter().chain(&file.edges) {
            blocks.push((Some(block.node_type.clone().unwrap_or(block.relation.join(":"))), block));
        }
        blocks.push((None, &file));
        let mut entries = IndexMap::<_, Vec<_>>::new();
        for (type_name, block) in blocks {
            for (is_label, list) in [(false, &block.features), (true, &block.labels)] {
                for entry in list {
                    let name = name_in(entry).map_err(|cause| malformed(path, cause))?;
                    let Some(name) = name else { continue };
                    let start = entry.get().as_ptr().addr() - text.as_ptr().addr();
                    let bytes = start..start + entry.get().len();
                    let entry = Entry { type_name: type_name.clone(), is_label, bytes };
                    entries.entry(name).or_default().push(entry);
                }
            }
        }
        let is_as_stored = stamp.is_some_and(|stamp| stamp.bytes == text.len() as u64);
        let decoded = if is_as_stored { None } else { Some(text) };
        Ok(Self { path: path.to_owned(), stamp, entries, decoded })
    }

    fn parse(&self, Entry { bytes, .. }: &Entry) -> Result<Value> {
        let parsed = match &self.decoded {
            Some(text) => serde_json::from_str(&text[bytes.clone()]),
            None => {
                let (file, _) = disk::open(&self.path)?;
                let text = file.read_at(bytes.start as u64, bytes.len()).reading(&self.path)?;
                serde_json::from_slice(&text)
            }
        };
        parsed.map_err(|cause| malformed(&self.path, cause))
    }

    /// The one entry for a feature. `type_name` is its node type or edge type, or empty.
    fn entry(&self, type_name: &str, name: &str, feature: &Feature) -> Result<Value> {
        let path = self.path.display();
        let may_serve = |entry: &Entry| {
            let is_of_type = entry.type_name.as_ref().is_none_or(|own| own == type_name);
            entry.is_label == feature.transform.is_label() && (type_name.is_empty() || is_of_type)
        };
        let mut found: Option<Value> = None;
        for entry in self.entries.get(name).into_iter().flatten().filter(|entry| may_serve(entry)) {
            let entry = self.parse(entry)?;
            ensure!(
                found.as_ref().is_none_or(|first| first["transform"] == entry["transform"]),
                Input,
                "{path} has several states for `{name}`; set `of` to the type that is meant"
            );
            found.get_or_insert(entry);
        }
        found.ok_or_else(|| {
            let known = self.entries.iter().filter(|(_, entries)| entries.iter().any(may_serve));
            let advice = suggest(name, known.map(|(name, _)| name));
            error!(Input, "{path} has no state for `{name}`; {advice}")
        })
    }

    /// Like `restore`, where the feature's own options stand. It gives `None` if the file has no such
    /// feature, or one that was made in another way.
    pub fn carry(&self, type_name: &str, name: &str, feature: &Feature) -> Result<Option<Feature>> {
        let is_label = feature.transform.is_label();
        let mut entries = self.entries.get(name).into_iter().flatten();
        if !entries.any(|of| of.is_label == is_label && of.type_name.as_deref() == Some(type_name))
        {
            return Ok(None);
        }
        let entry = self.entry(type_name, name, feature)?;
        let method = entry["transform"]["name"].as_str().unwrap_or("no-op");
        if !is_label && method != feature.transform.name() {
            return Ok(None);
        }
        let mut carried = json!(self.restore(type_name, name, feature)?);
        for (key, value) in feature.options() {
            carried[key] = value;
        }
        typed(&carried).map(Some).map_err(|fault| error!(Bug, "{}", fault.cause))
    }

    /// The feature with the state that the file has for it.
    pub fn restore(&self, type_name: &str, name: &str, feature: &Feature) -> Result<Feature> {
        let path = self.path.display();
        let entry = self.entry(type_name, name, feature)?;
        let options = if feature.transform.is_label() { &entry } else { &entry["transform"] };
        let method = options["name"].as_str().unwrap_or("no-op");
        // The vectors of a language model are fitted as they are.
        let is_embedded = feature.transform == Method::NoOp
            && Method::deserialize(&options["name"]).is_ok_and(Method::is_embedding);
        if is_embedded {
            return Ok(feature.clone());
        }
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
            Method::ZScore if merged.mean.is_none() || merged.std.is_none() => "std",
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
