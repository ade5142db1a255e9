//! The plan around the graph: its partitions, and the other files that gconstruct writes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::request::Request;
use crate::graph::is_training_mask;
use crate::table::graph::is_mask;

/// The whole plan around the stage `graph`, in TOML.
pub fn text(request: &Request, graph: Value, config: &Value) -> String {
    let out = &request.out;
    let has_nodes = graph["nodes"] != json!([]);
    let partitions = request.parts.map(|parts| partitions(request, parts, &graph));
    let mut stages = json!({ "graph": graph });
    if request.keeps_graph {
        stages["graph"]["keep"] = true.into();
    }
    if let Some(previous) = &request.previous {
        stages["graph"]["previous"] = json!(previous);
        stages["graph"]["refit"] = request.refits.into();
    }
    let mut files = Vec::new();
    let mut add = |name: &'static str, stage: Value| {
        if stage["staged"] != false {
            files.push(name);
        }
        stages[name] = stage;
    };
    if request.parts.is_some() {
        let inputs = json!({ "nodes": "parts.nodes", "edges": "parts.edges" });
        for (name, of) in [("node_mapping", "nodes"), ("edge_mapping", "edges")] {
            add(name, json!({ "op": "write_mapping", "of": of, "out": out, "inputs": inputs }));
        }
    } else {
        let inputs = json!({ "rows": "graph.ids" });
        add(
            "id_map",
            json!({ "op": "write", "out": out, "subfolder": "raw_id_mappings", "inputs": inputs }),
        );
    }
    if request.writes_whole {
        let inputs = json!({
            "edges": "graph.edges",
            "node_features": "graph.node_features",
            "edge_features": ["graph.edge_features", "graph.negatives"],
        });
        add("whole_graph", json!({ "op": "write_whole_graph", "out": out, "inputs": inputs }));
    }
    let state = |contents: &str, file: &str| {
        let inputs = json!({ "state": "graph.state" });
        json!({ "op": "write_state", "contents": contents, "out": out.join(file), "staged": true, "inputs": inputs })
    };
    if has_nodes {
        add("node_classes", state("node_classes", "node_label_stats.json"));
    }
    add("edge_classes", state("edge_classes", "edge_label_stats.json"));
    let mut fitted = state("transforms", "data_transform_new.json");
    if let Some(file) = &request.fitted_config {
        fitted["out"] = json!(file);
        fitted["staged"] = (crate::disk::parent(file) == out).into();
    }
    fitted["config"] = config.to_string().into();
    add("fitted_config", fitted);

    let publish = json!({ "op": "publish", "out": out, "index": "_SUCCESS" });
    let (name, mut last) = partitions.map_or(("publish", publish), |stage| ("parts", stage));
    last["inputs"]["files"] = json!(files);
    stages[name] = last;
    let mut plan = json!({ "version": 1, "stages": stages });
    keep_as_text(&mut plan);
    toml::to_string(&plan).expect("it has no nulls")
}

fn partitions(request: &Request, parts: u32, graph: &Value) -> Value {
    let mut stage = json!({
        "plan": "partitions",
        "inputs": {
            "edges": "graph.edges",
            "node_features": "graph.node_features",
            "edge_features": "graph.edge_features",
            "negatives": "graph.negatives",
            "ids": "graph.ids",
        },
        "params": {
            "parts": parts,
            "method": if request.cuts_few_edges { "mincut" } else { "random" },
            "seed": request.seed,
            "out": request.out,
            "index": format!("{}.json", request.name),
            "save_orig_nids": false,
            "save_orig_eids": false,
        },
    });
    if let Some(previous) = &request.previous {
        stage["params"]["previous"] = json!(previous);
    }
    // DGL's loader refuses a partition that has the files of both formats.
    if request.uses_graphbolt {
        stage["params"]["format"] = json!("graphbolt");
    }
    let mut balanced = BTreeSet::new();
    let kinds =
        [("nodes", "masks", "graph.node_features"), ("edges", "edge_masks", "graph.edge_features")];
    for (list, port, features) in kinds {
        let masks = Vec::from_iter(items(&graph[list]).flat_map(training_masks));
        if !masks.is_empty() {
            stage["inputs"][port] = json!(features);
        }
        balanced.extend(masks);
    }
    if !balanced.is_empty() {
        stage["params"]["mask_names"] = Vec::from_iter(balanced).join(",").into();
    }
    stage
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The training masks of a table's tasks and columns, if a list with commas can name them.
fn training_masks(table: &Value) -> Vec<&str> {
    let columns = table["transforms"].as_object().into_iter().flatten().map(|(name, _)| &name[..]);
    let mut masks = Vec::from_iter(columns.filter(|name| is_mask(name) && is_training_mask(name)));
    for task in items(&table["tasks"]) {
        let name = task["masks"][0].as_str().unwrap_or("train_mask");
        let shares = &task["split"];
        let draws = shares.is_null() || items(shares).any(|share| share.as_f64() != Some(0.0));
        if draws || !task["split_files"].is_null() || !table["transforms"][name].is_null() {
            masks.push(name);
        }
    }
    masks.retain(|name| !name.contains(',') && name.trim() == *name);
    masks
}

/// Keeps what looks like a reference to a parameter from being taken for one.
fn keep_as_text(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().for_each(keep_as_text),
        Value::Object(entries) => entries.values_mut().for_each(keep_as_text),
        _ => {}
    }
}
