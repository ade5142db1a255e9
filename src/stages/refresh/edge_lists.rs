//! The edges of a published output, in whichever format it has them.
//!
//! A list's ends are *slots*: a partition's local nodes, or the nodes of a whole graph. A node's *place*
//! is its position, with all types end to end.

use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;

use crate::dataflow::{Counter, IdLookup, Worker};
use crate::formats::arrays::{Array, EdgeField, End};
use crate::graph::is_training_mask;
use crate::readback::{Published, Stored, Structure, WholeGraph};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::{ids, length, starts, steps};

/// One end of each edge of a list.
#[derive(Serialize, Deserialize)]
enum Ends {
    Listed(Column),
    /// The edges are grouped by this end, and each node's start here.
    Grouped(Column),
    /// Each row has both ends, and this is the one at that position.
    Paired(Column, usize),
}

#[derive(Serialize, Deserialize)]
struct List {
    count: u64,
    ends: [Ends; 2],
    /// The slots that each end counts within.
    slots: [Range<u64>; 2],
}

/// The local nodes of one partition, by their new ids.
#[derive(Serialize, Deserialize)]
struct Locals {
    own: Range<u64>,
    halo: Table,
}

#[derive(Default, Serialize, Deserialize)]
pub struct EdgeLists {
    /// How many edges each type has.
    pub counts: IndexMap<String, u64>,
    lists: Vec<List>,
    /// It is empty for a whole graph, whose slots are the places.
    locals: Vec<Locals>,
    /// The ascending ranges of new ids, each with the place of its first.
    places: Vec<(Range<u64>, u64)>,
}

impl Ends {
    fn column(&self) -> &Column {
        let (Self::Listed(column) | Self::Grouped(column) | Self::Paired(column, _)) = self;
        column
    }

    fn of_partition(structure: &Structure, end: End) -> Result<Self> {
        let arrays = &structure.arrays;
        let has_coo = arrays.contains_key(&Array::Edges(EdgeField::End(end)));
        let has_csc = arrays.contains_key(&Array::Pointers(End::Destination));
        let by = if has_csc { End::Destination } else { End::Source };
        let listed = if has_coo {
            Array::Edges(EdgeField::End(end))
        } else {
            Array::Grouped(by, EdgeField::End(end))
        };
        match (arrays.get(&listed), arrays.get(&Array::Pointers(by))) {
            (Some(stored), _) => Ok(Self::Listed(stored.integers()?)),
            (_, Some(stored)) if end == by => Ok(Self::Grouped(stored.integers()?)),
            _ => bail!(Input, "a partition lacks {listed}"),
        }
    }

    fn read(&self, worker: &Worker, edges: Range<u64>, slots: &Range<u64>) -> Result<Vec<u64>> {
        let mut nodes = match self {
            Self::Listed(column) => read_ids(column, edges)?,
            Self::Paired(column, at) => {
                read_ids(column, edges)?.into_iter().skip(*at).step_by(2).collect()
            }
            Self::Grouped(pointers) => {
                let mut counter = Counter::new(worker, pointers, edges.start as i64 + 1)?;
                let node = |edge: u64| Ok(counter.count_below(edge as i64 + 1)?.wrapping_sub(1));
                edges.map(node).collect::<Result<_>>()?
            }
        };
        if ids::first_outside(&nodes, length(slots)).is_some() {
            return Err(self.column().blame(error!(Input, "an edge ends at no node")));
        }
        for node in &mut nodes {
            *node += slots.start;
        }
        Ok(nodes)
    }
}

impl EdgeLists {
    pub fn of_whole_graph(folder: &Path, graph: &WholeGraph) -> Result<Self> {
        let firsts = starts(graph.nodes.values().map(|nodes| nodes.count));
        let column = |file: &String| Stored::of_npy(&folder.join(file))?.integers();
        let mut all = Self::default();
        for edges in &graph.edges {
            let slots_of = |name: &String| match graph.nodes.get_index_of(name) {
                Some(at) => Ok(firsts[at]..firsts[at + 1]),
                None => Err(error!(Input, "{}: it has no nodes `{name}`", folder.display())),
            };
            let slots = [slots_of(&edges.edge_type[0])?, slots_of(&edges.edge_type[2])?];
            let mut lists =
                vec![[Ends::Listed(column(&edges.row)?), Ends::Grouped(column(&edges.colptr)?)]];
            for (mask, file) in &edges.seeds {
                if edges.held_out > 0 && !is_training_mask(mask) {
                    let pairs = column(file)?;
                    lists.push([0, 1].map(|at| Ends::Paired(pairs.clone(), at)));
                }
            }
            for ends in lists {
                let count = ends[0].column().rows();
                *all.counts.entry(edges.edge_type.join(":")).or_default() += count;
                all.lists.push(List { count, ends, slots: slots.clone() });
            }
        }
        Ok(all)
    }

