//! What each array of the partitions must hold, worked out from the edges by sorting alone.

use std::collections::BTreeMap;
use std::ops::Range;

use super::counter::Counter;
use super::new_ids::{NewIds, split};
use crate::dataflow::{Collector, Order, Rows, Worker, sort_into_table};
use crate::formats::arrays::{Array, EdgeField, End};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::{ids, length, starts};

/// The input's edges under new ids.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub nodes: &'a NewIds,
    pub edges: &'a NewIds,
    /// By type, cut into the partitions: the source and the destination.
    pub ends: &'a Dataset,
}

impl Placed<'_> {
    fn read(&self, end: End, edges: Range<u64>) -> Result<Vec<u64>> {
        let mut nodes = Vec::new();
        for (part, type_id, within) in self.edges.runs(edges) {
            let table = &self.ends.tables[type_id];
            let column = &table.columns[usize::from(end == End::Destination)];
            nodes.extend(read_ids(column, shifted(within, table.part(part).start))?);
        }
        Ok(nodes)
    }

    /// A node as a partition's edges name it. These keys ascend by partition, then by node.
    fn mention(&self, part: usize, node: u64) -> u64 {
        part as u64 * self.nodes.total() + node
    }

    /// The partition and the node.
    fn of_mention(&self, mention: u64) -> (usize, u64) {
        ((mention / self.nodes.total()) as usize, mention % self.nodes.total())
    }
}

fn shifted(rows: Range<u64>, by: u64) -> Range<u64> {
    rows.start + by..rows.end + by
}

/// Sorts rows stably by the first of their columns, each of which has its bound.
fn sorted<const N: usize>(
    worker: &Worker,
    count: u64,
    bounds: [u64; N],
    read: impl Fn(Range<u64>) -> Result<[Vec<u64>; N]>,
) -> Result<Table> {
    let like = Table::planned_ids(count, &bounds.map(|bound| ("", bound)));
    let read = |rows| {
        let columns = read(rows)?.into_iter().zip(bounds);
        Ok(Batch(columns.map(|(values, bound)| ids::narrow(values, bound)).collect()))
    };
    let rows = Rows { like: &like, read: &read };
    sort_into_table(worker, &worker.scratch, like.schema(), &rows, &Order::by_id())
}

/// The mentions of sources that are in another partition than their edges, each once.
fn halo_of(worker: &Worker, placed: Placed, mentions: &Column) -> Result<Table> {
    let parts = placed.nodes.parts();
    let mut halo = Collector::new(worker, &worker.scratch);
    let mut counts = vec![0; parts];
    for rows in worker.id_blocks(worker.share(mentions.rows())) {
        let mut found = read_ids(mentions, rows.start.saturating_sub(1)..rows.end)?;
        found.dedup();
        found.drain(..usize::from(rows.start > 0));
        found.retain(|&mention| {
            let (part, node) = placed.of_mention(mention);
            let is_foreign = !placed.nodes.of_part(part).contains(&node);
            counts[part] += u64::from(is_foreign);
            is_foreign
        });
        halo.push(worker.comm.rank(), &Batch(vec![ids::narrow(found, placed.mention(parts, 0))]))?;
    }
    let cuts = Some(starts(worker.comm.sum_each(counts)?));
    Ok(Table { cuts, ..halo.finish(Column::ids(&[""]))? })
}

/// The sorted tables from which any rows of any array can be read.
pub struct Expected<'a> {
    worker: &'a Worker<'a>,
    placed: Placed<'a>,
    /// The mentions of the halo nodes, cut into the partitions.
    halo: Table,
    /// Where each partition's local nodes start, if all stand end to end.
    node_cuts: Vec<u64>,
    /// For each edge: itself, and the local id of its source.
    sources: Table,
    /// The edges by one end: that end's place among all local nodes, the edge, and the other end's
    /// local id.
    grouped: BTreeMap<End, Table>,
    /// For each edge: itself, and its place among all edges by destination.
    csc_positions: Option<Table>,
}

