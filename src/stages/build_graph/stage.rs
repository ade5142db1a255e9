use std::collections::HashMap;

use indexmap::IndexSet;

use super::nulls::Nulls;
use super::pipeline::lay_out;
use super::reading::FileOrder;
use super::spec::{EdgeTable, NodeTable};
use super::task::are_shares;
use crate::error::suggest;
use crate::plan::Pipeline;
use crate::stages::operator::{Makings, Op};
use crate::stages::params::{Fill, Patterns, is_default};
use crate::stages::prelude::*;
use crate::store::manifest::Manifest;
use crate::table::graph::{Kind, is_mask};

/// Builds a graph from tables, in any format of `read`, whose ids are strings or integers. Nodes
/// are numbered in the order of their table; those that only edges imply, by first mention. It
/// expands to [small stages](tables.md#from-tables-to-a-graph), so a change costs what depends on it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BuildGraph {
    /// The graph's name.
    #[serde(default = "graph")]
    pub(super) name: String,
    /// The node tables. A type that has none gets the nodes that its edges mention.
    #[serde(default)]
    pub(super) nodes: Vec<NodeTable>,
    /// The edge tables.
    pub(super) edges: Vec<EdgeTable>,
    /// What to do with an edge, or a row of a later node table, whose id is not in its type's first
    /// node table. `drop` also lets split files have ids that their table lacks. With `drop` and
    /// `add`, an edge with a null end is left out.
    #[serde(default)]
    pub(super) missing: Missing,
    /// Add every edge the other way too, under its relation's name with `-rev`. Edges without a
    /// named relation, within one node type, stay in their own type. Files of undirected edges
    /// have both ways already.
    #[serde(default)]
    pub(super) reverse: bool,
    /// The shares of `train_mask`, `val_mask` and `test_mask`, such as `[0.8, 0.1, 0.1]`, drawn by
    /// id. No masks, if empty.
    #[serde(default)]
    pub(super) split: Vec<f64>,
    /// What gets the masks. All edges between the same two nodes get the same one.
    #[serde(default = "nodes")]
    pub(super) split_on: Kind,
    /// The features that are labels: a row may lack its label, and is then in no mask. By default,
    /// those named `label`, `labels`, `class`, `target` or `y`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) labels: Names,
    /// Another seed gives other masks.
    #[serde(default)]
    pub(super) seed: u64,
    /// The whole number that a null or NaN in `features` becomes, or `"nan"`. If left out, they are
    /// refused but in labels and masks. In a label that has fractions they stay NaN.
    #[serde(serialize_with = "unset_as_nan")]
    pub(super) fill_nulls: Option<Fill>,
    /// Name the one node type `_N` and the one relation `_E`, as GraphStorm expects by default.
    /// It also says that both ends of the edges are one kind of thing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) homogeneous: bool,
    /// With `sorted`, as in gconstruct, types go by name, and the nodes that only edges imply by id.
    /// Ids in text are then integers, if all of a type are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) numbering: Numbering,
    /// With `text`, as in gconstruct, all files of a table are sorted as strings: `10` before `2`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) file_order: FileOrder,
    /// With `masks`, `-rev` relations share their edges' masks, and not their features too. Reverse
    /// edges within `_E` repeat both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) reverse_data: ReverseData,
    /// A file from `write_state` or from gconstruct, whose state the transforms take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) saved: Option<UserPath>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Numbering {
    #[default]
    FirstMention,
    Sorted,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ReverseData {
    #[default]
    Shared,
    #[serde(alias = "none")]
    Masks,
}

/// Stored keys spell the default so. The members' keys tell the two apart.
fn unset_as_nan<S: serde::Serializer>(fill: &Option<Fill>, out: S) -> Result<S::Ok, S::Error> {
    fill.unwrap_or_default().serialize(out)
}

fn graph() -> String {
    "graph".to_owned()
}

