//! Where a job runs: its hosts, and the disks behind each folder that it writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disks::Disks;
use crate::comm::Comm;
use crate::disk::{self, Durability, OnReply, Peers};
use crate::error::{Error, Result, bail, ensure, error};

/// What `--local-disks` says.
#[derive(Clone, Default)]
pub struct LocalDisks {
    /// A rank on each line of the host list. Without a list, hosts count by their first ranks.
    pub homes: Vec<usize>,
}

/// The hosts of a job, and the disks behind the folders that it has probed.
#[derive(Clone)]
pub struct Site {
    /// Ranks are on one host if every path means the same to them.
    pub hosts: Disks,
    /// By rank.
    host_names: Arc<[String]>,
    shared: Disks,
    local_disks: Option<LocalDisks>,
    folders: BTreeMap<PathBuf, Disks>,
    /// No other run has it.
    nonce: u64,
    has_remote_work_dir: bool,
}

impl Site {
    /// All ranks call it.
    pub fn explore(comm: &Comm, work: &Path, local_disks: Option<LocalDisks>) -> Result<Self> {
        let firsts = comm.firsts_with_same_paths(work)?;
        ensure!(
            local_disks.iter().flat_map(|local| &local.homes).all(|&rank| rank < comm.size()),
            Environment,
            "the launcher started fewer ranks than the host list calls for"
        );
        Ok(Self {
            hosts: Disks::new(comm.rank(), &firsts, &[]),
            shared: Disks::shared(comm),
            local_disks,
            has_remote_work_dir: disk::properties(work).is_remote,
            folders: BTreeMap::new(),
            nonce: comm.on_root(|| Ok(fastrand::u64(..)))?,
            host_names: comm.hosts()?.names.clone(),
        })
    }

    /// Whether hosts may see different files.
    pub fn is_scattered(&self) -> bool {
        self.local_disks.is_some() && self.hosts.are_several()
    }

    /// The disks on which input may lie.
    pub fn input_disks(&self) -> &Disks {
        if self.is_scattered() { &self.hosts } else { &self.shared }
    }

    /// Adds advice to a failure to find input, which only some hosts may have.
    pub fn explain_absence(&self, error: Error) -> Error {
        if error.is_absence_on_host() && self.hosts.are_several() && !self.is_scattered() {
            return error!(Input, "{error}; if only some hosts have it, give --local-disks");
        }
        error
    }

    pub fn host_name(&self, rank: usize) -> &str {
        &self.host_names[rank]
    }

    /// A folder that was not probed counts as shared.
    pub fn disks(&self, folder: &Path) -> &Disks {
        self.folders.get(folder).unwrap_or(&self.shared)
    }

    /// Returns the start of the names of a rank's packs. A host that was away, or a rank of a dead run
    /// that still writes to a bucket, may have files under the names of an earlier run.
    pub fn writer_name(&self, rank: usize, work: &Path) -> String {
        if disk::properties(work).takes_late_requests || self.disks(work).are_several() {
            format!("{rank}-{:016x}", self.nonce)
        } else {
            rank.to_string()
        }
    }

    /// Finds out which ranks share a folder, by who sees whose file. Without `--local-disks`, all
    /// must. All ranks call it. `what` names the folder in messages.
    pub fn probe(&mut self, comm: &Comm, folder: &Path, what: &str) -> Result<()> {
        if !self.hosts.are_several()
            || disk::properties(folder).is_global
            || self.folders.contains_key(folder)
        {
            return Ok(());
        }
        // No host can remember that so new a name is absent.
        let probe_of =
            |rank: usize| folder.join(format!(".shuffle-probe-{:016x}-{rank}", self.nonce));
        let writes = comm.is_root() || self.is_scattered() && self.hosts.is_keeper();
        if writes {
            disk::create_folder(folder, Durability::Unsynced)?;
            disk::File::create(&probe_of(comm.rank()))?.close()?;
        }
        comm.barrier()?;
        let own_first = self.hosts.neighbours()[0];
        let earlier = self.hosts.members().iter().map(|ranks| ranks[0]);
        let mut earlier = earlier.take_while(|first| *first < own_first);
        let mut seen = None;
        if self.hosts.is_keeper() {
            seen = earlier.find(|&rank| disk::is_there_afresh(&probe_of(rank)));
        }
        let seen = comm.all_gather(seen)?;
        if writes {
            disk::remove(&probe_of(comm.rank()))?;
        }
        let mut keepers = vec![0; comm.size()];
        for ranks in self.hosts.members() {
            let keeper = seen[ranks[0]].map_or(ranks[0], |earlier| keepers[earlier]);
            ranks.iter().for_each(|&rank| keepers[rank] = keeper);
        }
        let stranger = keepers.iter().position(|keeper| *keeper != 0);
        if let (Some(rank), None) = (stranger, &self.local_disks) {
            // The folder's name may differ from rank to rank.
            let name = comm.all_gather(folder.display().to_string())?.swap_remove(rank);
            bail!(
                Environment,
                "{what} {name} is not on a file system that all ranks share: rank {rank} on {} does \
                 not see what rank 0 wrote there; if each host has its own disk, give --local-disks",
                self.host_name(rank)
            );
        }
        let homes = self.local_disks.as_ref().map_or(&[][..], |local| &local.homes);
        self.folders.insert(folder.to_owned(), Disks::new(comm.rank(), &keepers, homes));
        Ok(())
    }

    /// During `work`, the ranks serve each other the files that only their hosts have, and what they
    /// cache of the packs in a bucket. All ranks call it.
    pub fn serving_peers<T>(&self, comm: &Comm, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_scattered() && !self.has_remote_work_dir {
            return work();
        }
        let mut other_hosts = Vec::new();
        for ranks in self.input_disks().members() {
            if ranks != self.input_disks().neighbours() {
                // The ranks of a host ask different ones of each other host.
                other_hosts.push(ranks[self.hosts.position() % ranks.len()]);
            }
        }
        let (rank, ranks) = (comm.rank(), comm.size());
        let cacher_of = move |pack: &Path| {
            let cacher = writer_of(pack) % ranks;
            if cacher == rank { None } else { Some(cacher) }
        };
        comm.with_server(disk::peer_server(), |client| {
            let send = move |rank, request, on_reply: OnReply| {
                client.request(rank, request, Box::new(|reply| on_reply(reply.into())));
            };
            let peers = Peers { other_hosts, cacher_of: Box::new(cacher_of), send: Box::new(send) };
            disk::with_peers(peers, work)
        })
    }
}

/// Returns the rank that wrote a pack, in this run or another. Its name starts with `writer_name`.
fn writer_of(pack: &Path) -> usize {
    let name = pack.file_name().unwrap_or_default().to_string_lossy();
    let digits = name.split(|letter: char| !letter.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}
