//! A set of node ids that can tell each member's rank: a bitmap over all nodes, or a sorted list
//! where the members are few.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::budget::{Budget, Reservation};
use crate::error::Result;
use crate::table::scattered;

/// The bits of 64 nodes and the count of members before them, side by side, so that a rank costs
/// one cache miss. They are atomic because a host's ranks may fill one bitmap together.
pub type Word = [AtomicU64; 2];

pub fn bitmap_bytes(nodes: u64) -> u64 {
    nodes.div_ceil(64) * size_of::<Word>() as u64
}

/// A bitmap is quicker than a list until it is far larger.
pub fn suits_bitmap(nodes: u64, insertions: u64) -> bool {
    const AFFORDABLE_EXCESS: u64 = 32;
    bitmap_bytes(nodes) / AFFORDABLE_EXCESS <= insertions.saturating_mul(8)
}

/// The halo nodes of one partition.
pub struct HaloSet<'a> {
    members: Members<'a>,
    _memory: Option<Reservation>,
}

enum Members<'a> {
    Shared(&'a [Word]),
    Bitmap(Vec<Word>),
    Sorted(Vec<u64>),
}

impl<'a> HaloSet<'a> {
    /// The least memory for a set to which at most `insertions` ids below `nodes` are added.
    pub fn bytes(nodes: u64, insertions: u64) -> u64 {
        bitmap_bytes(nodes).min(insertions.saturating_mul(8))
    }

    pub fn shared(words: &'a [Word]) -> Self {
        Self { members: Members::Shared(words), _memory: None }
    }

    /// The set of all the ids in `batches`, which are no more than `insertions`.
    pub fn collect(
        budget: &Budget,
        nodes: u64,
        insertions: u64,
        batches: impl Iterator<Item = Result<Vec<u64>>>,
    ) -> Result<Self> {
        let bitmap = bitmap_bytes(nodes);
        let least = Self::bytes(nodes, insertions);
        let affordable = suits_bitmap(nodes, insertions) && bitmap <= budget.free() / 4;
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
            let mut words: Vec<Word> = (0..nodes.div_ceil(64)).map(|_| Word::default()).collect();
            for batch in batches {
                for id in batch? {
                    *words[(id / 64) as usize][0].get_mut() |= 1 << (id % 64);
                }
            }
            let mut before = 0;
            for [bits, members_before] in &mut words {
                *members_before.get_mut() = before;
                before += u64::from(bits.get_mut().count_ones());
            }
            Members::Bitmap(words)
        };
        Ok(Self { members, _memory: Some(memory) })
    }

    /// The members, ascending.
    pub fn iter(&self) -> Box<dyn Iterator<Item = u64> + '_> {
        match &self.members {
            Members::Sorted(ids) => Box::new(ids.iter().copied()),
            Members::Shared(words) => Box::new(members(words, 0..words.len() as u64)),
            Members::Bitmap(words) => Box::new(members(words, 0..words.len() as u64)),
        }
    }

    /// Turns global ids into local ones: the `owned` nodes first, then the members.
    pub fn localise(&self, ids: &[u64], owned: &Range<u64>) -> Vec<u64> {
        match &self.members {
            Members::Shared(words) => localise_by_bitmap(words, ids, owned),
            Members::Bitmap(words) => localise_by_bitmap(words, ids, owned),
            Members::Sorted(members) => {
                let rank = |id: u64| members.partition_point(|member| *member < id) as u64;
                ids.iter().map(|&id| local_id(id, rank(id), owned)).collect()
            }
        }
    }
}

/// The members in some of a bitmap's words, ascending.
pub fn members(words: &[Word], within: Range<u64>) -> impl Iterator<Item = u64> {
    within.flat_map(|at| {
        let bits = words[at as usize][0].load(Relaxed);
        let remaining = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
        let remaining = remaining.take_while(|bits| *bits != 0);
        remaining.map(move |bits| 64 * at + u64::from(bits.trailing_zeros()))
    })
}

#[inline(always)]
fn local_id(id: u64, rank: u64, owned: &Range<u64>) -> u64 {
    let within = id.wrapping_sub(owned.start);
    let count = owned.end - owned.start;
    std::hint::select_unpredictable(within < count, within, count + rank)
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn localise_by_bitmap(words: &[Word], ids: &[u64], owned: &Range<u64>) -> Vec<u64> {
    let mut local = vec![0; ids.len()];
    let found = scattered::visit(words, ids, |id| (id / 64) as usize);
    // A loop, not `collect`, so that it is compiled for the instructions named above.
    for (local, (id, [bits, members_before])) in local.iter_mut().zip(found) {
        let below = bits.load(Relaxed) & ((1 << (id % 64)) - 1);
        *local = local_id(id, members_before.load(Relaxed) + u64::from(below.count_ones()), owned);
    }
    local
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
