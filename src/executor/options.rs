//! What a run is given: a plan, and the settings that are no part of any result.

use crate::disk::Durability;
use crate::operator::Op;
use crate::store::{LocalDisks, WorkDir};

/// A checked plan, whose stages can be run.
pub type Plan = crate::plan::Plan<Op>;

/// How and where a plan is run.
pub struct Options {
    pub work: WorkDir,
    /// The budget of one rank. By default it follows from the host's memory.
    pub memory: Option<u64>,
    pub force: Vec<String>,
    pub until: Option<String>,
    pub durability: Durability,
    pub local_disks: Option<LocalDisks>,
}
