//! A published output as the input of a stage: its nodes, with their raw ids and their order.

use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;

use super::matching::first_where;
use super::outline::{Nodes, Outline};
use crate::dataflow::{Order, Rows, Worker, ascends, gather, sort_into_table};
use crate::formats::listing;
use crate::formats::reader::{Dialect, Role};
use crate::graph::ORIGINAL_ID;
use crate::source::{Source, Want};
use crate::stages::prelude::*;
use crate::store::{read, read_below, read_ids};
use crate::table::ids;

/// An output whose headers have been read.
pub struct PublishedGraph {
    pub outline: Outline,
    /// By node type, for those that have any.
    raw_ids: IndexMap<String, Source>,
}

/// For each value of a permutation, the row that has it. It is a resumable operation.
pub fn invert(worker: &Worker, folder: &crate::store::Folder, values: &Column) -> Result<Table> {
    let count = values.rows();
    let pairs = |rows: Range<u64>| {
        let values = read_below(values, rows.clone(), count)?;
        Ok(Batch(vec![ids::narrow(values, count), ids::narrow(rows, count)]))
    };
    let rows = Rows { like: &Table::planned_ids(count, &[("", count); 2]), read: &pairs };
    let schema = Column::ids(&["value", "row"]);
    let mut sorted = sort_into_table(worker, folder, schema, &rows, &Order::by_id())?;
    let is_permutation = ascends(worker, &sorted.columns.remove(0), 1)?;
    if is_permutation { Ok(sorted) } else { Err(values.blame(error!(Input, "an id stands twice"))) }
}

impl PublishedGraph {
    /// All ranks call this and `open`.
    pub fn list(comm: &Comm, path: &Path, with_edges: bool) -> Result<Listing> {
        let outline = comm.once(|| Outline::read(path, with_edges))?;
        let mut listing = Listing::of_named(outline.files);
        for nodes in outline.nodes.values().filter(|nodes| !nodes.id_files.is_empty()) {
            listing.tables.push(listing::expand(comm, &nodes.id_files)?);
        }
        Ok(listing)
    }

    pub fn open(comm: &Comm, path: &Path, with_edges: bool) -> Result<Self> {
        let mut outline = comm.once(|| Outline::read(path, with_edges))?;
        let mut raw_ids = IndexMap::new();
        for (name, nodes) in outline.nodes.iter_mut().filter(|(_, of)| !of.id_files.is_empty()) {
            let files = listing::expand(comm, &nodes.id_files)?;
            let source = Source::open(comm, &files, Dialect::default(), Role::Table)?;
            source.positions([ORIGINAL_ID])?;
            let (found, count) = (source.rows, nodes.count);
            let agree = found == count || count == 0 && nodes.members.is_none();
            ensure!(agree, Input, "{}: the map has {found} ids, not {count}", source.name());
            nodes.count = found;
            raw_ids.insert(name.clone(), source);
        }
        Ok(Self { outline, raw_ids })
    }

    pub fn name(&self) -> std::path::Display<'_> {
        self.outline.folder.display()
    }

    pub fn nodes(&self, node_type: &str) -> Option<&Nodes> {
        self.outline.nodes.get(node_type)
    }

    pub fn count(&self, node_type: &str) -> u64 {
        self.nodes(node_type).map_or(0, |nodes| nodes.count)
    }

    /// What reading the raw ids takes beside the batches.
    pub fn memory(&self) -> u64 {
        let of_all = |source: &Source| {
            source.memory(&Vec::from_iter((0..source.whole_columns()).map(|at| (at, Want::Any))))
        };
        self.raw_ids.values().map(of_all).max().unwrap_or(0)
    }

    /// A type's raw ids in the order of its input ids, if it has any. All ranks call it.
    pub fn raw_ids(&self, context: &Context, node_type: &str) -> Result<Option<Column>> {
        let worker = &context.worker;
        let Some(source) = self.raw_ids.get(node_type) else { return Ok(None) };
        // The ids of a whole graph are in order, and have no numbers beside them.
        let mut positions = source.positions([ORIGINAL_ID])?;
        positions.extend(source.positions(["new"]).unwrap_or_default());
        let wanted = Vec::from_iter(positions.into_iter().map(|at| (at, Want::Any)));
        let mut map = source.ingest(context, &worker.scratch, &wanted)?.choose(None)?.clone();
        let numbers = map.columns.split_off(1);
        let null = |rows: Range<u64>| {
            let nulls = read(&map.columns[0], rows)?.logical_nulls();
            Ok(nulls.and_then(|valid| valid.iter().position(|is_valid| !is_valid)))
        };
        if let Some(row) = first_where(worker, &map, null)? {
            bail!(Input, "{}: the id in row {row} of the map is null", source.name());
        }
        if let [numbers] = &numbers[..] {
            let numbers =
                crate::graph::id_column(&Table::new(map.rows, vec![numbers.clone()]), "new")?
                    .clone();
            let misplaced = |rows: Range<u64>| {
                Ok(read_ids(&numbers, rows.clone())?
                    .into_iter()
                    .zip(rows)
                    .position(|(a, b)| a != b))
            };
            if first_where(worker, &map, misplaced)?.is_some() {
                let rows = invert(worker, &worker.scratch, &numbers);
                let rows = rows.map_err(|error| error.within(source.name()))?;
                map = gather(worker, &worker.scratch, &rows.columns[0], &map)?;
            }
        }
        Ok(map.columns.pop())
    }

    /// Puts a table with a row for each input id into the order of the positions. All ranks call it.
    pub fn by_position(&self, worker: &Worker, node_type: &str, table: Table) -> Result<Table> {
        match self.nodes(node_type).and_then(|nodes| nodes.members.as_ref()) {
            Some(members) => gather(worker, &worker.scratch, &members.columns[0], &table),
            None => Ok(table),
        }
    }

    /// The position of each input id. All ranks call it.
    pub fn positions(&self, worker: &Worker, node_type: &str) -> Result<Table> {
        if let Some(members) = self.nodes(node_type).and_then(|nodes| nodes.members.as_ref()) {
            return invert(worker, &worker.scratch, &members.columns[0]);
        }
        let count = self.count(node_type);
        worker.compute_ids(&worker.scratch, (count, count), |rows| Ok(rows.collect()))
    }
}
