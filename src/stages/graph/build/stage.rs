use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};

use super::assemble::{Built, extend};
use super::features;
use super::relations::servable;
use super::spec::{EdgeTable, NodeTable, Opened};
use super::split::MASKS;
use crate::error::suggest;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::params::{Fill, Patterns, is_default};
use crate::stages::prelude::*;
use crate::stages::source::{Want, corrections};
use crate::table::graph::Kind;

/// Builds a graph from tables, in any format of `read`, whose ids are strings or integers. Nodes
/// are numbered in the order of their table; those that only edges imply, by first mention.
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
    /// What to do with an edge whose end is not in its type's node table.
    #[serde(default)]
    pub(super) missing: Missing,
    /// Add every edge the other way too, under its relation's name with `-rev`. Edges without a
    /// named relation, within one node type, stay in their own type.
    #[serde(default)]
    pub(super) reverse: bool,
    /// The shares of `train_mask`, `val_mask` and `test_mask`, such as `[0.8, 0.1, 0.1]`. No masks,
    /// if empty.
    #[serde(default)]
    pub(super) split: Vec<f64>,
    /// What gets the masks. All edges between the same two nodes get the same one.
    #[serde(default = "nodes")]
    pub(super) split_on: Kind,
    /// The features that are labels: a row that lacks its label is in no mask. By default, those
    /// named `label`, `labels`, `class`, `target` or `y`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) labels: Names,
    /// Another seed gives other masks.
    #[serde(default)]
    pub(super) seed: u64,
    /// What a null in an integer feature becomes. With `"nan"`, the feature becomes float64.
    #[serde(default)]
    pub(super) fill_nulls: Fill,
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

pub static INTERFACE: Interface = Interface::new(
    "build_graph",
    &[],
    &[
        Port::one("edges", "By edge type: `src` and `dst`."),
        Port::one("node_features", "By node type: one column a feature."),
        Port::one("edge_features", "By edge type: one column a feature."),
        Port::one("ids", "By node type: the user's id, `orig`, and the dense one, `new`."),
    ],
);

/// The node tables, and the edge tables.
type Tables = (Vec<Opened>, Vec<Opened>);

impl BuildGraph {
    /// A graph in which nothing is named gets the names by which DGL knows a homogeneous one.
    pub(super) fn node_type<'a>(&'a self, given: &'a str) -> &'a str {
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

    fn node_types(&self) -> IndexSet<&str> {
        self.named_types().map(|name| self.node_type(name)).collect()
    }

    pub(super) fn ends<'a>(&'a self, table: &'a EdgeTable) -> [&'a str; 2] {
        [&table.source_type, &table.destination_type].map(|name| self.node_type(name))
    }

