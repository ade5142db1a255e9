//! Starting the ranks, and ending all of them when one fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::transport::Health;
use super::{Comm, threads};
use crate::error::{Error, Result, ensure, error};

/// Runs `body` on every rank of a job.
///
/// Under an MPI launcher the ranks are the launcher's processes, and each gets its own result. If
/// one fails or panics, its error is printed and all processes exit. This works once in a process.
///
/// Otherwise the ranks are `threads` threads, and the result is rank 0's, or the first error.
pub fn run<T: Send>(threads: usize, body: impl Fn(&Comm) -> Result<T> + Sync) -> Result<T> {
    Job { threads, timeout: None, report: |error| eprintln!("error: {error}") }.run(body)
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
            let (health, body) = (&health, &body);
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

/// What the environment says of the launcher that started this process.
pub struct Launcher {
    variable: &'static str,
    /// The job has at least this many ranks.
    ranks: usize,
}

pub fn launcher() -> Option<Launcher> {
    const SIZES: [&str; 4] =
        ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS"];
    let read = |variable| {
        let ranks = std::env::var(variable).ok()?.parse().ok()?;
        // A lone Slurm task, such as an interactive shell, is not an MPI launch. And where an MPI
        // launcher runs inside Slurm, the step's tasks are its daemons, so it comes first.
        (variable != "SLURM_STEP_NUM_TASKS" || ranks > 1).then_some(Launcher { variable, ranks })
    };
    let pmix =
        || std::env::var_os("PMIX_RANK").map(|_| Launcher { variable: "PMIX_RANK", ranks: 1 });
    SIZES.into_iter().find_map(read).or_else(pmix)
}

/// Whether a child that inherited this variable would take itself for a rank of our job.
pub fn is_launcher_variable(name: &str) -> bool {
    const PREFIXES: [&str; 10] = [
        "OMPI_",
        "OPAL_",
        "PMIX_",
        "PMI_",
        "ORTE_",
        "PRTE_",
        "HYDRA_",
        "HYDI_",
        "MPI_LOCAL",
        "SLURM_STEP_NUM_TASKS",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub struct Job {
    /// The ranks, where there is no launcher.
    pub threads: usize,
    /// How long an MPI rank may be silent.
    pub timeout: Option<Duration>,
    /// Shows the error that ends an MPI job.
    pub report: fn(&Error),
}

impl Job {
    pub fn run<T: Send>(&self, body: impl Fn(&Comm) -> Result<T> + Sync) -> Result<T> {
        match launcher() {
            Some(launcher) => self.run_on_mpi(&launcher, body),
            None => Ok(run_on_threads(self.threads, body)?.swap_remove(0)),
        }
    }

    #[cfg(not(feature = "mpi"))]
    fn run_on_mpi<T>(&self, launcher: &Launcher, _: impl Fn(&Comm) -> Result<T>) -> Result<T> {
        Err(error!(
            Environment,
            "a launcher started this process as one of {} ({} is set), but this build has no MPI; \
             run it without a launcher, or build it with the `mpi` feature",
            launcher.ranks,
            launcher.variable
        ))
    }

    #[cfg(feature = "mpi")]
    fn run_on_mpi<T>(&self, launcher: &Launcher, body: impl Fn(&Comm) -> Result<T>) -> Result<T> {
        use mpi::traits::Communicator;

        // Ranks would otherwise outlive a killed launcher, and write on beside the next run.
        #[cfg(target_os = "linux")]
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));

        let (universe, mpi) = super::mpi::Mpi::start()?;
        let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
        ensure!(
            size >= launcher.ranks,
            Environment,
            "the launcher started {} processes ({}), but MPI sees {size}: it belongs to another MPI \
             than the one that this program was built with",
            launcher.ranks,
            launcher.variable
        );
        let (mpi, health) = (Arc::new(mpi), Arc::<Health>::default());
        let comm = Comm::new(mpi.clone(), health.clone(), rank, size);
        let hosts = comm.host_names().unwrap_or_else(|error| self.end(&mpi, &error));
        let watchdog = super::watchdog::Watchdog {
            mpi: &mpi,
            health: &health,
            job: self,
            rank,
            hosts: &hosts,
        };
        std::thread::scope(|scope| {
            let (running, finished) = std::sync::mpsc::channel();
            scope.spawn(move || watchdog.run(&finished));
            match guarded(&comm, |comm| body(comm).and_then(|done| comm.barrier().map(|()| done))) {
                Ok(result) => {
                    drop(running);
                    Ok(result)
                }
                Err(error) if rank == 0 => self.end(&mpi, &error),
                // The watchdog takes it from here.
                Err(_) => loop {
                    std::thread::park();
                },
            }
        })
    }

    #[cfg(feature = "mpi")]
    pub(super) fn end(&self, mpi: &super::mpi::Mpi, error: &Error) -> ! {
        static REPORTED: std::sync::Once = std::sync::Once::new();
        REPORTED.call_once(|| {
            (self.report)(error);
            // A launcher may drop output that it has not forwarded when the abort reaches it.
            std::thread::sleep(Duration::from_millis(50));
        });
        mpi.abort(error.exit_code())
    }
}

impl Comm {
    /// The host of each rank.
    pub(crate) fn host_names(&self) -> Result<Vec<String>> {
        self.all_gather(rustix::system::uname().nodename().to_string_lossy().into_owned())
    }
}
