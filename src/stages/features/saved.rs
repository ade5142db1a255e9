//! A fitted state in the form of gconstruct's `data_transform_new.json`.

use serde_json::{Map, Value, json};

use super::spec::{Feature, Method};
use super::state::{Block, Fitted, State};
use crate::error::suggest;
use crate::formats::document::{Document, typed};
use crate::stages::prelude::*;
use crate::table::graph::{Kind, split_edge_type};

pub const VERSION: &str = "gconstruct-runtime-v0.1";

/// The options that fitting fills in.
const FITTED: [&str; 5] = ["max_val", "min_val", "sum", "mapping", "imputed"];

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// Labels are known by their column, and so are features without a name.
fn is_entry_of(entry: &Value, name: &str) -> bool {
    let keys = ["feature_name", "feature_col", "label_name", "label_col"];
    let found = keys.iter().find_map(|key| entry.get(key));
    found.is_some_and(|found| found == name || *found == json!([name]))
}

fn list_of(feature: &Feature) -> &'static str {
    if feature.transform.is_label() { "labels" } else { "features" }
}

/// The entry as a user would have written it, before fitting.
fn entry(name: &str, feature: &Feature) -> Value {
    let columns = feature.columns_of(name);
    let mut options = feature.options();
    if feature.transform.is_label() {
        let task =
            if feature.transform == Method::Target { "regression" } else { "classification" };
        return json!({ "label_col": columns[0], "label_name": name, "task_type": task });
    }
    let columns = if let [only] = &columns[..] { json!(only) } else { json!(columns) };
    let mut entry = json!({ "feature_col": columns, "feature_name": name });
    if let Some(element) = options.shift_remove("out_dtype") {
        entry["out_dtype"] = element;
    }
    if let Some(folder) = options.shift_remove("model_folder") {
        options.insert("bert_model".to_owned(), folder);
    }
    options.shift_insert(0, "name".to_owned(), json!(feature.transform));
    entry["transform"] = options.into();
    entry
}

fn fill_entry(entry: &mut Value, Fitted { feature, .. }: &Fitted) {
    let is_label = feature.transform.is_label();
    if !is_label {
        entry["feature_dim"] = json!(feature.feature_dim);
    }
    for (key, value) in feature.options().into_iter().filter(|(key, _)| FITTED.contains(&&**key)) {
        let options = if is_label { &mut *entry } else { &mut entry["transform"] };
        // Of the values that were given, gconstruct makes lists of the extremes only.
        if key != "sum" || options[&key].is_null() {
            options[key] = value;
        }
    }
}

fn fill_block(saved: &mut Value, block: &Block) {
    for (name, fitted) in &block.features {
        let entries = saved.get_mut(list_of(&fitted.feature)).and_then(Value::as_array_mut);
        let own = entries.into_iter().flatten().filter(|entry| is_entry_of(entry, name));
        own.for_each(|entry| fill_entry(entry, fitted));
    }
}

fn block(block: &Block) -> Value {
    let mut saved = match &block.subject {
        None => json!({}),
        Some((Kind::Nodes, name)) => json!({ "node_type": name }),
        Some((Kind::Edges, name)) => json!({ "relation": split_edge_type(name) }),
    };
    for list in ["features", "labels"] {
        let own = block.features.iter().filter(|(_, fitted)| list_of(&fitted.feature) == list);
        let entries = Vec::from_iter(own.map(|(name, fitted)| entry(name, &fitted.feature)));
        if !entries.is_empty() {
            saved[list] = entries.into();
        }
    }
    fill_block(&mut saved, block);
    saved
}

impl State {
    fn blocks(&self, kind: Kind) -> impl Iterator<Item = &Block> {
        self.0
            .values()
            .filter(move |block| block.subject.as_ref().is_some_and(|(of, _)| *of == kind))
    }

