//! Node tables and edge tables in one form, and how they stand to each other.

use indexmap::IndexMap;

use super::graph_spec::{BuildGraph, Missing};
use super::reading::Reading;
use super::relations::servable;
use super::table_spec::{Composed, EdgeTable};
use super::task::Task;
use crate::features::{Feature, Features};
use crate::table::graph::Kind;

pub const ALL_ROWS: &str = "all";

/// A node table or an edge table.
pub struct GraphTable<'a> {
    pub kind: Kind,
    /// Its place among the tables of its kind. Members may be named by it, but no parameter holds it.
    pub position: usize,
    /// Its node type or its edge type. A relation that a column names is `*`.
    pub type_name: String,
    pub reading: Reading,
    pub rows: &'a Option<String>,
    pub features: Composed,
    pub transforms: &'a Features,
    pub tasks: &'a [Task],
    /// The plan's `fit_on`.
    pub fitted_rows: &'a Option<String>,
    /// Its transforms, and then its tasks' labels.
    pub fitted: Features,
    pub by_position: bool,
    /// The position of the table that has its rows' ids: its own, or for a table `by_position` that
    /// of the nearest of its type before it, or else of the first after it.
    pub keyed_by: usize,
    /// Whether the table that has its ids is the first of its node type, or the only one of its edge
    /// type.
    pub leads_type: bool,
    /// Whether its rows are its type's nodes or edges, in their order, whatever the files hold.
    pub is_in_order: bool,
}

impl GraphTable<'_> {
    /// The key of its list in the plan.
    pub fn list(&self) -> String {
        format!("{}s", self.kind.singular())
    }

    /// The mask of the rows that its transforms are fitted on, unless those are all.
    pub fn fit_on(&self) -> Option<&String> {
        let usual =
            || self.tasks.iter().find(|task| task.splits_by_values()).map(|task| &task.masks[0]);
        self.fitted_rows.as_ref().or_else(usual).filter(|mask| *mask != ALL_ROWS)
    }

    pub fn name(&self) -> String {
        format!("{}{}", self.list(), self.position)
    }
}

fn fitted(transforms: &Features, tasks: &[Task]) -> Features {
    transforms.clone().into_iter().chain(tasks.iter().filter_map(Task::label)).collect()
}

impl BuildGraph {
    /// The node tables, and then the edge tables.
    pub fn tables(&self) -> Vec<GraphTable<'_>> {
        let mut nodes = Vec::new();
        for (position, table) in self.nodes.iter().enumerate() {
            nodes.push(GraphTable {
                kind: Kind::Nodes,
                position,
                type_name: self.node_type(&table.node_type).to_owned(),
                reading: table.reading(self.file_order),
                rows: &table.rows,
                features: table.features.composed(),
                transforms: &table.transforms,
                tasks: &table.tasks,
                fitted_rows: &table.fit_on,
                fitted: fitted(&table.transforms, &table.tasks),
                by_position: table.by_position,
                keyed_by: position,
                leads_type: false,
                is_in_order: false,
            });
        }
        let mut edges = Vec::new();
        for (position, table) in self.edges.iter().enumerate() {
            edges.push(GraphTable {
                kind: Kind::Edges,
                position,
                type_name: self.edge_type(table),
                reading: table.reading(self.file_order),
                rows: &table.rows,
                features: table.features.composed(),
                transforms: &table.transforms,
                tasks: &table.tasks,
                fitted_rows: &table.fit_on,
                fitted: fitted(&table.transforms, &table.tasks),
                by_position: table.by_position,
                keyed_by: position,
                leads_type: false,
                is_in_order: false,
            });
        }
        self.relate(&mut nodes);
        self.relate(&mut edges);
        nodes.append(&mut edges);
        nodes
    }

    fn edge_type(&self, table: &EdgeTable) -> String {
        let [source, destination] = self.ends(table);
        let relation = match self.relation(table) {
            None => "*",
            Some("") => self.unnamed_relation(),
            Some(named) => named,
        };
        format!("{source}:{relation}:{destination}")
    }

    /// Sets `keyed_by`, `leads_type` and `is_in_order` in the tables of one kind.
    fn relate(&self, tables: &mut [GraphTable]) {
        let mut keyed = IndexMap::<String, Vec<usize>>::new();
        for table in tables.iter().filter(|table| !table.by_position) {
            keyed.entry(table.type_name.clone()).or_default().push(table.position);
        }
        let has_relation_column = self.edges.iter().any(|table| !table.relation_column.is_empty());
        for table in tables {
            let Some(of_type) = keyed.get(&table.type_name) else { continue };
            let before = of_type.partition_point(|other| *other <= table.position);
            table.keyed_by = of_type[before.saturating_sub(1)];
            if table.kind == Kind::Nodes {
                table.leads_type = table.keyed_by == of_type[0];
                table.is_in_order = table.leads_type && self.missing != Missing::Add;
            } else {
                let relation = self.relation(&self.edges[table.keyed_by]).unwrap_or_default();
                let keeps_name = servable(&[relation.to_owned()]) == [relation];
                table.leads_type = of_type.len() == 1 && keeps_name && !has_relation_column;
                table.is_in_order = table.leads_type && self.missing == Missing::Error;
            }
        }
    }
}

/// A transform or a label, and the tables that it is fitted on.
pub struct SharedFit<'t> {
    pub name: &'t String,
    pub feature: &'t Feature,
    pub tables: Vec<&'t GraphTable<'t>>,
}

/// The fits of the tables of one kind. Edge tables of one type that make a feature in the same way
/// share one.
pub fn shared_fits<'t>(tables: &'t [GraphTable<'t>]) -> Vec<SharedFit<'t>> {
    let mut fits = IndexMap::<_, SharedFit>::new();
    for table in tables {
        let own = if table.kind == Kind::Nodes { Some(table.position) } else { None };
        for (name, feature) in &table.fitted {
            let key = (own, &table.type_name, name, serde_json::json!(feature).to_string());
            let fit = SharedFit { name, feature, tables: Vec::new() };
            fits.entry(key).or_insert(fit).tables.push(table);
        }
    }
    fits.into_values().collect()
}
