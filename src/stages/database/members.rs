//! The members that `database` expands to. Each is given just what its result depends on, so a change
//! to a table's features leaves the graph alone, and with it a partitioner's result.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::assemble::{self, About, Links, Named, NumberedTables, WholeGraph, edge_types};
use super::check_task::Path;
use super::description::{Database, TableSpec, check_name};
use super::find_rows::{self, FindRows};
use super::fitted::{self, GatherFitted};
use super::forecast::{self, Forecast};
use super::frames::{self, EncodeFrame, FitFrame, MeasureFrame};
use super::link_rows::{self, LinkRows};
use super::number_keys::{self, NumberKeys};
use super::order_rows::{self, OrderRows};
use super::partition_features::{self, MaskByTime, Standardize};
use super::relbench_rows::{self, OrderValues};
use super::take_times::{self, TakeTimes};
use super::task::Task;
use crate::formats::document::typed;
use crate::operator::{Macro, Op, built};
use crate::plan::{Feed, Link, Member, Subplan};
use crate::stages::batches::embed_text::{self, EmbedText};
use crate::stages::columns::read::{self, Read};
use crate::stages::prelude::*;
use crate::stages::refresh::{Aspect, Refresh};
use crate::store::key_of;

pub static INTERFACE: Interface = Interface::new(
    "database",
    &[],
    &[
        Port::one("edges", "By edge type: `src` and `dst`.").of(Holds::Graph),
        Port::one("ids", "By table with a key: that key as `orig`, and the number, `new`.")
            .on_demand(),
        Port::one("frames", "By table: its times, and the tensors of PyTorch Frame.").on_demand(),
        Port::one("labels", "By `task/split`: `time`, `entity` and `label`.").on_demand(),
        Port::one("rows", "By table: its keys as numbers, and its features as they were given.")
            .on_demand(),
        Port::one(
            "node_features",
            "By table: [features](database.md#partitions) for `partitions`.",
        )
        .on_demand(),
        Port::one("time_masks", "By edge type: masks that split the edges at the two times.")
            .on_demand(),
        Port::one("about", "The description, for the writers.").of(Holds::State).on_demand(),
        Port::one("row_labels", "The `labels`, with the numbers of `rows`, which go by time.")
            .on_demand(),
        Port::one("state", "The categories and statistics, for the next build.")
            .of(Holds::State)
            .on_demand(),
    ],
);

impl Macro for Database {
    fn expand(self) -> Result<Subplan<Op>, Fault> {
        self.check()?;
        let mut layout = Layout {
            database: &self,
            members: Vec::new(),
            names: HashSet::new(),
            tables: IndexMap::new(),
        };
        for (name, spec) in &self.tables {
            let table = layout.add_rows(name, spec)?;
            layout.tables.insert(name, table);
        }
        for (name, spec) in &self.tables {
            layout.add_nodes(name, spec)?;
        }
        let (mut edges, time_masks) = layout.add_edges()?;
        let (mut frames, mut node_features) = layout.add_frames()?;
        let (row_labels, manifests) = layout.add_tasks()?;
        let ids =
            layout.tables.iter().filter_map(|(name, table)| Some((*name, table.ids.clone()?)));
        let mut ids = layout
            .add_named("ids", ids.map(|(name, ids)| (vec![name.to_owned()], ids)).collect())?;
        let rows = layout.add_values()?;
        let about = About { cuts: self.cuts(), tables: layout.links(), manifests };
        let about = layout.add("about".to_owned(), &assemble::ABOUT, about, Vec::new())?;
        let (op, inputs) = (
            GatherFitted { fitted_at: self.val_timestamp },
            vec![("frames", Feed::Member(frames))],
        );
        let state = layout.add("state".to_owned(), &fitted::INTERFACE, op, inputs)?;
        let mut labels = row_labels;
        if let Some(previous) = self.previous.get() {
            let nodes = self.tables.keys().map(|name| (vec![name.clone()], layout.nodes(name)));
            let times = Some(layout.add_named("nodes", nodes.collect())?);
            let mut refresh =
                Refresh::begin(&mut layout.members, previous, [&mut edges, &mut ids], times)?;
            refresh.reorder(&mut frames, Aspect::Rows)?;
            refresh.reorder(&mut node_features, Aspect::Rows)?;
            refresh.reorder(&mut labels, Aspect::Labels)?;
        }
        let outputs = vec![
            edges,
            ids,
            frames,
            labels,
            rows,
            node_features,
            time_masks,
            about,
            row_labels,
            state,
        ];
        Ok(Subplan { members: layout.members, outputs })
    }
}

