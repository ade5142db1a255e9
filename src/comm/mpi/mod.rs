//! Joining an MPI job, and ending it.
//!
//! The program links to no MPI. It holds a small driver on the `mpi` crate for each family of MPI
//! (`driver/lib.rs`). Under a launcher it loads that launcher's library, and then the matching driver.

mod family;
mod interface;
mod library;
mod transport;
mod watchdog;

use super::launcher::Launcher;
use crate::error::{Result, bail};
use family::Family;
pub use transport::Mpi;
pub use watchdog::{Ending, Watchdog};

/// Starts MPI, which ends when the result is dropped.
pub fn join(launcher: &Launcher) -> Result<Mpi> {
    launcher.check_joinable()?;
    let (library, path) = library::load(launcher)?;
    let Some(family) = Family::of(library) else {
        bail!(Environment, "{} has neither Open MPI's interface nor MPICH's", path.display());
    };
    // Open MPI would abort as it starts, with advice to rebuild it.
    if family == Family::OpenMpi && launcher.is_plain_srun() {
        launcher.check_size(1, &path)?;
    }
    let mpi = Mpi::start(family.load_driver()?)?;
    launcher.check_size(mpi.size(), &path)?;
    Ok(mpi)
}
