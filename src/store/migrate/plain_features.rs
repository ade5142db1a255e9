//! The `features` of a `build_graph` of format 2, whose members `take_features`, `align_nodes` and
//! `align_edges` are gone.
//!
//! The graph's outputs get the inputs that today's members would give them. Those members have no
//! results, and run only if an output has to be assembled again.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::members::{Members, at_port, items};
use crate::disk;
use crate::store::fingerprint::Fingerprints;
use crate::store::manifest::Manifest;
use crate::store::recipe::{Ingredient, Ingredients, Recipe};
use crate::store::stored::Stored;
use crate::table::Column;

type Inputs = Vec<(&'static str, Ingredient)>;

/// The first output of one of today's members, at the version that its operator has in format 3.
fn member(op: &str, params: Value, wired: Inputs) -> Ingredient {
    let (op_version, output) = match op {
        "fit" => (4, "state"),
        "fit_kept_rows" => (1, "state"),
        "absent_rows" => (1, "columns"),
        "arrange_edges" => (1, "features"),
        _ => (2, "features"),
    };
    let mut inputs = Ingredients::new();
    for (port, input) in wired {
        inputs.entry(port.to_owned()).or_default().push(input);
    }
    let recipe = Recipe {
        op: op.to_owned(),
        op_version,
        params: params.as_object().cloned().into_iter().flatten().collect(),
        inputs,
        sources: Default::default(),
        fingerprints: Fingerprints::default(),
        hooks: None,
        twin: 0,
    };
    Ingredient { key: recipe.key(), output: output.to_owned() }
}

fn wired(port: &'static str, inputs: &[Ingredient]) -> Inputs {
    inputs.iter().map(|input| (port, input.clone())).collect()
}

/// A `take_features` as the `take_columns` of the same columns. It held tensors, so its rows count as
/// freed.
pub fn as_take_columns(old: &Manifest) -> Option<Manifest> {
    let mut new = old.clone();
    let features = new.recipe.params.remove("features")?;
    let table = &mut new.outputs[0].tables[0];
    let mut taken = BTreeMap::new();
    for (names, tensors) in features.as_object()?.values().zip(&table.columns) {
        for name in items(names).iter().filter_map(Value::as_str) {
            let mut column = Column { name: name.to_owned(), ..tensors.clone() };
            if items(names).len() > 1 {
                column.data_type = tensors.tensor()?.element.data_type();
            }
            taken.insert(name, column);
        }
    }
    let columns = Map::from_iter(taken.keys().map(|name| (name.to_string(), false.into())));
    table.columns = taken.into_values().collect();
    new.recipe.op = "take_columns".to_owned();
    new.recipe.params.insert("columns".to_owned(), columns.into());
    new.recipe.params.insert("as_numbers".to_owned(), true.into());
    new.outputs.relocate(|pack| disk::parent(disk::parent(pack)).join("columns/freed.pack"));
    Some(new)
}

/// An old graph, and the members that it was made of.
pub struct OldGraph<'a> {
    pub graph: &'a Manifest,
    pub members: &'a Members<'a>,
}

