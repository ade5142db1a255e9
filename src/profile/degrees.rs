//! The distribution of the edges that end in each node, which is what a sampler meets.

use std::ops::Range;

use super::contents::Contents;
use crate::error::{InFile, Result, error};
use crate::formats::arrays::{Array, EdgeField, End};
use crate::formats::document::read_text;
use crate::readback::{Published, Stored, WholeGraph};
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::{Column, length, steps};

/// Further partitions are left out once this many edges have been read.
const ENOUGH_EDGES: u64 = 1 << 27;
/// The most nodes whose degrees are held at once. A larger partition is sampled.
const MOST_NODES: u64 = 1 << 24;
const BLOCK: u64 = 1 << 16;

/// The in-degrees of one node type, or for a whole graph those under one edge type.
pub struct Degrees {
    pub name: String,
    /// The nodes that have no edge, one, two or three, four to seven, and so on.
    pub by_power: Vec<u64>,
    pub greatest: u64,
    pub nodes: u64,
    pub edges: u64,
    pub is_sampled: bool,
}

impl Degrees {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            by_power: Vec::new(),
            greatest: 0,
            nodes: 0,
            edges: 0,
            is_sampled: false,
        }
    }

    fn add(&mut self, degree: u64) {
        let power = (u64::BITS - degree.leading_zeros()) as usize;
        self.by_power.resize(self.by_power.len().max(power + 1), 0);
        self.by_power[power] += 1;
        self.greatest = self.greatest.max(degree);
        self.nodes += 1;
        self.edges = self.edges.saturating_add(degree);
    }

    /// Adds the nodes whose lists of neighbours begin at these rows of `pointers`.
    fn add_lists(&mut self, pointers: &Column, nodes: Range<u64>) -> Result<()> {
        let every = length(&nodes).div_ceil(ENOUGH_EDGES).max(1);
        self.is_sampled |= every > 1;
        for some in steps(nodes, BLOCK).step_by(every as usize) {
            let rows = some.start.min(pointers.rows())..pointers.rows().min(some.end + 1);
            for ends in read_ids(pointers, rows)?.windows(2) {
                self.add(ends[1].saturating_sub(ends[0]));
            }
        }
        Ok(())
    }
}

pub fn degrees(contents: &Contents) -> Result<Vec<Degrees>> {
    if contents.parts.is_some() {
        return of_partitions(&Published::open(&contents.index)?);
    }
    let text = read_text(&contents.index, WholeGraph::LARGEST_INDEX_MIB)?;
    let mut all = Vec::new();
    for edges in
        WholeGraph::parse(&text).reading(&contents.index)?.into_iter().flat_map(|of| of.edges)
    {
        let pointers = Stored::of_npy(&contents.folder.join(&edges.colptr))?.integers()?;
        let mut degrees = Degrees::new(&edges.edge_type.join(":"));
        degrees.add_lists(&pointers, 0..pointers.rows().saturating_sub(1))?;
        all.push(degrees);
    }
    Ok(all)
}

/// A partition has all edges that end in its own nodes, so each one tells their degrees alone.
fn of_partitions(published: &Published) -> Result<Vec<Degrees>> {
    let types = &published.members(Kind::Nodes).tables;
    let mut all = Vec::from_iter(types.keys().map(|name| Degrees::new(name)));
    let mut edges_read = 0;
    for part in 0..published.parts {
        if edges_read >= ENOUGH_EDGES {
            all.iter_mut().for_each(|degrees| degrees.is_sampled = true);
            break;
        }
        edges_read += published
            .members(Kind::Edges)
            .tables
            .values()
            .map(|of| of.part_rows(part))
            .sum::<u64>();
        let arrays = published.structure(part)?.arrays;
        let own: u64 = types.values().map(|table| table.part_rows(part)).sum();
        let shift = own.div_ceil(MOST_NODES).next_power_of_two().ilog2();
        let pointers =
            arrays.get(&Array::Pointers(End::Destination)).map(Stored::integers).transpose()?;
        let mut counts = Vec::new();
        if pointers.is_none() {
            let destination = EdgeField::End(End::Destination);
            let listed = [Array::Edges(destination), Array::Grouped(End::Source, destination)];
            let listed = listed.iter().find_map(|array| arrays.get(array));
            let listed = listed.ok_or_else(|| error!(Input, "partition {part} lacks its edges"))?;
            counts = count_sampled(&listed.integers()?, own, shift)?;
        }
        let mut first = 0;
        for (degrees, table) in all.iter_mut().zip(types.values()) {
            let nodes = first..first + table.part_rows(part);
            first = nodes.end;
            if let Some(pointers) = &pointers {
                degrees.add_lists(pointers, nodes)?;
                continue;
            }
            degrees.is_sampled |= shift > 0;
            for at in nodes.start.div_ceil(1 << shift)..nodes.end.div_ceil(1 << shift) {
                degrees.add(counts[at as usize].into());
            }
        }
    }
    Ok(all)
}

/// How often each of every `1 << shift` nodes is among the destinations.
fn count_sampled(destinations: &Column, nodes: u64, shift: u32) -> Result<Vec<u32>> {
    let mut counts = vec![0u32; nodes.div_ceil(1 << shift) as usize];
    for rows in steps(0..destinations.rows(), BLOCK) {
        for node in read_ids(destinations, rows)? {
            if let (Some(count), true) =
                (counts.get_mut((node >> shift) as usize), node.trailing_zeros() >= shift)
            {
                *count = count.saturating_add(1);
            }
        }
    }
    Ok(counts)
}
