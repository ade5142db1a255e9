//! The two binary interfaces of MPI, and the driver that this program holds for each.

use std::ffi::c_void;
use std::io::Write;
use std::os::fd::IntoRawFd;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::interface::Driver;
use crate::comm::memory_file::MemoryFile;
use crate::error::{Result, error};

/// The bytes of a driver, or why the build could not make it.
type Embedded = Result<&'static [u8], &'static str>;

// This defines `OPEN_MPI` and `MPICH`.
include!(concat!(env!("OUT_DIR"), "/mpi_drivers.rs"));

/// The MPIs of one family have one binary interface, so one driver serves them all.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    OpenMpi,
    /// Intel MPI, MVAPICH and Cray's MPI belong to it too.
    Mpich,
}

impl Family {
    /// Tells the family by a symbol that its `mpi.h` names, and that all its members therefore have.
    pub fn of(library: &Library) -> Option<Self> {
        // SAFETY: every symbol has an address, and nothing is read from it.
        let has = |name: &str| unsafe { library.get::<*mut c_void>(name.as_bytes()) }.is_ok();
        if has("ompi_mpi_comm_world") {
            Some(Self::OpenMpi)
        } else if has("MPIR_Dup_fn") {
            Some(Self::Mpich)
        } else {
            None
        }
    }

    /// Loads the family's driver for good. It binds to the MPI library, which must be loaded already.
    pub fn load_driver(self) -> Result<&'static Driver> {
        let (name, package, embedded) = match self {
            Self::OpenMpi => ("Open MPI", "libopenmpi-dev", OPEN_MPI),
            Self::Mpich => ("MPICH", "libmpich-dev", MPICH),
        };
        let bytes = embedded.map_err(|cause| {
            error!(
                Environment,
                "this program was built without a driver for {name}: {cause}; install libclang and \
                 that MPI's headers (on Debian, libclang1 and {package}) and build it again with \
                 SHUFFLE_MPICC set to that MPI's mpicc, or install shuffle's wheel, or run it \
                 without a launcher, on threads"
            )
        })?;
        load(bytes)
            .map_err(|cause| error!(Environment, "cannot load the driver for {name}: {cause}"))
    }
}

fn load(bytes: &[u8]) -> Result<&'static Driver, Box<dyn std::error::Error>> {
    let mut file = MemoryFile::create("mpi-driver")?.file;
    file.write_all(bytes)?;
    // The loader knows a library by its path, so the descriptor stays open and is never reused.
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    // SAFETY: the bytes are our driver, which exports a `Driver` by this name, and is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::open(Some(path), RTLD_NOW | RTLD_LOCAL)?));
        Ok(&**library.get::<*const Driver>(b"SHUFFLE_MPI_DRIVER")?)
    }
}
