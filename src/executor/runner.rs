//! What all stages of a run share.

use std::time::Instant;

use super::monitor::Monitor;
use crate::comm::Comm;
use crate::disk::Durability;
use crate::store::{Site, WorkDir};

/// One rank's view of a run.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub comm: &'a Comm,
    pub site: &'a Site,
    pub work: &'a WorkDir,
    /// The budget of one rank.
    pub memory: u64,
    pub durability: Durability,
    pub monitor: &'a Monitor,
    pub start: Instant,
}