type Feeds = Vec<(&'static str, Feed)>;

/// The outputs of one table's members that others read.
#[derive(Default)]
struct TableFeeds {
    /// The inputs `rows`, and `times` if it has any.
    rows: Feeds,
    keys: Option<Feed>,
    ids: Option<Feed>,
    /// From `find_rows`, by foreign key.
    numbers: IndexMap<String, Feed>,
    /// From `order_rows`.
    nodes: Option<Feed>,
}

/// The members so far.
struct Layout<'a> {
    database: &'a Database,
    members: Vec<Member<Op>>,
    names: HashSet<String>,
    tables: IndexMap<&'a str, TableFeeds>,
}

impl<'a> Layout<'a> {
    /// Returns the member's first output.
    fn add(
        &mut self,
        mut name: String,
        interface: &'static Interface,
        op: impl Operator + Serialize + 'static,
        inputs: Feeds,
    ) -> Result<Link, Fault> {
        // Two tables' names may run together with what follows them.
        while !self.names.insert(name.clone()) {
            name.push('-');
        }
        self.members.push(Member { name, interface, built: built(op)?, inputs });
        Ok(Link { stage: self.members.len() - 1, output: 0 })
    }

    fn add_named(&mut self, name: &str, parts: Vec<(Vec<String>, Feed)>) -> Result<Link, Fault> {
        let (names, inputs) =
            parts.into_iter().map(|(names, part)| (names, ("parts", part))).unzip();
        self.add(name.to_owned(), &assemble::NAMED, Named { names }, inputs)
    }

    fn nodes(&self, table: &str) -> Feed {
        self.tables[table].nodes.clone().expect("all tables' nodes are laid out first")
    }

    fn all_nodes(&self) -> Feeds {
        self.tables.keys().map(|table| ("nodes", self.nodes(table))).collect()
    }

    fn links(&self) -> IndexMap<String, Links> {
        let mut all = IndexMap::new();
        for (name, spec) in &self.database.tables {
            let targets =
                spec.foreign_keys.iter().map(|(name, key)| (name.clone(), key.table.clone()));
            let (has_key, has_time) = (!spec.key.0.is_empty(), spec.time.is_some());
            all.insert(name.clone(), Links { has_key, has_time, foreign_keys: targets.collect() });
        }
        all
    }

    /// Reads a table, takes its times, and numbers its keys.
    fn add_rows(&mut self, name: &str, spec: &TableSpec) -> Result<TableFeeds, Fault> {
        let rows = match spec.rows.clone() {
            Some(reference) => {
                Feed::Outside { keys: Fault::new(&["tables", name, "rows"], "").keys, reference }
            }
            None => {
                let params = serde_json::to_value(spec).map_err(|cause| Fault::new(&[], cause))?;
                let read = typed::<Read>(&params)?;
                Feed::Member(self.add(
                    format!("{name}_read"),
                    &read::INTERFACE,
                    read,
                    Vec::new(),
                )?)
            }
        };
        let mut table = TableFeeds { rows: vec![("rows", rows)], ..TableFeeds::default() };
        if let Some(time) = &spec.time {
            let op = TakeTimes { time: time.0.clone() };
            let times =
                self.add(format!("{name}_times"), &take_times::INTERFACE, op, table.rows.clone())?;
            table.rows.push(("times", Feed::Member(times)));
        }
        if !spec.key.0.is_empty() {
            let op = NumberKeys { key: spec.key.0.clone() };
            let keys =
                self.add(format!("{name}_keys"), &number_keys::INTERFACE, op, table.rows.clone())?;
            table.keys = Some(Feed::Member(keys));
            table.ids = Some(Feed::Member(Link { output: 1, ..keys }));
        }
        Ok(table)
    }

