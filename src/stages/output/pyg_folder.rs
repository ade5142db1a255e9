//! The files and the index of a whole graph for PyG. docs/database.md gives the format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::DataType;
use percent_encoding::percent_encode_byte;
use serde_json::{Map, Value, json};

use super::fitted_state;
use super::mapped_files::{Content, MappedFiles, flatten_lists};
use super::pyg_columns::{as_seconds, is_marked, pairs_in, without_marked};
use crate::dataflow::{Worker, ascends};
use crate::error::suggest;
use crate::features::frame::TIME;
use crate::features::saved::Unpacked;
use crate::graph::{Csc, DESTINATION, Edges, NodeTimes, ORIGINAL_ID, SOURCE, is_training_mask};
use crate::stages::database::About;
use crate::stages::prelude::*;
use crate::stages::refresh::FITTED_STATE;
use crate::store::read;
use crate::table::Graph;
use crate::table::graph::{is_mask, split_edge_type};

pub const INDEX: &str = crate::readback::WholeGraph::INDEX;
const FORMAT: u64 = 1;

/// A user's name as one part of a path.
fn escaped(name: &str) -> String {
    let mut path = String::new();
    for letter in name.chars() {
        if letter.is_alphanumeric() || "_-".contains(letter) {
            path.push(letter);
        } else {
            path.extend(letter.to_string().bytes().map(percent_encode_byte));
        }
    }
    path
}

/// A folder while it is laid out. That sorts the edges, unless it is an estimate.
pub struct PygFolder<'a> {
    /// It is `None` for an estimate.
    context: Option<&'a Context<'a>>,
    inputs: &'a Inputs<'a>,
    /// The name of the feature with the nodes' times, if the plan gives it.
    time: Option<&'a str>,
    hold_out: bool,
    files: MappedFiles,
    times: HashMap<&'a str, NodeTimes>,
}

impl<'a> PygFolder<'a> {
    pub fn new(
        context: Option<&'a Context>,
        inputs: &'a Inputs,
        time: Option<&'a str>,
        hold_out: bool,
    ) -> Self {
        Self {
            context,
            inputs,
            time,
            hold_out,
            files: MappedFiles::default(),
            times: HashMap::new(),
        }
    }

    fn worker(&self) -> Option<&'a Worker<'a>> {
        self.context.map(|context| &context.worker)
    }

    /// Returns the files and the index. All ranks call it, unless it is an estimate.
    pub fn lay_out(mut self) -> Result<(MappedFiles, Value)> {
        let edges = self.inputs.one("graph");
        let graph = Edges::of(edges)?.graph;
        self.check_types("node_features", |name| graph.nodes.contains_key(name))?;
        self.check_types("edge_features", |name| edges.tables.contains_key(name))?;
        let mut index = json!({"shuffle_graph": FORMAT, "name": graph.name});
        if let Some(about) = self.inputs.optional("about")
            && let Some([val, test]) = about.state_as::<About>()?.cuts
        {
            index["val_timestamp"] = val.0.into();
            index["test_timestamp"] = test.0.into();
        }
        let mut nodes = Map::new();
        for (name, &count) in &graph.nodes {
            let entry =
                self.add_nodes(name, count).map_err(|e| e.within(format_args!("`{name}`")))?;
            nodes.insert(name.clone(), entry);
        }
        if let Some(time) = self.time.filter(|_| self.times.is_empty()) {
            let features =
                self.inputs.many("node_features").iter().flat_map(|all| all.tables.values());
            let advice =
                suggest(time, features.flat_map(|table| &table.columns).map(|column| &column.name));
            bail!(Plan, "`time`: no node type has a feature `{time}`; {advice}");
        }
        let mut relations = Vec::new();
        for (name, table) in &edges.tables {
            relations.push(
                self.add_edges(graph, name, table)
                    .map_err(|e| e.within(format_args!("`{name}`")))?,
            );
        }
        index["nodes"] = nodes.into();
        index["edges"] = relations.into();
        index["tasks"] = self.add_tasks()?;
        if let Some(state) = self.inputs.optional("state")
            && let Some(saved) = fitted_state::contents(state)?
        {
            let text = serde_json::to_string(&Unpacked(&saved)).map_err(crate::Error::other)?;
            self.files.add(FITTED_STATE.to_owned(), Content::Text(text + "\n"))?;
        }
        Ok((self.files, index))
    }

