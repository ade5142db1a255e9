//! The outputs of `build_graph`, from those of its members.

use std::collections::BTreeSet;

use super::link::extend;
use super::relations::REVERSE;
use super::stage::{BuildGraph, Numbering, ReverseData};
use super::tables::GraphTable;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::features::{Block, State};
use crate::stages::prelude::*;
use crate::table::graph::{is_mask, split_edge_type};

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
                stays || self.is_mask(name) || shares && !negatives.contains(&name)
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
            let own = table.columns.extract_if(.., |column| names.contains(&&column.name));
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

/// A block for each table.
fn state(tables: &[GraphTable], parts: &[&Dataset]) -> Result<Dataset> {
    let block = |table: &GraphTable| {
        let subject = Some((table.kind, table.subject.clone()));
        (table.name(), Block { subject, ..Block::default() })
    };
    let mut whole = State(tables.iter().map(block).collect());
    for part in parts {
        for (table, block) in State::of(part)?.0 {
            whole.0[&table].features.extend(block.features);
            whole.0[&table].class_counts.extend(block.class_counts);
        }
    }
    Ok(whole.into_dataset())
}

/// For each of the `types` that has any, its columns in all datasets.
fn side_by_side<'a>(all: &[&Dataset], types: impl Iterator<Item = &'a String>) -> Result<Dataset> {
    let mut joined = Dataset::default();
    for name in types {
        let tables = all.iter().filter_map(|dataset| dataset.tables.get(name));
        for table in tables.filter(|table| !table.columns.is_empty()) {
            let so_far = joined
                .tables
                .entry(name.clone())
                .or_insert_with(|| Table::new(table.rows, Vec::new()));
            let wider = std::mem::take(so_far).with_columns(table.columns.iter().cloned());
            *so_far = wider.map_err(|error| error.within(format_args!("`{name}`")))?;
        }
    }
    Ok(joined)
}