    /// A graph's has a block for each table, and any other is one block.
    pub fn to_saved(&self) -> Value {
        if let Some(lone) = self.0.values().find(|block| block.subject.is_none()) {
            return block(lone);
        }
        let blocks = |kind| Vec::from_iter(self.blocks(kind).map(block));
        json!({ "version": VERSION, "nodes": blocks(Kind::Nodes), "edges": blocks(Kind::Edges) })
    }

    /// Adds what was fitted to a configuration that has a block for each table, in their order.
    pub fn fill(&self, config: &mut Value) {
        for (list, kind) in [("nodes", Kind::Nodes), ("edges", Kind::Edges)] {
            let saved = config.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            saved.zip(self.blocks(kind)).for_each(|(saved, block)| fill_block(saved, block));
        }
    }

    /// In the form of gconstruct's `node_label_stats.json` or `edge_label_stats.json`.
    pub fn label_statistics(&self, kind: Kind) -> Value {
        let mut types = Map::new();
        for block in self.blocks(kind) {
            let name =
                block.subject.iter().map(|(_, name)| name.replace(':', ",")).collect::<String>();
            let labels = types.entry(name).or_insert(json!({}));
            for (label, counts) in &block.class_counts {
                if labels[label].is_null() {
                    labels[label] = json!({ "stats_type": "frequency_cnt", "info": {} });
                }
                for (class, count) in counts {
                    let total = &mut labels[label]["info"][class.to_string()];
                    *total = (total.as_u64().unwrap_or(0) + count).into();
                }
            }
        }
        types.into()
    }
}

/// The feature with the state that a file has for it. `subject` is its node or edge type, or empty.
pub fn restored(saved: &Document, subject: &str, name: &str, feature: &Feature) -> Result<Feature> {
    let is_own = |block: &&Value| {
        let relation = items(&block["relation"]).filter_map(Value::as_str);
        subject.is_empty() || block["node_type"] == subject || relation.eq(subject.split(':'))
    };
    let of_graph = items(&saved.value["nodes"]).chain(items(&saved.value["edges"])).filter(is_own);
    let entries = of_graph.chain([&saved.value]).flat_map(|block| items(&block[list_of(feature)]));
    let found = Vec::from_iter(entries.clone().filter(|entry| is_entry_of(entry, name)));
    let path = saved.path.display();
    let Some(entry) = found.first() else {
        let known = entries.filter_map(|entry| entry["feature_name"].as_str());
        bail!(Input, "{path} has no state for `{name}`; {}", suggest(name, known));
    };
    let options = if feature.transform.is_label() { entry } else { &entry["transform"] };
    ensure!(
        found.iter().all(|other| other.get("transform") == entry.get("transform")),
        Input,
        "{path} has several states for `{name}`; set `of` to the type that is meant"
    );
    let method = options["name"].as_str().unwrap_or("no-op");
    ensure!(
        feature.transform.is_label() || method == feature.transform.name(),
        Input,
        "{path}: `{name}` was fitted for `{method}`, not for `{}`",
        feature.transform.name()
    );
    let mut merged = json!(feature);
    merged["feature_dim"] = entry["feature_dim"].clone();
    for key in FITTED.into_iter().filter(|key| !options[key].is_null()) {
        merged[key] = options[key].clone();
    }
    let checked = typed::<Feature>(&merged).and_then(|merged| merged.check().map(|()| merged));
    let merged = checked.map_err(|fault| {
        error!(Input, "{path}: {name}: {}: {}", fault.keys.join("."), fault.cause)
    })?;
    let lacking = match merged.transform {
        _ if merged.imputer.is_some() && merged.imputed.is_none() => "imputed",
        Method::MaxMinNorm if merged.min_val.is_none() || merged.max_val.is_none() => "max_val",
        Method::Standard if merged.sum.is_none() => "sum",
        Method::ToCategorical if merged.mapping.is_none() => "mapping",
        _ => return Ok(merged),
    };
    bail!(Input, "{path}: `{name}` has no `{lacking}`, so it has not been fitted")
}
