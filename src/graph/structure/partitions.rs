//! The whole graph under its new ids, cut into partitions.

use std::ops::Range;

use crate::dataset::Dataset;
use crate::formats::partition::Shape;
use crate::graph::Numbering;
use crate::table::{Graph, Table, length};

/// The whole graph, in partitions.
pub struct Partitions<'a> {
    pub graph: &'a Graph,
    pub nodes: Numbering,
    pub edges: Numbering,
    /// The edges under their new ids, and the halo nodes, both cut into partitions.
    pub placed: &'a Dataset,
    pub halo: &'a Table,
}

impl Partitions<'_> {
    pub fn shape(&self, part: usize) -> Shape<'_> {
        Shape {
            part,
            owned_nodes: length(&self.nodes.part(part)),
            halo_nodes: self.halo.part_rows(part),
            edges: length(&self.edges.part(part)),
            all_nodes: self.nodes.total(),
            all_edges: self.edges.total(),
            node_types: &self.nodes.types,
            edge_types: &self.edges.types,
        }
    }

    /// Some local nodes, as the global ids of the owned ones and the others' rows in `halo`.
    pub(super) fn split_local(&self, part: usize, local: Range<u64>) -> (Range<u64>, Range<u64>) {
        let owned = self.nodes.part(part);
        let halo = self.halo.part(part);
        let global = |at: u64| owned.end.min(owned.start + at);
        let row = |at: u64| halo.end.min(halo.start + at.saturating_sub(length(&owned)));
        (global(local.start)..global(local.end), row(local.start)..row(local.end))
    }
}
