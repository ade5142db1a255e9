//! Which launcher started this process, if any.

use std::fmt;
use std::path::Path;

use super::slurm;
use crate::error::{Result, ensure};

/// What the environment says of the launcher that started this process.
#[derive(Clone, Copy)]
pub struct Launcher {
    variable: &'static str,
    /// The job has at least this many ranks. It is `None` if the launcher does not say.
    ranks: Option<usize>,
}

/// Names the MPI library, where the search finds none or the wrong one.
pub const LIBRARY_VARIABLE: &str = "SHUFFLE_LIBMPI";

const SLURM_TASKS: &str = "SLURM_STEP_NUM_TASKS";

/// torchrun and its kin set this beside `RANK`. They start processes, but no MPI job.
const TORCH_PROCESSES: &str = "WORLD_SIZE";

const ALONE: &str = "use mpirun, or start shuffle in the first process only and give it --ranks";

fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}

/// `threads_asked` is the user's word that the first process of a launcher that is not MPI's is the
/// only one to start shuffle.
pub fn launcher(threads_asked: bool) -> Option<Launcher> {
    let read = |variable| Some(Launcher { variable, ranks: Some(number(variable)?) });
    let by_mpirun = read("OMPI_COMM_WORLD_SIZE").or_else(|| read("MPI_LOCALNRANKS")).is_some();
    if !by_mpirun && slurm::in_interactive_shell() {
        return None;
    }
    let sizes = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS"];
    if let Some(launcher) = sizes.into_iter().find_map(read) {
        return Some(launcher);
    }
    // A lone Slurm task is not an MPI launch. And where an MPI launcher runs inside Slurm, the
    // step's tasks are its daemons, so it has come first.
    let alone = threads_asked && number("PMIX_RANK").is_none() && slurm::below_first_task();
    if number(SLURM_TASKS) > Some(1) && !alone {
        return read(SLURM_TASKS);
    }
    if let (Some(2..), Some(rank)) = (number(TORCH_PROCESSES), number("RANK")) {
        return if threads_asked && rank == 0 { None } else { read(TORCH_PROCESSES) };
    }
    let variable = ["PMIX_RANK", "PMI_RANK"].into_iter().find(|name| number(name).is_some())?;
    if threads_asked && number(variable) == Some(0) && !has_server() {
        return None;
    }
    let is_lone = number(SLURM_TASKS) == Some(1) || threads_asked && number(variable) == Some(0);
    let ranks = is_lone.then_some(1);
    Some(Launcher { variable, ranks })
}

/// Whether the environment says where MPI can find the other ranks.
fn has_server() -> bool {
    ["PMIX_NAMESPACE", "PMI_FD", "PMI_PORT"].iter().any(|name| std::env::var_os(name).is_some())
}

impl fmt::Display for Launcher {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a launcher started this process ({} is set)", self.variable)
    }
}

impl Launcher {
    /// As MPICH's own launcher does, and `srun --mpi=pmi2`.
    pub(super) fn speaks_pmi(&self) -> bool {
        ["PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS"].contains(&self.variable)
    }

    pub(super) fn is_plain_srun(&self) -> bool {
        self.variable == SLURM_TASKS && std::env::var_os("PMIX_RANK").is_none()
    }

    /// Refuses processes that no MPI could join into one job.
    pub(super) fn check_joinable(&self) -> Result<()> {
        let lacks_server = self.variable == "PMIX_RANK" && !has_server();
        ensure!(
            self.variable != TORCH_PROCESSES && !lacks_server,
            Environment,
            "{self}, but MPI cannot join its processes, so each would run the whole plan; {ALONE}"
        );
        Ok(())
    }

    /// `size` is how many ranks the MPI in `library` sees.
    pub(super) fn check_size(&self, size: usize, library: &Path) -> Result<()> {
        let variable = self.variable;
        let Some(ranks) = self.ranks else {
            ensure!(
                size > 1,
                Environment,
                "{self}, but {} sees no other rank, so each process would run the whole plan; name \
                 the launcher's library in {LIBRARY_VARIABLE}, {ALONE}",
                library.display()
            );
            return Ok(());
        };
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
