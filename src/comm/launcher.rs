//! Which launcher started this process, if any.

use std::fmt;
use std::path::Path;

use super::slurm;
use crate::error::{Result, ensure};

/// What the environment says of the launcher that started this process.
#[derive(Clone, Copy)]
pub struct Launcher {
    variable: &'static str,
    /// The job has at least this many ranks.
    ranks: usize,
}

/// Names the MPI library, where the search finds none or the wrong one.
pub const LIBRARY_VARIABLE: &str = "SHUFFLE_LIBMPI";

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

impl fmt::Display for Launcher {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a launcher started this process ({} is set)", self.variable)
    }
}

impl Launcher {
    /// As MPICH's own launcher does, and `srun --mpi=pmi2`.
    pub(super) fn speaks_pmi(&self) -> bool {
        ["PMI_SIZE", "MPI_LOCALNRANKS"].contains(&self.variable)
    }

    pub(super) fn is_plain_srun(&self) -> bool {
        self.variable == SLURM_TASKS && std::env::var_os("PMIX_RANK").is_none()
    }

    /// `size` is how many ranks the MPI in `library` sees.
    pub(super) fn check_size(&self, size: usize, library: &Path) -> Result<()> {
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
             to another MPI than {}; name its library in {LIBRARY_VARIABLE}",
            library.display()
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
