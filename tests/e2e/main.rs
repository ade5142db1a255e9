//! The real binary, on threads and under a real MPI launcher.

mod bad_input;
mod dispatch;
mod faults;
mod inspect;
#[cfg(feature = "mpi")]
mod launcher;
mod plans;
mod resume;
mod spellings;
mod support;
