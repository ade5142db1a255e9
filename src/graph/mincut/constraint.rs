//! What is to be balanced, and each node's share of it.

use std::ops::Range;

use crate::dataflow::{Rows, Worker, sum_by_id};
use crate::error::Result;
use crate::graph::{Edges, Mask};
use crate::table::{Batch, Column, Table, ids};

/// Something of which every partition should get an even share.
pub enum Constraint<'a> {
    /// All nodes.
    Nodes,
    /// The nodes of one type, and where they are among all.
    Type(&'a str, Range<u64>),
    /// The edges that nodes own, which are those that end in them.
    Edges,
    /// The marked nodes of one type.
    Mask(&'a str, Mask<'a>),
    /// The marked ones among the edges that nodes own.
    EdgeMask(Mask<'a>),
}

impl Constraint<'_> {
    pub fn name(&self) -> String {
        match self {
            Self::Nodes => "nodes".to_owned(),
            Self::Type(name, _) => format!("nodes of type `{name}`"),
            Self::Edges => "edges".to_owned(),
            Self::Mask(name, mask) => format!("nodes of type `{name}` in `{}`", mask.name()),
            Self::EdgeMask(mask) => format!("edges in `{}`", mask.name()),
        }
    }

    pub fn counts_edges(&self) -> bool {
        matches!(self, Self::Edges | Self::EdgeMask(_))
    }

    /// How much each node counts under this constraint.
    pub(super) fn weights(&self, worker: &Worker, edges: &Edges) -> Result<Column> {
        let like = Table::planned_ids(edges.node_count(), &[("", 2)]);
        let flags = |flags: &dyn Fn(Range<u64>) -> Result<Vec<bool>>| {
            worker.compute(&worker.scratch, &like, like.schema(), |rows| {
                Ok(Batch(vec![ids::narrow(flags(rows)?.into_iter().map(u64::from), 2)]))
            })
        };
        let mut table = match self {
            Self::Nodes => flags(&|rows| Ok(rows.map(|_| true).collect())),
            Self::Type(_, members) => {
                flags(&|rows| Ok(rows.map(|node| members.contains(&node)).collect()))
            }
            Self::Mask(_, mask) => flags(&|rows| mask.read(rows)),
            Self::Edges => owned_edges(worker, edges, |own| Ok(own.map(|_| true).collect())),
            Self::EdgeMask(mask) => owned_edges(worker, edges, |own| mask.read(own)),
        }?;
        Ok(table.columns.remove(0))
    }
}

/// For each node, how many of its edges count. `counts` gets edges as all types stand end to end.
fn owned_edges(
    worker: &Worker,
    edges: &Edges,
    counts: impl Fn(Range<u64>) -> Result<Vec<bool>>,
) -> Result<Table> {
    let nodes = edges.node_count();
    let read = |rows: Range<u64>| {
        let destinations = ids::narrow(edges.read_ends(1, rows.clone())?, nodes);
        Ok(Batch(vec![destinations, ids::narrow(counts(rows)?.into_iter().map(u64::from), 2)]))
    };
    let like = Table::planned_ids(edges.edge_count(), &[("", nodes), ("", 2)]);
    let rows = Rows { like: &like, read: &read };
    worker.resumable("edges", || sum_by_id(worker, &rows, nodes, edges.edge_count() + 1))
}
