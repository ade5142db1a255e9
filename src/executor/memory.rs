//! The host's memory, and this process's use of it.

use std::path::Path;

use crate::budget::{KIB, MIB};
use crate::comm::{Comm, slurm};
use crate::error::Result;

/// The budget of every rank: the least that any is given, or that any host can spare.
pub fn agree(comm: &Comm, given: Option<u64>) -> Result<u64> {
    let neighbours = comm.hosts()?.ranks_on_machine_of(comm.rank()) as u64;
    comm.all_reduce(given.unwrap_or_else(|| for_ranks(neighbours) / neighbours), u64::min)
}

/// What the budgets of this host's `ranks` may add up to. The other half is for the page cache, on
/// which speed depends, and for what a budget omits.
pub fn for_ranks(ranks: u64) -> u64 {
    available(ranks) / 2
}

/// The part of the budget that goes to the descriptions of outputs, which are `catalogue` bytes.
/// As a rule they fit in what the process has beyond the budget.
pub fn overhead(catalogue: u64) -> u64 {
    catalogue.saturating_sub(16 * MIB).next_multiple_of(MIB)
}

/// What the `ranks` on this host may use together.
fn available(ranks: u64) -> u64 {
    let total = kib_field("/proc/meminfo", "MemTotal:").unwrap_or(4096 * MIB);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [cgroup_limit(Path::new("/sys/fs/cgroup"), &groups), slurm::memory(ranks)];
    limits.into_iter().flatten().fold(total, u64::min)
}

/// The tightest limit on the process's control group or any above it, in version 1 or 2.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| {
            std::fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

fn kib_field(path: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().trim_end_matches(" kB").parse::<u64>().ok()? * KIB)
}

pub fn resident() -> u64 {
    kib_field("/proc/self/status", "VmRSS:").unwrap_or(0)
}

pub fn most_ever_resident() -> u64 {
    kib_field("/proc/self/status", "VmHWM:").unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        let limits = [
            ("job/memory.max", "1000\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "700\n"),
        ];
        for (file, limit) in limits {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/job/step\n"), Some(1000));
        assert_eq!(cgroup_limit(mount.path(), "5:cpu:/job\n4:memory:/old/inner\n"), Some(700));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }
}