impl<'a> Expected<'a> {
    pub fn prepare(worker: &'a Worker, placed: Placed<'a>, arrays: &[Array]) -> Result<Self> {
        let Placed { nodes, edges, .. } = placed;
        let count = edges.total();
        let all_mentions = nodes.total().checked_mul(nodes.parts() as u64 + 1);
        let all_mentions =
            all_mentions.ok_or_else(|| error!(Input, "nodes times partitions are above 2^64"))?;
        let by_source = sorted(worker, count, [all_mentions, count], |rows| {
            let sources = placed.read(End::Source, rows.clone())?;
            let mention = |(edge, source)| placed.mention(edges.part_of(edge), source);
            Ok([rows.clone().zip(sources).map(mention).collect(), rows.collect()])
        })?;
        let halo = halo_of(worker, placed, &by_source.columns[0])?;

        let mut in_halo = Counter::new(worker, &halo.columns[0]);
        let mut local_id = |mention| {
            let (part, node) = placed.of_mention(mention);
            let own = nodes.of_part(part);
            if own.contains(&node) {
                return Ok(node - own.start);
            }
            Ok(length(&own) + in_halo.below(mention)? - halo.part(part).start)
        };
        let local_ids =
            worker.compute(&worker.scratch, &by_source, Column::ids(&[""]), |rows| {
                let mentions = read_ids(&by_source.columns[0], rows)?.into_iter();
                let local_ids = mentions.map(&mut local_id).collect::<Result<Vec<_>>>()?;
                Ok(Batch(vec![ids::narrow(local_ids, nodes.total())]))
            })?;
        let sources = sorted(worker, count, [count, nodes.total()], |rows| {
            let edges = read_ids(&by_source.columns[1], rows.clone())?;
            Ok([edges, read_ids(&local_ids.columns[0], rows)?])
        })?;
        worker.discard(&by_source)?;
        worker.discard(&local_ids)?;

        let local_nodes = |part| length(&nodes.of_part(part)) + halo.part_rows(part);
        let node_cuts = starts((0..nodes.parts()).map(local_nodes));
        let grouped = BTreeMap::new();
        let mut expected =
            Self { worker, placed, halo, node_cuts, sources, grouped, csc_positions: None };
        for array in arrays {
            expected.sort_for(*array)?;
        }
        Ok(expected)
    }

    fn sort_for(&mut self, array: Array) -> Result<()> {
        let Placed { nodes, edges, .. } = self.placed;
        let count = edges.total();
        let by = match array {
            Array::Pointers(by) | Array::Grouped(by, _) => by,
            Array::CscPositions => End::Destination,
            _ => return Ok(()),
        };
        if !self.grouped.contains_key(&by) {
            let bounds = [self.node_cuts[nodes.parts()], count, nodes.total()];
            let table = sorted(self.worker, count, bounds, |rows| {
                let ends = rows.clone().zip(self.local_ends(by, rows.clone())?);
                let places = ends.map(|(edge, end)| self.node_cuts[edges.part_of(edge)] + end);
                Ok([places.collect(), rows.clone().collect(), self.local_ends(by.other(), rows)?])
            })?;
            self.grouped.insert(by, table);
        }
        if array == Array::CscPositions {
            let edges = &self.grouped[&by].columns[1];
            let read = |rows: Range<u64>| Ok([read_ids(edges, rows.clone())?, rows.collect()]);
            self.csc_positions = Some(sorted(self.worker, count, [count, count], read)?);
        }
        Ok(())
    }

    fn local_ends(&self, end: End, edges: Range<u64>) -> Result<Vec<u64>> {
        let nodes = self.placed.nodes;
        match end {
            End::Source => read_ids(&self.sources.columns[1], edges),
            End::Destination => {
                let destinations = self.placed.read(end, edges)?.into_iter();
                Ok(destinations.map(|node| node - nodes.cuts[nodes.part_of(node)]).collect())
            }
        }
    }

