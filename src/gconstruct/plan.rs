//! The plan around the graph: its partitions, and the other files that gconstruct writes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Request;

/// Each thing that is balanced costs some of the cut.
const MOST_BALANCED: usize = 24;

pub fn text(request: &Request, graph: Value, config: &Value) -> String {
    let out = &request.out;
    let has_nodes = graph["nodes"] != json!([]);
    let partitions = request.parts.map(|parts| partitions(request, parts, &graph));
    let mut stages = json!({ "graph": graph });
    let mut files = Vec::new();
    let mut add = |name: &'static str, stage: Value| {
        files.extend((stage["staged"] != false).then_some(name));
        stages[name] = stage;
    };
    if request.parts.is_some() {
        let inputs = json!({ "nodes": "parts.nodes", "edges": "parts.edges" });
        for (name, of) in [("node_mapping", "nodes"), ("edge_mapping", "edges")] {
            add(name, json!({ "op": "write_mapping", "of": of, "out": out, "inputs": inputs }));
        }
        if request.adds_graphbolt {
            let inputs =
                json!({ "nodes": "parts.nodes", "edges": "parts.edges", "halo": "parts.halo" });
            add(
                "graphbolt",
                json!({ "op": "write_graph", "format": "graphbolt", "out": out, "inputs": inputs }),
            );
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
    if request.cuts_few_edges {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let ends = items(&graph["edges"]).into_iter().flat_map(|table| {
            ["source_type", "destination_type"].map(|end| table[end].to_string())
        });
        let types = items(&graph["nodes"]).into_iter().map(|table| table["type"].to_string());
        let few_types = BTreeSet::from_iter(types.chain(ends)).len() <= MOST_BALANCED;
        stage["params"]["balance"] = json!(if few_types { "types,edges" } else { "edges" });
        let tasks = items(&graph["nodes"]).into_iter().flat_map(|table| items(&table["tasks"]));
        let masks = BTreeSet::from_iter(tasks.flat_map(|task| masks(&task)));
        if !masks.is_empty() {
            stage["inputs"]["masks"] = json!("graph.node_features");
            let names = Vec::from_iter(masks.into_iter().take(MOST_BALANCED));
            stage["params"]["mask_names"] = names.join(",").into();
        }
    }
    stage
}

/// Those that a list with commas can name.
fn masks(task: &Value) -> Vec<String> {
    let is_zero = |shares: &Vec<Value>| shares.iter().all(|share| share.as_f64() == Some(0.0));
    if task["split_files"].is_null() && task["split"].as_array().is_some_and(is_zero) {
        return Vec::new();
    }
    let usual = ["train_mask", "val_mask", "test_mask"].map(str::to_owned).into();
    let names: Vec<String> = serde_json::from_value(task["masks"].clone()).unwrap_or(usual);
    names.into_iter().filter(|name| !name.contains(',') && name.trim() == name).collect()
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
