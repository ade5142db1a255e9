//! The contents of every array that describes one partition's structure, as streams.

use std::borrow::Cow;
use std::ops::Range;

use super::{DESTINATION, HaloSet, NEW_ID, Numbering, SOURCE};
use crate::dataflow::{Order, Sorter, Worker};
use crate::error::Result;
use crate::formats::partition::{Array, EdgeField, End, Shape};
use crate::store::read_ids;
use crate::table::tensor::Element;
use crate::table::{Batch, Dataset, Graph, Table, ids, length};

/// Takes the next values of an array.
pub type Put<'p> = &'p mut dyn FnMut(Array, Values) -> Result<()>;

pub enum Values<'v> {
    Each(&'v [u64]),
    /// One value, this many times.
    Same(u64, usize),
}

impl Values<'_> {
    /// As little-endian integers of this type.
    pub fn bytes(&self, element: Element) -> Cow<'_, [u8]> {
        fn narrowed<const N: usize>(values: &[u64]) -> Vec<u8> {
            let low = |value: &u64| std::array::from_fn::<u8, N, _>(|at| value.to_le_bytes()[at]);
            values.iter().map(low).collect::<Vec<_>>().into_flattened()
        }
        match (self, element.bytes()) {
            (Self::Same(value, count), bytes) => value.to_le_bytes()[..bytes].repeat(*count).into(),
            (Self::Each(values), 1) => narrowed::<1>(values).into(),
            (Self::Each(values), 2) => narrowed::<2>(values).into(),
            (Self::Each(values), 4) => narrowed::<4>(values).into(),
            (Self::Each(values), _) => bytemuck::cast_slice(values).into(),
        }
    }
}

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
    pub fn get(&self, part: usize) -> Partition<'_> {
        Partition {
            part,
            nodes: &self.nodes,
            edges: &self.edges,
            placed: self.placed,
            halo: self.halo,
        }
    }
}

pub struct Partition<'a> {
    pub part: usize,
    nodes: &'a Numbering,
    edges: &'a Numbering,
    placed: &'a Dataset,
    halo: &'a Table,
}

/// Some edges, in any order, under local ids.
struct LocalEdges {
    sources: Vec<u64>,
    destinations: Vec<u64>,
    ids: Vec<u64>,
    /// Their type, if they are known to share one.
    type_id: Option<u64>,
}

impl LocalEdges {
    fn end(&self, end: End) -> &[u64] {
        if end == End::Source { &self.sources } else { &self.destinations }
    }
}

