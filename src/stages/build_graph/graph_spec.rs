//! The parameters of `build_graph`, and the names of types that follow from them.

use indexmap::IndexSet;

use super::reading::FileOrder;
use super::table_spec::{EdgeTable, NodeTable};
use crate::features::{Feature, Method, PlainRule};
use crate::params::{Fill, OptionalPath, is_default};
use crate::stages::prelude::*;
use crate::table::graph::{Kind, is_mask};

/// Builds a graph from tables, in any format of `read`, whose ids are strings or integers. Nodes
/// are numbered in the order of their table; those that only edges imply, by first mention. It
/// expands to [small stages](tables.md#from-tables-to-a-graph), so a change costs what depends on it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BuildGraph {
    /// The graph's name.
    #[serde(default = "graph")]
    pub name: String,
    /// The node tables. A type that has none gets the nodes that its edges mention.
    #[serde(default)]
    pub nodes: Vec<NodeTable>,
    /// The edge tables.
    pub edges: Vec<EdgeTable>,
    /// What to do with an edge, or a row of a later node table, whose id is not in its type's first
    /// node table. `drop` also lets split files have ids that their table lacks. With `drop` and
    /// `add`, an edge with a null end is left out.
    #[serde(default)]
    pub missing: Missing,
    /// Add every edge the other way too, under its relation's name with `-rev`. Edges without a
    /// named relation, within one node type, stay in their own type. Files of undirected edges
    /// have both ways already.
    #[serde(default)]
    pub reverse: bool,
    /// The shares of `train_mask`, `val_mask` and `test_mask`, such as `[0.8, 0.1, 0.1]`, drawn by
    /// id. No masks, if empty.
    #[serde(default)]
    pub split: Vec<f64>,
    /// What gets the masks. All edges between the same two nodes get the same one.
    #[serde(default = "nodes")]
    pub split_on: Kind,
    /// The features that are labels: a row may lack its label, and is then in no mask. By default,
    /// those named `label`, `labels`, `class`, `target` or `y`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Names,
    /// Another seed gives other masks.
    #[serde(default)]
    pub seed: u64,
    /// The whole number that a null or NaN in `features` becomes, or `"nan"`. If left out, they are
    /// refused but in labels and masks. In a label that has fractions they stay NaN.
    pub fill_nulls: Option<Fill>,
    /// Name the one node type `_N` and the one relation `_E`, as GraphStorm expects by default.
    /// It also says that both ends of the edges are one kind of thing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub homogeneous: bool,
    /// With `sorted`, as in gconstruct, types go by name, and the nodes that only edges imply by id.
    /// Ids in text are then integers, if all of a type are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbering: Numbering,
    /// With `text`, as in gconstruct, all files of a table are sorted as strings: `10` before `2`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_order: FileOrder,
    /// With `masks`, `-rev` relations share their edges' masks, and not their features too. Reverse
    /// edges within `_E` repeat both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverse_data: ReverseData,
    /// A file from `write_state` or from gconstruct, whose state the transforms take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<UserPath>,
    /// The [last output](nightly.md). Its nodes keep their order, and its fitted state carries over.
    #[serde(default, skip_serializing)]
    pub previous: OptionalPath,
    /// Fit anew in spite of `previous`. A model must then be trained anew.
    #[serde(default, skip_serializing)]
    pub refit: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Numbering {
    #[default]
    FirstMention,
    Sorted,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReverseData {
    #[default]
    Shared,
    #[serde(alias = "none")]
    Masks,
}

fn graph() -> String {
    "graph".to_owned()
}

fn nodes() -> Kind {
    Kind::Nodes
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    #[default]
    Error,
    Drop,
    Add,
}

impl BuildGraph {
    /// A graph in which nothing is named gets the names by which DGL knows a homogeneous one.
    pub fn node_type<'a>(&'a self, given: &'a str) -> &'a str {
        if self.homogeneous {
            return "_N";
        }
        let relations = self
            .edges
            .iter()
            .any(|table| !table.relation.is_empty() || !table.relation_column.is_empty());
        [given]
            .into_iter()
            .chain(self.named_types())
            .find(|name| !name.is_empty())
            .unwrap_or(if relations { "node" } else { "_N" })
    }

    /// The node types as the tables spell them, with repeats.
    pub fn named_types(&self) -> impl Iterator<Item = &str> + Clone {
        let ends =
            self.edges.iter().flat_map(|table| [&table.source_type, &table.destination_type]);
        self.nodes.iter().map(|table| &table.node_type).chain(ends).map(String::as_str)
    }

    /// The node types, in the order in which the graph has them.
    pub fn node_types(&self) -> IndexSet<&str> {
        let mut names: IndexSet<_> = self.named_types().map(|name| self.node_type(name)).collect();
        if self.numbering == Numbering::Sorted {
            names.sort();
        }
        names
    }

    /// The table's relation: empty if it has no name, and `None` if a column has the names.
    pub fn relation<'a>(&self, table: &'a EdgeTable) -> Option<&'a str> {
        let name = if self.homogeneous { "" } else { &table.relation };
        table.relation_column.is_empty().then_some(name)
    }

    /// The node types of the table's sources and destinations.
    pub fn ends<'a>(&'a self, table: &'a EdgeTable) -> [&'a str; 2] {
        [&table.source_type, &table.destination_type].map(|name| self.node_type(name))
    }

    /// The name of a relation that the plan does not name.
    pub fn unnamed_relation(&self) -> &'static str {
        if self.named_types().any(|name| self.node_type(name) == "_N") { "_E" } else { "to" }
    }

    /// The names that tasks give their masks.
    pub fn masks_of_tasks(&self) -> impl Iterator<Item = &String> {
        let nodes = self.nodes.iter().flat_map(|table| &table.tasks);
        let edges = self.edges.iter().flat_map(|table| &table.tasks);
        nodes.chain(edges).flat_map(|task| &task.masks)
    }

    /// Whether its name, or a task, says that a feature is a mask.
    pub fn is_mask(&self, feature: &str) -> bool {
        is_mask(feature) || self.masks_of_tasks().any(|name| name == feature)
    }

    /// Whether a feature is a mask that comes as a column.
    pub fn is_mask_column(&self, name: &str, feature: &Feature) -> bool {
        feature.transform == Method::NoOp
            && feature.plain != Some(PlainRule::HasLabel)
            && self.is_mask(name)
    }

    /// The names of the features that are hard negatives.
    pub fn negatives(&self) -> IndexSet<&String> {
        let all = self.edges.iter().flat_map(|table| &table.transforms);
        all.filter(|(_, feature)| feature.is_of_nodes()).map(|(name, _)| name).collect()
    }
}
