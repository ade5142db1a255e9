//! gconstruct's blocks as the parameters of `build_graph`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::entries::Entries;
use super::format::{Format, READER_SETTINGS};
use super::reader::{Object, Origins, Reader};
use super::request::Request;
use crate::features::saved;
use crate::formats::document::Fault;
use crate::stages::operators;
use crate::table::graph::Kind;

/// The keys of a block that say which rows it has.
#[derive(PartialEq)]
struct Rows {
    subject: Vec<String>,
    files: Vec<String>,
    ids: Vec<Option<String>>,
}

/// The stage `build_graph` for a configuration. It also gives the `config` what gconstruct adds to it before fitting.
pub fn graph(reader: &Reader, request: &Request, config: &mut Value) -> Result<Value, Fault> {
    let top = Object::of(Vec::new(), config)?;
    reader
        .check_keys(&top, &["version", "nodes", "edges", "is_homogeneous", "add_reverse_edges"])?;
    top.required::<Vec<Value>>("edges")?;
    let adds_reverse = request.adds_reverse || top.optional("add_reverse_edges")? == Some(true);
    let mut graph = json!({
        "op": "build_graph",
        "name": request.name,
        "numbering": "sorted",
        "file_order": "text",
        "missing": if request.skips_unknown { "drop" } else { "error" },
        "reverse": adds_reverse,
        "reverse_data": "masks",
        "seed": request.seed,
    });
    let mut origins = Origins::default();
    let mut earlier = Vec::new();
    for (kind, list) in [(Kind::Nodes, "nodes"), (Kind::Edges, "edges")] {
        let mut tables = Vec::new();
        let mut blocks = Vec::new();
        for block in top.objects(list)? {
            let place = [list, &tables.len().to_string()];
            origins.note(&place, &block.keys);
            let mut entries = Entries { reader, request, origins: &mut origins, place };
            tables.push(entries.table(kind, &block, &mut earlier)?);
            blocks.push(Value::from(block.entries));
        }
        graph[list] = tables.into();
        config[list] = blocks.into();
    }

    let subjects = BTreeSet::from_iter(earlier.iter().map(|rows| &rows.subject[..]));
    let is_homogeneous = match Vec::from_iter(subjects)[..] {
        [[node_type], [source, _, destination]] => node_type == source && source == destination,
        [relation] => relation == ["_N", "_E", "_N"],
        _ => false,
    };
    if is_homogeneous {
        graph["homogeneous"] = true.into();
        for (list, key, name) in
            [("nodes", "node_type", json!("_N")), ("edges", "relation", json!(["_N", "_E", "_N"]))]
        {
            for block in config[list].as_array_mut().into_iter().flatten() {
                block[key] = name.clone();
            }
        }
    }
    if config["version"].as_str().is_some_and(|version| version.contains("runtime")) {
        check_quantiles(&graph).map_err(|fault| origins.trace(fault))?;
    }
    config["version"] = saved::VERSION.into();
    config["is_homogeneous"] = is_homogeneous.into();
    config["add_reverse_edges"] = adds_reverse.into();
    check(&graph).map_err(|fault| origins.trace(fault)).map(|()| graph)
}

/// Refuses a saved configuration that has no state for its `rank_gauss`, as gconstruct's has none.
fn check_quantiles(graph: &Value) -> Result<(), Fault> {
    const CAUSE: &str = "`rank_gauss` has no saved `quantiles`, so new rows would be ranked among \
                         themselves; run `shuffle construct` on the training tables to get them, \
                         or remove `version` to fit anew";
    for list in ["nodes", "edges"] {
        for (at, table) in graph[list].as_array().into_iter().flatten().enumerate() {
            for (name, feature) in table["transforms"].as_object().into_iter().flatten() {
                if feature["transform"] == "rank_gauss" && feature["quantiles"].is_null() {
                    return Err(Fault::new(&[list, &at.to_string(), "transforms", name], CAUSE));
                }
            }
        }
    }
    Ok(())
}

/// Checks the stage as a run will, while the places in the configuration are still known.
fn check(graph: &Value) -> Result<(), Fault> {
    let mut params = graph.clone();
    let op = params.as_object_mut().and_then(|params| params.remove("op")).unwrap_or_default();
    let signature = operators().iter().find(|signature| op == signature.interface.name);
    (signature.expect("it is an operator").build)(&params).map(drop)
}

impl Entries<'_> {
    fn table(
        &mut self,
        kind: Kind,
        block: &Object,
        earlier: &mut Vec<Rows>,
    ) -> Result<Value, Fault> {
        let (subject, names, id_keys): (_, &[_], &[_]) = match kind {
            Kind::Nodes => {
                (vec![block.required("node_type")?], &["type"], &[("node_id_col", "id")])
            }
            Kind::Edges => (
                block.required::<[String; 3]>("relation")?.to_vec(),
                &["source_type", "relation", "destination_type"],
                &[("source_id_col", "source"), ("dest_id_col", "destination")],
            ),
        };
        let subject_key = if kind == Kind::Nodes { "node_type" } else { "relation" };
        if subject.iter().any(String::is_empty) {
            return Err(block.fault(subject_key, "a name is empty"));
        }
        let mut known = vec![subject_key, "format", "files", "features", "labels", "text_ids"];
        known.extend(id_keys.iter().map(|(key, _)| key));
        self.reader.check_keys(block, &known)?;
        let files = self.paths(block, "files")?;
        if files.is_empty() {
            return Err(block.fault("files", "expected a path, or a list of paths"));
        }
        let ids = id_keys.iter().map(|(key, _)| block.optional(key)).collect::<Result<_, _>>()?;
        let rows = Rows { subject, files, ids };

        let mut table = json!({});
        for (key, name) in names.iter().zip(&rows.subject) {
            table[key] = json!(name);
        }
        table["path"] = json!(rows.files);
        // A block may repeat the one before it, to add more of the same files' columns.
        let last =
            earlier.iter().rfind(|other| other.subject == rows.subject && other.ids[0].is_some());
        if rows.ids.iter().all(Option::is_none) || last == Some(&rows) {
            table["by_position"] = true.into();
        } else {
            for (theirs, ours) in id_keys {
                table[ours] = block.required::<String>(theirs)?.into();
            }
        }
        earlier.push(rows);
        let format = self.format(block, &mut table)?;
        self.add_features(block, format, &mut table)?;
        self.add_tasks(block, &mut table)?;
        Ok(table)
    }

    /// A file's contents tell its format. The name says how text is to be taken.
    fn format(&mut self, block: &Object, table: &mut Value) -> Result<Format, Fault> {
        let stated = block.required_object("format")?;
        self.reader.check_keys(&stated, &[&["name", "separator"], READER_SETTINGS].concat())?;
        let format = stated.required("name")?;
        stated.copy(READER_SETTINGS, table);
        for setting in READER_SETTINGS {
            self.note(&[setting], &stated.below(setting));
        }
        if format == Format::Csv {
            table["delimiter"] = stated.optional("separator")?.unwrap_or(",".to_owned()).into();
            table["header"] = true.into();
            table["comments"] = false.into();
            self.note(&["delimiter"], &stated.below("separator"));
        }
        if block.optional("text_ids")?.unwrap_or(matches!(format, Format::Parquet | Format::Hdf5)) {
            table["text_ids"] = true.into();
        }
        Ok(format)
    }
}
