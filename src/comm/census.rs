//! The exchanges by which ranks find out who is on their host.

use std::collections::HashMap;
use std::hash::Hash;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use super::communicator::Comm;
use super::hosts::Hosts;
use super::memory_file::MemoryFile;
use crate::error::Result;
use crate::hooks::HOOKS;

/// An empty file that stands for this process. Whoever can open it can share memory with it.
static PROBE: LazyLock<Option<MemoryFile>> = LazyLock::new(|| MemoryFile::create("probe").ok());

impl Comm {
    /// The job's hosts. The first call is a collective.
    pub(crate) fn hosts(&self) -> Result<&Hosts> {
        if let Some(hosts) = self.hosts.get() {
            return Ok(hosts);
        }
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let probe = PROBE.as_ref().map(MemoryFile::address);
        let (names, probes): (Vec<_>, Vec<_>) =
            self.all_gather((name, probe.clone()))?.into_iter().unzip();

        let pretended_host = |rank: usize| rank % HOOKS.hosts.unwrap_or(1);
        let keys = names.iter().enumerate().map(|(rank, name)| (name, pretended_host(rank)));
        let first = firsts_with_same(keys)[self.rank];
        let is_reachable = probes[first]
            .as_ref()
            .is_some_and(|first| probe.as_ref() == Some(first) || first.open().is_ok());
        let firsts = self.all_gather(if is_reachable { first } else { self.rank })?;

        let neighbours = Vec::from_iter((0..self.size).filter(|&r| firsts[r] == firsts[self.rank]));
        let is_one_process = neighbours.iter().all(|&rank| probes[rank] == probe);
        let hosts = Hosts { names: names.into(), firsts, neighbours, is_one_process };
        Ok(self.hosts.get_or_init(|| hosts))
    }

    /// For each rank, the first rank to which every path means the same: it has the same machine,
    /// mounts, current folder and `work` folder. All ranks call it.
    pub(crate) fn firsts_with_same_paths(&self, work: &Path) -> Result<Vec<usize>> {
        let names = &self.hosts()?.names;
        let mounts = Path::new("/proc/self/ns/mnt").metadata().ok().map(|found| found.ino());
        let view = format!("{:?}", (mounts, std::env::current_dir().ok(), work));
        let views = self.all_gather(xxhash_rust::xxh3::xxh3_64(view.as_bytes()))?;
        Ok(firsts_with_same(names.iter().zip(views)))
    }
}

/// For each key, the position of the first one that equals it.
fn firsts_with_same<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut firsts = HashMap::new();
    keys.enumerate().map(|(at, key)| *firsts.entry(key).or_insert(at)).collect()
}
