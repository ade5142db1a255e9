//! The real binary, on threads and under a real MPI launcher.

mod bad_input;
mod columns;
mod dispatch;
mod drop_in;
mod faults;
mod inspect;
#[cfg(feature = "mpi")]
mod launcher;
mod map;
mod plans;
mod resume;
mod spellings;
mod support;
mod tables;
