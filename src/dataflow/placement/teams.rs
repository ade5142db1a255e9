//! The work on all partitions, end to end, cut into one range a rank. A few large partitions then
//! have many ranks each, and a rank among many small ones has most of them whole.

use std::ops::Range;

use crate::table::{length, share, starts};

/// A cut that is this close to a partition's end, as a share of a rank's work, is moved there.
const NEGLIGIBLE: u64 = 64;

/// Which ranks share the work on each partition.
pub struct Teams {
    rank: usize,
    /// Where each partition's work starts, and each rank's; then the total.
    parts: Vec<u64>,
    ranks: Vec<u64>,
}

/// One rank's part in one partition.
#[derive(Clone)]
pub struct Member {
    pub part: usize,
    pub rank: usize,
    own: Range<u64>,
    whole: u64,
}

impl Member {
    /// Its share of any of the partition's counts.
    pub fn share(&self, count: u64) -> Range<u64> {
        let scaled = |at: u64| (u128::from(count) * u128::from(at) / u128::from(self.whole)) as u64;
        scaled(self.own.start)..scaled(self.own.end)
    }

    /// Its share of the partition's rows.
    pub fn within(&self, rows: Range<u64>) -> Range<u64> {
        let own = self.share(length(&rows));
        rows.start + own.start..rows.start + own.end
    }

    pub fn is_first(&self) -> bool {
        self.own.start == 0
    }

    pub fn is_alone(&self) -> bool {
        length(&self.own) == self.whole
    }

    /// A number that ascends through the members of all teams.
    pub fn place(&self) -> usize {
        self.part + self.rank
    }
}

impl Teams {
    pub(super) fn new(
        rank: usize,
        ranks: usize,
        work: impl IntoIterator<Item = u64>,
        may_split: impl Fn(usize) -> bool,
    ) -> Self {
        // Even an empty partition has files.
        let parts = starts(work.into_iter().map(|work| work.max(1)));
        let total = parts[parts.len() - 1];
        let cut = |rank: usize| {
            let even = share(total, rank, ranks).start;
            let part = parts.partition_point(|start| *start <= even) - 1;
            let ends = parts[part..].iter().take(2).copied();
            let nearest = ends.min_by_key(|end| end.abs_diff(even)).unwrap_or(even);
            let is_near = nearest.abs_diff(even) <= total / ranks as u64 / NEGLIGIBLE;
            if is_near || !may_split(part) { nearest } else { even }
        };
        Self { rank, ranks: (0..ranks).map(cut).chain([total]).collect(), parts }
    }

    fn member(&self, part: usize, rank: usize) -> Option<Member> {
        let first = self.parts[part];
        let end = self.parts[part + 1];
        let own = self.ranks[rank].max(first)..self.ranks[rank + 1].min(end);
        if own.is_empty() {
            return None;
        }
        let own = own.start - first..own.end - first;
        Some(Member { part, rank, own, whole: end - first })
    }

    /// Ascending. Only the first and the last can have others in their teams.
    pub fn of(&self, rank: usize) -> impl Iterator<Item = Member> + Clone {
        let first = self.parts.partition_point(|start| *start <= self.ranks[rank]) - 1;
        (first..self.parts.len() - 1).map_while(move |part| self.member(part, rank))
    }

    pub fn own(&self) -> impl Iterator<Item = Member> + Clone {
        self.of(self.rank)
    }

    pub fn team(&self, part: usize) -> impl Iterator<Item = Member> + Clone {
        let first = self.ranks.partition_point(|start| *start <= self.parts[part]) - 1;
        let end = self.ranks.partition_point(|start| *start < self.parts[part + 1]);
        (first..end).filter_map(move |rank| self.member(part, rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_team_covers_its_partition_once_and_the_ranks_have_equal_work() {
        let mut rng = fastrand::Rng::with_seed(1);
        for case in 0..500 {
            let ranks = rng.usize(1..40);
            let work = Vec::from_iter((0..rng.usize(..20)).map(|_| rng.u64(..3) * rng.u64(..9000)));
            let teams = Teams::new(0, ranks, work.clone(), |part| case % 2 == 0 || part % 2 == 0);
            let key = |member: Member| (member.part, member.rank, member.share(777));
            let by_rank = Vec::from_iter((0..ranks).flat_map(|rank| teams.of(rank)).map(key));
            assert!((0..work.len()).flat_map(|part| teams.team(part)).map(key).eq(by_rank));
            for part in 0..work.len() {
                assert!(teams.team(part).flat_map(|member| member.share(777)).eq(0..777));
                assert!(case % 2 == 0 || part % 2 == 0 || teams.team(part).count() == 1);
            }
            let mean = work.iter().sum::<u64>() / ranks as u64;
            let load = |rank| teams.of(rank).map(|m| length(&m.share(work[m.part]))).sum::<u64>();
            assert!(case % 2 == 1 || (0..ranks).all(|rank| load(rank) <= mean + mean / 16 + 22));
        }
    }
}
