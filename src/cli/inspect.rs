//! The commands that need no ranks: `validate`, `status`, `graph` and `clean`.

use bytesize::ByteSize;

use super::args::{CleanArgs, GraphArgs, PlanArgs, ScopeArgs, StatusArgs};
use super::print::{print, print_json, printable};
use super::{diagram, run, tables};
use crate::disk;
use crate::error::Result;
use crate::executor::{self, Plan, RunRecord, Status, Summary};
use crate::plan::Source;
use crate::stages;
use crate::store::{LocalDisks, Lock, WorkDir};

pub fn validate(args: &PlanArgs) -> Result<()> {
    let plan = stages::check(Source::read(&args.plan, &args.settings)?)?;
    print(format_args!("{} is valid: {} stages", args.plan.display(), plan.stages.len()))
}

/// The stages as they stand now. One that failed in the last run shows as that until it is done.
pub fn current_state(work: &WorkDir, plan: &Plan, record: Option<&RunRecord>) -> Result<Summary> {
    let last = record.and_then(|record| record.summary.as_ref());
    let ranks = last.map_or_else(run::default_ranks, |summary| summary.ranks);
    let mut options = run::options(work.clone(), None, &ScopeArgs::default());
    options.local_disks = record.filter(|record| record.local_disks).map(|_| LocalDisks::default());
    let mut summary = executor::preview(plan, &options, ranks)?;
    for failed in
        last.iter().flat_map(|last| &last.stages).filter(|stage| stage.status == Status::Failed)
    {
        let stages = summary
            .stages
            .iter_mut()
            .filter(|stage| stage.name == failed.name && stage.status == Status::Pending);
        stages.for_each(|stage| {
            (stage.status, stage.reason) = (Status::Failed, failed.reason.clone())
        });
    }
    Ok(summary)
}

/// How the last run ended, in words.
pub fn outcome(work: &WorkDir, record: Option<&RunRecord>) -> Result<String> {
    Ok(match (Lock::holder(work.path())?, record.map(|record| &record.summary)) {
        (Some(holder), _) => format!("a run is going on ({holder})"),
        (_, None) => "no run is recorded".to_owned(),
        (_, Some(None)) => "the last run was killed".to_owned(),
        (_, Some(Some(Summary { error: Some(error), .. }))) => {
            format!("the last run ended early: {error}")
        }
        (_, Some(Some(summary))) => format!("the last run finished in {:.2} s", summary.seconds),
    })
}

pub fn status(args: &StatusArgs) -> Result<()> {
    let (work, plan, record) = args.subject.resolve("show")?;
    let summary = current_state(&work, &plan, record.as_ref())?;
    if args.json {
        return print_json(&summary.with_macros(&plan));
    }
    let folder = work.path().display();
    let bytes = ByteSize(disk::size(work.path())?);
    print(printable(&format!(
        "{}\n{folder} holds {bytes}; {}",
        tables::status(&summary),
        outcome(&work, record.as_ref())?
    )))
}

pub fn graph(args: &GraphArgs) -> Result<()> {
    print(diagram::render(&args.subject.resolve("draw")?.1, args.format))
}

pub fn clean(args: &CleanArgs) -> Result<()> {
    let work = args.run.work()?;
    if !disk::exists(&work.stages())? && !disk::exists(&work.run_record())? {
        return print(format_args!("there is nothing to clean in {}", work.path().display()));
    }
    // Cleaning is the way out of a work directory that cannot be read, so it must not need to.
    let plan =
        RunRecord::load(&work).ok().flatten().and_then(|record| stages::check(record.source).ok());
    let removed = executor::clean(&work, plan.as_ref(), args.all, args.dry_run)?;
    if !removed.is_empty() {
        let rows = removed
            .iter()
            .map(|(path, bytes)| vec![ByteSize(*bytes).to_string(), path.display().to_string()]);
        print(tables::render(&["size", "path"], 0..1, rows))?;
    }
    let total = ByteSize(removed.iter().map(|(_, bytes)| bytes).sum());
    print(format_args!("{} {total}", if args.dry_run { "would free" } else { "freed" }))
}