impl OldGraph<'_> {
    /// Today's inputs at the port `node_features` or `edge_features`; `None` if they may differ.
    fn features_at(&self, port: &str) -> Option<Vec<Ingredient>> {
        let mut nodes = Vec::new();
        let mut inputs = Vec::new();
        for input in at_port(self.graph, port) {
            let old = self.members.get(input)?;
            if !old.recipe.op.starts_with("align_") {
                inputs.push(input.clone());
                continue;
            }
            // A float may have been a null, which is refused or filled today.
            let mut columns = old.outputs[0].tables.values().flat_map(|table| &table.columns);
            if columns.any(|column| column.tensor().is_none_or(|of| of.element.is_float())) {
                return None;
            }
            if old.recipe.op == "align_edges" {
                inputs.extend(self.edge_features(old)?);
            } else if let Some(taken) = at_port(old, "features").first() {
                let (_, position) = old.stage.strip_suffix("_aligned")?.rsplit_once("nodes")?;
                nodes.push((position.parse::<usize>().ok()?, self.node_features(old, taken)?));
            }
        }
        nodes.sort_by_key(|(position, _)| *position);
        Some(nodes.into_iter().map(|(_, input)| input).chain(inputs).collect())
    }

    fn param(&self, name: &str) -> &Value {
        self.graph.recipe.params.get(name).unwrap_or(&Value::Null)
    }

    /// Fits and encodes the features of a `take_features`. `kept` has the parameter `numbers` and the
    /// further inputs of a fit that skips dropped rows.
    fn encoded(
        &self,
        rows: &[Ingredient],
        (type_name, is_in_order): (&str, bool),
        kept: Option<(Value, Inputs)>,
    ) -> Option<Ingredient> {
        let fill = self.param("fill_nulls").as_i64();
        let mut features = Map::new();
        for (name, columns) in self.members.get(&rows[0])?.recipe.params["features"].as_object()? {
            let labels = ["label", "labels", "class", "target", "y"];
            let rule = match fill {
                _ if labels.contains(&name.to_ascii_lowercase().as_str()) => json!({ "nan": fill }),
                Some(fill) => json!({ "fill": fill }),
                None => json!("refuse"),
            };
            let feature = json!({ "columns": columns, "transform": "no-op", "plain": rule });
            features.insert(name.clone(), feature);
        }
        let mut params = json!({ "features": features, "saved": null, "of": type_name });
        let mut inputs = wired("rows", rows);
        let state = match kept {
            Some((numbers, more)) => {
                params["numbers"] = numbers;
                member("fit_kept_rows", params, [inputs.clone(), more].concat())
            }
            None => member("fit", params, inputs.clone()),
        };
        inputs.push(("state", state));
        let type_name = if is_in_order { Some(type_name) } else { None };
        Some(member("encode_feature", json!({ "type_name": type_name }), inputs))
    }

    fn node_features(&self, align: &Manifest, taken: &Ingredient) -> Option<Ingredient> {
        let node_type = align.outputs[0].tables.keys().next()?;
        let columns = Ingredient { key: taken.key.clone(), output: "columns".to_owned() };
        let numbers = self.members.numbers_of(align)?;
        if numbers.is_null() && self.param("missing") != "add" {
            return self.encoded(&[columns], (node_type, true), None);
        }
        let ids = at_port(align, "ids");
        let mut shared = [wired("ids", ids), wired("numbers", at_port(align, "numbers"))].concat();
        let mut kept = None;
        if self.param("missing") == "drop" {
            kept = Some((json!([[0, numbers]]), shared.clone()));
        }
        let inputs = [shared.clone(), vec![("columns", columns.clone())]].concat();
        let absent = member("absent_rows", json!({ "numbers": numbers }), inputs);
        shared.push(("encoded", self.encoded(&[columns, absent], (node_type, false), kept)?));
        let listed = at_port(self.members.get(ids.first()?)?, "tables").first();
        shared.push(("table", at_port(align, "table").first().or(listed)?.clone()));
        Some(member("arrange_nodes", json!({ "numbers": numbers, "labels": [] }), shared))
    }

    fn edge_features(&self, align: &Manifest) -> Option<Vec<Ingredient>> {
        let fates = at_port(align, "fates");
        let link = self.members.get(fates.first()?)?;
        let tables = items(link.recipe.params.get("edges")?);
        let mut edge_types = Vec::new();
        for table in tables {
            let relation = match table["relation"].as_str() {
                None => "*",
                Some("") => link.recipe.params.get("unnamed_relation")?.as_str()?,
                Some(name) => name,
            };
            let [source, destination] = [0, 1].map(|end| table["ends"][end].as_str());
            edge_types.push(format!("{}:{relation}:{}", source?, destination?));
        }
        let keeps_all = self.param("missing") == "error";
        let has_relation_column = tables.iter().any(|table| table["relation"].is_null());

        let mut taken = at_port(align, "features").iter();
        let mut all = Vec::new();
        let mut arranged = Vec::new();
        let mut inputs = wired("fates", fates);
        for (at, edge_type) in edge_types.iter().enumerate() {
            let is_in_order = keeps_all
                && !has_relation_column
                && link.outputs[0].tables.contains_key(edge_type)
                && edge_types.iter().filter(|other| *other == edge_type).count() == 1;
            let mut own = Vec::new();
            if align.recipe.params.get("has_features")?[at] == true {
                let rows =
                    [Ingredient { key: taken.next()?.key.clone(), output: "columns".into() }];
                let kept = if keeps_all { None } else { Some(self.ends(link, at)?) };
                own.push(self.encoded(&rows, (edge_type, is_in_order), kept)?);
            }
            if is_in_order {
                all.extend(own);
                continue;
            }
            let encoded = vec![0; own.len()];
            arranged.push(json!({ "linked_as": at, "encoded": encoded, "go_by_name": false }));
            inputs.extend(wired("encoded", &own));
        }
        if inputs.len() > fates.len() {
            all.push(member("arrange_edges", json!({ "tables": arranged }), inputs));
        }
        Some(all)
    }

    /// What tells a fit which rows of the edge table `at` are dropped.
    fn ends(&self, link: &Manifest, at: usize) -> Option<(Value, Inputs)> {
        let table = &link.recipe.params.get("edges")?[at];
        let mut numbers = Vec::new();
        let mut inputs = Vec::new();
        for end in [0, 1] {
            let input = at_port(link, "numbers").get(2 * at + end)?;
            numbers.push(json!([0, self.members.table_index(input, &table["numbers"][end])?]));
            let is_of_end = |ids: &&Ingredient| {
                let node_type =
                    self.members.get(ids).and_then(|of| of.recipe.params.get("node_type"));
                node_type == Some(&table["ends"][end])
            };
            let ids = at_port(link, "ids").iter().find(is_of_end)?;
            inputs.extend([("numbers", input.clone()), ("ids", ids.clone())]);
        }
        Some((numbers.into(), inputs))
    }

    /// Gives the recipe of an `assemble` today's inputs of features, and the parameters that they need.
    pub fn update_assemble(&self, recipe: &mut Recipe) {
        let tables = || items(self.param("nodes")).iter().chain(items(self.param("edges")));
        for port in ["node_features", "edge_features"] {
            if !recipe.inputs.contains_key(port) {
                continue;
            }
            let Some(inputs) = self.features_at(port) else { continue };
            if inputs.is_empty() {
                recipe.inputs.remove(port);
                continue;
            }
            recipe.inputs.insert(port.to_owned(), inputs);
            let tasks = tables().flat_map(|table| items(&table["tasks"]));
            let masks = tasks.flat_map(|task| items(&task["masks"]));
            recipe.params.insert("masks".to_owned(), masks.cloned().collect());
            if port == "node_features" {
                let ids = at_port(self.graph, "ids").iter().filter_map(|ids| self.members.get(ids));
                let types = ids.filter_map(|ids| ids.recipe.params.get("node_type"));
                recipe.params.insert("types".to_owned(), types.cloned().collect());
            } else {
                let mut names = Vec::new();
                for (name, feature) in
                    tables().flat_map(|of| of["transforms"].as_object()).flatten()
                {
                    if feature["transform"] == "edge_dst_hard_negative" && !names.contains(name) {
                        names.push(name.clone());
                    }
                }
                recipe.params.insert("negatives".to_owned(), names.into());
            }
        }
    }
}
