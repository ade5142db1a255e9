//! The members of a `build_graph` of format 2, with today's parameters.
//!
//! Those members found their tables by names that held a table's position. Today's point into their
//! inputs by number.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::store::manifest::Manifest;
use crate::store::recipe::Ingredient;

/// The old manifests of a work directory, by key.
pub struct Members<'a>(pub HashMap<&'a str, &'a Manifest>);

/// The inputs of a stage at one port.
pub fn at_port<'a>(manifest: &'a Manifest, port: &str) -> &'a [Ingredient] {
    manifest.recipe.inputs.get(port).map_or(&[], Vec::as_slice)
}

/// The items of a list, or none for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a name is like `nodes0`, and so that of a table and not of a type.
fn names_table(name: &str) -> bool {
    let position = name.strip_prefix("nodes").or(name.strip_prefix("edges"));
    position.is_some_and(|position| position.parse::<usize>().is_ok())
}

impl<'a> Members<'a> {
    pub fn get(&self, input: &Ingredient) -> Option<&'a Manifest> {
        self.0.get(input.key.as_str()).copied()
    }

    /// The position of a table within an input, which is the last output of its stage.
    pub fn table_index(&self, input: &Ingredient, name: &Value) -> Option<usize> {
        self.get(input)?.outputs.last()?.tables.get_index_of(name.as_str()?)
    }

    /// The parameter `numbers` of a member that puts a node table in order.
    pub fn numbers_of(&self, old: &Manifest) -> Option<Value> {
        match at_port(old, "numbers").first() {
            Some(input) => Some(self.table_index(input, old.recipe.params.get("numbers")?)?.into()),
            None => Some(Value::Null),
        }
    }

    /// A member as it is today; `None` if it is the same, or if one of its inputs is gone.
    pub fn updated(&self, old: &Manifest) -> Option<Manifest> {
        let mut new = old.clone();
        let params = &mut new.recipe.params;
        match old.recipe.op.as_str() {
            "find_ids" => _ = params.remove("name")?,
            "fit" => _ = params.remove("tables")?,
            // Null ends were refused then, so there are none that could be left out today.
            "take_ids" if self.may_drop_edges(old) => {
                params.insert("allows_gaps".to_owned(), true.into());
            }
            "number_ids" => {
                let mentions = params.remove("mentions")?;
                let columns = items(&mentions).iter().map(|mention| mention[0].clone());
                params.insert("columns".to_owned(), columns.collect());
            }
            "link_edges" => {
                let tables = params.get_mut("edges")?.as_array_mut()?;
                for (table, inputs) in tables.iter_mut().zip(at_port(old, "numbers").chunks(2)) {
                    for (name, input) in table["numbers"].as_array_mut()?.iter_mut().zip(inputs) {
                        *name = self.table_index(input, name)?.into();
                    }
                }
            }
            "encode_feature" | "find_negatives" => {
                params.remove("edge_tables");
                let first = params.remove("tables")?[0].clone();
                let type_name = if names_table(first.as_str()?) { Value::Null } else { first };
                params.insert("type_name".to_owned(), type_name);
            }
            "split_task" => {
                let table = params.remove("table")?;
                if let Some(label) = at_port(old, "label").first()
                    && let index @ 1.. = self.table_index(label, &table)?
                {
                    params.insert("label_table".to_owned(), index.into());
                }
                let counts_classes = !params.remove("counted_as")?.is_null();
                params.insert("counts_classes".to_owned(), counts_classes.into());
                params.insert("mask_element".to_owned(), "int8".into());
                let (_, masks) = new.outputs[0].tables.pop()?;
                new.outputs[0].tables.insert(params.get("subject")?.as_str()?.to_owned(), masks);
            }
            "arrange_nodes" => {
                params.remove("tables")?;
                params.insert("numbers".to_owned(), self.numbers_of(old)?);
                if let Some(name) = at_port(old, "encoded").iter().find_map(|at| self.required(at))
                {
                    params.insert("required".to_owned(), name.into());
                }
            }
            "arrange_edges" => self.update_arrange_edges(old, &mut new)?,
            _ => return None,
        }
        Some(new)
    }

    /// Whether a `take_ids` is of an edge table, in a graph whose `missing` is not `error`.
    fn may_drop_edges(&self, take_ids: &Manifest) -> bool {
        let table = take_ids.stage.strip_suffix("_ids").and_then(|name| name.rsplit_once('.'));
        let Some((graph, table)) = table else { return false };
        let graph = self.0.values().find(|other| other.stage == graph);
        let missing = graph.and_then(|graph| graph.recipe.params.get("missing"));
        table.starts_with("edges") && missing.is_some_and(|missing| missing != "error")
    }

    /// The name of an encoded feature, if its transform makes nothing of a null.
    fn required(&self, encoded: &Ingredient) -> Option<String> {
        let fit = self.get(at_port(self.get(encoded)?, "state").first()?)?;
        let (name, feature) = fit.recipe.params.get("features")?.as_object()?.iter().next()?;
        let transform = feature["transform"].as_str()?;
        let takes_nulls = ["to_categorical", "classes", "target"].contains(&transform)
            || ["imputer", "imputed", "keep_nan"].iter().any(|key| !feature[key].is_null());
        if takes_nulls { None } else { Some(name.clone()) }
    }

    /// Today it has an input for each table that an output has columns of.
    fn update_arrange_edges(&self, old: &Manifest, new: &mut Manifest) -> Option<()> {
        let mut tables = Vec::new();
        let mut inputs = Vec::new();
        for table in items(old.recipe.params.get("tables")?) {
            let mut encoded = Vec::new();
            for name in items(&table[1]) {
                for input in at_port(old, "encoded") {
                    let tables = &self.get(input)?.outputs[0].tables;
                    if let Some(index) = tables.get_index_of(name.as_str()?) {
                        encoded.push(index);
                        inputs.push(input.clone());
                    }
                }
            }
            tables.push(json!({ "linked_as": table[0], "encoded": encoded, "go_by_name": true }));
        }
        new.recipe.params.insert("tables".to_owned(), tables.into());
        new.recipe.inputs.insert("encoded".to_owned(), inputs);
        Some(())
    }
}
