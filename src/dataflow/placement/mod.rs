//! Which rank does what. Stages are handed this, and never work it out themselves.
//!
//! Input is cut into one long share a rank. The rows of partitions are shared by *teams* of
//! consecutive ranks. An output file is cut into *extents*, each of which one rank on
//! the file's disk writes.

mod extents;
mod teams;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::Path;

use crate::comm::Comm;
use crate::error::Result;
use crate::store::Disks;
use crate::table::share;
pub use extents::{Extents, Run};
pub use teams::{Member, Teams};

/// The rules by which work is divided among the ranks.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    comm: &'a Comm,
    /// The disks behind the folder that the stage writes for users.
    pub disks: &'a Disks,
}

impl<'a> Placement<'a> {
    pub fn new(comm: &'a Comm, disks: &'a Disks) -> Self {
        Self { comm, disks }
    }

    /// This rank's share of `rows` rows. The shares ascend with the ranks.
    pub fn share(self, rows: u64) -> Range<u64> {
        share(rows, self.comm.rank(), self.comm.size())
    }

    /// The rank that takes a bucket. Neighbours, which skew swells alike, go to different ones.
    pub fn taker_of(self, bucket: usize) -> usize {
        bucket % self.comm.size()
    }

    /// The buckets that this rank takes, if all are dealt in turn.
    pub fn buckets(self, count: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        self.comm.dealt(count)
    }

    /// The rank that reads each of some pieces of files, which are this much work. Small pieces go
    /// to the ranks in order, so that each reads one long range. Large ones are dealt, the largest
    /// first.
    pub fn readers(self, work: &[u64]) -> Vec<usize> {
        const SMALL_A_RANK: u64 = 16;
        let ranks = self.comm.size();
        let total = work.iter().map(|work| work.max(&1)).sum::<u64>();
        let mut readers = vec![0; work.len()];
        if work.iter().all(|work| *work <= total / ranks as u64 / SMALL_A_RANK) {
            let teams = self.teams(work.iter().copied(), |_| false);
            for member in (0..ranks).flat_map(|rank| teams.of(rank)) {
                readers[member.part] = member.rank;
            }
            return readers;
        }
        let mut pieces: Vec<usize> = (0..work.len()).collect();
        pieces.sort_by_key(|&piece| Reverse(work[piece]));
        let mut loads: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((0, rank))).collect();
        for piece in pieces {
            let mut lightest = loads.peek_mut().expect("there is a rank");
            let Reverse((load, rank)) = &mut *lightest;
            *load += work[piece].max(1);
            readers[piece] = *rank;
        }
        readers
    }

    /// Shares out partitions that are this much work each. One that may not be split has one rank.
    pub fn teams(
        self,
        work: impl IntoIterator<Item = u64>,
        may_split: impl Fn(usize) -> bool,
    ) -> Teams {
        Teams::new(self.comm.rank(), self.comm.size(), work, may_split)
    }

    /// This rank's part in work on output files, which only the ranks of each file's disk can do.
    /// `work` has each piece's file, or none for a piece to leave out. Members' ranks count within
    /// their disk.
    pub fn at_home(
        self,
        work: &[Option<(&str, u64)>],
        may_split: impl Fn(usize) -> bool,
    ) -> Vec<Member> {
        let here = |piece: usize| work[piece].filter(|(name, _)| self.disks.holds(name));
        let amounts = (0..work.len()).map(|piece| here(piece).map_or(0, |(_, amount)| amount));
        let ranks = self.disks.neighbours().len();
        let teams = Teams::new(self.disks.position(), ranks, amounts, may_split);
        teams.own().filter(|member| here(member.part).is_some()).collect()
    }

    /// Settles who writes which extent of files with these names and sizes. All ranks call it, each
    /// with the runs of bytes that it will make.
    pub fn extents(
        self,
        files: &[&(String, u64)],
        folder: &Path,
        runs: Vec<Run>,
    ) -> Result<Extents> {
        Extents::claim(self.comm, self.disks, files, folder, runs)
    }
}
