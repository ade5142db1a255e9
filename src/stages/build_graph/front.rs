//! The outputs of `build_graph`, from those of its members.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::graph_spec::{BuildGraph, Numbering, ReverseData};
use super::link::extend;
use super::relations::REVERSE;
use super::tables::{GraphTable, shared_fits};
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::features::{Block, State};
use crate::stages::prelude::*;
use crate::store::manifest::Manifest;
use crate::table::graph::{is_mask, split_edge_type};

pub const OUTPUTS: &[Port] = &[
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

/// Each output is put together from the inputs of its name.
pub static FRONT: Interface = Interface::new(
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
    /// The reverse edges share the shards of the forward ones. `undirected` is by edge table.
    fn add_reverse(
        &self,
        edges: &mut Dataset,
        features: &mut Dataset,
        undirected: &[bool],
    ) -> Result<()> {
        let forward = edges.tables.clone();
        let negatives = self.negatives();
        let shares = self.reverse_data == ReverseData::Shared;
        let staying = if shares { self.unnamed_relation() } else { "_E" };
        for (name, table) in &forward {
            if self.is_undirected(name, undirected)? {
                continue;
            }
            let [source, relation, destination] =
                split_edge_type(name).expect("the names were checked");
            let stays = source == destination && relation == staying;
            let reverse = if stays {
                name.clone()
            } else {
                format!("{destination}:{relation}{REVERSE}:{source}")
            };
            ensure!(
                stays || !forward.contains_key(&reverse),
                Input,
                "the reverse of `{name}` would be `{reverse}`, which the tables have already"
            );
            let swapped = [(SOURCE, 1), (DESTINATION, 0)]
                .map(|(name, at)| Column { name: name.to_owned(), ..table.columns[at].clone() });
            extend(edges, &reverse, &Table::new(table.rows, swapped.into()))?;
            let Some(mut own) = features.tables.get(name).cloned() else { continue };
            // Without its masks, the reverse of a test edge would carry messages in training. Hard
            // negatives are nodes of the destinations' type, which the reverse has as its sources.
            own.columns.retain(|Column { name, .. }| {
                stays || self.is_mask(name) || shares && !negatives.contains(name)
            });
            extend(features, &reverse, &own)?;
        }
        Ok(())
    }

    /// Takes the hard negatives out of the edges' features.
    fn take_negatives(&self, features: &mut Dataset) -> Dataset {
        let names = self.negatives();
        let mut taken = Dataset::default();
        for (edge_type, table) in &mut features.tables {
            let own = table.columns.extract_if(.., |column| names.contains(&column.name));
            taken.tables.insert(edge_type.clone(), Table::new(table.rows, own.collect()));
        }
        for dataset in [&mut *features, &mut taken] {
            dataset.tables.retain(|_, table| !table.columns.is_empty());
        }
        taken
    }

    /// No row is read or written for this.
    pub(super) fn put_together(&self, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut edges = inputs.one("edges").clone();
        let graph = edges.graph.as_mut().expect("they are a graph's edges");
        graph.name.clone_from(&self.name);
        let mut node_features = side_by_side(inputs.many("node_features"), graph.nodes.keys())?;
        let ids = side_by_side(inputs.many("ids"), graph.nodes.keys())?;
        let mut edge_features = side_by_side(inputs.many("edge_features"), edges.tables.keys())?;
        if self.reverse {
            self.add_reverse(&mut edges, &mut edge_features, inputs.headers::<Vec<bool>>())?;
        }
        if self.numbering == Numbering::Sorted {
            for dataset in [&mut edges, &mut edge_features] {
                dataset.tables.sort_by(|a, _, b, _| split_edge_type(a).cmp(&split_edge_type(b)));
            }
        }
        let negatives = self.take_negatives(&mut edge_features);
        for features in [&mut node_features, &mut edge_features] {
            let names = features.tables.values().flat_map(|table| &table.columns).map(|c| &c.name);
            let own_names = names.filter(|name| self.is_mask(name) && !is_mask(name));
            features.masks = Vec::from_iter(BTreeSet::from_iter(own_names.cloned()));
        }
        let state = state(&self.tables(), inputs.many("state"))?;
        Ok(vec![edges, node_features, edge_features, ids, negatives, state])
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
            own.features.extend(block.features.clone());
            own.class_counts.extend(block.class_counts.clone());
        }
    }
    Ok(whole.into_dataset())
}

/// For each of the `types` that has any, its columns in all datasets.
fn side_by_side<'a>(all: &[&Dataset], types: impl Iterator<Item = &'a String>) -> Result<Dataset> {
    let mut by_type: IndexMap<_, Vec<&Table>> = types.map(|name| (name, Vec::new())).collect();
    for (name, table) in all.iter().flat_map(|dataset| &dataset.tables) {
        if let Some(tables) = by_type.get_mut(name)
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
        joined.tables.insert(name.clone(), table);
    }
    Ok(joined)
}
