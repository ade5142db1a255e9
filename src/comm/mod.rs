//! Ranks and what they say to each other: tree collectives and a process-tree `map`, over MPI or
//! threads.
//!
//! Every rank must make the same calls on its [`Comm`] in the same order. When one rank fails,
//! the job ends: no other rank stays waiting for it.

mod arrays;
mod bench;
mod census;
mod collectives;
mod communicator;
mod exchange;
mod host_memory;
mod hosts;
mod launch;
mod launcher;
mod memory_file;
mod message;
mod mpi;
mod process_tree;
mod request_reply;
mod schedule;
mod server;
pub(crate) mod slurm;
mod threads;
mod transport;
mod turns;

pub(crate) use bench::{COLLECTIVES, Measurement};
pub use communicator::{Comm, Timings};
pub(crate) use exchange::Exchange;
pub(crate) use host_memory::HostMemory;
pub(crate) use launch::Job;
pub use launch::{run, run_on_threads};
pub(crate) use launcher::{is_launcher_variable, launcher};
pub(crate) use process_tree::Feed;
pub use schedule::Schedule;
pub(crate) use transport::Health;
