//! A dry run.

use super::conflicts::Searches;
use super::forecast;
use super::options::{Options, Plan};
use super::schedule::Schedule;
use super::step::Assumptions;
use super::summary::Summary;
use crate::comm::{Comm, run_on_threads};
use crate::error::Result;
use crate::store::Site;

/// What a run on `ranks` ranks would do and need. Changes nothing. A run that would be refused at
/// its start gives a summary with that error.
pub fn preview(plan: &Plan, options: &Options, ranks: usize) -> Result<Summary> {
    let look = |comm: &Comm| {
        plan.check_runnable()?;
        let mut searches = Searches::of(plan);
        searches.check_plan(&options.work)?;
        let fresh = vec![false; plan.stages.len()];
        let assumed = Assumptions {
            fresh: &fresh,
            unsynced_are_whole: true,
            other_hosts_are_whole: options.local_disks.is_some(),
        };
        let site = Site::explore(comm, options.work.path(), None)?;
        let schedule = Schedule::make(comm, &site, plan, options, assumed)?;
        let mut summary = Summary::new(plan, &schedule, ranks);
        schedule.open_pending(comm, plan);
        let forecast = forecast::make(plan, &schedule, &mut searches, ranks, &mut summary);
        if let Err(error) = forecast
            .and_then(|_| options.memory.map_or(Ok(()), |limit| summary.check_memory(limit)))
        {
            summary.fail(&error);
        }
        Ok(summary)
    };
    Ok(run_on_threads(1, look)?.remove(0))
}