    fn check_types(&self, port: &str, is_type: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.inputs.many(port).iter().flat_map(|features| features.tables.keys()) {
            ensure!(
                is_type(name),
                Plan,
                "there are features of `{name}`, which is not a type of the graph"
            );
        }
        Ok(())
    }

    /// The columns of one type at a port, which must have this many rows.
    fn columns(&self, port: &str, of: &str, rows: u64) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for table in self.inputs.many(port).iter().filter_map(|dataset| dataset.tables.get(of)) {
            let fits = table.rows == rows || self.inputs.estimated();
            ensure!(fits, Input, "its `{port}` have {} rows, not {rows}", table.rows);
            columns.extend(table.columns.iter().cloned());
        }
        Ok(columns)
    }

    /// Adds a column as an array, or if it has lists as two. Their paths go into `arrays`.
    fn add_column(
        &mut self,
        folder: &str,
        column: Column,
        arrays: &mut Map<String, Value>,
    ) -> Result<()> {
        let name = column.name.clone();
        let contents = match (&column.data_type, self.worker()) {
            _ if column.tensor().is_some() => vec![("", Content::Array(column))],
            (DataType::List(item), worker) if item.data_type().is_integer() => {
                let mut flat = Table::planned_ids(column.rows(), &[("", 0); 2]);
                if let Some(worker) = worker {
                    flat = flatten_lists(worker, &column, item.data_type())?;
                }
                let offsets = Content::Offsets(flat.columns.remove(0), column.rows());
                vec![(".offsets", offsets), (".values", Content::Array(flat.columns.remove(0)))]
            }
            _ => {
                bail!(Input, "`{name}` is not a row of numbers for each, but {}", column.data_type)
            }
        };
        for (part, content) in contents {
            let path = self.files.add(format!("{folder}/{}{part}.npy", escaped(&name)), content)?;
            arrays.insert(format!("{name}{part}"), path.into());
        }
        Ok(())
    }

    fn add_nodes(&mut self, name: &'a str, count: u64) -> Result<Value> {
        let folder = format!("nodes/{}", escaped(name));
        let mut entry = json!({"count": count});
        for (port, key) in [("frames", "tensors"), ("node_features", "features")] {
            let time = if port == "frames" { TIME } else { self.time.unwrap_or(TIME) };
            let mut arrays = Map::new();
            for column in self.columns(port, name, count)? {
                if column.name != time {
                    self.add_column(&folder, column, &mut arrays)?;
                    continue;
                }
                let column = as_seconds(self.worker(), &column)?;
                entry[TIME] = self
                    .files
                    .add(format!("{folder}/{TIME}.npy"), Content::Array(column.clone()))?
                    .into();
                let do_ascend =
                    self.worker().map_or(Ok(true), |worker| ascends(worker, &column, 0))?;
                self.times.insert(name, NodeTimes { column, do_ascend });
            }
            entry[key] = arrays.into();
        }
        if let Some(frames) =
            self.inputs.optional("frames").and_then(|frames| frames.state.as_ref())
        {
            entry["frame"] = frames[name].clone();
        }
        let masks = self.inputs.many("node_features").iter().flat_map(|features| &features.masks);
        entry["masks"] = json!(Vec::from_iter(masks));
        if let Some(ids) = self.inputs.optional("ids").and_then(|ids| ids.tables.get(name)) {
            let raw = ids.select(&[ORIGINAL_ID])?;
            let paths = self.files.add_table(
                &format!("{folder}/ids.parquet"),
                &raw,
                raw.schema(),
                Arc::new(Ok),
            )?;
            entry["ids"] = paths.into();
        }
        Ok(entry)
    }

    fn add_edges(&mut self, graph: &Graph, name: &str, table: &Table) -> Result<Value> {
        let parts = split_edge_type(name).ok_or_else(|| error!(Bug, "it is no edge type"))?;
        let folder = format!("edges/{}", parts.map(escaped).join("__"));
        let nodes = [parts[0], parts[2]].map(|node_type| graph.nodes[node_type]);
        let mut edges = table.select(&[SOURCE, DESTINATION])?;
        edges.columns.extend(self.columns("edge_features", name, table.rows)?);

        let own_names =
            self.inputs.many("edge_features").iter().flat_map(|features| &features.masks);
        let is_split = |name: &String| is_mask(name) || own_names.clone().any(|own| own == name);
        let masks = Vec::from_iter(
            (2..edges.columns.len()).filter(|&at| is_split(&edges.columns[at].name)),
        );
        let mut seeds = Map::new();
        for &at in &masks {
            let mask = &edges.columns[at];
            ensure!(
                is_mask(&mask.name) || !self.hold_out,
                Plan,
                "the name of the mask `{}` does not say whether it is for training; name it like \
                 `train_mask`, `val_mask` or `test_mask`, or set `hold_out` to false",
                mask.name
            );
            is_marked(&read(mask, 0..0)?).map_err(|error| error.within(&mask.name))?;
            let pairs = Content::Array(pairs_in(self.worker(), &edges, at)?);
            let path =
                self.files.add(format!("{folder}/{}.pairs.npy", escaped(&mask.name)), pairs)?;
            seeds.insert(mask.name.clone(), path.into());
        }
        let is_held_out = |at: &usize| self.hold_out && !is_training_mask(&edges.columns[*at].name);
        let held_out = Vec::from_iter(masks.into_iter().filter(is_held_out));

        let mut csc = Csc::of_sorted(&edges);
        if let Some(worker) = self.worker() {
            if !held_out.is_empty() {
                edges = without_marked(worker, &edges, &held_out)?;
            }
            csc = Csc::sort(worker, &edges, nodes, self.times.get(parts[0]))?;
        }
        if let Some(context) = self.context {
            context.add("edges", edges.rows);
            context.add("held_out_edges", table.rows - edges.rows);
        }
        let colptr = self
            .files
            .add(format!("{folder}/colptr.npy"), Content::Offsets(csc.destinations, nodes[1]))?;
        let row =
            self.files.add(format!("{folder}/row.npy"), Content::Ids(csc.sources, nodes[0]))?;
        let mut features = Map::new();
        for column in csc.features {
            self.add_column(&folder, column, &mut features)?;
        }
        let irregular = self.inputs.one("graph").state.as_ref().and_then(|state| state.get(name));
        Ok(json!({
            "type": parts,
            "count": edges.rows,
            "held_out": table.rows - edges.rows,
            "colptr": colptr,
            "row": row,
            "features": features,
            "seeds": seeds,
            "irregular": irregular,
        }))
    }

    fn add_tasks(&mut self) -> Result<Value> {
        let Some(labels) = self.inputs.optional("labels") else { return Ok(json!({})) };
        let mut tasks = labels.state.clone().unwrap_or(json!({}));
        for (name, table) in &labels.tables {
            let Some((task, split)) =
                name.split_once('/').filter(|(task, _)| tasks[*task].is_object())
            else {
                bail!(Plan, "its input `labels` must be that of a `database`");
            };
            let mut arrays = Map::new();
            for column in &table.columns {
                self.add_column(&format!("tasks/{name}"), column.clone(), &mut arrays)?;
            }
            tasks[task]["splits"][split] = arrays.into();
        }
        Ok(tasks)
    }
}
