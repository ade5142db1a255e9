//! The new ids of nodes or edges: without gaps, ordered by partition and then by type.

use std::ops::Range;

use crate::dataflow::Worker;
use crate::dataset::Dataset;
use crate::error::{Result, ensure};
use crate::table::{Table, length, starts};

/// The range of new ids that each type has in each partition.
pub struct Numbering {
    pub types: Vec<String>,
    pub parts: usize,
    /// The first id of each type in each partition, then the total.
    starts: Vec<u64>,
}

/// Some consecutive ids of one type in one partition, and where they are in that type's table.
pub struct Block<'a> {
    pub part: usize,
    pub type_id: usize,
    pub ids: Range<u64>,
    pub table: &'a Table,
    pub rows: Range<u64>,
}

impl Numbering {
    /// The dataset has a table for each type, and all are cut into the same partitions.
    pub fn of(dataset: &Dataset, parts: usize) -> Result<Self> {
        for (name, table) in &dataset.tables {
            let cut = table.cuts.is_some() && table.parts() == parts;
            ensure!(cut, Plan, "table `{name}` is not cut into {parts} partitions");
        }
        let counts = (0..parts)
            .flat_map(|part| dataset.tables.values().map(move |table| table.part_rows(part)));
        Ok(Self { types: dataset.tables.keys().cloned().collect(), parts, starts: starts(counts) })
    }

    pub fn total(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub fn range(&self, part: usize, type_id: usize) -> Range<u64> {
        let at = part * self.types.len() + type_id;
        self.starts[at]..self.starts[at + 1]
    }

    pub fn part(&self, part: usize) -> Range<u64> {
        self.starts[part * self.types.len()]..self.starts[(part + 1) * self.types.len()]
    }

    /// Each partition's count.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        (0..self.parts).map(|part| length(&self.part(part)))
    }

    /// Cuts a range of ids into batches of the `dataset` that they number.
    pub fn blocks<'a>(
        &'a self,
        worker: &'a Worker,
        dataset: &'a Dataset,
        ids: Range<u64>,
    ) -> impl Iterator<Item = Block<'a>> + use<'a> {
        let first = self.starts.partition_point(|start| *start <= ids.start) - 1;
        let end = self.starts.partition_point(|start| *start < ids.end);
        (first..end.min(self.starts.len() - 1)).flat_map(move |at| {
            let part = at / self.types.len();
            let type_id = at % self.types.len();
            let table = &dataset.tables[type_id];
            let row = move |id: u64| id - self.starts[at] + table.part(part).start;
            let within = ids.start.max(self.starts[at])..ids.end.min(self.starts[at + 1]);
            let block = move |ids: Range<u64>| Block {
                part,
                type_id,
                table,
                rows: row(ids.start)..row(ids.end),
                ids,
            };
            worker.id_blocks(within).map(block)
        })
    }

    /// The type of each id. It is quickest where they ascend.
    pub fn types_of(&self, ids: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        let mut range = 0..0;
        let mut type_id = 0;
        ids.map(move |id| {
            if !range.contains(&id) {
                let at = self.starts.partition_point(|start| *start <= id) - 1;
                range = self.starts[at]..self.starts[at + 1];
                type_id = at % self.types.len();
            }
            type_id as u64
        })
    }

    /// DGL's `ntypes` or `etypes`.
    pub fn type_ids(&self) -> serde_json::Value {
        self.types.iter().cloned().zip(0u32..).collect()
    }

    /// DGL's `node_map` or `edge_map`.
    pub fn map(&self) -> serde_json::Value {
        let ranges = |type_id| {
            (0..self.parts).map(move |part| self.range(part, type_id)).map(|r| vec![r.start, r.end])
        };
        self.types
            .iter()
            .enumerate()
            .map(|(at, name)| (name.clone(), ranges(at).collect::<Vec<_>>()))
            .collect()
    }

    pub fn part_finder(&self) -> PartFinder {
        PartFinder::new((0..self.parts).map(|part| self.part(part).end).collect())
    }
}

/// Finds the partition of an id in about one step, however many there are.
pub struct PartFinder {
    ends: Vec<u64>,
    /// The first partition that reaches into each stretch of `1 << shift` ids.
    firsts: Vec<u32>,
    shift: u32,
}

impl PartFinder {
    fn new(ends: Vec<u64>) -> Self {
        let total = ends[ends.len() - 1];
        let shift = (total / (32 * ends.len() as u64).max(1024)).max(1).ilog2();
        let first = |stretch: u64| ends.partition_point(|end| *end <= stretch << shift) as u32;
        Self { firsts: (0..=total >> shift).map(first).collect(), ends, shift }
    }

    #[inline]
    pub fn part_of(&self, id: u64) -> u64 {
        let mut part = self.firsts[(id >> self.shift) as usize] as usize;
        while id >= self.ends[part] {
            part += 1;
        }
        part as u64
    }
}
