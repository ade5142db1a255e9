//! The library behind the `shuffle` command. It offers the command's [tree collectives](comm) to
//! your own programs, over MPI under a launcher and over threads without one.
//!
//! Every rank sums its own array, and the total is reduced to a root:
//!
//! ```
//! let total = shuffle::comm::run(4, |comm| {
//!     let first = 100 * comm.rank() as u64;
//!     let own: Vec<u64> = (first..first + 100).collect();
//!     comm.reduce(0, own.iter().sum::<u64>(), |a, b| a + b)
//! })?;
//! assert_eq!(total, Some((0..400).sum()));
//! # Ok::<(), shuffle::Error>(())
//! ```

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod budget;
mod cli;
pub mod comm;
mod command;
mod dataflow;
mod dataset;
mod disk;
mod error;
mod executor;
mod features;
mod formats;
mod gconstruct;
mod graph;
mod hooks;
mod meter;
mod operator;
mod output;
mod params;
mod plan;
mod profile;
mod random;
mod readback;
mod source;
mod sql;
mod stages;
mod stop;
mod store;
mod table;

#[doc(hidden)]
pub use cli::main;
pub use error::{Error, Result};
