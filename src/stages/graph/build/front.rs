//! The four outputs of `build_graph`, from those of its members.

use super::link::extend;
use super::relations::REVERSE;
use super::stage::BuildGraph;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::graph::split_edge_type;

impl BuildGraph {
    /// The reverse edges share the shards of the forward ones.
    fn add_reverse(&self, edges: &mut Dataset, features: &mut Dataset) -> Result<()> {
        let forward = edges.tables.clone();
        for (name, table) in &forward {
            let [source, relation, destination] =
                split_edge_type(name).expect("the names were checked");
            let stays = source == destination && relation == self.unnamed_relation();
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
            features
                .tables
                .get(name)
                .cloned()
                .map_or(Ok(()), |own| extend(features, &reverse, &own))?;
        }
        Ok(())
    }

    /// No row is read or written for this.
    pub(super) fn put_together(&self, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut edges = inputs.one("edges").clone();
        let graph = edges.graph.as_mut().expect("they are a graph's edges");
        graph.name.clone_from(&self.name);
        let node_features = side_by_side(inputs.many("node_features"), graph.nodes.keys())?;
        let ids = side_by_side(inputs.many("ids"), graph.nodes.keys())?;
        let mut edge_features = side_by_side(inputs.many("edge_features"), edges.tables.keys())?;
        if self.reverse {
            self.add_reverse(&mut edges, &mut edge_features)?;
        }
        Ok(vec![edges, node_features, edge_features, ids])
    }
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
            *so_far = std::mem::take(so_far).with_columns(table.columns.iter().cloned())?;
        }
    }
    Ok(joined)
}
