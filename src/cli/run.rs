//! `run` and `resume`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::args::{JobArgs, ResumeArgs, RunArgs, ScopeArgs};
use super::print::{print, print_json, printable};
use super::{bar, closing, latest, locate, log, tables};
use crate::comm::{Job, launcher, slurm};
use crate::disk::Durability;
use crate::error::{Error, Kind, Result};
use crate::executor::{self, Look, Options, Plan, Status, Summary};
use crate::plan::Source;
use crate::stages;
use crate::store::{LocalDisks, WorkDir};

/// A request to run a plan in a work directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub source: Source,
    pub work: WorkDir,
    pub local_disks: bool,
    /// About how the plan came to be. Rank 0 gives them.
    pub warnings: Vec<String>,
}

/// The command that asked for a run.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Run,
    Resume,
    /// It wants to look at the results, and prints no summary.
    Show(Look<'a>),
}

pub fn run(args: &RunArgs) -> Result<()> {
    let prepare = || {
        let source = Source::read(&args.plan.plan, &args.plan.settings)?;
        let work = locate::work_dir(args.work_dir.as_deref(), &args.plan.plan)?;
        Ok(Order { source, work, local_disks: args.job.local_disks, warnings: Vec::new() })
    };
    launch(prepare(), &args.job, &args.scope, Occasion::Run)
}

pub fn resume(args: &ResumeArgs) -> Result<()> {
    let order = args.run.recorded("resume").map(|(work, record)| Order {
        source: record.source,
        work,
        local_disks: args.job.local_disks || record.local_disks,
        warnings: Vec::new(),
    });
    launch(order, &args.job, &args.scope, Occasion::Resume)
}

pub fn options(work: WorkDir, job: Option<&JobArgs>, scope: &ScopeArgs) -> Options {
    Options {
        work,
        memory: job.and_then(|job| job.memory).map(|size| size.as_u64()),
        force: scope.force.clone(),
        until: scope.until.clone(),
        durability: if job.is_some_and(|job| job.no_sync) {
            Durability::Unsynced
        } else {
            Durability::Synced
        },
        local_disks: None,
    }
}

pub fn default_ranks() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // A site need not bind a job to its cores.
    slurm::cpus().map_or(cores, |cpus| cores.min(cpus as usize))
}

/// Runs a plan on all ranks.
///
/// A plan that could not be read is reported from inside the job, so that it is said once.
pub fn launch(
    order: Result<Order>,
    args: &JobArgs,
    scope: &ScopeArgs,
    occasion: Occasion,
) -> Result<()> {
    let check = |Order { source, work, local_disks, .. }| {
        let plan = stages::check(source)?;
        plan.check_runnable()?;
        scope.force.iter().chain(&scope.until).try_for_each(|name| plan.find(name).map(drop))?;
        let local_disks = bool::then(local_disks, || LocalDisks { homes: args.home_ranks.clone() });
        Result::Ok((plan, Options { local_disks, ..options(work, Some(args), scope) }))
    };
    let checked = order.clone().and_then(check);
    let threads = args.ranks.map_or_else(default_ranks, |ranks| ranks as usize);
    let launcher = launcher(args.ranks.is_some());
    let warnings = order.iter().flat_map(|order| &order.warnings);
    let warn = || warnings.clone().for_each(|warning| tracing::warn!("{warning}"));
    if args.dry_run {
        // One rank looks, and speaks for as many as a run would have.
        return Job { launcher, threads: 1, timeout: None, report: log::report }.run(|comm| {
            comm.on_root(|| {
                warn();
                let (plan, options) = checked.as_ref().map_err(|error| refusal(args, error))?;
                let ranks = if launcher.is_some() { comm.size() } else { threads };
                dry_run(plan, options, ranks, args.json)
            })
        });
    }
    executor::catch_signals()?;
    let timeout = args.rank_timeout.map(Duration::from_secs);
    Job { launcher, threads, timeout, report: log::report }.run(|comm| {
        let _span = tracing::error_span!("rank", rank = comm.rank()).entered();
        let refuse =
            |error: &Error| if comm.is_root() { refusal(args, error) } else { error.clone() };
        // A host that replaces a lost one has no record of the run, and need not have the plan.
        let mut lent = None;
        if launcher.is_some() && (matches!(occasion, Occasion::Resume) || args.local_disks) {
            let with_included = |(order, (plan, _)): (&Order, &(Plan, _))| Order {
                source: plan.source.clone(),
                ..order.clone()
            };
            let own = order.iter().zip(&checked).map(with_included).next();
            let found = comm.all_reduce(own.or(order.clone().ok()), Option::or)?;
            lent = found.filter(|found| found.local_disks && order.is_err()).map(check);
        }
        let (plan, options) = lent.as_ref().unwrap_or(&checked).as_ref().map_err(refuse)?;
        if comm.is_root()
            && launcher.is_some()
            && args.home_ranks.is_empty()
            && args.ranks.is_some_and(|ranks| ranks as usize != comm.size())
        {
            tracing::warn!("--ranks has no effect under a launcher, which started {}", comm.size());
        }
        if let Occasion::Show(look) = occasion {
            return executor::run(comm, plan, options, Some(look)).failure.map_or(Ok(()), Err);
        }
        let mut earlier = None;
        if comm.is_root() {
            warn();
            earlier = latest::note(&options.work);
        }
        let summary = executor::run(comm, plan, options, None);
        // A run that another has kept out does not take that one's place.
        let was_kept_out =
            summary.failure.as_ref().is_some_and(|error| error.exit_code() == Kind::Busy as u8);
        if let Some(earlier) = earlier.filter(|_| was_kept_out) {
            latest::note(&earlier);
        }
        let has_run = summary.stages.iter().any(|stage| stage.status == Status::Ran);
        if summary.failure.is_none() && has_run {
            closing::show(comm, plan, options, &summary)?;
        }
        if comm.is_root() {
            bar::remove();
            match occasion {
                _ if summary.failure.is_some() || has_run => {}
                Occasion::Resume => {
                    tracing::info!("there is nothing to resume: everything is up to date")
                }
                _ => tracing::info!("everything is up to date"),
            }
            args.json.then(|| print_json(&summary.with_macros(plan))).transpose()?;
        }
        summary.failure.map_or(Ok(()), Err)
    })
}

/// Passes on an error that keeps a run from starting, once `--json` has its object.
pub fn refusal(args: &JobArgs, error: &Error) -> Error {
    if args.json {
        let _ = print_json(&Summary::refused(error));
    }
    error.clone()
}

fn dry_run(plan: &Plan, options: &Options, ranks: usize, json: bool) -> Result<()> {
    let summary = executor::preview(plan, options, ranks)?;
    if json {
        print_json(&summary.with_macros(plan))?;
    } else if summary.estimate.is_some() {
        print(printable(&tables::forecast(&summary)))?;
    }
    summary.failure.map_or(Ok(()), Err)
}
