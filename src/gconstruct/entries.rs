//! A block's features and labels as a table's transforms and tasks.

use std::path::Path;

use serde_json::{Value, json};

use super::format::Format;
use super::reader::{Object, Origins, Reader};
use super::request::Request;
use crate::disk;
use crate::features::Method;
use crate::formats::document::{Fault, Keys};

/// Translates the parts of one block.
pub struct Entries<'a> {
    pub reader: &'a Reader<'a>,
    pub request: &'a Request<'a>,
    pub origins: &'a mut Origins,
    /// The keys of the block's table within the stage.
    pub place: [&'a str; 2],
}

fn method(transform: &Object) -> Result<Method, Fault> {
    if transform.required::<String>("name")? == "tabular" {
        let cause = "`tabular` is not supported: it runs AutoGluon. Give embeddings as a column";
        return Err(transform.fault("name", cause));
    }
    transform.required("name")
}

impl Entries<'_> {
    pub fn note(&mut self, below_table: &[&str], from: &Keys) {
        self.origins.note(&[&self.place, below_table].concat(), from);
    }

    /// The paths under a key. They are absolute, so that the plan can run anywhere.
    pub fn paths(&self, object: &Object, key: &str) -> Result<Vec<String>, Fault> {
        let whole = |path: &String| match path.as_str() {
            "" => Err(object.fault(key, "a path is empty")),
            _ => crate::plan::absolute(&self.request.here, Path::new(path))
                .map(|path| path.to_string_lossy().into_owned())
                .map_err(|cause| object.fault(key, cause)),
        };
        object.strings(key)?.iter().map(whole).collect()
    }

    pub fn add_features(
        &mut self,
        block: &Object,
        format: Format,
        table: &mut Value,
    ) -> Result<(), Fault> {
        for entry in block.objects("features")? {
            let transform = entry.object("transform")?;
            let method = transform.as_ref().map(method).transpose()?.unwrap_or_default();
            entry.required::<Value>("feature_col")?;
            let columns = entry.strings("feature_col")?;
            let name = match &columns[..] {
                [] => return Err(entry.fault("feature_col", "expected at least one column")),
                [only] => entry.optional("feature_name")?.unwrap_or(only.clone()),
                _ => entry.required("feature_name")?,
            };
            if table["transforms"].get(&name).is_some() {
                return Err(entry.fault("feature_name", format!("two features are named `{name}`")));
            }
            self.note(&["transforms", &name], &entry.keys);
            self.note(&["transforms", &name, "columns"], &entry.below("feature_col"));
            let mut feature = json!({ "transform": method });
            if columns != [name.as_str()] {
                feature["columns"] = json!(columns);
            }
            self.add_options(&name, method, &entry, transform.as_ref(), &mut feature)?;
            self.add_defaults(method, format, &mut feature);
            table["transforms"][name] = feature;
        }
        Ok(())
    }

    /// Copies a feature's options, which may stand in its transform or beside it.
    fn add_options(
        &mut self,
        name: &str,
        method: Method,
        entry: &Object,
        transform: Option<&Object>,
        feature: &mut Value,
    ) -> Result<(), Fault> {
        let options = method.keys();
        let beside = ["feature_col", "feature_name", "feature_dim", "transform"];
        for (object, others) in [(Some(entry), &beside[..]), (transform, &["name"])] {
            let Some(object) = object else { continue };
            self.reader.check_keys(object, &[others, &options].concat())?;
            object.copy(&options, feature);
            for key in options.iter().filter(|key| object.entries.contains_key(**key)) {
                self.note(&["transforms", name, key], &object.below(key));
            }
        }
        entry.copy(&["feature_dim"], feature);
        // gconstruct takes these as strings too.
        for key in ["max_seq_length", "infer_batch_size"] {
            if let Some(number) = feature[key].as_str().and_then(|n| n.parse::<u64>().ok()) {
                feature[key] = number.into();
            }
        }
        Ok(())
    }

    /// Adds the options that say what gconstruct does without being asked.
    fn add_defaults(&self, method: Method, format: Format, feature: &mut Value) {
        let Value::Object(options) = feature else { return };
        if method.is_numeric() && self.request.keeps_nan {
            options.insert("keep_nan".to_owned(), true.into());
        }
        // GraphStorm applies the same statistics to each of several columns.
        let statistics: &[&str] = match method {
            Method::MaxMinNorm => &["min_val", "max_val"],
            Method::Standard => &["sum"],
            _ => &[],
        };
        let columns = options.get("columns").and_then(Value::as_array).map_or(1, Vec::len);
        if columns > 1 && statistics.iter().any(|key| !options.contains_key(*key)) {
            options.insert("pooled".to_owned(), true.into());
        }
        if method == Method::ToCategorical && format == Format::Csv {
            options.entry("null_category").or_insert("nan".into());
        }
        let model = options.get("bert_model").and_then(Value::as_str);
        let folder =
            model.and_then(|model| crate::plan::absolute(&self.request.here, model.as_ref()).ok());
        if let Some(folder) = folder.filter(|folder| disk::is_folder(folder).unwrap_or(true)) {
            options.shift_remove("bert_model");
            options.insert("model_folder".to_owned(), json!(folder));
        }
    }

    pub fn add_tasks(&mut self, block: &Object, table: &mut Value) -> Result<(), Fault> {
        const RENAMED: [(&str, &str); 7] = [
            ("task_type", "task"),
            ("label_col", "column"),
            ("label_name", "name"),
            ("split_pct", "split"),
            ("mask_field_names", "masks"),
            ("custom_split_filenames", "split_files"),
            ("label_stats_type", "count_classes"),
        ];
        const KEPT: [&str; 4] = ["separator", "pad", "mapping", "split_by"];
        let mut tasks = Vec::new();
        for entry in block.objects("labels")? {
            self.reader
                .check_keys(&entry, &[&RENAMED.map(|(theirs, _)| theirs)[..], &KEPT].concat())?;
            let goal: String = entry.required("task_type")?;
            let at = tasks.len().to_string();
            self.note(&["tasks", &at], &entry.keys);
            let mut task = json!({});
            for (theirs, ours) in RENAMED {
                self.note(&["tasks", &at, ours], &entry.below(theirs));
                if let Some(value) = entry.entries.get(theirs) {
                    task[ours] = value.clone();
                }
            }
            entry.copy(&KEPT, &mut task);
            if let Some(files) = entry.object("custom_split_filenames")? {
                task["split_files"] = self.split_files(&files)?;
            }
            if let Some(statistic) = entry.optional::<String>("label_stats_type")? {
                if statistic != "frequency_cnt" {
                    return Err(entry.fault("label_stats_type", "expected `frequency_cnt`"));
                }
                task["count_classes"] = (goal == "classification").into();
            }
            if goal == "link_prediction"
                && let Some(task) = task.as_object_mut()
            {
                task.shift_remove("column");
            }
            tasks.push(task);
        }
        if !tasks.is_empty() {
            table["tasks"] = tasks.into();
        }
        Ok(())
    }

    fn split_files(&self, files: &Object) -> Result<Value, Fault> {
        self.reader.check_keys(files, &["train", "valid", "val", "test", "column"])?;
        let mut sets = json!({ "columns": files.strings("column")? });
        for (theirs, ours) in
            [("train", "train"), ("val", "val"), ("valid", "val"), ("test", "test")]
        {
            let paths = self.paths(files, theirs)?;
            if !paths.is_empty() {
                sets[ours] = json!(paths);
            }
        }
        Ok(sets)
    }
}
