//! The real binary, on threads and under a real MPI launcher.

mod bad_input;
mod bucket_refusals;
mod buckets;
mod budgets;
mod busy;
mod changing_inputs;
mod columns;
mod construct;
mod corrections;
mod dealt;
mod dispatch;
mod drop_in;
mod faults;
mod features;
mod formulas;
#[cfg(feature = "mpi")]
mod hosts;
mod inclusion;
mod inspect;
mod joins;
mod large_levels;
#[cfg(feature = "mpi")]
mod launcher;
#[cfg(feature = "mpi")]
mod local_disks;
mod map;
mod metis_signals;
mod overlap;
mod parquet_features;
mod partition;
mod pipeline;
mod placement;
mod plans;
mod raw_tables;
mod reader;
mod resume;
mod select;
mod slurm;
mod spellings;
mod stored;
mod stored_safely;
mod support;
mod tables;
mod tasks;
mod verify;
