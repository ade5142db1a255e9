//! `report`: one self-contained HTML page about a run. The template escapes every value.

mod dag;
mod figures;
mod graph;
mod layers;
mod schema;
mod secrets;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::args::ReportArgs;
use super::print::print;
use super::{closing, inspect, tables};
use crate::disk::{self, Durability};
use crate::error::{Result, ensure, error};
use crate::executor::{StageSummary, Status};
use crate::graph::Quality;
use crate::profile::{Contents, Features};
use crate::store::Usage;
use secrets::Secrets;

pub fn report(args: &ReportArgs) -> Result<()> {
    let (work, plan, record) = args.subject.resolve("report")?;
    ensure!(
        record.is_some(),
        Plan,
        "there is nothing to report: no run is recorded in {}",
        work.path().display()
    );
    let mut summary = inspect::current_state(&work, &plan, record.as_ref())?;
    let secrets = Secrets::of(&plan);
    for stage in &mut summary.stages {
        for message in stage.warnings.iter_mut().chain([&mut stage.reason]) {
            *message = secrets.hide(message);
        }
    }
    let settings = plan.source.settings.iter().map(|setting| secrets.hide_setting(setting));
    // A finished stage shows what it cost when it ran, in whichever run that was.
    let usage = Vec::from_iter(summary.stages.iter().map(|stage| stage.usage.clone()));
    let qualities = summary.stages.iter().filter_map(|stage| {
        let quality: Quality = serde_json::from_value(stage.facts.get("quality")?.clone()).ok()?;
        Some(figures::partitions(&stage.name, &quality))
    });
    let (mut graphs, mut notes) = (Vec::new(), closing::losses(&plan, &summary));
    for target in closing::outputs(&plan, &summary).into_iter().filter(|of| closing::has_index(of))
    {
        match describe(&target.path()) {
            Ok(graph) => graphs.extend(graph),
            Err(cause) => {
                notes.push(secrets.hide(&format!("An output cannot be described: {cause}")))
            }
        }
    }
    let page = json!({
        "graphs": graphs,
        "notes": notes,
        "name": plan.source.name(),
        "outcome": secrets.hide(&inspect::outcome(&work, record.as_ref())?),
        "settings": Vec::from_iter(settings),
        "stages": summary.stages.iter().zip(&usage).enumerate().map(row).collect::<Vec<_>>(),
        "plans": dag::figures(&plan, &summary),
        "timeline": figures::timeline(&summary, &usage),
        "busy": figures::busy(&summary, &usage),
        "qualities": qualities.collect::<Vec<_>>(),
    });
    let mut templates = Environment::new();
    let html = templates.add_template("graph.html", include_str!("graph.html")).and_then(|()| {
        templates.render_named_str("report.html", include_str!("page.html"), Serde(page))
    });
    disk::replace(
        &super::locate::from_here(&args.out)?,
        html.map_err(|cause| error!(Bug, "{cause:#}"))?.as_bytes(),
        Durability::Unsynced,
    )?;
    print(format_args!("wrote {}", args.out.display()))
}

/// It gives `None` for an output that is no graph.
fn describe(index: &std::path::Path) -> Result<Option<Value>> {
    let Some(contents) = Contents::open(index, Features::All)? else { return Ok(None) };
    graph::section(&contents.with_masks_counted()?).map(Some)
}

fn row((at, (stage, usage)): (usize, (&StageSummary, &Vec<Usage>))) -> Value {
    let total = |field: fn(&Usage) -> u64| tables::size(usage.iter().map(field).sum());
    let seconds = usage.iter().map(|usage| usage.seconds).reduce(f64::max);
    json!({
        "name": stage.name,
        "op": stage.op,
        "state": tables::state(stage.status),
        "reason": if stage.status == Status::Reused { "" } else { &stage.reason },
        "warnings": stage.warnings,
        "rows": stage.rows.map_or("-".to_owned(), tables::count),
        "colour": figures::colour(at),
        "seconds": seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.2}")),
        "read": total(|usage| usage.spent.bytes_read),
        "written": total(|usage| usage.spent.bytes_written),
        "sent": total(|usage| usage.spent.bytes_sent),
        "memory": tables::size(usage.iter().map(|usage| usage.peak_memory).max().unwrap_or(0)),
    })
}
