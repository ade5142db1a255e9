//! What a plan writes into one output folder is published together.
//!
//! An output may lie inside another, as `OUT/assignment` does in `OUT`. The two cannot be replaced in
//! one step. So before either is, the other loses its marker if it is out of date, and no moment
//! finds a new one and an old one that both look complete.

use std::path::Path;

use super::options::Plan;
use super::schedule::Schedule;
use super::step::State;
use crate::comm::Comm;
use crate::disk;
use crate::error::Result;
use crate::plan::Target;
use crate::store::Site;
use crate::store::publish::Publisher;

/// The markers, each with its folder, that must go before stage `at` runs. All ranks call it.
pub fn stale_markers<'p>(
    comm: &Comm,
    site: &Site,
    plan: &'p Plan,
    schedule: &Schedule,
    at: usize,
) -> Result<Vec<(&'p Path, &'p str)>> {
    let mut stale = Vec::new();
    let Some(own) = &plan.stages[at].built.target else { return Ok(stale) };
    for (other, (stage, step)) in plan.stages.iter().zip(&schedule.steps).enumerate() {
        let Some(Target::Published { folder, marker }) = &stage.built.target else { continue };
        let is_nested = match own {
            Target::File(path) => path.starts_with(folder),
            Target::Published { folder: own, .. } => {
                own.starts_with(folder) || folder.starts_with(own)
            }
            Target::Staged { .. } => false,
        };
        if other == at || !is_nested || step.state == State::Done {
            continue;
        }
        // A file of that name that is not in the ledger is the user's.
        let is_here = site.disks(folder).is_keeper()
            && disk::exists(&folder.join(marker))?
            && Publisher::new(folder, marker).ledger()?.contains(marker);
        if comm.any(is_here)? {
            stale.push((folder.as_path(), marker.as_str()));
        }
    }
    Ok(stale)
}
