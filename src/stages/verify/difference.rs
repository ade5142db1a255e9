//! Reporting the same difference on any ranks.

use crate::dataflow::Worker;
use crate::error::{Result, error};

/// The first difference that one rank has found: its position in some order, and its description.
#[derive(Default)]
pub struct FirstDifference(Option<(u64, String)>);

impl FirstDifference {
    pub fn note(&mut self, position: u64, describe: impl FnOnce() -> String) {
        if self.0.as_ref().is_none_or(|(first, _)| position < *first) {
            self.0 = Some((position, describe()));
        }
    }

    /// Fails with the first difference of any rank, so that the message does not depend on their number.
    pub fn report(self, worker: &Worker) -> Result<()> {
        let first = worker.comm.all_reduce(self.0, |a, b| a.into_iter().chain(b).min())?;
        first.map_or(Ok(()), |(_, description)| Err(error!(Mismatch, "{description}")))
    }
}
