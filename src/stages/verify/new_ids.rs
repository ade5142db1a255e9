//! The ids of nodes or edges in the partitions: without gaps, by partition and then by type.

use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::dataset::Dataset;
use crate::table::starts;

/// The ranges of ids that each type has in each partition.
pub struct NewIds {
    types: usize,
    /// The first id of each type in each partition, and then the end.
    starts: Vec<u64>,
    /// The first id of each partition, and then the end.
    pub cuts: Vec<u64>,
}

impl NewIds {
    /// `listed` has a table for each type, cut into the partitions.
    pub fn of(listed: &Dataset, parts: usize) -> Self {
        let counts = |part| listed.tables.values().map(move |table| table.part_rows(part));
        Self {
            types: listed.tables.len(),
            starts: starts((0..parts).flat_map(counts)),
            cuts: starts((0..parts).map(|part| counts(part).sum())),
        }
    }

    pub fn parts(&self) -> usize {
        self.cuts.len() - 1
    }

    pub fn total(&self) -> u64 {
        self.cuts[self.parts()]
    }

    pub fn of_part(&self, part: usize) -> Range<u64> {
        self.cuts[part]..self.cuts[part + 1]
    }

    pub fn of_type(&self, part: usize, type_id: usize) -> Range<u64> {
        let at = part * self.types + type_id;
        self.starts[at]..self.starts[at + 1]
    }

    pub fn part_of(&self, id: u64) -> usize {
        interval_of(&self.cuts, id)
    }

    pub fn type_of(&self, id: u64) -> usize {
        interval_of(&self.starts, id) % self.types
    }

    /// Splits ids into runs. Each has its partition, its type, and its places among those.
    pub fn runs(&self, ids: Range<u64>) -> impl Iterator<Item = (usize, usize, Range<u64>)> {
        split(&self.starts, ids).map(|(at, within)| (at / self.types, at % self.types, within))
    }

    /// What the index must say: each type's id, and its range in each partition.
    pub fn in_index(&self, listed: &Dataset) -> [Value; 2] {
        let mut type_ids = Map::new();
        let mut ranges = Map::new();
        for (type_id, name) in listed.tables.keys().enumerate() {
            let of_parts = (0..self.parts()).map(|part| self.of_type(part, type_id));
            type_ids.insert(name.clone(), type_id.into());
            ranges.insert(name.clone(), of_parts.map(|ids| json!([ids.start, ids.end])).collect());
        }
        [type_ids.into(), ranges.into()]
    }
}

fn interval_of(cuts: &[u64], row: u64) -> usize {
    cuts.partition_point(|cut| *cut <= row) - 1
}

/// Splits rows at the cuts. Each piece has the number of its interval, and its rows within that.
pub fn split(cuts: &[u64], mut rows: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
    std::iter::from_fn(move || {
        if rows.is_empty() {
            return None;
        }
        let at = interval_of(cuts, rows.start);
        let piece = rows.start..rows.end.min(cuts[at + 1]);
        rows.start = piece.end;
        Some((at, piece.start - cuts[at]..piece.end - cuts[at]))
    })
}