impl Partition<'_> {
    pub fn shape(&self) -> Shape<'_> {
        Shape {
            part: self.part,
            owned_nodes: length(&self.nodes.part(self.part)),
            halo_nodes: self.halo.part_rows(self.part),
            edges: length(&self.edges.part(self.part)),
            all_nodes: self.nodes.total(),
            all_edges: self.edges.total(),
            node_types: &self.nodes.types,
            edge_types: &self.edges.types,
        }
    }

    /// How many times `stream` goes through the edges for these arrays.
    pub fn passes(wanted: &[Array]) -> u64 {
        let starts_pass =
            |array: &&Array| matches!(array, Array::Pointers(_) | Array::Edges(EdgeField::Type));
        wanted.iter().filter(starts_pass).count() as u64
    }

    /// Passes each of the `wanted` arrays to `put`, from front to back.
    pub fn stream(&self, worker: &Worker, wanted: &[Array], put: Put) -> Result<()> {
        let halo = self.stream_nodes(worker, wanted, put)?;
        if wanted.iter().any(|array| matches!(array, Array::Edges(_))) {
            self.each_edge(worker, &halo, |edges| {
                self.put_fields(&edges, wanted, Array::Edges, put)
            })?;
        }
        let grouped = [End::Source, End::Destination].into_iter();
        grouped
            .filter(|end| wanted.contains(&Array::Pointers(*end)))
            .try_for_each(|end| self.stream_grouped(worker, &halo, end, wanted, put))
    }

    fn stream_nodes(&self, worker: &Worker, wanted: &[Array], put: Put) -> Result<HaloSet> {
        let mut put_nodes = |ids: &[u64], owned: bool| {
            wanted.iter().try_for_each(|&array| match array {
                Array::NodeIds => put(array, Values::Each(ids)),
                Array::HaloIds if !owned => put(array, Values::Each(ids)),
                Array::InnerNodes => put(array, Values::Same(owned.into(), ids.len())),
                Array::NodeTypes => put(
                    array,
                    Values::Each(&self.nodes.types_of(ids.iter().copied()).collect::<Vec<_>>()),
                ),
                _ => Ok(()),
            })
        };
        for ids in worker.id_blocks(self.nodes.part(self.part)) {
            put_nodes(&ids.collect::<Vec<_>>(), true)?;
        }
        let (column, rows) = (self.halo.column(NEW_ID)?, self.halo.part(self.part));
        let batches = worker.id_blocks(rows).map(|rows| {
            let ids = read_ids(column, rows)?;
            put_nodes(&ids, false).map(|()| ids)
        });
        // Sized by the edges, which will each ask it for a rank.
        HaloSet::collect(&worker.budget, self.nodes.total(), self.shape().edges, batches)
    }

    /// Visits the edges in their local order.
    fn each_edge(
        &self,
        worker: &Worker,
        halo: &HaloSet,
        mut visit: impl FnMut(LocalEdges) -> Result<()>,
    ) -> Result<()> {
        let (owned, mut next) = (self.nodes.part(self.part), 0);
        for (table, type_id) in self.placed.tables.values().zip(0..) {
            for rows in worker.id_blocks(table.part(self.part)) {
                let sources =
                    halo.localise(&read_ids(table.column(SOURCE)?, rows.clone())?, &owned);
                let mut destinations = read_ids(table.column(DESTINATION)?, rows.clone())?;
                destinations.iter_mut().for_each(|id| *id -= owned.start);
                let ids = (next..next + length(&rows)).collect();
                next += length(&rows);
                visit(LocalEdges { sources, destinations, ids, type_id: Some(type_id) })?;
                worker.advance(length(&rows))?;
            }
        }
        Ok(())
    }

    fn put_fields(
        &self,
        edges: &LocalEdges,
        wanted: &[Array],
        array_of: impl Fn(EdgeField) -> Array,
        put: Put,
    ) -> Result<()> {
        use EdgeField::{End as At, GlobalId, Inner, LocalId, Type};
        let (count, first) = (edges.ids.len(), self.edges.part(self.part).start);
        let global_ids = || edges.ids.iter().map(|id| first + id);
        for field in [At(End::Source), At(End::Destination), LocalId, GlobalId, Type, Inner] {
            let array = array_of(field);
            match (field, edges.type_id) {
                _ if !wanted.contains(&array) => {}
                (At(end), _) => put(array, Values::Each(edges.end(end)))?,
                (LocalId, _) => put(array, Values::Each(&edges.ids))?,
                (GlobalId, _) => put(array, Values::Each(&global_ids().collect::<Vec<_>>()))?,
                (Type, Some(type_id)) => put(array, Values::Same(type_id, count))?,
                (Type, None) => put(
                    array,
                    Values::Each(&self.edges.types_of(global_ids()).collect::<Vec<_>>()),
                )?,
                (Inner, _) => put(array, Values::Same(1, count))?,
            }
        }
        Ok(())
    }

    /// CSR or CSC. The sort is stable, so edge types ascend within each group, as sampling needs.
    fn stream_grouped(
        &self,
        worker: &Worker,
        halo: &HaloSet,
        end: End,
        wanted: &[Array],
        put: Put,
    ) -> Result<()> {
        let (nodes, edges) = (self.shape().nodes(), self.shape().edges);
        let pack = |values: &[u64], bound| ids::narrow(values.iter().copied(), bound);
        let mut sorter = Sorter::new(worker, Order::by_id());
        self.each_edge(worker, halo, |batch| {
            sorter.push(Batch(vec![
                pack(batch.end(end), nodes),
                pack(batch.end(end.other()), nodes),
                pack(&batch.ids, edges),
            ]))
        })?;

        let needs_positions = end == End::Destination && wanted.contains(&Array::CscPositions);
        let mut positions = needs_positions.then(|| Sorter::new(worker, Order::by_id()));
        let mut pointers =
            Pointers { array: Array::Pointers(end), nodes: 0, edges: 0, ready: Vec::new() };
        let step = worker.batch_rows(32) as usize;
        sorter.finish(&mut |batch| {
            let [grouped, other, ids] = [0, 1, 2].map(|at| ids::widen(&batch.0[at]));
            if let Some(positions) = &mut positions {
                let places = pointers.edges..pointers.edges + ids.len() as u64;
                positions.push(Batch(vec![batch.0[2].clone(), ids::narrow(places, edges)]))?;
            }
            for &node in &grouped {
                pointers.reach(node, step, put)?;
                pointers.edges += 1;
            }
            let (sources, destinations) =
                if end == End::Source { (grouped, other) } else { (other, grouped) };
            let edges = LocalEdges { sources, destinations, ids, type_id: None };
            self.put_fields(&edges, wanted, |field| Array::Grouped(end, field), put)
        })?;
        pointers.reach(nodes, step, put)?;
        put(pointers.array, Values::Each(&pointers.ready))?;
        positions.map_or(Ok(()), |sorter| {
            sorter.finish(&mut |batch| {
                put(Array::CscPositions, Values::Each(&ids::widen(&batch.0[1])))
            })
        })
    }
}

/// Turns ascending node ids into the position at which each node's group starts.
struct Pointers {
    array: Array,
    /// How many nodes have their pointer, and how many edges have been seen.
    nodes: u64,
    edges: u64,
    ready: Vec<u64>,
}

impl Pointers {
    #[inline]
    fn reach(&mut self, node: u64, step: usize, put: Put) -> Result<()> {
        let pending: Range<u64> = self.nodes..node + 1;
        for _ in pending {
            self.ready.push(self.edges);
            if self.ready.len() >= step {
                put(self.array, Values::Each(&self.ready))?;
                self.ready.clear();
            }
        }
        self.nodes = node + 1;
        Ok(())
    }
}
