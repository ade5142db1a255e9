//! The binary interfaces of MPI: Open MPI's, and the one that MPICH shares with Intel MPI, MVAPICH
//! and Cray's. They differ in what a handle is, and in the values of constants.

use std::ffi::{c_int, c_void};

use libloading::os::unix::Library;

use crate::error::{Result, error};

/// A communicator, a type, an operation or a request.
pub trait Handle: Copy + Default + Send + Sync + 'static {}
impl Handle for c_int {}
impl Handle for usize {}

/// Room for the `MPI_Status` of either interface.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Status(pub [c_int; 8]);

pub const THREAD_SERIALIZED: c_int = 2;
pub const THREAD_MULTIPLE: c_int = 3;

pub struct Constants<H> {
    pub world: H,
    pub byte: H,
    pub double: H,
    pub sum: H,
    pub any_source: c_int,
    /// Where a status has the sender.
    pub source_field: usize,
}

impl Constants<usize> {
    /// None if the library is another. Open MPI's handles are the addresses of its objects.
    pub fn of_open_mpi(library: &Library) -> Option<Self> {
        Some(Self {
            world: address(library, "ompi_mpi_comm_world")?,
            byte: address(library, "ompi_mpi_byte")?,
            double: address(library, "ompi_mpi_double")?,
            sum: address(library, "ompi_mpi_op_sum")?,
            any_source: -1,
            source_field: 0,
        })
    }
}

impl Constants<c_int> {
    /// None if the library is another. MPICH's header names this function, so all its kin have it.
    pub fn of_mpich(library: &Library) -> Option<Self> {
        address(library, "MPIR_Dup_fn").map(|_| Self {
            world: 0x4400_0000,
            byte: 0x4c00_010d,
            double: 0x4c00_080b,
            sum: 0x5800_0003,
            any_source: -2,
            source_field: 2,
        })
    }
}

fn address(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: every symbol has an address, and nothing is read from it.
    let symbol = unsafe { library.get::<*mut c_void>(name.as_bytes()) };
    Some(symbol.ok()?.into_raw() as usize)
}

/// Declares each function once, for its field and for looking it up.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// None returns an error: by default, MPI ends the job instead.
        #[expect(non_snake_case, reason = "they have MPI's names")]
        pub struct Functions<H> {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl<H> Functions<H> {
            pub fn of(library: &'static Library) -> Result<Self> {
                // SAFETY: the signatures are the standard's, and the library is never unloaded.
                unsafe {
                    Ok(Self {$(
                        $name: *library
                            .get(stringify!($name).as_bytes())
                            .map_err(|cause| error!(Environment, "{cause}"))?,
                    )*})
                }
            }
        }
    };
}

functions! {
    MPI_Initialized(*mut c_int);
    MPI_Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int);
    MPI_Finalize();
    MPI_Abort(H, c_int);
    MPI_Comm_rank(H, *mut c_int);
    MPI_Comm_size(H, *mut c_int);

    MPI_Isend(*const u8, c_int, H, c_int, c_int, H, *mut H);
    MPI_Issend(*const u8, c_int, H, c_int, c_int, H, *mut H);
    MPI_Iprobe(c_int, c_int, H, *mut c_int, *mut Status);
    MPI_Get_count(*const Status, H, *mut c_int);
    MPI_Irecv(*mut u8, c_int, H, c_int, c_int, H, *mut H);
    MPI_Test(*mut H, *mut c_int, *mut Status);

    MPI_Bcast(*mut f64, c_int, H, c_int, H);
    MPI_Reduce(*const f64, *mut f64, c_int, H, H, c_int, H);
    MPI_Allreduce(*const f64, *mut f64, c_int, H, H, H);
    MPI_Exscan(*const f64, *mut f64, c_int, H, H, H);
    MPI_Gather(*const f64, c_int, H, *mut f64, c_int, H, c_int, H);
    MPI_Scatter(*const f64, c_int, H, *mut f64, c_int, H, c_int, H);
    MPI_Alltoall(*const f64, c_int, H, *mut f64, c_int, H, H);
}
