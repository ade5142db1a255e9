//! A set of node ids that can tell each member's rank: a bitmap over all nodes, or a sorted list
//! where the members are few.

use std::ops::Range;

use super::{NEW_ID, Numbering, SOURCE};
use crate::budget::{Budget, Reservation};
use crate::dataflow::{Collector, Worker};
use crate::error::Result;
use crate::store::{Folder, read_below};
use crate::table::{Batch, Column, Dataset, Table, ids, length, scattered};

pub struct HaloSet {
    members: Members,
    _memory: Reservation,
}

enum Members {
    /// Side by side, so that a rank costs one cache miss.
    Bitmap(Vec<Word>),
    Sorted(Vec<u64>),
}

#[derive(Clone, Copy, Default)]
struct Word {
    bits: u64,
    members_before: u64,
}

fn bitmap_bytes(nodes: u64) -> u64 {
    nodes.div_ceil(64) * size_of::<Word>() as u64
}

impl HaloSet {
    /// The least memory for a set to which at most `insertions` ids below `nodes` are added.
    pub fn bytes(nodes: u64, insertions: u64) -> u64 {
        bitmap_bytes(nodes).min(insertions.saturating_mul(8))
    }

    /// The set of all the ids in `batches`, which are no more than `insertions`.
    pub fn collect(
        budget: &Budget,
        nodes: u64,
        insertions: u64,
        batches: impl Iterator<Item = Result<Vec<u64>>>,
    ) -> Result<Self> {
        // A bitmap is quicker than a list until it is far larger.
        const AFFORDABLE_EXCESS: u64 = 32;
        let (bitmap, least) = (bitmap_bytes(nodes), Self::bytes(nodes, insertions));
        let affordable = bitmap / AFFORDABLE_EXCESS <= least && bitmap <= budget.free() / 4;
        let memory =
            budget.reserve(if affordable { bitmap } else { least }, "a partition's halo")?;
        let members = if memory.bytes() < bitmap {
            let mut ids = Vec::with_capacity(insertions as usize);
            for batch in batches {
                ids.extend(batch?);
            }
            ids.sort_unstable();
            ids.dedup();
            Members::Sorted(ids)
        } else {
            let mut words = vec![Word::default(); nodes.div_ceil(64) as usize];
            for batch in batches {
                batch?.into_iter().for_each(|id| words[(id / 64) as usize].bits |= 1 << (id % 64));
            }
            words.iter_mut().fold(0, |before, word| {
                word.members_before = before;
                before + u64::from(word.bits.count_ones())
            });
            Members::Bitmap(words)
        };
        Ok(Self { members, _memory: memory })
    }

    /// The members, ascending.
    pub fn iter(&self) -> Box<dyn Iterator<Item = u64> + '_> {
        match &self.members {
            Members::Sorted(ids) => Box::new(ids.iter().copied()),
            Members::Bitmap(words) => Box::new(words.iter().zip(0u64..).flat_map(|(word, at)| {
                let remaining = std::iter::successors(Some(word.bits), |bits| {
                    Some(bits & bits.wrapping_sub(1))
                });
                remaining
                    .take_while(|bits| *bits != 0)
                    .map(move |bits| 64 * at + u64::from(bits.trailing_zeros()))
            })),
        }
    }

    /// Turns global ids into local ones: the `owned` nodes first, then the members.
    pub fn localise(&self, ids: &[u64], owned: &Range<u64>) -> Vec<u64> {
        match &self.members {
            Members::Bitmap(words) => localise_by_bitmap(words, ids, owned),
            Members::Sorted(members) => {
                let rank = |id: u64| members.partition_point(|member| *member < id) as u64;
                ids.iter().map(|&id| local_id(id, rank(id), owned)).collect()
            }
        }
    }
}

#[inline(always)]
fn local_id(id: u64, rank: u64, owned: &Range<u64>) -> u64 {
    let (within, count) = (id.wrapping_sub(owned.start), owned.end - owned.start);
    std::hint::select_unpredictable(within < count, within, count + rank)
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn localise_by_bitmap(words: &[Word], ids: &[u64], owned: &Range<u64>) -> Vec<u64> {
    let mut local = vec![0; ids.len()];
    let found = scattered::gather(words, ids, |id| (id / 64) as usize);
    // A loop, not `collect`, so that it is compiled for the instructions named above.
    for (local, (id, word)) in local.iter_mut().zip(found) {
        let below = word.bits & ((1 << (id % 64)) - 1);
        *local = local_id(id, word.members_before + u64::from(below.count_ones()), owned);
    }
    local
}

/// The halo nodes of each partition, ascending, from its edges under their new ids.
pub fn find_halo(
    worker: &Worker,
    folder: &Folder,
    placed: &Dataset,
    nodes: &Numbering,
) -> Result<Table> {
    let (parts, edges) = (nodes.parts, Numbering::of(placed, nodes.parts)?);
    let mut collector = Collector::new(worker, folder);
    worker.begin(
        "scanning edges",
        worker.comm.dealt(parts).map(|part| length(&edges.part(part))).sum(),
        "edges",
    );
    for part in worker.comm.dealt(parts) {
        let blocks = placed
            .tables
            .values()
            .flat_map(|table| worker.id_blocks(table.part(part)).map(move |rows| (table, rows)));
        let sources = blocks.map(|(table, rows)| {
            worker.advance(length(&rows))?;
            read_below(table.column(SOURCE)?, rows, nodes.total())
        });
        let (set, owned) = (
            HaloSet::collect(&worker.budget, nodes.total(), length(&edges.part(part)), sources)?,
            nodes.part(part),
        );
        let mut foreign = set.iter().filter(|id| !owned.contains(id)).peekable();
        while foreign.peek().is_some() {
            let batch = foreign.by_ref().take(worker.batch_rows(8) as usize);
            collector.push(part, &Batch(vec![ids::narrow(batch, nodes.total())]))?;
        }
    }
    collector.finish_cut(Column::ids(&[NEW_ID]), parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_the_local_ids_that_a_bitmap_does() {
        for (nodes, is_list) in [(100, false), (1 << 20, true)] {
            let batches = [Ok(vec![90, 3]), Ok(vec![64, 3])].into_iter();
            let set = HaloSet::collect(&Budget::new(1 << 30), nodes, 4, batches).unwrap();
            assert_eq!(matches!(set.members, Members::Sorted(_)), is_list);
            assert_eq!(set.iter().collect::<Vec<_>>(), [3, 64, 90]);
            assert_eq!(set.localise(&[90, 11, 3, 10, 64], &(10..12)), [4, 1, 2, 0, 3]);
        }
    }
}
