//! The contents of every array that describes the partitions' structure. Any rank can make any
//! stretch of one, so a partition's team shares them all.

mod grouped;
mod partitions;
mod values;

use std::ops::Range;

use super::{DESTINATION, HaloSet, HaloTeams, NEW_ID, SOURCE};
use crate::dataflow::{Member, Teams, Worker};
use crate::error::Result;
use crate::formats::partition::{Array, EdgeField, End};
use crate::store::read_ids;
use crate::table::{Column, length};
use grouped::Grouped;
pub use partitions::Partitions;
pub use values::Values;

/// Takes values of an array, with the position of the first. Positions ascend within an array.
pub type Put<'p, K = Array> = &'p mut dyn FnMut(K, u64, Values) -> Result<()>;

/// What the ranks have prepared together, after which each streams its share by itself.
pub struct Streams<'a> {
    worker: &'a Worker<'a>,
    pub graph: &'a Partitions<'a>,
    wanted: Vec<Array>,
    halos: HaloTeams<'a>,
    grouped: Vec<Grouped<'a>>,
    csc_positions: Option<Column>,
}

/// Some edges of one partition, under global ids.
struct Edges {
    /// Where the first stands in the arrays.
    position: u64,
    ends_and_ids: [Vec<u64>; 3],
    /// Their type, if they are known to share one.
    type_id: Option<u64>,
}

impl<'a> Streams<'a> {
    pub fn prepare(worker: &'a Worker, graph: &'a Partitions, wanted: Vec<Array>) -> Result<Self> {
        let mut grouped = Vec::new();
        for end in [End::Source, End::Destination] {
            if wanted.contains(&Array::Pointers(end)) {
                grouped.push(Grouped::sort(worker, graph, end)?);
            }
        }
        let mut csc_positions = None;
        if wanted.contains(&Array::CscPositions)
            && let Some(by_destination) = grouped.last()
        {
            csc_positions = Some(by_destination.positions(worker)?);
        }

        // An edge takes about twice a node's bytes.
        let shapes = (0..graph.nodes.parts).map(|part| graph.shape(part));
        let work = shapes.map(|shape| shape.edges + shape.nodes() / 2);
        let halos = HaloTeams::form(worker, graph.nodes.total(), &graph.edges, work)?;
        halos.load(graph.halo)?;
        let passes = grouped.len() + usize::from(wanted.contains(&Array::Edges(EdgeField::Type)));
        let own =
            halos.teams.own().map(|member| length(&member.within(graph.edges.part(member.part))));
        worker.begin("going through edges", passes as u64 * own.sum::<u64>(), "edges");
        Ok(Self { worker, graph, wanted, halos, grouped, csc_positions })
    }

    pub fn teams(&self) -> &Teams {
        &self.halos.teams
    }

    /// The positions in an array that a member streams.
    pub fn span(&self, member: &Member, array: Array) -> Range<u64> {
        let shape = self.graph.shape(member.part);
        let nodes = member.share(shape.nodes());
        let in_halo = |local: u64| local.saturating_sub(shape.owned_nodes);
        match array {
            Array::NodeIds | Array::NodeTypes | Array::InnerNodes => nodes,
            Array::HaloIds => in_halo(nodes.start)..in_halo(nodes.end),
            Array::Pointers(_) => member.share(shape.nodes() + 1),
            Array::Edges(_) | Array::Grouped(..) | Array::CscPositions => member.share(shape.edges),
        }
    }

