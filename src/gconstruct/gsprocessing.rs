//! GSProcessing's dialect as gconstruct's.

use serde_json::{Value, json};

use super::format::READER_SETTINGS;
use super::reader::{Object, Reader};
use crate::error::suggest;
use crate::formats::document::{Fault, Keys};

struct Converter<'a> {
    reader: &'a Reader<'a>,
    /// `nodes` or `edges`.
    list: &'a str,
    blocks: Vec<Value>,
}

/// The same configuration in gconstruct's dialect.
pub fn convert(reader: &Reader) -> Result<Value, Fault> {
    let top = Object::of(Vec::new(), &reader.document.value)?;
    let graph = top.required_object("graph")?;
    reader.check_keys(&top, &["version", "graph", "is_homogeneous", "add_reverse_edges"])?;
    reader.check_keys(&graph, &["nodes", "edges"])?;
    graph.required::<Vec<Value>>("edges")?;
    let mut config = json!({ "version": null });
    top.copy(&["add_reverse_edges"], &mut config);
    for list in ["nodes", "edges"] {
        reader.converted.borrow_mut().note(&[list], &graph.below(list));
        let mut converter = Converter { reader, list, blocks: Vec::new() };
        for block in graph.objects(list)? {
            converter.add(&block)?;
        }
        config[list] = converter.blocks.into();
    }
    Ok(config)
}

