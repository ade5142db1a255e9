//! Starting the ranks, and ending all of them when one fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::communicator::Comm;
use super::hosts::Hosts;
use super::launcher::{Launcher, launcher};
use super::mpi::{self, Ending, Watchdog};
use super::threads;
use super::transport::Health;
use crate::error::{Error, Result, ensure, error};

/// Runs `body` on every rank of a job.
///
/// Under an MPI launcher the ranks are the launcher's processes, and each gets its own result. If
/// one fails or panics, its error is printed and all processes exit. This works once in a process.
///
/// Otherwise the ranks are `threads` threads, and the result is rank 0's, or the first error.
pub fn run<T: Send>(threads: usize, body: impl Fn(&Comm) -> Result<T> + Sync) -> Result<T> {
    let report = |error: &Error| eprintln!("error: {error}");
    Job { launcher: launcher(false), threads, timeout: None, report }.run(body)
}

/// Runs `body` on `ranks` threads, even under a launcher. Returns every rank's result, or the
/// first error.
pub fn run_on_threads<T: Send>(
    ranks: usize,
    body: impl Fn(&Comm) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const MOST: usize = 1024;
    ensure!((1..=MOST).contains(&ranks), Plan, "a job has 1 to {MOST} threads, not {ranks}");
    let health = Arc::new(Health::default());
    let results: Vec<_> = std::thread::scope(|scope| {
        let start = |(rank, transport)| {
            let health = &health;
            let body = &body;
            let work = move || guarded(&Comm::new(transport, health.clone(), rank, ranks), body);
            let thread = std::thread::Builder::new().name(format!("rank {rank}"));
            let started = thread.spawn_scoped(scope, work);
            started
                .map_err(|cause| health.fail(error!(Environment, "cannot start a rank: {cause}")))
        };
        let started: Vec<_> = threads::connect(ranks).into_iter().enumerate().map(start).collect();
        started
            .into_iter()
            .map(|thread| thread?.join().expect("ranks catch their panics"))
            .collect()
    });
    results.into_iter().collect()
}

/// Runs one rank. Any error is the job's first failure, whichever rank met it.
fn guarded<T>(comm: &Comm, body: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(|| body(comm))).unwrap_or_else(|panic| {
        Err(Error::from_panic(&*panic).within(format_args!("rank {}", comm.rank)))
    });
    result.map_err(|error| comm.health.fail(error))
}

/// How to start the ranks of a job.
pub struct Job {
    pub launcher: Option<Launcher>,
    /// The number of ranks, if there is no launcher.
    pub threads: usize,
    /// How long an MPI rank may be silent.
    pub timeout: Option<Duration>,
    /// Shows the error that ends an MPI job.
    pub report: fn(&Error),
}

impl Job {
    /// Returns the result of this process, or on threads that of rank 0.
    pub fn run<T: Send>(&self, body: impl Fn(&Comm) -> Result<T> + Sync) -> Result<T> {
        match self.launcher {
            Some(launcher) => self.run_on_mpi(&launcher, body),
            None => Ok(run_on_threads(self.threads, body)?.swap_remove(0)),
        }
    }

    fn run_on_mpi<T>(&self, launcher: &Launcher, body: impl Fn(&Comm) -> Result<T>) -> Result<T> {
        // Ranks would otherwise outlive a killed launcher, and write on beside the next run.
        #[cfg(target_os = "linux")]
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));

        let world = Arc::new(mpi::join(launcher)?);
        let health = Arc::<Health>::default();
        let comm = Comm::new(world.clone(), health.clone(), world.rank(), world.size());
        let ending = Ending { world: &world, report: self.report };
        let hosts = self.meet(&comm).unwrap_or_else(|error| ending.abort(&error));
        let watchdog =
            Watchdog { ending, health: &health, timeout: self.timeout, hosts: &hosts.names };
        std::thread::scope(|scope| {
            let (running, finished) = channel();
            scope.spawn(move || watchdog.run(&finished));
            match guarded(&comm, |comm| body(comm).and_then(|done| comm.barrier().map(|()| done))) {
                Ok(result) => {
                    drop(running);
                    Ok(result)
                }
                Err(error) if comm.is_root() => ending.abort(&error),
                // The watchdog takes it from here.
                Err(_) => loop {
                    std::thread::park();
                },
            }
        })
    }

    /// Finds the hosts, under a timeout of its own: the watchdog needs their names before it starts.
    fn meet<'c>(&self, comm: &'c Comm) -> Result<&'c Hosts> {
        const LONGEST_WAIT: Duration = Duration::from_secs(120);
        let patience = self.timeout.map_or(LONGEST_WAIT, |given| given.min(LONGEST_WAIT));
        // Rank 0 speaks for all, if it can.
        let deadline = patience + Duration::from_secs(if comm.is_root() { 0 } else { 3 });
        let (meeting, met) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if met.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout) {
                    let error = error!(
                        Timeout,
                        "the ranks have started, but have not reached each other in {} s; name the \
                         network to use, for Open MPI in OMPI_MCA_btl_tcp_if_include",
                        patience.as_secs()
                    );
                    (self.report)(&error);
                    std::process::exit(error.exit_code().into());
                }
            });
            let _meeting = meeting;
            comm.hosts()
        })
    }
}
