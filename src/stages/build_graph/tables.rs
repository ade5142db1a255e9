//! Node tables and edge tables in one form, and the checks of what their keys say together.

use indexmap::IndexMap;

use super::reading::Reading;
use super::spec::Composed;
use super::stage::BuildGraph;
use super::task::Task;
use crate::stages::features::{Feature, Features, check_features};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

pub struct GraphTable<'a> {
    pub kind: Kind,
    /// Among the tables of its kind.
    pub position: usize,
    /// Its node type or its edge type. A relation that a column names is `*`.
    pub subject: String,
    pub reading: Reading,
    pub rows: &'a Option<String>,
    pub features: Composed,
    pub transforms: &'a Features,
    pub tasks: &'a [Task],
    pub by_position: bool,
}

impl GraphTable<'_> {
    /// The key of its list in the plan.
    pub fn list(&self) -> String {
        format!("{}s", self.kind.singular())
    }

    pub fn name(&self) -> String {
        format!("{}{}", self.list(), self.position)
    }

    /// All that is fitted: its transforms, and then its labels.
    pub fn encoded(&self) -> IndexMap<String, Feature> {
        self.transforms
            .clone()
            .into_iter()
            .chain(self.tasks.iter().filter_map(Task::label))
            .collect()
    }

    fn check(&self, all: &[GraphTable]) -> Result<(), Fault> {
        let empty = self.features.iter().find(|(_, columns)| columns.is_empty());
        let cause = match (self.reading.has_path(), self.rows, empty) {
            (false, None, _) => "missing key `path`, or `rows`".to_owned(),
            (true, Some(_), _) => "a table has `path` or `rows`, not both".to_owned(),
            (.., Some((name, _))) => format!("feature `{name}` has no columns"),
            _ if self.by_position && !self.features.is_empty() => {
                "a table that is matched by position has `transforms`, not `features`".to_owned()
            }
            _ if host(all, self).is_none() => format!("no table has the ids of `{}`", self.subject),
            _ => return self.check_learning(),
        };
        Err(Fault::new(&[], cause))
    }

    fn check_learning(&self) -> Result<(), Fault> {
        check_features("transforms", self.transforms)?;
        if let Some((name, _)) = self.transforms.iter().find(|(_, feature)| feature.is_of_nodes())
            && self.kind == Kind::Nodes
        {
            return Err(Fault::new(&["transforms", name, "transform"], "it is for edges"));
        }
        let made = self.transforms.iter().flat_map(|(name, feature)| feature.outputs(name));
        let mut names =
            Vec::from_iter(made.map(str::to_owned).chain(self.features.keys().cloned()));
        let mut labels = Vec::new();
        for (at, task) in self.tasks.iter().enumerate() {
            let place = ["tasks", &at.to_string()];
            task.check(self.kind).map_err(|fault| fault.under(&place))?;
            // Two tasks may split one label differently.
            let label = task.label().filter(|label| !labels.contains(label));
            for name in label.iter().map(|(name, _)| name).chain(task.mask_names()) {
                if names.contains(name) {
                    let cause =
                        format!("two things are named `{name}`; each needs a name of its own");
                    return Err(Fault::new(&place, cause));
                }
                names.push(name.clone());
            }
            labels.extend(label);
        }
        Ok(())
    }
}

/// The table that has the ids of a table's rows: itself, or else the nearest of its type before it,
/// or else the first after it.
pub fn host<'t, 'a>(all: &'t [GraphTable<'a>], table: &GraphTable) -> Option<&'t GraphTable<'a>> {
    let mut hosts = all
        .iter()
        .filter(|other| (other.kind, &other.subject) == (table.kind, &table.subject))
        .filter(|other| !other.by_position);
    hosts.clone().rfind(|other| other.position <= table.position).or(hosts.next())
}

impl BuildGraph {
    /// The node tables, and then the edge tables.
    pub(super) fn tables(&self) -> Vec<GraphTable<'_>> {
        let nodes = self.nodes.iter().enumerate().map(|(position, table)| GraphTable {
            kind: Kind::Nodes,
            position,
            subject: self.node_type(&table.node_type).to_owned(),
            reading: table.reading(self.file_order),
            rows: &table.rows,
            features: table.features.composed(),
            transforms: &table.transforms,
            tasks: &table.tasks,
            by_position: table.by_position,
        });
        let edges = self.edges.iter().enumerate().map(|(position, table)| {
            let [source, destination] = self.ends(table);
            let relation = match self.relation(table) {
                None => "*",
                Some("") => self.unnamed_relation(),
                Some(named) => named,
            };
            GraphTable {
                kind: Kind::Edges,
                position,
                subject: format!("{source}:{relation}:{destination}"),
                reading: table.reading(self.file_order),
                rows: &table.rows,
                features: table.features.composed(),
                transforms: &table.transforms,
                tasks: &table.tasks,
                by_position: table.by_position,
            }
        });
        nodes.chain(edges).collect()
    }

    pub(super) fn check_tables(&self) -> Result<(), Fault> {
        let all = self.tables();
        let negatives = self.negatives();
        for table in &all {
            let place = [&table.list()[..], &table.position.to_string()];
            table.check(&all).map_err(|fault| fault.under(&place))?;
            let others = table.encoded().into_iter().filter(|(_, feature)| !feature.is_of_nodes());
            let mut others = others.map(|(name, _)| name).chain(table.features.keys().cloned());
            if let Some(name) =
                others.find(|name| table.kind == Kind::Edges && negatives.contains(&name))
            {
                return Err(Fault::new(&place, format!("`{name}` names hard negatives elsewhere")));
            }
        }
        Ok(())
    }

    /// The names of the hard negatives.
    pub(super) fn negatives(&self) -> Vec<&String> {
        let all = self.edges.iter().flat_map(|table| &table.transforms);
        all.filter(|(_, feature)| feature.is_of_nodes()).map(|(name, _)| name).collect()
    }
}
