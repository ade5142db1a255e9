use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};

use super::edges::{self, End};
use super::features::{self, MASKS};
use super::nodes::{Dictionary, Mentions};
use super::relations::{REVERSE, servable};
use super::spec::{EdgeTable, NodeTable, Opened};
use crate::formats::chunked::{Kind, split_edge_type};
use crate::graph::{DESTINATION, SOURCE};
use crate::random::Draws;
use crate::stages::params::Fill;
use crate::stages::prelude::*;
use crate::stages::source::Ingested;
use crate::store::read_ids;
use crate::table::{Graph, ids};

/// Builds a graph from CSV, TSV or Parquet tables whose ids are strings or sparse integers. Nodes
/// are numbered in the order of their table; those that only edges imply, by first mention.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BuildGraph {
    /// The graph's name.
    #[serde(default = "graph")]
    name: String,
    /// The node tables. A type that has none gets the nodes that its edges mention.
    #[serde(default)]
    nodes: Vec<NodeTable>,
    /// The edge tables.
    edges: Vec<EdgeTable>,
    /// What to do with an edge whose end is not in its type's node table.
    #[serde(default)]
    missing: Missing,
    /// Add every edge the other way too, under its relation's name with `-rev`. Edges without a
    /// named relation, within one node type, stay in their own type.
    #[serde(default)]
    reverse: bool,
    /// The shares of `train_mask`, `val_mask` and `test_mask`, such as `[0.8, 0.1, 0.1]`. No masks, if empty.
    #[serde(default)]
    split: Vec<f64>,
    /// What gets the masks.
    #[serde(default = "nodes")]
    split_on: Kind,
    /// Another seed gives other masks.
    #[serde(default)]
    seed: u64,
    /// What a null in an integer feature becomes. With `"nan"`, the feature becomes float64.
    #[serde(default)]
    fill_nulls: Fill,
}

fn graph() -> String {
    "graph".to_owned()
}

