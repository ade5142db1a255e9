//! What a stage will make and need, as far as headers tell.

use crate::budget::{self, Budget};
use crate::dataset::Dataset;

/// An operator's description of its outputs, and of what it takes to make them.
pub struct Estimate {
    pub outputs: Vec<Dataset>,
    /// The least budget of a rank.
    pub memory: u64,
    /// Scratch space beyond the outputs, while the stage runs.
    pub spill: u64,
    /// Whether only a run can tell how large the outputs are.
    pub is_open_ended: bool,
    /// Whether the outputs lie in the packs of the inputs, so that nothing is written.
    pub is_view: bool,
}

impl Estimate {
    pub fn of(outputs: impl IntoIterator<Item = Dataset>) -> Self {
        Self {
            outputs: outputs.into_iter().collect(),
            memory: budget::LEAST,
            spill: 0,
            is_open_ended: false,
            is_view: false,
        }
    }

    /// For a stage whose columns only a run can tell. Those that read it are checked when they run.
    pub fn unknown() -> Self {
        Self { is_open_ended: true, ..Self::of([]) }
    }

    /// For a stage that must hold this many bytes at once.
    pub fn holding(self, bytes: u64) -> Self {
        Self { memory: Budget::needed_for(bytes), ..self }
    }

    /// Likewise, for one that also needs the least budget's room to work in.
    pub fn holding_beside_work(self, bytes: u64) -> Self {
        self.holding(bytes + bytes.min(budget::LEAST))
    }

    pub fn spilling(self, spill: u64) -> Self {
        Self { spill, ..self }
    }
}