    pub(super) fn unnamed_relation(&self) -> &'static str {
        if self.node_types().contains("_N") { "_E" } else { "to" }
    }

    pub(super) fn edge_type(&self, table: &EdgeTable, relation: &str) -> String {
        let [source, destination] = self.ends(table);
        format!(
            "{source}:{}:{destination}",
            if relation.is_empty() { self.unnamed_relation() } else { relation }
        )
    }

    fn paths(&self) -> impl Iterator<Item = &Patterns> {
        self.nodes.iter().map(|table| &table.path).chain(self.edges.iter().map(|table| &table.path))
    }

    fn open_tables(&self, comm: &Comm, listing: &Listing) -> Result<Tables> {
        let (node_files, edge_files) = listing.tables.split_at(self.nodes.len());
        let nodes = self.nodes.iter().zip(node_files).map(|(table, files)| table.open(comm, files));
        let edges = self.edges.iter().zip(edge_files);
        let edges = edges.map(|(table, files)| table.open(comm, files, self.ends(table)));
        let (nodes, edges): (Vec<_>, Vec<_>) =
            (nodes.collect::<Result<_>>()?, edges.collect::<Result<_>>()?);
        let split = if self.split_on == Kind::Nodes { &nodes } else { &edges };
        let features = split.iter().flat_map(|opened| opened.features.keys());
        if let Some(name) = self.labels.0.iter().find(|name| !features.clone().any(|f| f == *name))
        {
            let kind = self.split_on.singular();
            bail!(Plan, "`labels`: no {kind} feature `{name}`; {}", suggest(name, features));
        }
        Ok((nodes, edges))
    }

    fn corrections_for(&self, (nodes, edges): Tables) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for opened in nodes.iter().chain(&edges) {
            found.extend(corrections::of_table(&opened.source, &opened.wanted)?);
            found.extend(corrections::of_composed(
                &opened.source,
                &opened.wanted,
                &opened.features,
            ));
        }
        let moved =
            self.edges.iter().zip(&edges).any(|(table, opened)| table.has_moved_ends(opened));
        found.extend(moved.then(|| corrections::ENDS.to_owned()));
        let moved =
            self.nodes.iter().zip(&nodes).any(|(table, opened)| table.has_moved_ids(opened));
        found.extend(moved.then(|| corrections::INDEX.to_owned()));
        let mut features = nodes.iter().flat_map(|opened| opened.features.keys());
        found.extend(match self.split_on {
            _ if self.split.is_empty() => None,
            Kind::Nodes => {
                features.any(|name| self.is_label(name)).then(|| corrections::LABELS.to_owned())
            }
            Kind::Edges => Some(corrections::PAIRS.to_owned()),
        });
        Ok(found)
    }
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
        let shares_fit = self.split.iter().all(|share| *share >= 0.0)
            && self.split.iter().sum::<f64>() <= 1.0 + 1e-9;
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
            () if !matches!(self.split.len(), 0 | 3) || !shares_fit => {
                ("split", "expected three shares that add up to at most 1")
            }
            () => return Ok(()),
        };
        Err(Fault::new(&[key], cause))
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.paths().map(|path| path.expand(comm)).collect::<Result<_>>().map(Listing::of_tables)
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.paths().flat_map(|path| path.listed().to_vec()).collect()
    }

    fn corrections(&self, comm: &Comm, listing: &Listing) -> Result<Vec<String>> {
        comm.once(|| self.corrections_for(self.open_tables(&comm.alone(), &listing.sample())?))
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(self.open_tables(comm, listing)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        const USUAL_DEGREE: u64 = 16;
        let (node_tables, edge_tables) = inputs.headers::<Tables>();
        let mut built = Built::default();
        let mut bytes = 0;
        for (table, opened) in self.nodes.iter().zip(node_tables) {
            let (name, found) =
                (self.node_type(&table.node_type), opened.source.describe(&opened.wanted)?);
            let count = *built.counts.entry(name.to_owned()).or_insert(found.rows);
            let all = built
                .node_features
                .tables
                .entry(name.to_owned())
                .or_insert_with(|| Table::new(count, Vec::new()));
            *all = std::mem::take(all).with_columns(features::planned(
                &found,
                &opened.features,
                count,
            )?)?;
            bytes += found.bytes();
        }
        for (table, opened) in self.edges.iter().zip(edge_tables) {
            let found = opened.source.describe(&opened.wanted)?;
            let counts = self.ends(table).map(|name| {
                *built.counts.entry(name.to_owned()).or_insert(found.rows.div_ceil(USUAL_DEGREE))
            });
            let name = self.edge_type(table, &servable(std::slice::from_ref(&table.relation))[0]);
            extend(
                &mut built.edges,
                &name,
                &Table::planned_ids(found.rows, &[(SOURCE, counts[0]), (DESTINATION, counts[1])]),
            )?;
            built.edge_features.tables.insert(
                name,
                Table::new(found.rows, features::planned(&found, &opened.features, found.rows)?),
            );
            bytes += found.bytes() + 12 * found.rows;
        }
        let id_map = |count: u64| {
            Table::new(
                count,
                vec![
                    Column::planned("orig", DataType::Utf8, count, 16 * count),
                    Column::planned("new", DataType::Int64, count, 8 * count),
                ],
            )
        };
        built.ids =
            Dataset::of(built.counts.iter().map(|(name, count)| (name.clone(), id_map(*count))));
        let outputs = self.finish(built, |_, _, rows| {
            Ok(MASKS.map(|name| Column::planned(name, DataType::Boolean, rows, rows)).into())
        })?;
        let opened = node_tables.iter().chain(edge_tables);
        let memory = opened.map(|table| table.source.memory(&table.wanted)).max().unwrap_or(0);
        Ok(Estimate::of(outputs.into_iter().map(|output| Dataset { estimated: true, ..output }))
            .holding(memory)
            .spilling(2 * bytes))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (node_tables, edge_tables) = inputs.headers::<Tables>();
        let opened = || node_tables.iter().chain(edge_tables);
        let ingested: Vec<_> = opened()
            .map(|opened| opened.source.ingest(context, &context.worker.scratch, &opened.wanted))
            .collect::<Result<_>>()?;
        let tables: Vec<_> = opened().zip(&ingested).collect();
        let ((nodes, edges), mut built) = (tables.split_at(node_tables.len()), Built::default());
        let counted = self.counted_nodes(edge_tables);
        let counted = counted.iter().map(|(name, source)| {
            Ok((*name, source.ingest(context, &context.worker.scratch, &[(0, Want::Id)])?))
        });
        let counted: IndexMap<_, _> = counted.collect::<Result<_>>()?;
        let dictionaries = self.node_types().into_iter().map(|name| {
            Ok((
                name,
                self.add_nodes(context, name, [nodes, edges], counted.get(name), &mut built)?,
            ))
        });
        let dictionaries = dictionaries.collect::<Result<_>>()?;
        self.add_edges(context, edges, &dictionaries, &mut built)?;
        if let Some(opened) =
            edge_tables.iter().find(|opened| opened.source.model().claims.undirected)
            && !self.reverse
        {
            let file = opened.source.name();
            context.warn(format!(
                "{file} lists each undirected edge once; `reverse` adds the other way"
            ));
        }
        self.finish(built, |built, name, rows| self.masks(context, built, name, rows))
    }
}