fn nodes() -> Kind {
    Kind::Nodes
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Missing {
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

/// The four outputs, while they are put together.
#[derive(Default)]
struct Built {
    counts: IndexMap<String, u64>,
    renamed: IndexMap<String, String>,
    edges: Dataset,
    node_features: Dataset,
    edge_features: Dataset,
    ids: Dataset,
}

impl BuildGraph {
    /// A graph in which nothing is named gets the names by which DGL knows a homogeneous one.
    fn node_type<'a>(&'a self, given: &'a str) -> &'a str {
        let relations = self.edges.iter().any(|table| !table.relation.is_empty() || !table.relation_column.is_empty());
        [given].into_iter().chain(self.named_types()).find(|name| !name.is_empty()).unwrap_or(if relations { "node" } else { "_N" })
    }

    fn named_types(&self) -> impl Iterator<Item = &str> + Clone {
        let ends = self.edges.iter().flat_map(|table| [&table.source_type, &table.destination_type]);
        self.nodes.iter().map(|table| &table.node_type).chain(ends).map(String::as_str)
    }

    fn node_types(&self) -> IndexSet<&str> {
        self.named_types().map(|name| self.node_type(name)).collect()
    }

    fn ends<'a>(&'a self, table: &'a EdgeTable) -> [&'a str; 2] {
        [&table.source_type, &table.destination_type].map(|name| self.node_type(name))
    }

    fn unnamed_relation(&self) -> &'static str {
        if self.node_types().contains("_N") { "_E" } else { "to" }
    }

    fn edge_type(&self, table: &EdgeTable, relation: &str) -> String {
        let [source, destination] = self.ends(table);
        format!("{source}:{}:{destination}", if relation.is_empty() { self.unnamed_relation() } else { relation })
    }

    fn open(&self, ranks: usize) -> Result<(Vec<Opened>, Vec<Opened>)> {
        let nodes = self.nodes.iter().map(|table| table.open(ranks)).collect::<Result<_>>()?;
        Ok((nodes, self.edges.iter().map(|table| table.open(ranks)).collect::<Result<_>>()?))
    }

    /// Adds the masks and the reverse edges, which share their forward edges' shards.
    fn finish(&self, mut built: Built, masks: impl Fn(usize, u64, Draws) -> Result<Vec<Column>>) -> Result<Vec<Dataset>> {
        let (output, features, counts) = match self.split_on {
            Kind::Nodes => (1, &mut built.node_features, built.counts.clone()),
            Kind::Edges => (2, &mut built.edge_features, built.edges.tables.iter().map(|(name, table)| (name.clone(), table.rows)).collect()),
        };
        for (name, rows) in counts.into_iter().filter(|_| !self.split.is_empty()) {
            let columns = masks(output, rows, Draws::new(self.seed, &name))?;
            let table = features.tables.entry(name).or_default();
            *table = std::mem::take(table).with_columns(columns)?;
        }
        let forward = (built.edges.tables.clone(), built.edge_features.tables.clone());
        for (name, table) in forward.0.iter().filter(|_| self.reverse) {
            let [source, relation, destination] = split_edge_type(name).expect("the names were checked");
            let stays = source == destination && relation == self.unnamed_relation();
            let reverse = if stays { name.clone() } else { format!("{destination}:{relation}{REVERSE}:{source}") };
            ensure!(stays || !forward.0.contains_key(&reverse), Input, "the reverse of `{name}` would be `{reverse}`, which the tables have already");
            let swapped = [(SOURCE, 1), (DESTINATION, 0)].map(|(name, at)| Column { name: name.to_owned(), ..table.columns[at].clone() });
            extend(&mut built.edges, &reverse, &Table::new(table.rows, swapped.into()))?;
            forward.1.get(name).map_or(Ok(()), |features| extend(&mut built.edge_features, &reverse, features))?;
        }
        let Built { counts, renamed, mut edges, mut node_features, mut edge_features, ids } = built;
        [&mut node_features, &mut edge_features].into_iter().for_each(|features| features.tables.retain(|_, table| !table.columns.is_empty()));
        edges.graph = Some(Graph { name: self.name.clone(), nodes: counts, renamed });
        Ok(vec![edges, node_features, edge_features, ids])
    }

    /// Numbers one type's nodes, and adds them with their features.
    fn add_nodes<'a>(&self, context: &Context, name: &str, tables: [&[(&Opened, &'a Ingested<'a>)]; 2], built: &mut Built) -> Result<Dictionary<'a>> {
        let own: Vec<_> = self.nodes.iter().zip(tables[0]).filter(|(table, _)| self.node_type(&table.node_type) == name).map(|(_, table)| *table).collect();
        let listed: Vec<_> = own.iter().map(|(_, input)| Mentions { input, column: 0 }).collect();
        let ends = self.edges.iter().zip(tables[1]).flat_map(|(table, (_, input))| {
            (0..2).filter(move |&end| self.ends(table)[end] == name).map(move |column| Mentions { input, column })
        });
        let ends: Vec<_> = ends.collect();
        let dictionary = Dictionary::build(context, [&listed[..], &ends].concat())?;
        let mentioned = dictionary.strings().rows;
        let known = own.first().map_or(mentioned, |(_, input)| input.table.rows);

        let refuse = |of: &Mentions, wrong: &dyn Fn(u64, u64) -> bool, cause: &str| match dictionary.find(context, *of, wrong)? {
            Some(row) => Err(of.fault(row, cause)),
            None => Ok(()),
        };
        let (unlisted, absent) = (|_, node| node >= known, format!("is not in the first node table of `{name}`"));
        listed.first().map_or(Ok(()), |first| refuse(first, &|row, node| row != node, "stands twice"))?;
        listed.iter().skip(1).try_for_each(|later| refuse(later, &unlisted, &absent))?;
        if mentioned > known && self.missing == Missing::Error {
            ends.iter().try_for_each(|end| refuse(end, &unlisted, &format!("{absent}; set `missing` to \"drop\" or \"add\" to allow that")))?;
        }
        let count = if self.missing == Missing::Add { mentioned } else { known };
        if count > known {
            context.warn(format!("added {} nodes of type `{name}` that only edges mention", count - known));
        }

        let mut all = Table::new(count, Vec::new());
        for (at, (opened, input)) in own.iter().enumerate() {
            let tensors = features::tensors(context, input, &opened.features)?;
            let aligned = match at {
                0 if tensors.columns.is_empty() => tensors,
                0 => features::padded(context, tensors, count - known)?,
                _ => dictionary.join(context, listed[at], tensors, count)?,
            };
            all = all.with_columns(aligned.columns)?;
        }
        built.counts.insert(name.to_owned(), count);
        built.node_features.tables.insert(name.to_owned(), features::finish(context, &context.outputs[1], name, &all, self.fill_nulls)?);
        built.ids.tables.insert(name.to_owned(), dictionary.id_map(context, &context.outputs[3], count)?);
        context.add("added_nodes", count - known);
        Ok(dictionary)
    }

    fn add_edges(&self, context: &Context, inputs: &[(&Opened, &Ingested)], dictionaries: &IndexMap<&str, Dictionary>, built: &mut Built) -> Result<()> {
        let columns = self.edges.iter().zip(inputs).map(|(table, (_, input))| (!table.relation_column.is_empty()).then(|| edges::relations(context, input)).transpose());
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let names = |at: usize| columns[at].as_ref().map_or(std::slice::from_ref(&self.edges[at].relation), |(_, names)| names);
        let all: IndexSet<String> = (0..inputs.len()).flat_map(names).cloned().collect();
        let served = servable(&Vec::from_iter(all.iter().cloned()));
        built.renamed = served.iter().cloned().zip(all.iter().cloned()).filter(|(served, name)| served != name).collect();
        if let Some((served, name)) = built.renamed.first() {
            context.warn(format!("renamed {} relations for DGL, such as `{name}` to `{served}`; metadata.json lists them", built.renamed.len()));
        }

        let (worker, mut joined, mut dropped) = (&context.worker, Dataset::default(), 0);
        for (at, (table, (opened, input))) in self.edges.iter().zip(inputs).enumerate() {
            let ends = self.ends(table).map(|name| End { dictionary: &dictionaries[name], count: built.counts[name] });
            let tensors = features::tensors(context, input, &opened.features)?;
            let split = edges::split(context, input, ends, columns[at].as_ref().map(|(dictionary, _)| dictionary), &tensors)?;
            dropped += input.table.rows - split.rows;
            for (part, name) in names(at).iter().enumerate() {
                extend(&mut joined, &self.edge_type(table, &served[all.get_index_of(name).expect("all names are there")]), &split.only_part(part))?;
            }
        }
        for (name, mut table) in joined.tables {
            let features = Table::new(table.rows, table.columns.split_off(2));
            let bounds = split_edge_type(&name).map(|[source, _, destination]| [source, destination].map(|end| built.counts[end])).unwrap_or_default();
            let narrow = |rows: std::ops::Range<u64>| (0..2).map(|end| Ok(ids::narrow(read_ids(&table.columns[end], rows.clone())?, bounds[end]))).collect::<Result<_>>();
            built.edge_features.tables.insert(name.clone(), features::finish(context, &context.outputs[2], &name, &features, self.fill_nulls)?);
            built.edges.tables.insert(name, worker.compute(&context.outputs[0], &table, table.schema(), |rows| narrow(rows).map(Batch))?);
        }
        if dropped > 0 {
            context.warn(format!("dropped {dropped} edges whose ends are not in the node tables"));
        }
        context.add("dropped_edges", dropped);
        Ok(())
    }
}

