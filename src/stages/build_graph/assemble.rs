//! The last members of `build_graph`. Each puts one of its outputs together from those of other
//! members, and neither reads nor writes a row.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::graph_spec::{BuildGraph, Numbering};
use super::tables::{GraphTable, shared_fits};
use crate::features::{Block, Feature, State};
use crate::stages::prelude::*;
use crate::table::graph::{is_mask, split_edge_type};

/// One of the graph's outputs. They are in the order of `OUTPUTS`.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Edges,
    NodeFeatures,
    EdgeFeatures,
    Ids,
    Negatives,
    State,
    Masks,
    EdgeMasks,
}

pub const OUTPUTS: [Port; 8] = [
    Port::one("edges", "By edge type: `src` and `dst`.").of(Holds::Graph),
    Port::one("node_features", "By node type: one column a feature."),
    Port::one("edge_features", "By edge type: one column a feature."),
    Port::one("ids", "By node type: the user's id, `orig`, and the dense one, `new`."),
    Port::one(
        "negatives",
        "By edge type: the hard negatives, for the `negatives` of `partitions`.",
    ),
    Port::one("state", "What was fitted and counted, for `write_state`.").of(Holds::State),
    Port::one("masks", "The masks among `node_features`."),
    Port::one("edge_masks", "The masks among `edge_features`."),
];

const EDGES: Port = Port::one("edges", "");
const OF_NODES: &[Port] = &[Port::many("node_features", "")];
const OF_EDGES: &[Port] = &[EDGES, Port::many("edge_features", "")];

const fn interface(inputs: &'static [Port], output: &'static Port) -> Interface {
    Interface::new("assemble", inputs, std::slice::from_ref(output))
}

/// By output.
static INTERFACES: [Interface; 8] = [
    interface(&[EDGES], &OUTPUTS[0]),
    interface(OF_NODES, &OUTPUTS[1]),
    interface(OF_EDGES, &OUTPUTS[2]),
    interface(&[Port::many("ids", "")], &OUTPUTS[3]),
    interface(OF_EDGES, &OUTPUTS[4]),
    interface(&[Port::many("state", "").of(Holds::State)], &OUTPUTS[5]),
    interface(OF_NODES, &OUTPUTS[6]),
    interface(OF_EDGES, &OUTPUTS[7]),
];

impl Output {
    pub const ALL: [Self; 8] = [
        Self::Edges,
        Self::NodeFeatures,
        Self::EdgeFeatures,
        Self::Ids,
        Self::Negatives,
        Self::State,
        Self::Masks,
        Self::EdgeMasks,
    ];

    pub fn name(self) -> &'static str {
        OUTPUTS[self as usize].name
    }

    pub fn interface(self) -> &'static Interface {
        &INTERFACES[self as usize]
    }

    fn is_of_edges(self) -> bool {
        matches!(self, Self::Edges | Self::EdgeFeatures | Self::Negatives | Self::EdgeMasks)
    }
}

/// Its recipe holds only what its output depends on. So a change to a feature leaves the key of the
/// edges alone, and with it the partitioner's result.
#[derive(Serialize)]
pub struct Assemble {
    #[serde(flatten)]
    params: Map<String, Value>,
    #[serde(skip)]
    graph: Arc<BuildGraph>,
    #[serde(skip)]
    output: Output,
}

impl Assemble {
    /// `spelt` are the graph's parameters. `has_features` says whether any member gives it columns.
    pub fn new(graph: Arc<BuildGraph>, spelt: &Value, output: Output, has_features: bool) -> Self {
        let names: &[&str] = match output {
            Output::Edges => &["name", "reverse", "reverse_data", "numbering"],
            Output::EdgeFeatures | Output::Negatives | Output::EdgeMasks => {
                &["reverse", "reverse_data", "numbering"]
            }
            Output::State => &["nodes", "edges", "homogeneous"],
            Output::NodeFeatures | Output::Masks | Output::Ids => &[],
        };
        let mut params = Map::new();
        params.insert("output".to_owned(), output.name().into());
        for name in names {
            params.extend(spelt.get(name).map(|value| (name.to_string(), value.clone())));
        }
        if has_features && !output.is_of_edges() {
            params.insert("types".to_owned(), json!(graph.node_types()));
        }
        if has_features && output.is_of_edges() {
            params.insert("negatives".to_owned(), json!(graph.negatives()));
        }
        if has_features {
            params.insert("masks".to_owned(), json!(Vec::from_iter(graph.masks_of_tasks())));
        }
        Self { params, graph, output }
    }

    /// Whether it must know which tables have their edges both ways already.
    fn reads_headers(&self) -> bool {
        self.graph.reverse && self.output.is_of_edges()
    }