    /// Looks up a table's foreign keys, and puts them into the order of its nodes.
    fn add_nodes(&mut self, name: &str, spec: &TableSpec) -> Result<(), Fault> {
        let mut inputs = self.tables[name].rows.clone();
        for (key, foreign) in &spec.foreign_keys {
            let keys = self.tables[foreign.table.as_str()]
                .keys
                .clone()
                .expect("it was checked to have a key");
            let op = FindRows { columns: foreign.columns.0.clone() };
            let own = vec![inputs[0].clone(), ("keys", keys)];
            let numbers = Feed::Member(self.add(
                format!("{name}_find_{key}"),
                &find_rows::INTERFACE,
                op,
                own,
            )?);
            self.tables[name].numbers.insert(key.clone(), numbers.clone());
            inputs.push(("numbers", numbers));
        }
        let op = OrderRows { foreign_keys: spec.foreign_keys.keys().cloned().collect() };
        let nodes = self.add(format!("{name}_nodes"), &order_rows::INTERFACE, op, inputs)?;
        self.tables[name].nodes = Some(Feed::Member(nodes));
        Ok(())
    }

    /// Returns the outputs `edges` and `time_masks`.
    fn add_edges(&mut self) -> Result<(Link, Link), Fault> {
        let database = self.database;
        let tables = database.tables.keys().cloned().collect();
        let mut graph = WholeGraph { name: database.name.clone(), tables, edge_types: Vec::new() };
        let mut parts = self.all_nodes();
        let mut masks = Vec::new();
        for (name, spec) in &database.tables {
            for (key, foreign) in &spec.foreign_keys {
                let types = edge_types(name, key, &foreign.table);
                let inputs =
                    vec![("nodes", self.nodes(name)), ("targets", self.nodes(&foreign.table))];
                let op = LinkRows { foreign_key: key.clone() };
                let edges = Feed::Member(self.add(
                    format!("{name}_link_{key}"),
                    &link_rows::INTERFACE,
                    op,
                    inputs,
                )?);
                if let Some(cuts) = database.cuts().filter(|_| spec.time.is_some()) {
                    let inputs = vec![("edges", edges.clone()), ("nodes", self.nodes(name))];
                    let op = MaskByTime { cuts };
                    let own = self.add(
                        format!("{name}_mask_{key}"),
                        &partition_features::MASK,
                        op,
                        inputs,
                    )?;
                    masks.push((types.to_vec(), Feed::Member(own)));
                }
                graph.edge_types.push(types);
                parts.push(("parts", edges));
            }
        }
        let edges = self.add("edges".to_owned(), &assemble::GRAPH, graph, parts)?;
        Ok((edges, self.add_named("time_masks", masks)?))
    }

