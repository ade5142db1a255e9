//! A fitted state in the form of gconstruct's `data_transform_new.json`.

use serde::Serialize;
use serde::ser::{Error as _, Serializer};
use serde_json::{Map, Value, json};

use super::spec::{Components, Feature, Method};
use super::state::{Block, Fitted, State};
use crate::error::Result;
use crate::table::graph::{Kind, split_edge_type};

pub const VERSION: &str = "gconstruct-runtime-v0.1";

/// The options that fitting fills in.
pub(super) const FITTED: [&str; 10] = [
    "max_val",
    "min_val",
    "sum",
    "mean",
    "std",
    "mapping",
    "imputed",
    "quantiles",
    "revision",
    "digest",
];

/// GraphStorm applies the same `max_val`, `min_val` or `sum` to each of several columns. Those that
/// differ by column stand under this key, so that it stops for want of them.
pub(super) const BY_COLUMN: &str = "by_column";

/// An object with just this key stands for the value of which it holds the JSON text.
const PACKED: &str = "\0";

/// Serialises a saved state, and unpacks one option at a time.
pub struct Unpacked<'a>(pub &'a Value);

impl Serialize for Unpacked<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(text) = self.0[PACKED].as_str() {
            let value: Value = serde_json::from_str(text).map_err(S::Error::custom)?;
            return value.serialize(serializer);
        }
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Unpacked)),
            Value::Object(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, Unpacked(value))))
            }
            plain => plain.serialize(serializer),
        }
    }
}

/// Labels are known by their column, and so are features without a name.
pub(super) const NAMES: [&str; 4] = ["feature_name", "feature_col", "label_name", "label_col"];

/// The name of the feature or the label that an entry is of.
pub(super) fn name_of(entry: &Value) -> Option<&str> {
    match NAMES.iter().find_map(|key| entry.get(key))? {
        Value::Array(columns) if columns.len() == 1 => columns[0].as_str(),
        name => name.as_str(),
    }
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

fn fill_entry(entry: &mut Value, fitted: &Fitted) {
    let feature = &fitted.feature;
    let is_label = feature.transform.is_label();
    if !is_label {
        entry["feature_dim"] = json!(feature.feature_dim);
    }
    let mut state = feature.options();
    if let Some(text) = &fitted.packed {
        state.insert(fitted.packed_key().to_owned(), json!({ PACKED: text }));
    }
    for (key, value) in state.into_iter().filter(|(key, _)| FITTED.contains(&&**key)) {
        let options = if is_label { &mut *entry } else { &mut entry["transform"] };
        // Of the values that were given, gconstruct makes lists of the extremes only.
        if key != "sum" || options[&key].is_null() {
            options[key] = value;
        }
    }
}

/// Whether `max_val`, `min_val` or `sum` has more values than one of several columns.
fn differs_by_column(fitted: &Fitted) -> bool {
    let Feature { max_val, min_val, sum, .. } = &fitted.feature;
    let is_whole_row = |given: &Components| given.listed().len() == fitted.components();
    fitted.shapes.len() > 1 && [max_val, min_val, sum].into_iter().flatten().any(is_whole_row)
}

fn set_apart_by_column(options: &mut Map<String, Value>) {
    let keys = ["max_val", "min_val", "sum"].into_iter();
    let apart = Map::from_iter(keys.filter_map(|key| options.shift_remove_entry(key)));
    options.insert(BY_COLUMN.to_owned(), apart.into());
}

fn fill_block(saved: &mut Value, block: &Block) {
    for list in ["features", "labels"] {
        for entry in saved.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(fitted) = name_of(entry).and_then(|name| block.features.get(name))
                && list_of(&fitted.feature) == list
            {
                fill_entry(entry, fitted);
            }
        }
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
        let mut entries = Vec::new();
        for (name, fitted) in own {
            let mut entry = entry(name, &fitted.feature);
            fill_entry(&mut entry, fitted);
            if block.subject.is_some()
                && differs_by_column(fitted)
                && let Value::Object(options) = &mut entry["transform"]
            {
                set_apart_by_column(options);
            }
            entries.push(entry);
        }
        if !entries.is_empty() {
            saved[list] = entries.into();
        }
    }
    saved
}

impl State {
    fn blocks(&self, kind: Kind) -> impl Iterator<Item = &Block> {
        self.0
            .values()
            .filter(move |block| block.subject.as_ref().is_some_and(|(of, _)| *of == kind))
    }

    /// The state as it is saved. A graph's has a block for each table, and any other is one block.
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
            for (saved, block) in saved.zip(self.blocks(kind)) {
                fill_block(saved, block);
            }
        }
    }

    /// The counts of classes, as in gconstruct's `node_label_stats.json` or `edge_label_stats.json`.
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