    fn put_together(&self, inputs: &Inputs) -> Result<Dataset> {
        let graph = &*self.graph;
        let by_node_type = |port| side_by_side(inputs.many(port), graph.node_types());
        let mut dataset = match self.output {
            Output::Ids => return by_node_type("ids"),
            Output::State => return state(&graph.tables(), inputs.many("state")),
            Output::Edges => return Ok(self.edges(inputs, &[])?.0),
            Output::NodeFeatures | Output::Masks => by_node_type("node_features")?,
            Output::EdgeFeatures | Output::Negatives | Output::EdgeMasks => {
                let (_, mut features) = self.edges(inputs, inputs.many("edge_features"))?;
                let negatives = graph.take_negatives(&mut features);
                if self.output == Output::Negatives {
                    return Ok(negatives);
                }
                features
            }
        };
        if matches!(self.output, Output::Masks | Output::EdgeMasks) {
            for table in dataset.tables.values_mut() {
                table.columns.retain(|column| graph.is_mask(&column.name));
            }
            dataset.tables.retain(|_, table| !table.columns.is_empty());
        }
        let names = dataset.tables.values().flat_map(|table| &table.columns).map(|c| &c.name);
        let own_names = names.filter(|name| graph.is_mask(name) && !is_mask(name));
        dataset.masks = Vec::from_iter(BTreeSet::from_iter(own_names.cloned()));
        Ok(dataset)
    }

    /// The edges with their reverse ones, and these features of theirs.
    fn edges(&self, inputs: &Inputs, features: &[&Dataset]) -> Result<(Dataset, Dataset)> {
        let graph = &*self.graph;
        let mut edges = inputs.one("edges").clone();
        edges.graph.as_mut().expect("they are a graph's edges").name.clone_from(&graph.name);
        let mut features = side_by_side(features, edges.tables.keys().map(String::as_str))?;
        if graph.reverse {
            graph.add_reverse(&mut edges, &mut features, inputs.headers::<Vec<bool>>())?;
        }
        if graph.numbering == Numbering::Sorted {
            for dataset in [&mut edges, &mut features] {
                dataset.tables.sort_by(|a, _, b, _| split_edge_type(a).cmp(&split_edge_type(b)));
            }
        }
        Ok((edges, features))
    }
}

impl Operator for Assemble {
    fn patterns(&self) -> Vec<PathBuf> {
        let tables = if self.reads_headers() { self.graph.edge_files() } else { Vec::new() };
        tables.iter().flat_map(|table| table.reading.patterns()).collect()
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let mut listing = Listing::default();
        if self.reads_headers() {
            for table in self.graph.edge_files() {
                listing.tables.extend(table.reading.list(comm)?.tables);
            }
        }
        Ok(listing)
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(self.graph.find_undirected(comm, listing)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate { is_view: true, ..Estimate::of([self.put_together(inputs)?]) })
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.put_together(inputs)?])
    }
}

/// The graph's state, which has a block for each table. The `parts` are of the nodes and then of the
/// edges: first one for each shared fit, and then one for each task that counts its classes.
fn state(tables: &[GraphTable], parts: &[&Dataset]) -> Result<Dataset> {
    let mut whole = State::default();
    let mut owners = Vec::new();
    for of_kind in tables.chunk_by(|a, b| a.kind == b.kind) {
        owners.extend(shared_fits(of_kind).into_iter().map(|fit| fit.tables));
        for table in of_kind {
            let subject = Some((table.kind, table.type_name.clone()));
            whole.0.insert(table.name(), Block { subject, ..Block::default() });
            for task in table.tasks {
                if task.count_classes && !task.mask_names().is_empty() {
                    owners.push(vec![table]);
                }
            }
        }
    }
    for (part, tables) in parts.iter().zip(owners) {
        let block = State::of(part)?.0.into_values().next().unwrap_or_default();
        for table in tables {
            let own = &mut whole.0[&table.name()];
            for (name, mut fitted) in block.features.clone() {
                // Its fit has seen only the vectors.
                if let Some(given) =
                    table.fitted.get(&name).filter(|of| of.transform.is_embedding())
                {
                    fitted.feature =
                        Feature { feature_dim: fitted.feature.feature_dim, ..given.clone() };
                }
                own.features.insert(name, fitted);
            }
            own.class_counts.extend(block.class_counts.clone());
        }
    }
    Ok(whole.into_dataset())
}

/// For each of the `types` that has any, its columns in all datasets.
fn side_by_side<'a>(all: &[&Dataset], types: impl IntoIterator<Item = &'a str>) -> Result<Dataset> {
    let mut by_type: IndexMap<_, Vec<&Table>> =
        types.into_iter().map(|name| (name, Vec::new())).collect();
    for (name, table) in all.iter().flat_map(|dataset| &dataset.tables) {
        if let Some(tables) = by_type.get_mut(name.as_str())
            && !table.columns.is_empty()
        {
            tables.push(table);
        }
    }
    let mut joined = Dataset::default();
    for (name, tables) in by_type {
        let Some(first) = tables.first() else { continue };
        let columns = tables.iter().flat_map(|table| table.columns.iter().cloned());
        let table = Table::new(first.rows, Vec::new()).with_columns(columns);
        let table = table.map_err(|error| error.within(format_args!("`{name}`")))?;
        joined.tables.insert(name.to_owned(), table);
    }
    Ok(joined)
}
