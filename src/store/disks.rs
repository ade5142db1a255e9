//! Which ranks see the same files in a folder, and on which of those disks each file belongs.

use crate::comm::Comm;
use crate::error::Result;

/// The disks behind one path. A shared folder or a bucket is one.
#[derive(Clone)]
pub struct Disks {
    rank: usize,
    /// Each one's ranks, ascending. The first is its keeper, and rank 0 keeps the first disk.
    members: Vec<Vec<usize>>,
    own: usize,
    /// The disks to which partitions go in turn.
    homes: Vec<usize>,
}

impl Disks {
    pub fn shared(comm: &Comm) -> Self {
        Self::new(comm.rank(), &vec![0; comm.size()], &[])
    }

    /// `keepers` is by rank. Partitions go in turn to the disks of the ranks in `homes`, or without
    /// any, to all disks.
    pub(super) fn new(rank: usize, keepers: &[usize], homes: &[usize]) -> Self {
        let firsts = Vec::from_iter((0..keepers.len()).filter(|&rank| keepers[rank] == rank));
        let disk_of = |rank: usize| firsts.partition_point(|first| *first < keepers[rank]);
        let mut members = vec![Vec::new(); firsts.len()];
        (0..keepers.len()).for_each(|rank| members[disk_of(rank)].push(rank));
        let homes = if homes.is_empty() { &firsts } else { homes };
        Self {
            rank,
            own: disk_of(rank),
            homes: homes.iter().map(|&r| disk_of(r)).collect(),
            members,
        }
    }

    pub fn are_several(&self) -> bool {
        self.members.len() > 1
    }

    /// Each disk's ranks.
    pub fn members(&self) -> &[Vec<usize>] {
        &self.members
    }

    /// The ranks of this rank's disk.
    pub fn neighbours(&self) -> &[usize] {
        &self.members[self.own]
    }

    /// This rank's position among them.
    pub fn position(&self) -> usize {
        self.neighbours().partition_point(|rank| *rank < self.rank)
    }

    pub fn is_keeper(&self) -> bool {
        self.neighbours()[0] == self.rank
    }

    /// Has each disk's keeper do the work, and waits for them. All ranks call it.
    pub fn on_each(&self, comm: &Comm, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.are_several() {
            return comm.on_root(work);
        }
        self.is_keeper().then(work).transpose()?;
        comm.barrier()
    }

    /// This rank's share of jobs that must be done on every disk.
    pub fn dealt<T>(&self, jobs: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        jobs.into_iter().skip(self.position()).step_by(self.neighbours().len())
    }

    /// The disk on which an output belongs, by its name below the folder: `part<i>/...` on the
    /// partition's, and any other on the first.
    pub fn home_of(&self, name: &str) -> usize {
        let part = || name.strip_prefix("part")?.split_once('/')?.0.parse::<usize>().ok();
        part().map_or(0, |part| self.homes[part % self.homes.len()])
    }

    /// Whether an output belongs on this rank's disk.
    pub fn holds(&self, name: &str) -> bool {
        self.home_of(name) == self.own
    }

    /// Whether a job on an output falls to this rank, when such jobs are dealt out by number.
    pub fn takes(&self, name: &str, number: usize) -> bool {
        self.holds(name) && number % self.neighbours().len() == self.position()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_follow_the_host_list_and_each_job_has_one_taker() {
        let keepers = [0, 1, 0, 3, 1];
        let all = Vec::from_iter((0..5).map(|rank| Disks::new(rank, &keepers, &[3, 0, 3, 4])));
        let homes = (0..5).map(|part| all[0].home_of(&format!("part{part}/graph.dgl")));
        assert!(homes.eq([2, 0, 2, 1, 2]));
        assert_eq!(all[0].home_of("part-000001.csv"), 0);
        let takers =
            |number| (0..5).filter(|&r| all[r].takes("part3/x", number)).collect::<Vec<_>>();
        assert_eq!([takers(0), takers(1), takers(2)], [[1], [4], [1]]);
    }
}