    pub fn stream(&self, member: &Member, put: Put) -> Result<()> {
        let worker = self.worker;
        let graph = self.graph;
        let part = member.part;
        let first = graph.edges.part(part).start;
        let own = member.within(graph.edges.part(part));
        self.stream_nodes(member, put)?;
        let halo = self.halos.halo_of(member, graph.halo, length(&own))?;
        if self.wanted.iter().any(|array| matches!(array, Array::Edges(_))) {
            for block in graph.edges.blocks(worker, graph.placed, own.clone()) {
                let [sources, destinations] = [SOURCE, DESTINATION]
                    .map(|end| read_ids(block.table.column(end)?, block.rows.clone()));
                let position = block.ids.start - first;
                let ends_and_ids = [sources?, destinations?, block.ids.collect()];
                let edges = Edges { position, ends_and_ids, type_id: Some(block.type_id as u64) };
                self.put_edges(part, &halo, edges, Array::Edges, put)?;
            }
        }
        for grouped in &self.grouped {
            let pointers = Array::Pointers(grouped.end);
            let put_pointers = |at, values: &[u64]| put(pointers, at, Values::Each(values));
            grouped.pointers(worker, part, self.span(member, pointers), put_pointers)?;
            for rows in worker.id_blocks(own.clone()) {
                let position = rows.start - first;
                let edges = Edges { position, ends_and_ids: grouped.read(rows)?, type_id: None };
                self.put_edges(
                    part,
                    &halo,
                    edges,
                    |field| Array::Grouped(grouped.end, field),
                    put,
                )?;
            }
        }
        if let Some(column) = &self.csc_positions {
            for rows in worker.id_blocks(own.clone()) {
                let mut positions = read_ids(column, rows.clone())?;
                for position in &mut positions {
                    *position -= first;
                }
                put(Array::CscPositions, rows.start - first, Values::Each(&positions))?;
            }
        }
        Ok(())
    }

    fn stream_nodes(&self, member: &Member, put: Put) -> Result<()> {
        let worker = self.worker;
        let graph = self.graph;
        let local = self.span(member, Array::NodeIds);
        let (owned, halo) = graph.split_local(member.part, local.clone());
        let owned_count = length(&graph.nodes.part(member.part));
        let mut position = local.start;
        let mut put_nodes = |ids: &[u64], is_owned: bool| -> Result<()> {
            let at = position;
            position += ids.len() as u64;
            for &array in &self.wanted {
                match array {
                    Array::NodeIds => put(array, at, Values::Each(ids))?,
                    Array::HaloIds if !is_owned => put(array, at - owned_count, Values::Each(ids))?,
                    Array::InnerNodes => put(array, at, Values::Same(is_owned.into(), ids.len()))?,
                    Array::NodeTypes => {
                        let types = Vec::from_iter(graph.nodes.types_of(ids.iter().copied()));
                        put(array, at, Values::Each(&types))?;
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        for ids in worker.id_blocks(owned) {
            put_nodes(&Vec::from_iter(ids), true)?;
        }
        let column = graph.halo.column(NEW_ID)?;
        for rows in worker.id_blocks(halo) {
            put_nodes(&read_ids(column, rows)?, false)?;
        }
        Ok(())
    }

    fn put_edges(
        &self,
        part: usize,
        halo: &HaloSet,
        Edges { position, ends_and_ids: [sources, mut destinations, ids], type_id }: Edges,
        array_of: impl Fn(EdgeField) -> Array,
        put: Put,
    ) -> Result<()> {
        use EdgeField::{End as At, GlobalId, Inner, LocalId, Type};
        let owned = self.graph.nodes.part(part);
        let numbering = &self.graph.edges;
        let first = numbering.part(part).start;
        for id in &mut destinations {
            *id -= owned.start;
        }
        for field in [At(End::Source), At(End::Destination), LocalId, GlobalId, Type, Inner] {
            let array = array_of(field);
            let values = match (field, type_id) {
                _ if !self.wanted.contains(&array) => continue,
                (At(End::Source), _) => Values::Each(&halo.localise(&sources, &owned)),
                (At(End::Destination), _) => Values::Each(&destinations),
                (LocalId, _) => Values::Each(&Vec::from_iter(ids.iter().map(|id| id - first))),
                (GlobalId, _) => Values::Each(&ids),
                (Type, Some(type_id)) => Values::Same(type_id, ids.len()),
                (Type, None) => {
                    Values::Each(&Vec::from_iter(numbering.types_of(ids.iter().copied())))
                }
                (Inner, _) => Values::Same(1, ids.len()),
            };
            put(array, position, values)?;
        }
        self.worker.advance(ids.len() as u64)
    }
}
