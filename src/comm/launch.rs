//! Starting the ranks, and ending all of them when one fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::transport::Health;
use super::{Comm, slurm, threads};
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
#[derive(Clone, Copy)]
pub struct Launcher {
    variable: &'static str,
    /// The job has at least this many ranks.
    ranks: usize,
}

const SLURM_TASKS: &str = "SLURM_STEP_NUM_TASKS";

/// `threads_asked` is the user's word that a script under a plain `srun` starts only this process.
pub fn launcher(threads_asked: bool) -> Option<Launcher> {
    let read = |variable| {
        let ranks = std::env::var(variable).ok()?.parse().ok()?;
        Some(Launcher { variable, ranks })
    };
    let by_mpirun = read("OMPI_COMM_WORLD_SIZE").or_else(|| read("MPI_LOCALNRANKS")).is_some();
    if !by_mpirun && slurm::in_interactive_shell() {
        return None;
    }
    let pmix = std::env::var_os("PMIX_RANK").map(|_| Launcher { variable: "PMIX_RANK", ranks: 1 });
    let alone = threads_asked && pmix.is_none() && slurm::below_first_task();
    // A lone Slurm task is not an MPI launch. And where an MPI launcher runs inside Slurm, the
    // step's tasks are its daemons, so it comes first.
    let srun = read(SLURM_TASKS).filter(|step| step.ranks > 1 && !alone);
    let sizes = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS"];
    sizes.into_iter().find_map(read).or(srun).or(pmix)
}

#[cfg(feature = "mpi")]
impl Launcher {
    /// Open MPI aborts as it starts under such an `srun`, with advice to rebuild it.
    fn check_before_start(&self) -> Result<()> {
        let plain_srun = self.variable == SLURM_TASKS && std::env::var_os("PMIX_RANK").is_none();
        let open_mpi =
            || mpi::environment::library_version().is_ok_and(|name| name.starts_with("Open MPI"));
        if plain_srun && open_mpi() { self.check_size(1) } else { Ok(()) }
    }

    fn check_size(&self, size: usize) -> Result<()> {
        let Self { variable, ranks } = *self;
        ensure!(
            size >= ranks || variable != SLURM_TASKS,
            Environment,
            "srun started {ranks} tasks ({variable}) that MPI cannot join: use `srun --mpi=pmix`, \
             another type from `srun --mpi=list`, or mpirun; if only the first task starts \
             shuffle, give --ranks to run on threads"
        );
        ensure!(
            size >= ranks,
            Environment,
            "the launcher started {ranks} processes ({variable}), but MPI sees {size}: it belongs \
             to another MPI than the one that this program was built with"
        );
        Ok(())
    }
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
        SLURM_TASKS,
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub struct Job {
    pub launcher: Option<Launcher>,
    /// The ranks, where there is no launcher.
    pub threads: usize,
    /// How long an MPI rank may be silent.
    pub timeout: Option<Duration>,
    /// Shows the error that ends an MPI job.
    pub report: fn(&Error),
}

impl Job {
    pub fn run<T: Send>(&self, body: impl Fn(&Comm) -> Result<T> + Sync) -> Result<T> {
        match self.launcher {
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

        launcher.check_before_start()?;
        let (universe, mpi) = super::mpi::Mpi::start()?;
        let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
        launcher.check_size(size)?;
        let (mpi, health) = (Arc::new(mpi), Arc::<Health>::default());
        let comm = Comm::new(mpi.clone(), health.clone(), rank, size);
        let hosts = self.meet(&comm, &mpi);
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

    /// The first exchange, which tells the ranks' hosts. The watchdog needs those, and cannot guard it.
    #[cfg(feature = "mpi")]
    fn meet(&self, comm: &Comm, mpi: &super::mpi::Mpi) -> Vec<String> {
        use std::sync::mpsc::{RecvTimeoutError, channel};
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
            comm.host_names().unwrap_or_else(|error| self.end(mpi, &error))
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
