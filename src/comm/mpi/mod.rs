//! Joining an MPI job, and ending it.

mod abi;
mod library;
mod transport;
mod watchdog;

use std::sync::Arc;

use super::launcher::Launcher;
use crate::error::{Result, error};
use abi::{Constants, Functions};
use transport::Mpi;
pub use transport::World;
pub use watchdog::{Ending, Watchdog};

/// Starts MPI, which ends when the result is dropped.
pub fn join(launcher: &Launcher) -> Result<Arc<dyn World>> {
    launcher.check_joinable()?;
    let (library, path) = library::load(launcher)?;
    let world: Arc<dyn World> = if let Some(constants) = Constants::of_open_mpi(library) {
        // Open MPI would abort as it starts, with advice to rebuild it.
        if launcher.is_plain_srun() {
            launcher.check_size(1, &path)?;
        }
        Arc::new(Mpi::start(Functions::of(library)?, constants)?)
    } else if let Some(constants) = Constants::of_mpich(library) {
        Arc::new(Mpi::start(Functions::of(library)?, constants)?)
    } else {
        let path = path.display();
        return Err(error!(Environment, "{path} has neither Open MPI's interface nor MPICH's"));
    };
    launcher.check_size(world.size(), &path)?;
    Ok(world)
}
