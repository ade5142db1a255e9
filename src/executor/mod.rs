//! What must run and why, the walk over the plan, and the commit of each stage.

mod agenda;
mod announce;
mod clean;
mod copies;
mod files;
mod forecast;
mod foreign;
mod inheritance;
mod memory;
mod monitor;
mod overlap;
mod recipes;
mod settle;
mod stage;
mod summary;
mod sweep;
mod together;
mod walk;

use serde::{Deserialize, Serialize};

use crate::comm::{Comm, run_on_threads};
use crate::disk::Durability;
use crate::error::Result;
use crate::plan::{self, Source};
use crate::stages::{self, Op};
use crate::store::{LocalDisks, Site, WorkDir, record};
use agenda::{Agenda, Trust};
pub use clean::clean;
pub use memory::for_ranks as memory_for_ranks;
pub use monitor::catch_signals;
use overlap::Searches;
pub use summary::{Forecast, StageSummary, Status, Summary};
pub use walk::run;

pub type Plan = plan::Plan<Op>;

pub fn check(source: Source) -> Result<Plan> {
    Plan::check(source, stages::operators())
}

pub struct Options {
    pub work: WorkDir,
    /// Of one rank. By default it follows from the host's memory.
    pub memory: Option<u64>,
    pub force: Vec<String>,
    pub until: Option<String>,
    pub durability: Durability,
    pub local_disks: Option<LocalDisks>,
}

/// What a work directory remembers of its last run.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    pub source: Source,
    /// None while it runs, and if it was killed.
    pub summary: Option<Summary>,
    /// Whether other hosts hold parts of it.
    #[serde(default)]
    pub local_disks: bool,
}

impl RunRecord {
    pub fn load(work: &WorkDir) -> Result<Option<Self>> {
        record::load_undamaged(&work.run_record(), "`shuffle run` with the plan writes it anew")
    }
}

/// What a run on `ranks` ranks would do and need. Changes nothing. A run that would be refused at
/// its start gives a summary with that error.
pub fn preview(plan: &Plan, options: &Options, ranks: usize) -> Result<Summary> {
    let look = |comm: &Comm| {
        plan.check_runnable()?;
        let mut searches = Searches::of(plan);
        searches.check_plan(&options.work)?;
        let fresh = vec![false; plan.stages.len()];
        let trust =
            Trust { fresh: &fresh, unsynced: true, other_hosts: options.local_disks.is_some() };
        let site = Site::explore(comm, options.work.path(), None)?;
        let agenda = Agenda::survey(comm, &site, plan, options, trust)?;
        let mut summary = Summary::new(plan, &agenda, ranks);
        agenda.open_pending(comm, plan);
        let forecast = forecast::make(plan, &agenda, &mut searches, ranks, &mut summary);
        if let Err(error) = forecast
            .and_then(|_| options.memory.map_or(Ok(()), |limit| summary.check_memory(limit)))
        {
            summary.fail(&error);
        }
        summary.gather_notes(plan);
        Ok(summary)
    };
    Ok(run_on_threads(1, look)?.remove(0))
}