/// Appends rows to the table of one type.
fn extend(dataset: &mut Dataset, name: &str, more: &Table) -> Result<()> {
    let table = dataset.tables.entry(name.to_owned()).or_insert_with(|| Table::new(0, more.schema()));
    let header = |table: &Table| table.columns.iter().map(|column| (column.name.clone(), column.data_type.clone())).collect::<Vec<_>>();
    ensure!(header(table) == header(more), Input, "the tables of edge type `{name}` differ in their features, or in their types");
    table.append(more);
    Ok(())
}

impl Operator for BuildGraph {
    fn check(&self) -> Result<(), Fault> {
        let named: IndexSet<_> = self.named_types().filter(|name| !name.is_empty()).collect();
        if let Some(name) = named.iter().find(|name| name.contains([':', '/', '\0']) || name.starts_with('.')) {
            return Err(Fault::new(&[], format!("{name:?} cannot name a node type: it must not hold `:` or `/`, or start with `.`")));
        }
        let shares_fit = self.split.iter().all(|share| *share >= 0.0) && self.split.iter().sum::<f64>() <= 1.0 + 1e-9;
        let (key, cause) = match () {
            () if self.edges.is_empty() => ("edges", "expected at least one table"),
            () if named.len() > 1 && self.named_types().any(str::is_empty) => ("edges", "with several node types, every `type`, `source_type` and `destination_type` must be given"),
            () if self.edges.iter().any(|table| !table.relation.is_empty() && !table.relation_column.is_empty()) => ("edges", "a table has `relation` or `relation_column`, not both"),
            () if !matches!(self.split.len(), 0 | 3) || !shares_fit => ("split", "expected three shares that add up to at most 1"),
            () => return Ok(()),
        };
        Err(Fault::new(&[key], cause))
    }