impl Converter<'_> {
    /// Notes where a value of the next block comes from.
    fn note(&self, below_block: &[&str], from: &Keys) {
        let place = [self.list, &self.blocks.len().to_string()];
        self.reader.converted.borrow_mut().note(&[&place, below_block].concat(), from);
    }

    /// A column of ids and its node type, which may go by the column's name.
    fn ids(object: &Object) -> Result<(String, String), Fault> {
        let column: String = object.required("column")?;
        Ok((object.optional("type")?.unwrap_or(column.clone()), column))
    }

    fn end(&self, block: &Object, key: &str) -> Result<(String, String), Fault> {
        let end = block.required_object(key)?;
        self.reader.check_keys(&end, &["type", "column"])?;
        Self::ids(&end)
    }

    fn relation(&self, block: &Object) -> Result<String, Fault> {
        let relation = block.required_object("relation")?;
        if relation.optional::<String>("column")?.is_some_and(|column| !column.is_empty()) {
            let cause = "a column of relations is not supported; give each relation a block of its \
                         own, or use `relation_column` in a plan";
            return Err(relation.fault("column", cause));
        }
        self.reader.check_keys(&relation, &["type", "column"])?;
        relation.required("type")
    }

    fn add(&mut self, block: &Object) -> Result<(), Fault> {
        let (subject, own_keys): (_, &[_]) = if self.list == "nodes" {
            let (node_type, column) = Self::ids(block)?;
            (json!({ "node_type": node_type, "node_id_col": column }), &["type", "column"])
        } else {
            let (source, source_column) = self.end(block, "source")?;
            let (destination, destination_column) = self.end(block, "dest")?;
            let relation = self.relation(block)?;
            let subject = json!({
                "relation": [source, relation, destination],
                "source_id_col": source_column,
                "dest_id_col": destination_column,
            });
            (subject, &["source", "dest", "relation"])
        };
        self.reader.check_keys(block, &[own_keys, &["data", "features", "labels"]].concat())?;
        let (apart, own): (Vec<_>, Vec<_>) =
            block.objects("features")?.into_iter().partition(|of| of.entries.contains_key("data"));
        self.push(block, subject.clone(), &own, &block.objects("labels")?)?;
        for feature in apart {
            if self.list == "edges" {
                let cause = "an edge feature's own `data` is not supported; `join` it in a plan";
                return Err(feature.fault("data", cause));
            }
            self.push(&feature, subject.clone(), std::slice::from_ref(&feature), &[])?;
        }
        Ok(())
    }

    /// Adds a block whose files are the `data` of `source`.
    fn push(
        &mut self,
        source: &Object,
        mut block: Value,
        features: &[Object],
        labels: &[Object],
    ) -> Result<(), Fault> {
        let data = source.required_object("data")?;
        self.reader
            .check_keys(&data, &[&["format", "files", "separator"], READER_SETTINGS].concat())?;
        self.note(&[], &source.keys);
        self.note(&["format"], &data.keys);
        self.note(&["format", "name"], &data.below("format"));
        self.note(&["files"], &data.below("files"));
        block["format"] = json!({ "name": data.required::<Value>("format")? });
        data.copy(&["separator"], &mut block["format"]);
        data.copy(READER_SETTINGS, &mut block["format"]);
        block["files"] = json!(data.strings("files")?);
        let features = features.iter().enumerate().map(|(at, feature)| self.feature(at, feature));
        let labels = labels.iter().enumerate().map(|(at, label)| self.label(at, label));
        let lists: [(_, Result<Vec<_>, _>); 2] =
            [("features", features.collect()), ("labels", labels.collect())];
        for (key, list) in lists {
            let list = list?;
            if !list.is_empty() {
                block[key] = list.into();
            }
        }
        self.blocks.push(block);
        Ok(())
    }

    fn feature(&self, at: usize, feature: &Object) -> Result<Value, Fault> {
        self.reader.check_keys(feature, &["column", "name", "transformation", "dim", "data"])?;
        let at = at.to_string();
        self.note(&["features", &at], &feature.keys);
        let mut entry = json!({ "feature_col": feature.required::<String>("column")? });
        for (theirs, ours) in [("name", "feature_name"), ("dim", "feature_dim")] {
            if let Some(value) = feature.entries.get(theirs) {
                entry[ours] = value.clone();
            }
        }
        entry["transform"] = json!({ "name": "no-op" });
        if let Some(transformation) = feature.object("transformation")? {
            self.note(&["features", &at, "transform"], &transformation.below("kwargs"));
            self.note(&["features", &at, "transform", "name"], &transformation.below("name"));
            self.reader.check_keys(&transformation, &["name", "kwargs"])?;
            entry["transform"] = transform(&transformation)?;
        }
        // Only beside the transform does gconstruct heed it, when it is given the saved state.
        if let Some(element) =
            entry["transform"].as_object_mut().and_then(|o| o.shift_remove("out_dtype"))
        {
            entry["out_dtype"] = element;
        }
        Ok(entry)
    }

    fn label(&self, at: usize, label: &Object) -> Result<Value, Fault> {
        const KEPT: [&str; 3] = ["separator", "custom_split_filenames", "mask_field_names"];
        self.reader.check_keys(label, &[&KEPT[..], &["column", "type", "split_rate"]].concat())?;
        let at = at.to_string();
        self.note(&["labels", &at], &label.keys);
        self.note(&["labels", &at, "task_type"], &label.below("type"));
        self.note(&["labels", &at, "split_pct"], &label.below("split_rate"));
        let mut entry = json!({ "task_type": label.required::<String>("type")? });
        if let Some(column) = label.optional::<String>("column")? {
            entry["label_col"] = json!(column);
        }
        if let Some(rate) = label.object("split_rate")? {
            let shares = ["train", "val", "test"].map(|set| rate.required::<f64>(set));
            entry["split_pct"] = json!(shares.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        label.copy(&KEPT, &mut entry);
        Ok(entry)
    }
}

fn choose(object: &Object, key: &str, word: &str, names: &[(&str, &str)]) -> Result<Value, Fault> {
    let advice = || suggest(word, names.iter().map(|(theirs, _)| theirs));
    let found = names.iter().find(|(theirs, _)| *theirs == word).map(|(_, ours)| json!(ours));
    found.ok_or_else(|| object.fault(key, format!("unknown value `{word}`; {}", advice())))
}

fn transform(transformation: &Object) -> Result<Value, Fault> {
    const NAMES: [(&str, &str); 9] = [
        ("no-op", "no-op"),
        ("numerical", ""),
        ("multi-numerical", ""),
        ("bucket-numerical", "bucket_numerical"),
        ("bucket_numerical", "bucket_numerical"),
        ("categorical", "to_categorical"),
        ("multi-categorical", "to_categorical"),
        ("huggingface", ""),
        ("edge_dst_hard_negative", "edge_dst_hard_negative"),
    ];
    const NORMALIZERS: [(&str, &str); 4] = [
        ("none", "no-op"),
        ("min-max", "max_min_norm"),
        ("standard", "standard"),
        ("rank-gauss", "rank_gauss"),
    ];
    const ACTIONS: [(&str, &str); 2] =
        [("tokenize_hf", "tokenize_hf"), ("embedding_hf", "bert_hf")];
    let none = Object { keys: transformation.below("kwargs"), entries: Default::default() };
    let kwargs = transformation.object("kwargs")?.unwrap_or(none);
    let name: String = transformation.required("name")?;
    let mut transform = json!({ "name": choose(transformation, "name", &name, &NAMES)? });
    if name == "huggingface" {
        transform["name"] =
            choose(&kwargs, "action", &kwargs.required::<String>("action")?, &ACTIONS)?;
        transform["bert_model"] = kwargs.required("hf_model")?;
    } else if transform["name"] == "" {
        let normalizer = kwargs.optional("normalizer")?.unwrap_or("none".to_owned());
        transform["name"] = choose(&kwargs, "normalizer", &normalizer, &NORMALIZERS)?;
    }
    for (key, value) in &kwargs.entries {
        let is_spent = ["action", "hf_model", "normalizer", "name"].contains(&key.as_str());
        if !is_spent && (key != "imputer" || value != "none") {
            transform[key] = value.clone();
        }
    }
    Ok(transform)
}
