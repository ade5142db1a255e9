//! All edges grouped by one end, partition by partition: the order of CSR or CSC.
//!
//! It is one distributed sort, so all ranks share it by ranges of keys. The sort is stable, so edge
//! types ascend within each group, as sampling needs.

use std::ops::Range;

use super::partitions::Partitions;
use crate::dataflow::{Order, Rows, Worker, sort_into_table};
use crate::error::{Result, error};
use crate::formats::partition::End;
use crate::graph::{DESTINATION, NEW_ID, SOURCE};
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids, length};

/// All edges, sorted by one of their ends.
pub struct Grouped<'a> {
    graph: &'a Partitions<'a>,
    pub end: End,
    /// Each row has the key of that end, the other end's id, and the edge's id.
    table: Table,
}

/// Keys ascend with the partitions, and within one as its local ids do: owned nodes, then the halo.
fn key(graph: &Partitions, end: End, part: usize) -> impl Fn(u64) -> u64 + use<> {
    let owned = graph.nodes.part(part);
    let nodes = graph.nodes.total();
    move |node| match (end, owned.contains(&node)) {
        (End::Destination, true) => node,
        (End::Destination, false) => u64::MAX,
        (End::Source, is_owned) => (2 * part as u64 + u64::from(!is_owned)) * nodes + node,
    }
}

impl<'a> Grouped<'a> {
    pub fn sort(worker: &Worker, graph: &'a Partitions<'a>, end: End) -> Result<Self> {
        let nodes = graph.nodes.total();
        let edges = graph.edges.total();
        let keys = match end {
            End::Destination => Some(nodes),
            End::Source => nodes.checked_mul(2 * graph.nodes.parts as u64),
        };
        let keys = keys.ok_or_else(|| error!(Input, "there are too many nodes for CSR"))?;
        let [own, other] =
            [end, end.other()].map(|end| if end == End::Source { SOURCE } else { DESTINATION });
        let read = |edge_ids: Range<u64>| {
            let mut grouping = Vec::new();
            let mut others = Vec::new();
            for block in graph.edges.blocks(worker, graph.placed, edge_ids.clone()) {
                let ends = read_ids(block.table.column(own)?, block.rows.clone())?;
                grouping.extend(ends.into_iter().map(key(graph, end, block.part)));
                others.extend(read_ids(block.table.column(other)?, block.rows)?);
            }
            let columns = [
                ids::narrow(grouping, keys),
                ids::narrow(others, nodes),
                ids::narrow(edge_ids, edges),
            ];
            Ok(Batch(columns.into()))
        };
        let like = Table::planned_ids(edges, &[("", keys), ("", nodes), ("", edges)]);
        let rows = Rows { like: &like, read: &read };
        let table =
            sort_into_table(worker, &worker.scratch, like.schema(), &rows, &Order::by_id())?;
        Ok(Self { graph, end, table })
    }

    /// The global ids of the sources, the destinations and the edges at these positions.
    pub fn read(&self, positions: Range<u64>) -> Result<[Vec<u64>; 3]> {
        let [keys, others, ids] =
            [0, 1, 2].map(|at| read_ids(&self.table.columns[at], positions.clone()));
        let nodes = self.graph.nodes.total();
        Ok(match self.end {
            End::Destination => [others?, keys?, ids?],
            End::Source => [keys?.into_iter().map(|key| key % nodes).collect(), others?, ids?],
        })
    }

    /// The position of each edge in this order.
    pub fn positions(&self, worker: &Worker) -> Result<Column> {
        let edges = self.table.rows;
        let read = |positions: Range<u64>| {
            let edge_ids = read_ids(&self.table.columns[2], positions.clone())?;
            Ok(Batch(vec![ids::narrow(edge_ids, edges), ids::narrow(positions, edges)]))
        };
        let rows = Rows { like: &Table::planned_ids(edges, &[("", edges); 2]), read: &read };
        let sorted =
            sort_into_table(worker, &worker.scratch, Column::ids(&[""]), &rows, &Order::by_id());
        Ok(sorted?.columns.remove(0))
    }

    /// For some of a partition's local nodes, and one beyond them: how many of its edges come
    /// before the node's own.
    pub fn pointers(
        &self,
        worker: &Worker,
        part: usize,
        local: Range<u64>,
        mut put: impl FnMut(u64, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let graph = self.graph;
        let column = &self.table.columns[0];
        let edges = graph.edges.part(part);
        let key_of = key(graph, self.end, part);
        let mut position = None;
        for block in worker.id_blocks(local) {
            let (owned, halo) = graph.split_local(part, block.clone());
            let nodes = owned.chain(read_ids(graph.halo.column(NEW_ID)?, halo)?);
            let mut pointers: Vec<u64> = nodes.map(&key_of).collect();
            pointers.resize(length(&block) as usize, u64::MAX);
            let mut at =
                position.map_or_else(|| first_from(column, edges.clone(), pointers[0]), Ok)?;
            let mut keys = Vec::new();
            let mut passed = 0;
            for pointer in &mut pointers {
                while at < edges.end {
                    if passed == keys.len() {
                        let next = at..edges.end.min(at + worker.batch_rows(32));
                        keys = read_ids(column, next)?;
                        passed = 0;
                        // Other ranks may be waiting for this one to take their bytes.
                        put(block.start, &[])?;
                    }
                    let below = count_below(&keys[passed..], *pointer);
                    passed += below;
                    at += below as u64;
                    if passed < keys.len() {
                        break;
                    }
                }
                *pointer = at - edges.start;
            }
            position = Some(at);
            put(block.start, &pointers)?;
        }
        Ok(())
    }
}

/// Takes time by the logarithm of its answer, so that a node with many edges costs little more.
fn count_below(ascending: &[u64], key: u64) -> usize {
    let mut reach = 1;
    while ascending.get(reach - 1).is_some_and(|value| *value < key) {
        reach *= 2;
    }
    let open = &ascending[reach / 2..ascending.len().min(reach - 1)];
    reach / 2 + open.partition_point(|value| *value < key)
}

/// The first of these rows, which ascend, that is not below `key`.
fn first_from(column: &Column, mut rows: Range<u64>, key: u64) -> Result<u64> {
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        let is_below = read_ids(column, middle..middle + 1)?[0] < key;
        rows = if is_below { middle + 1..rows.end } else { rows.start..middle };
    }
    Ok(rows.start)
}