fn nodes() -> Kind {
    Kind::Nodes
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Missing {
    #[default]
    Error,
    Drop,
    Add,
}

const OUTPUTS: &[Port] = &[
    Port::one("edges", "By edge type: `src` and `dst`."),
    Port::one("node_features", "By node type: one column a feature."),
    Port::one("edge_features", "By edge type: one column a feature."),
    Port::one("ids", "By node type: the user's id, `orig`, and the dense one, `new`."),
    Port::one(
        "negatives",
        "By edge type: the hard negatives, for the `negatives` of `partitions`.",
    ),
    Port::one("state", "What was fitted and counted, for `write_state`."),
];

pub static INTERFACE: Interface = Interface::new("build_graph", &[], OUTPUTS);

/// Each output is put together from the inputs of its name.
pub(super) static FRONT: Interface = Interface::new(
    "build_graph",
    &[
        Port::one("edges", ""),
        Port::many("node_features", ""),
        Port::many("edge_features", ""),
        Port::many("ids", ""),
        Port::many("state", ""),
    ],
    OUTPUTS,
)
.revised(&[
    Revision {
        why: "ends are taken by name, and masks hold whole pairs and only labelled nodes",
        may_change: |stored| stored.format == 1,
    },
    Revision {
        why: "reverse edges share their edges' masks, and not their hard negatives",
        may_change: |Manifest { recipe, .. }| {
            recipe.params["reverse"] == true
                && (recipe.params.contains_key("reverse_data")
                    || recipe.mentions("edge_dst_hard_negative"))
        },
    },
    Revision {
        why: "`reverse` does not repeat the edges of a symmetric matrix or of METIS's format",
        may_change: |Manifest { recipe, .. }| {
            let other_formats = ["parquet", "npy", "h5", "hdf5", "json", "jsonl", "csv", "tsv"];
            recipe.params["reverse"] == true && recipe.reads_more_than(&other_formats)
        },
    },
]);

impl BuildGraph {
    /// A graph in which nothing is named gets the names by which DGL knows a homogeneous one.
    pub(super) fn node_type<'a>(&'a self, given: &'a str) -> &'a str {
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

    fn named_types(&self) -> impl Iterator<Item = &str> + Clone {
        let ends =
            self.edges.iter().flat_map(|table| [&table.source_type, &table.destination_type]);
        self.nodes.iter().map(|table| &table.node_type).chain(ends).map(String::as_str)
    }

    pub(super) fn node_types(&self) -> IndexSet<&str> {
        let mut names: IndexSet<_> = self.named_types().map(|name| self.node_type(name)).collect();
        if self.numbering == Numbering::Sorted {
            names.sort();
        }
        names
    }

    /// Empty if it has no name, and none if a column has the names.
    pub(super) fn relation<'a>(&self, table: &'a EdgeTable) -> Option<&'a str> {
        let name = if self.homogeneous { "" } else { &table.relation };
        table.relation_column.is_empty().then_some(name)
    }

    pub(super) fn ends<'a>(&'a self, table: &'a EdgeTable) -> [&'a str; 2] {
        [&table.source_type, &table.destination_type].map(|name| self.node_type(name))
    }

    pub(super) fn unnamed_relation(&self) -> &'static str {
        if self.named_types().any(|name| self.node_type(name) == "_N") { "_E" } else { "to" }
    }

    fn masks_of_tasks(&self) -> impl Iterator<Item = &String> {
        let nodes = self.nodes.iter().flat_map(|table| &table.tasks);
        let edges = self.edges.iter().flat_map(|table| &table.tasks);
        nodes.chain(edges).flat_map(|task| &task.masks)
    }

    /// Whether its name, or a task, says that a feature is a mask.
    pub(super) fn is_mask(&self, feature: &str) -> bool {
        is_mask(feature) || self.masks_of_tasks().any(|name| name == feature)
    }

    pub(super) fn nulls(&self) -> Nulls {
        let features = self.features().into_iter();
        Nulls {
            fill_nulls: self.fill_nulls.unwrap_or_default(),
            keeps_nan: matches!(self.fill_nulls, Some(Fill(None))),
            named_labels: self.labels.clone(),
            named_masks: features.filter(|name| self.is_mask(name) && !is_mask(name)).collect(),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &Patterns> {
        self.nodes
            .iter()
            .flat_map(|table| &table.path)
            .chain(self.edges.iter().flat_map(|table| &table.path))
    }

    /// The names of the `features` of all tables.
    fn features(&self) -> IndexSet<String> {
        let nodes = self.nodes.iter().map(|table| &table.features);
        let edges = self.edges.iter().map(|table| &table.features);
        nodes.chain(edges).flat_map(|features| features.composed().into_keys()).collect()
    }

    fn check_labels(&self) -> Result<(), Fault> {
        let features = self.features();
        self.labels.0.iter().find(|name| !features.contains(*name)).map_or(Ok(()), |name| {
            let cause = format!("no feature `{name}`; {}", suggest(name, &features));
            Err(Fault::new(&["labels"], cause))
        })
    }
}

/// Refuses two names that differ only in capitals or blanks, since one is likely a slip.
fn check_twins<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<(), Fault> {
    let mut seen = HashMap::new();
    for name in names {
        let plain = name.to_lowercase().replace(char::is_whitespace, "");
        let first = *seen.entry(plain).or_insert(name);
        if first != name {
            let cause = format!(
                "the {what} {first:?} and {name:?} differ only in capitals or blanks; spell them \
                 alike if they are one, and else rename one"
            );
            return Err(Fault::new(&["edges"], cause));
        }
    }
    Ok(())
}

impl Operator for BuildGraph {
    fn check(&self) -> Result<(), Fault> {
        let named: IndexSet<_> = self.named_types().filter(|name| !name.is_empty()).collect();
        if let Some(name) =
            named.iter().find(|name| name.contains([':', '/', '\0']) || name.starts_with('.'))
        {
            return Err(Fault::new(
                &[],
                format!(
                    "{name:?} cannot name a node type: it must not hold `:` or `/`, or start \
                     with `.`"
                ),
            ));
        }
        let relations = self.edges.iter().map(|table| table.relation.as_str());
        check_twins("node types", named.iter().copied())?;
        check_twins("relations", relations)?;
        let has_one_relation = self.edges.iter().all(|table| {
            table.relation == self.edges[0].relation && table.relation_column.is_empty()
        });
        let (key, cause) = match () {
            () if self.edges.is_empty() => ("edges", "expected at least one table"),
            () if named.len() > 1 && self.named_types().any(str::is_empty) => (
                "edges",
                "with several node types, every `type`, `source_type` and `destination_type` \
                 must be given",
            ),
            () if self
                .edges
                .iter()
                .any(|table| !table.relation.is_empty() && !table.relation_column.is_empty()) =>
            {
                ("edges", "a table has `relation` or `relation_column`, not both")
            }
            () if !matches!(self.split.len(), 0 | 3) || !are_shares(&self.split) => {
                ("split", "expected three shares that add up to at most 1")
            }
            () if self.homogeneous && (named.len() > 1 || !has_one_relation) => {
                ("homogeneous", "that takes one node type and one relation")
            }
            () => return self.check_tables().and_then(|()| self.check_labels()),
        };
        Err(Fault::new(&[key], cause))
    }

    fn pipeline(&self) -> Result<Option<Pipeline<Op>>, Fault> {
        lay_out(self).map(Some)
    }

    fn makings(&self, output: &str) -> Makings {
        match output {
            "edges" => Makings {
                ports: &["edges"],
                params: &["name", "reverse", "reverse_data", "numbering"],
            },
            "edge_features" | "negatives" => Makings {
                ports: &["edges", "edge_features"],
                params: &["reverse", "reverse_data", "numbering"],
            },
            "state" => Makings { ports: &["state"], params: &["nodes", "edges", "homogeneous"] },
            "node_features" => Makings { ports: &["node_features"], params: &[] },
            _ => Makings { ports: &["ids"], params: &[] },
        }
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.paths().map(|path| path.expand(comm)).collect::<Result<_>>().map(Listing::of_tables)
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.paths().flat_map(|path| path.listed().to_vec()).collect()
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(self.find_undirected(comm, listing)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.put_together(inputs).map(Estimate::of)
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        self.put_together(inputs)
    }
}
