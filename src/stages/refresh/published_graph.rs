//! A published output as the input of a stage: its nodes, with their raw ids and their order.

use std::path::Path;

use indexmap::IndexMap;

use super::id_map::{IdMap, invert};
use super::outline::{Nodes, Outline};
use crate::dataflow::{Worker, gather};
use crate::formats::listing;
use crate::stages::prelude::*;

/// An output whose headers have been read.
pub struct PublishedGraph {
    pub outline: Outline,
    /// By node type, for those that have any.
    raw_ids: IndexMap<String, IdMap>,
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
            let map = IdMap::open(comm, &files, Some(nodes.count).filter(|count| *count > 0))?;
            nodes.count = map.source.rows;
            raw_ids.insert(name.clone(), map);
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
        self.raw_ids.values().map(IdMap::memory).max().unwrap_or(0)
    }

    /// A type's raw ids in the order of its input ids, if it has any. All ranks call it.
    pub fn raw_ids(&self, context: &Context, node_type: &str) -> Result<Option<Column>> {
        let Some(map) = self.raw_ids.get(node_type) else { return Ok(None) };
        Ok(map.read(context)?.columns.pop())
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