    pub fn of_partitions(published: &Published) -> Result<Self> {
        let mut all = Self::default();
        let edge_types = &published.members(Kind::Edges).tables;
        all.counts = edge_types.iter().map(|(name, table)| (name.clone(), table.rows)).collect();
        let node_types = &published.members(Kind::Nodes).tables;
        let mut first = 0;
        for (name, table) in node_types {
            for (part, [start, end]) in published.new_ids(Kind::Nodes, name).into_iter().enumerate()
            {
                all.places.push((start..end, first + table.part(part).start));
            }
            first += table.rows;
        }
        all.places.sort_by_key(|(ids, _)| (ids.start, ids.end));

        let (mut first_id, mut first_slot) = (0, 0);
        for part in 0..published.parts {
            let structure = published.structure(part)?;
            let own: u64 = node_types.values().map(|table| table.part_rows(part)).sum();
            let halo = match (
                structure.arrays.get(&Array::HaloIds),
                structure.arrays.get(&Array::NodeIds),
            ) {
                (Some(halo), _) => Table::new(halo.rows(), vec![halo.integers()?]),
                (_, Some(all)) if all.rows() >= own => {
                    Table::new(all.rows(), vec![all.integers()?]).slice(own..all.rows())
                }
                _ => bail!(
                    Input,
                    "{}: partition {part} lacks its nodes",
                    published.folder().display()
                ),
            };
            let slots = first_slot..first_slot + own + halo.rows;
            let count = edge_types.values().map(|table| table.part_rows(part)).sum();
            let ends = [
                Ends::of_partition(&structure, End::Source)?,
                Ends::of_partition(&structure, End::Destination)?,
            ];
            let fits =
                |ends: &Ends| matches!(ends, Ends::Grouped(_)) || ends.column().rows() == count;
            let folder = published.folder().display();
            ensure!(
                ends.iter().all(fits),
                Input,
                "{folder}: partition {part} has other edges than its own"
            );
            all.locals.push(Locals { own: first_id..first_id + own, halo });
            (first_id, first_slot) = (first_id + own, slots.end);
            all.lists.push(List { count, ends, slots: [slots.clone(), slots] });
        }
        Ok(all)
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let ends =
            self.lists.iter().flat_map(|list| &list.ends).flat_map(|ends| &ends.column().shards);
        let halos = self.locals.iter().flat_map(|locals| locals.halo.shards());
        ends.chain(halos).map(|shard| shard.path.to_path_buf()).collect()
    }

    /// How many slots partitions have.
    pub fn local_nodes(&self) -> u64 {
        self.locals.iter().map(|locals| length(&locals.own) + locals.halo.rows).sum()
    }

    /// The places of some of the partitions' slots.
    fn places_of(&self, slots: Range<u64>) -> Result<Vec<u64>> {
        let mut nodes = Vec::new();
        let first = self.lists.partition_point(|list| list.slots[0].end <= slots.start);
        for (list, Locals { own, halo }) in self.lists.iter().zip(&self.locals).skip(first) {
            let all = &list.slots[0];
            if all.start >= slots.end {
                break;
            }
            let local = slots.start.max(all.start) - all.start..slots.end.min(all.end) - all.start;
            nodes.extend(own.start + local.start..own.end.min(own.start + local.end));
            let beyond =
                local.start.saturating_sub(length(own))..local.end.saturating_sub(length(own));
            nodes.extend(read_ids(&halo.columns[0], beyond)?);
        }
        for node in &mut nodes {
            let found = self.places.get(self.places.partition_point(|(ids, _)| ids.end <= *node));
            let found = found.filter(|(ids, _)| ids.contains(node));
            let (ids, place) =
                found.ok_or_else(|| error!(Input, "a partition has the unknown node {node}"))?;
            *node = place + *node - ids.start;
        }
        Ok(nodes)
    }

    /// Gives each slot its node's value, which is below `bound`. `values` has one for each place. All
    /// ranks call it.
    pub fn label(&self, worker: &Worker, values: &Column, bound: u64) -> Result<IdLookup> {
        let load = |values: &Column| {
            IdLookup::load(worker, "the node table", (values.rows(), bound), 0, |rows| {
                read_ids(values, rows)
            })
        };
        if self.locals.is_empty() {
            return load(values);
        }
        let like = Table::planned_ids(self.local_nodes(), &[("", bound)]);
        let by_slot = load(values)?
            .translate(worker, &worker.scratch, &like, |slots| self.places_of(slots))?;
        load(&by_slot.columns[0])
    }

    /// Goes through this rank's share of the edges, with the labels of their sources and their
    /// destinations. All ranks call it, and `visit` may use no collective.
    pub fn scan(
        &self,
        worker: &Worker,
        labels: &IdLookup,
        mut visit: impl FnMut(&[u64], &[u64]) -> Result<()>,
    ) -> Result<()> {
        let firsts = starts(self.lists.iter().map(|list| list.count));
        let own = worker.share(firsts[self.lists.len()]);
        worker.begin("reading edges", length(&own), "edges");
        let asking = labels.asking(worker);
        for (list, &first) in self.lists.iter().zip(&firsts) {
            let within = |edge: u64| edge.saturating_sub(first).min(list.count);
            for edges in steps(within(own.start)..within(own.end), asking.most_rows) {
                let end = |at: usize| {
                    asking.get(&list.ends[at].read(worker, edges.clone(), &list.slots[at])?)
                };
                visit(&end(0)?, &end(1)?)?;
                worker.advance(length(&edges))?;
            }
        }
        asking.finish()
    }
}
