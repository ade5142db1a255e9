//! What Slurm has given this process, and which process of a step it is.

use rustix::process::{Pid, Resource, getpid, getrlimit};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok()?.parse().ok()
}

/// The job's CPUs on this host.
pub fn cpus() -> Option<u64> {
    number("SLURM_CPUS_ON_NODE").filter(|cpus| *cpus > 0)
}

/// The job's bytes of memory on this host, where `ranks` ranks run. A site may enforce the limit
/// without cgroups, by polling.
pub fn memory(ranks: u64) -> Option<u64> {
    let cpus = cpus().unwrap_or(ranks.saturating_mul(number("SLURM_CPUS_PER_TASK").unwrap_or(1)));
    let bytes = |variable, count: u64| {
        Some(number(variable)?.saturating_mul(count).saturating_mul(1 << 20))
    };
    let limits = [
        bytes("SLURM_MEM_PER_NODE", 1),
        bytes("SLURM_MEM_PER_CPU", cpus),
        number("SLURM_GPUS_ON_NODE").and_then(|gpus| bytes("SLURM_MEM_PER_GPU", gpus)),
        // An `srun` that makes its own allocation sets none of those, but only `ulimit -m`.
        number("SLURM_JOB_ID").and_then(|_| getrlimit(Resource::Rss).current),
    ];
    // `--mem=0` asks for all of the host's.
    limits.into_iter().flatten().filter(|limit| *limit > 0).min()
}

/// The process that Slurm started, which is this one or an ancestor.
fn task() -> Option<Pid> {
    Pid::from_raw(number("SLURM_TASK_PID")?.try_into().ok()?)
}

/// Whether the step's first task has started this process, which the other tasks need not have done.
pub fn below_first_task() -> bool {
    number("SLURM_PROCID").unwrap_or(0) == 0 && task() != Some(getpid())
}

/// Whether this command was typed in the shell of `srun --pty`, whose other tasks ended at once.
pub fn in_interactive_shell() -> bool {
    // An `srun` from that shell passes the variable on, but only a task with a terminal leads a
    // session. And unlike a script, an interactive shell puts each command in a group of its own.
    let is_no_shell = |task: Pid| {
        let task = task.as_raw_pid();
        // A leader outside this container shows as 0, which rustix's wrappers cannot return.
        // SAFETY: these calls take and return plain numbers.
        let (session, group, own_group) =
            unsafe { (libc::getsid(task), libc::getpgid(task), libc::getpgrp()) };
        session != -1 && (session != task || group == own_group)
    };
    number("SLURM_PTY_PORT").is_some() && below_first_task() && !task().is_some_and(is_no_shell)
}
