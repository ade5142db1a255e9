//! The stages that `build_graph` expands to for its tables' transforms and tasks.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::absent::{self, AbsentRows, absent_from, takes_nulls};
use super::arrange::{self, ArrangeEdges, ArrangeNodes};
use super::encode::{self, Encode, FitKept};
use super::layout::{Layout, all};
use super::negatives::{self, FindNegatives};
use super::reading::Reading;
use super::relations::servable;
use super::stage::Missing;
use super::tables::{GraphTable, host};
use super::take_columns::{self, TakeColumns};
use super::take_ids::{self, TakeIds};
use super::task::{SplitFiles, Task, Unit};
use super::task_split::{self, Rule, SETS, SplitTask};
use crate::plan::Feed;
use crate::stages::features::fit::{self, Fit};
use crate::stages::features::{Feature, Method};
use crate::stages::prelude::*;
use crate::table::graph::{Kind, split_edge_type};

/// Tables of one type that make a feature in the same way, and so share its state.
struct Group<'t> {
    name: String,
    feature: Feature,
    tables: Vec<&'t GraphTable<'t>>,
}

/// Lays out the tables of one kind.
pub struct Learning<'l, 'a> {
    layout: &'l mut Layout<'a>,
    tables: &'l [GraphTable<'a>],
    /// By table: the outputs that have its encoded columns and its masks.
    encoded: HashMap<String, Vec<Feed>>,
    /// By table: the output of `absent_rows`, once a feature has needed it.
    absent: HashMap<String, Feed>,
    /// By table and name.
    labels: HashMap<(String, String), Feed>,
}

