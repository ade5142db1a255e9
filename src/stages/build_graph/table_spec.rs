//! The tables that a graph is built from, as a plan describes them.

use indexmap::IndexMap;

use super::reading::{FileOrder, Reading};
use super::task::Task;
use crate::features::Features as Transforms;
use crate::params::{Patterns, is_default};
use crate::stages::dialect::{Types, with_dialect};
use crate::stages::prelude::*;

with_dialect! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, expecting = "a table with `path` or `rows`")]
    pub struct NodeTable {
        /// The node type. A type's first table lists its nodes, and later ones add features, by id.
        #[serde(default, rename = "type")]
        pub node_type: String,
        /// A file, a folder or a pattern, or a list of them.
        pub path: Option<Patterns>,
        /// Or the stage, or its output, that has the rows.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub rows: Option<String>,
        /// The column of ids: its name, or else its position from `"0"`. If left out, the
        /// first, or a named index from pandas.
        #[serde(default)]
        id: String,
        /// The columns that are features; or features by name, each made of one or more columns.
        #[serde(default)]
        pub features: Features,
        /// Text: take ids as they stand, even `NA` or `7.0` among whole numbers.
        #[serde(default, skip_serializing_if = "is_default")]
        text_ids: bool,
        /// Text: the types of columns, as for `read`.
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        types: Types,
        /// Features by name, each made by a [transform](features.md). They have two dimensions or more.
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        pub transforms: Transforms,
        /// What is to be learnt: each task's label, and its [split](features.md#labels-and-splits).
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub tasks: Vec<Task>,
        /// The training mask whose rows the transforms are [fitted on](features.md#fitting-on-the-training-rows),
        /// or `all`. By default that of a task with `split_where` or `split_column`, or else all.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub fit_on: Option<String>,
        /// The table has no ids. Its rows are those of its type's last table before it that has.
        #[serde(default, skip_serializing_if = "is_default")]
        pub by_position: bool,
    }
}

with_dialect! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, expecting = "a table with `path` or `rows`")]
    pub struct EdgeTable {
        /// A file, a folder or a pattern, or a list of them.
        pub path: Option<Patterns>,
        /// Or the stage, or its output, that has the rows.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub rows: Option<String>,
        /// The column of source ids: its name, or else its position from `"0"`. If both ends are
        /// left out, the header [must show them](inputs.md#edge-lists-and-node-tables), or they are the first two.
        #[serde(default)]
        source: String,
        /// The column of destination ids.
        #[serde(default)]
        destination: String,
        /// The sources' node type. It may be left out where there is only one.
        #[serde(default)]
        pub source_type: String,
        /// The destinations' node type.
        #[serde(default)]
        pub destination_type: String,
        /// The name of the edges' relation.
        #[serde(default)]
        pub relation: String,
        /// Or the column that names each edge's relation.
        #[serde(default)]
        pub relation_column: String,
        /// As for nodes.
        #[serde(default)]
        pub features: Features,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "is_default")]
        text_ids: bool,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        types: Types,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        pub transforms: Transforms,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub tasks: Vec<Task>,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub fit_on: Option<String>,
        /// As for nodes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub by_position: bool,
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a list of columns, or a table of features with their columns"
)]
pub enum Features {
    Columns(Names),
    Composed(IndexMap<String, Names>),
}

impl Default for Features {
    fn default() -> Self {
        Self::Columns(Names::default())
    }
}

/// The columns of each feature.
pub type Composed = IndexMap<String, Vec<String>>;

impl Features {
    pub fn composed(&self) -> Composed {
        match self {
            Self::Columns(Names(names)) => {
                names.iter().map(|name| (name.clone(), vec![name.clone()])).collect()
            }
            Self::Composed(all) => {
                all.iter().map(|(name, of)| (name.clone(), of.0.clone())).collect()
            }
        }
    }
}

/// The columns that transforms and tasks ask for.
fn learnt_from(transforms: &Transforms, tasks: &[Task]) -> Vec<String> {
    let labels =
        tasks.iter().flat_map(|task| task.column.clone().into_iter().chain(task.split_columns()));
    transforms.iter().flat_map(|(name, feature)| feature.columns_of(name)).chain(labels).collect()
}

impl NodeTable {
    pub fn reading(&self, order: FileOrder) -> Reading {
        let ids = if self.by_position { Vec::new() } else { vec![self.id.clone()] };
        let columns = self.features.composed().into_values().flatten();
        let columns = Vec::from_iter(columns.chain(learnt_from(&self.transforms, &self.tasks)));
        Reading::new(self.path.clone(), self.dialect(), ids, self.text_ids, "", &columns)
            .in_order(order)
    }
}

impl EdgeTable {
    pub fn reading(&self, order: FileOrder) -> Reading {
        let ends = [&self.source, &self.destination];
        let ids = if self.by_position { Vec::new() } else { ends.map(String::clone).into() };
        let columns = self.features.composed().into_values().flatten();
        let columns = Vec::from_iter(columns.chain(learnt_from(&self.transforms, &self.tasks)));
        let path = self.path.clone();
        let relations = &self.relation_column;
        Reading::new(path, self.dialect(), ids, self.text_ids, relations, &columns).in_order(order)
    }
}
