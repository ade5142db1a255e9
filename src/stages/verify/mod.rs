//! The `verify` operator.
//!
//! It works the other way round from the dispatch. It starts from the original ids that the files
//! claim, proves that they name every node and edge once, fetches those rows from the input, and
//! compares. It shares no code with the stages that number, lay out and write partitions.

mod counter;
mod expected;
mod members;
mod new_ids;
pub mod stage;
mod structure;

use crate::dataflow::Worker;
use crate::error::{Result, error};

/// The first difference that one rank has found: its position in some order, and its description.
#[derive(Default)]
struct FirstDifference(Option<(u64, String)>);

impl FirstDifference {
    fn note(&mut self, position: u64, describe: impl FnOnce() -> String) {
        if self.0.as_ref().is_none_or(|(first, _)| position < *first) {
            self.0 = Some((position, describe()));
        }
    }

    /// Fails with the first of all ranks', so that the message does not depend on their number.
    fn settle(self, worker: &Worker) -> Result<()> {
        let first = worker.comm.all_reduce(self.0, |a, b| a.into_iter().chain(b).min())?;
        first.map_or(Ok(()), |(_, description)| Err(error!(Mismatch, "{description}")))
    }
}
