//! The tables that a graph is built from, as a plan describes them.

use indexmap::IndexMap;

use super::reading::Reading;
use crate::stages::params::{Patterns, is_default, with_dialect};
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
        /// left out, they are the columns with names such as `src` and `dst`, or else the first two.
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

impl NodeTable {
    pub fn reading(&self) -> Reading {
        let ids = vec![self.id.clone()];
        Reading::new(
            self.path.clone(),
            self.dialect(),
            ids,
            self.text_ids,
            "",
            &self.features.composed(),
        )
    }
}

impl EdgeTable {
    pub fn reading(&self) -> Reading {
        let ids = vec![self.source.clone(), self.destination.clone()];
        let features = self.features.composed();
        Reading::new(
            self.path.clone(),
            self.dialect(),
            ids,
            self.text_ids,
            &self.relation_column,
            &features,
        )
    }
}