    /// Returns the outputs `frames` and `node_features`.
    fn add_frames(&mut self) -> Result<(Link, Link), Fault> {
        let database = self.database;
        let mut all_frames = Vec::new();
        let mut all_features = Vec::new();
        for (name, spec) in &database.tables {
            let known_at = database.val_timestamp.filter(|_| spec.time.is_some());
            let choice = spec.choice();
            let previous = database.previous.get().filter(|_| !database.refit);
            let previous = previous.map(|output| (output.to_owned(), name.clone()));
            let encode = EncodeFrame { separator: choice.separator.clone() };
            let mut inputs = self.tables[name.as_str()].rows.clone();
            for column in &spec.embed.0 {
                let op = EmbedText { column: column.clone(), embedder: database.embedder.clone() };
                let member = format!("{name}_embed_{}", &key_of(column)[..8]);
                let embedded =
                    self.add(member, &embed_text::INTERFACE, op, inputs[..1].to_vec())?;
                inputs[0] = ("rows", Feed::Member(embedded));
            }
            let fit = self.add(
                format!("{name}_fit"),
                &frames::FIT,
                FitFrame { choice, known_at, previous },
                inputs.clone(),
            )?;
            let state = ("state", Feed::Member(fit));
            inputs.push(state.clone());
            let tensors = self.add(format!("{name}_encode"), &frames::ENCODE, encode, inputs)?;
            let inputs = vec![("tensors", Feed::Member(tensors)), state];
            let frame = self.add(
                format!("{name}_frame"),
                &frames::MEASURE,
                MeasureFrame { known_at },
                inputs,
            )?;
            all_frames.push((vec![name.clone()], Feed::Member(frame)));

            let (interface, inputs) =
                (&partition_features::STANDARDIZE, vec![("frame", Feed::Member(frame))]);
            let features =
                self.add(format!("{name}_features"), interface, Standardize {}, inputs)?;
            all_features.push((vec![name.clone()], Feed::Member(features)));
        }
        Ok((self.add_named("frames", all_frames)?, self.add_named("node_features", all_features)?))
    }

    /// Returns the output `rows`.
    fn add_values(&mut self) -> Result<Link, Fault> {
        let mut parts = self.all_nodes();
        for (name, spec) in &self.database.tables {
            let mut choice = spec.choice();
            choice.text.extend(spec.embed.0.iter().cloned());
            let (op, inputs) = (OrderValues { choice }, self.tables[name.as_str()].rows.clone());
            let values =
                self.add(format!("{name}_values"), &relbench_rows::INTERFACE, op, inputs)?;
            parts.push(("parts", Feed::Member(values)));
        }
        self.add(
            "rows".to_owned(),
            &assemble::NUMBERED,
            NumberedTables { tables: self.links() },
            parts,
        )
    }

    /// Returns the output `labels`, and the tasks in RelBench's own words.
    fn add_tasks(&mut self) -> Result<(Link, IndexMap<String, Value>), Fault> {
        let database = self.database;
        let mut labels = Vec::new();
        let mut manifests = IndexMap::new();
        for (name, spelling) in &database.tasks {
            let in_task = |fault: Fault| fault.under(&["tasks", name]);
            check_name(name).map_err(in_task)?;
            let declared = match Task::read(spelling).map_err(in_task)? {
                Task::Declared(declared) => declared,
                Task::RelBench(manifest) => {
                    let manifest =
                        serde_json::to_value(manifest).map_err(|cause| Fault::new(&[], cause))?;
                    manifests.insert(name.clone(), manifest);
                    continue;
                }
            };
            let task = declared.check(database).map_err(in_task)?;
            let events = &self.tables[declared.events.as_str()];
            let mut inputs = events.rows.clone();
            for (port, path) in
                [("to_entity", Some(&task.to_entity)), ("to_linked", task.to_linked.as_ref())]
            {
                let Some(Path { foreign_keys, tables }) = path else { continue };
                inputs.push((port, events.numbers[&foreign_keys[0]].clone()));
                inputs.extend(tables.iter().map(|table| (port, self.nodes(table))));
            }
            let timed = database.tables.iter().filter(|(_, spec)| spec.time.is_some());
            inputs.extend(timed.map(|(table, _)| ("timed", self.nodes(table))));
            let own =
                self.add(format!("{name}_labels"), &forecast::INTERFACE, Forecast(task), inputs)?;
            labels.push((vec![name.clone()], Feed::Member(own)));
        }
        Ok((self.add_named("labels", labels)?, manifests))
    }
}
