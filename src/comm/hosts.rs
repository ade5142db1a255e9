//! Which ranks are on which host.

use std::sync::Arc;

/// The ranks of a job, grouped by host. [`Comm::hosts`](super::Comm::hosts) finds them out.
pub struct Hosts {
    /// The name of each rank's machine.
    pub names: Arc<[String]>,
    /// For each rank, the first rank of its host. The ranks of a host can share memory, so one that
    /// cannot reach the first's, as from another container, is a host by itself.
    pub firsts: Vec<usize>,
    /// The ranks of this rank's host, ascending.
    pub neighbours: Vec<usize>,
    /// Whether those ranks are threads of one process.
    pub(super) is_one_process: bool,
}

impl Hosts {
    /// How many ranks draw on the memory of the machine of `rank`, in whatever containers.
    pub fn ranks_on_machine_of(&self, rank: usize) -> usize {
        self.names.iter().filter(|name| **name == self.names[rank]).count()
    }
}