    fn sources(&self) -> Result<Vec<PathBuf>> {
        Ok(self.nodes.iter().map(NodeTable::files).chain(self.edges.iter().map(EdgeTable::files)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        const USUAL_DEGREE: u64 = 16;
        let ((node_tables, edge_tables), mut built, mut bytes) = (self.open(1)?, Built::default(), 0);
        for (table, opened) in self.nodes.iter().zip(&node_tables) {
            let (name, found) = (self.node_type(&table.node_type), opened.source.describe(&opened.wanted)?);
            let count = *built.counts.entry(name.to_owned()).or_insert(found.rows);
            let all = built.node_features.tables.entry(name.to_owned()).or_insert_with(|| Table::new(count, Vec::new()));
            *all = std::mem::take(all).with_columns(features::planned(&found, &opened.features, count)?)?;
            bytes += found.bytes();
        }
        for (table, opened) in self.edges.iter().zip(&edge_tables) {
            let found = opened.source.describe(&opened.wanted)?;
            let counts = self.ends(table).map(|name| *built.counts.entry(name.to_owned()).or_insert(found.rows.div_ceil(USUAL_DEGREE)));
            let name = self.edge_type(table, &servable(std::slice::from_ref(&table.relation))[0]);
            extend(&mut built.edges, &name, &Table::planned_ids(found.rows, &[(SOURCE, counts[0]), (DESTINATION, counts[1])]))?;
            built.edge_features.tables.insert(name, Table::new(found.rows, features::planned(&found, &opened.features, found.rows)?));
            bytes += found.bytes() + 12 * found.rows;
        }
        let id_map = |count: u64| Table::new(count, vec![Column::planned("orig", DataType::Utf8, count, 16 * count), Column::planned("new", DataType::Int64, count, 8 * count)]);
        built.ids = Dataset::of(built.counts.iter().map(|(name, count)| (name.clone(), id_map(*count))));
        let outputs = self.finish(built, |_, rows, _| Ok(MASKS.map(|name| Column::planned(name, DataType::Boolean, rows, rows)).into()))?;
        Ok(Estimate::of(outputs.into_iter().map(|output| Dataset { estimated: true, ..output })).spilling(2 * bytes))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (node_tables, edge_tables) = context.worker.comm.on_root(|| self.open(inputs.ranks))?;
        let opened = || node_tables.iter().chain(&edge_tables);
        let ingested: Vec<_> = opened().map(|opened| opened.source.ingest(context, &context.worker.scratch, &opened.wanted)).collect::<Result<_>>()?;
        let tables: Vec<_> = opened().zip(&ingested).collect();
        let ((nodes, edges), mut built) = (tables.split_at(node_tables.len()), Built::default());
        let dictionaries = self.node_types().into_iter().map(|name| Ok((name, self.add_nodes(context, name, [nodes, edges], &mut built)?)));
        let dictionaries = dictionaries.collect::<Result<_>>()?;
        self.add_edges(context, edges, &dictionaries, &mut built)?;
        let shares = self.split[..].try_into().unwrap_or_default();
        self.finish(built, |output, rows, draws| features::masks(context, &context.outputs[output], rows, shares, draws))
    }
}
