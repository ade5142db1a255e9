//! The reverse edges of a graph, and which of its edges' features they share.

use super::graph_spec::{BuildGraph, ReverseData};
use super::link::extend;
use super::relations::REVERSE;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::graph::split_edge_type;

impl BuildGraph {
    /// The reverse edges share the shards of the forward ones. `undirected` is by edge table.
    pub(super) fn add_reverse(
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
    pub(super) fn take_negatives(&self, features: &mut Dataset) -> Dataset {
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
}