    /// The new ids of some of a partition's local nodes.
    fn local_nodes(&self, part: usize, rows: Range<u64>) -> Result<Vec<u64>> {
        let own = self.placed.nodes.of_part(part);
        let mut nodes = Vec::new();
        for (interval, within) in split(&[0, length(&own), u64::MAX], rows) {
            match interval {
                0 => nodes.extend(shifted(within, own.start)),
                _ => nodes.extend(self.halo_nodes(part, within)?),
            }
        }
        Ok(nodes)
    }

    fn halo_nodes(&self, part: usize, rows: Range<u64>) -> Result<Vec<u64>> {
        let mentions = read_ids(&self.halo.columns[0], shifted(rows, self.halo.part(part).start))?;
        Ok(mentions.into_iter().map(|mention| self.placed.of_mention(mention).1).collect())
    }

    /// One field of a partition's edges, in their own order or grouped by an end.
    fn edge_field(
        &self,
        by: Option<End>,
        field: EdgeField,
        part: usize,
        rows: Range<u64>,
    ) -> Result<Vec<u64>> {
        let first = self.placed.edges.cuts[part];
        let rows = shifted(rows, first);
        let column = |by, at: usize| read_ids(&self.grouped[&by].columns[at], rows.clone());
        let edges = || by.map_or_else(|| Ok(rows.clone().collect()), |by| column(by, 1));
        Ok(match (field, by) {
            (EdgeField::End(end), None) => self.local_ends(end, rows)?,
            (EdgeField::End(end), Some(by)) if end == by => {
                less(column(by, 0)?, self.node_cuts[part])
            }
            (EdgeField::End(_), Some(by)) => column(by, 2)?,
            (EdgeField::LocalId, _) => less(edges()?, first),
            (EdgeField::GlobalId, _) => edges()?,
            (EdgeField::Type, _) => types(self.placed.edges, edges()?),
            (EdgeField::Inner, _) => rows.map(|_| 1).collect(),
        })
    }

    pub fn rows(&self, array: Array, part: usize) -> u64 {
        let nodes = self.node_cuts[part + 1] - self.node_cuts[part];
        match array {
            Array::NodeIds | Array::NodeTypes | Array::InnerNodes => nodes,
            Array::Pointers(_) => nodes + 1,
            Array::HaloIds => self.halo.part_rows(part),
            Array::Edges(_) | Array::Grouped(..) | Array::CscPositions => {
                length(&self.placed.edges.of_part(part))
            }
        }
    }

    /// Gives rows of a partition's array. They must be asked for in ascending order.
    pub fn reader(&self, array: Array) -> impl FnMut(usize, Range<u64>) -> Result<Vec<u64>> {
        let Placed { nodes, edges, .. } = self.placed;
        let mut counter = None;
        move |part, rows| match array {
            Array::NodeIds => self.local_nodes(part, rows),
            Array::HaloIds => self.halo_nodes(part, rows),
            Array::NodeTypes => Ok(types(nodes, self.local_nodes(part, rows)?)),
            Array::InnerNodes => {
                Ok(rows.map(|node| u64::from(node < length(&nodes.of_part(part)))).collect())
            }
            Array::Edges(field) => self.edge_field(None, field, part, rows),
            Array::Grouped(by, field) => self.edge_field(Some(by), field, part, rows),
            Array::Pointers(by) => {
                let places = &self.grouped[&by].columns[0];
                let counter = counter.get_or_insert_with(|| Counter::new(self.worker, places));
                let counts = shifted(rows, self.node_cuts[part]).map(|place| counter.below(place));
                Ok(less(counts.collect::<Result<_>>()?, edges.cuts[part]))
            }
            Array::CscPositions => {
                let positions = &self.csc_positions.as_ref().expect("it was prepared").columns[1];
                Ok(less(read_ids(positions, shifted(rows, edges.cuts[part]))?, edges.cuts[part]))
            }
        }
    }
}

fn less(values: Vec<u64>, amount: u64) -> Vec<u64> {
    values.into_iter().map(|value| value - amount).collect()
}

fn types(new_ids: &NewIds, ids: Vec<u64>) -> Vec<u64> {
    ids.into_iter().map(|id| new_ids.type_of(id) as u64).collect()
}