fn groups<'t>(tables: &'t [GraphTable<'t>]) -> Vec<Group<'t>> {
    let mut groups = IndexMap::<_, Group>::new();
    for table in tables {
        for (name, feature) in table.encoded() {
            let key = (&table.subject, name.clone(), serde_json::json!(feature).to_string());
            let group = Group { name, feature, tables: Vec::new() };
            groups.entry(key).or_insert(group).tables.push(table);
        }
    }
    groups.into_values().collect()
}

impl<'l, 'a> Learning<'l, 'a> {
    pub fn lay_out(layout: &'l mut Layout<'a>, tables: &'l [GraphTable<'a>]) -> Result<(), Fault> {
        let mut learning = Self {
            layout,
            tables,
            encoded: HashMap::new(),
            absent: HashMap::new(),
            labels: HashMap::new(),
        };
        let mut columns = HashMap::new();
        for table in tables.iter().filter(|table| !table.encoded().is_empty()) {
            columns.insert(table.name(), learning.take_columns(table)?);
        }
        for group in groups(tables) {
            let rows = group.tables.iter().map(|table| columns[&table.name()].clone()).collect();
            learning.add_feature(group, rows)?;
        }
        for table in tables {
            let tasks = table.tasks.iter().enumerate();
            for (at, task) in tasks.filter(|(_, task)| !task.mask_names().is_empty()) {
                learning.add_split(table, at, task)?;
            }
        }
        learning.arrange()
    }

    fn host(&self, table: &GraphTable) -> &'l GraphTable<'a> {
        host(self.tables, table).expect("the tables were checked")
    }

    fn hosts(&self) -> impl Iterator<Item = &'l GraphTable<'a>> + Clone + use<'l, 'a> {
        self.tables.iter().filter(|table| !table.by_position)
    }

    /// Whether its rows are its type's nodes or edges, whatever the files hold.
    fn is_in_order(&self, table: &GraphTable) -> bool {
        let graph = self.layout.graph;
        let mut of_type = self.hosts().filter(|other| other.subject == table.subject);
        let is_first =
            of_type.next().is_some_and(|first| first.position == self.host(table).position);
        match split_edge_type(&table.subject).filter(|_| table.kind == Kind::Edges) {
            None => table.kind == Kind::Nodes && is_first && graph.missing != Missing::Add,
            Some([_, relation, _]) => {
                let keeps_name = relation == graph.unnamed_relation()
                    || servable(&[relation.to_owned()]) == [relation];
                let has_mixed = graph.edges.iter().any(|table| !table.relation_column.is_empty());
                of_type.next().is_none()
                    && keeps_name
                    && !has_mixed
                    && graph.missing != Missing::Drop
            }
        }
    }

    /// The name of its table in its stages' outputs. Under its type's, the front can take it as it is.
    fn output_name(&self, table: &GraphTable) -> String {
        if self.is_in_order(table) { table.subject.clone() } else { table.name() }
    }

    fn take_columns(&mut self, table: &GraphTable) -> Result<Feed, Fault> {
        let mut columns = IndexMap::new();
        for (name, feature) in table.encoded() {
            for column in feature.columns_of(&name) {
                *columns.entry(column).or_default() |= feature.reads_text();
            }
        }
        columns.sort_keys();
        let beside = table.by_position.then(|| self.layout.ids_of(self.host(table)));
        let inputs = [Layout::rows_of(table), all("beside", beside)].concat();
        let op = TakeColumns { table: table.reading.clone(), columns };
        let name = format!("{}_columns", table.name());
        self.layout.add(name, &take_columns::INTERFACE, op, inputs).map(|[columns]| columns)
    }

    /// The name and the output of the numbers of a later node table's ids.
    fn numbers_of(&self, host: &GraphTable) -> (Option<String>, Option<Feed>) {
        let name = format!("{}_numbers", host.name());
        self.layout.numbers.get(&name).map(|feed| (name, feed.clone())).unzip()
    }

    fn absent_rows(&mut self, table: &GraphTable, columns: Feed) -> Result<Feed, Fault> {
        if let Some(feed) = self.absent.get(&table.name()) {
            return Ok(feed.clone());
        }
        let (numbers, numbered) = self.numbers_of(self.host(table));
        let ids = self.layout.ids[table.subject.as_str()].clone();
        let inputs = [all("columns", [columns]), all("ids", [ids]), all("numbers", numbered)];
        let stage = absent_from(&table.name());
        let op = AbsentRows { numbers };
        let [feed] = self.layout.add(stage, &absent::INTERFACE, op, inputs.concat())?;
        self.absent.insert(table.name(), feed.clone());
        Ok(feed)
    }

    /// Whether a feature is a mask that came as a column.
    fn is_mask(&self, name: &str, feature: &Feature) -> bool {
        feature.transform == Method::NoOp && self.layout.graph.is_mask(name)
    }

    fn add_feature(&mut self, group: Group, mut rows: Vec<Feed>) -> Result<(), Fault> {
        let Group { name, mut feature, tables } = group;
        let graph = self.layout.graph;
        let first = tables[0];
        let method = feature.transform;
        let is_mask = self.is_mask(&name, &feature);
        let mut outputs = Vec::from_iter(tables.iter().map(|table| self.output_name(table)));
        if first.kind == Kind::Nodes && !self.is_in_order(first) && takes_nulls(&feature) {
            rows.push(self.absent_rows(first, rows[0].clone())?);
            outputs.push(absent_from(&first.name()));
        }
        // A mask's nulls pass as NaN, and then become 0.
        feature.keep_nan |= is_mask;
        // Users' names need not suit a stage's, so only the plain ones are used.
        let is_plain =
            name.len() <= 32 && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        let position = first.encoded().get_index_of(&name).unwrap_or(0);
        let word = if is_plain { name.clone() } else { format!("-{position}") };
        let op = Fit {
            features: [(name.clone(), feature)].into(),
            saved: graph.saved.clone(),
            of: graph.saved.as_ref().map(|_| first.subject.clone()).unwrap_or_default(),
            tables: tables.iter().map(|table| table.name()).collect(),
        };
        let stage = format!("{}_fit_{word}", first.name());
        let mut inputs = all("rows", rows.clone());
        let drops = first.kind == Kind::Edges && graph.missing == Missing::Drop;
        let [state] = match self.layout.fates.clone() {
            Some(fates) if drops && method == Method::RankGauss => {
                inputs.push(("fates", fates));
                let number = |table: &&GraphTable| self.edge_number(self.host(table));
                let op = FitKept { fit: op, edge_tables: tables.iter().map(number).collect() };
                self.layout.add(stage, &encode::FIT_KEPT, op, inputs)?
            }
            _ => self.layout.add(stage, &fit::INTERFACE, op, inputs)?,
        };
        self.layout.front.push(("state", state.clone()));

        let stage = format!("{}_encode_{word}", first.name());
        let mut inputs = [all("rows", rows), all("state", [state])].concat();
        let [encoded] = if method == Method::EdgeDstHardNegative {
            let destination = graph.ends(&graph.edges[first.position])[1];
            inputs.push(("ids", self.layout.ids[destination].clone()));
            self.layout.add(
                stage,
                &negatives::INTERFACE,
                FindNegatives { tables: outputs },
                inputs,
            )?
        } else {
            let op = Encode { tables: outputs, edge_tables: [], is_mask };
            self.layout.add(stage, &encode::INTERFACE, op, inputs)?
        };
        for table in tables {
            self.encoded.entry(table.name()).or_default().push(encoded.clone());
            self.labels.insert((table.name(), name.clone()), encoded.clone());
        }
        Ok(())
    }

    /// Its place among the edge tables that are linked.
    fn edge_number(&self, host: &GraphTable) -> usize {
        self.hosts().take_while(|other| other.position < host.position).count()
    }

    fn add_split(&mut self, table: &GraphTable, at: usize, task: &Task) -> Result<(), Fault> {
        let stage = format!("{}_split{at}", table.name());
        let label = task.label().map(|(name, _)| self.labels[&(table.name(), name)].clone());
        let ids = self.layout.ids_of(self.host(table));
        let mut inputs = [all("table", [ids]), all("label", label)].concat();
        let rule = match (&task.split_files, table.kind, task.split_by) {
            (Some(files), ..) => {
                inputs.extend(self.take_lists(&stage, self.host(table), files)?);
                Rule::Listed
            }
            (_, Kind::Edges, Unit::Pairs) => Rule::Pairs(task.split),
            (_, Kind::Edges, Unit::Directions) => Rule::Directions(task.split),
            (_, Kind::Nodes, _) => Rule::Nodes(task.split),
        };
        let op = SplitTask {
            subject: table.subject.clone(),
            table: self.output_name(table),
            masks: task.masks.clone(),
            rule,
            seed: self.layout.graph.seed,
            counted_as: task.count_classes.then(|| table.name()),
            drops_unknown: task.split_files.is_some() && self.layout.graph.missing == Missing::Drop,
        };
        let [masks, state] = self.layout.add(stage, &task_split::INTERFACE, op, inputs)?;
        self.encoded.entry(table.name()).or_default().push(masks);
        self.layout.front.extend(all("state", task.count_classes.then_some(state)));
        Ok(())
    }

    fn take_lists(
        &mut self,
        stage: &str,
        host: &GraphTable,
        files: &SplitFiles,
    ) -> Result<Vec<(&'static str, Feed)>, Fault> {
        let mut lists = Vec::new();
        for (set, path) in SETS.into_iter().zip(files.sets()) {
            let Some(path) = path else { continue };
            let table = Reading::of_list(path, &files.columns.0, &host.reading);
            let one_type = (host.kind == Kind::Edges).then_some(false);
            let op = TakeIds { table, one_type, has_stated_types: true, allows_gaps: false };
            let [ids] =
                self.layout.add(format!("{stage}_{set}"), &take_ids::INTERFACE, op, vec![])?;
            lists.push((set, ids));
        }
        Ok(lists)
    }

    /// The names of a table and of those that are matched with it, and all their outputs.
    fn family(&self, host: &GraphTable) -> (Vec<String>, Vec<Feed>) {
        let own = self.tables.iter().filter(|table| self.host(table).position == host.position);
        let names = Vec::from_iter(own.map(GraphTable::name));
        let feeds =
            names.iter().filter_map(|name| self.encoded.get(name)).flatten().cloned().collect();
        (names, feeds)
    }

    fn arrange(mut self) -> Result<(), Fault> {
        let mut edge_tables = Vec::new();
        let mut edge_feeds = Vec::new();
        for host in self.hosts() {
            let (names, feeds) = self.family(host);
            let port = if host.kind == Kind::Nodes { "node_features" } else { "edge_features" };
            match host.kind {
                _ if self.is_in_order(host) => self.layout.front.extend(all(port, feeds)),
                Kind::Nodes if feeds.is_empty() => {}
                Kind::Nodes => self.arrange_nodes(host, names, feeds)?,
                Kind::Edges => {
                    edge_tables.push((self.edge_number(host), names));
                    for feed in feeds {
                        if !edge_feeds.contains(&feed) {
                            edge_feeds.push(feed);
                        }
                    }
                }
            }
        }
        if !edge_feeds.is_empty() {
            let inputs =
                [all("fates", self.layout.fates.clone()), all("encoded", edge_feeds)].concat();
            let op = ArrangeEdges { tables: edge_tables };
            let [arranged] =
                self.layout.add("edges_arranged".to_owned(), &arrange::EDGES, op, inputs)?;
            self.layout.front.push(("edge_features", arranged));
        }
        Ok(())
    }

    fn arrange_nodes(
        &mut self,
        host: &GraphTable,
        tables: Vec<String>,
        feeds: Vec<Feed>,
    ) -> Result<(), Fault> {
        let (numbers, numbered) = self.numbers_of(host);
        let own = self.tables.iter().filter(|table| tables.contains(&table.name()));
        let labels = own.clone().flat_map(|table| table.tasks).filter_map(Task::label);
        let required = own.flat_map(|table| table.transforms).find(|(name, feature)| {
            !takes_nulls(feature) && !feature.transform.is_label() && !self.is_mask(name, feature)
        });
        let op = ArrangeNodes {
            labels: labels.map(|(name, _)| name).collect(),
            required: required.map(|(name, _)| name.clone()),
            numbers,
            tables,
        };
        let inputs = [
            all("ids", [self.layout.ids[host.subject.as_str()].clone()]),
            all("table", [self.layout.ids_of(host)]),
            all("encoded", feeds),
            all("numbers", numbered),
        ];
        let stage = format!("{}_arranged", host.name());
        let [arranged] = self.layout.add(stage, &arrange::NODES, op, inputs.concat())?;
        self.layout.front.push(("node_features", arranged));
        Ok(())
    }
}
