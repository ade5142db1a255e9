//! What a run ends with: its stages, and what it has built.

use std::path::Path;

use tracing::Level;

use super::{bar, log, overview, tables};
use crate::comm::Comm;
use crate::error::Result;
use crate::executor::{Options, Plan, Status, Summary};
use crate::plan::Target;
use crate::profile::{Contents, Features};

/// The facts that count what was left out or made up, with the words for them.
const LOSSES: [(&str, &str); 7] = [
    ("dropped_rows", "rows dropped"),
    ("dropped_edges", "edges dropped"),
    ("dropped_node_rows", "rows of node tables dropped"),
    ("added_nodes", "nodes added that their first table lacks"),
    ("null", "null foreign keys, which give no edge"),
    ("dangling", "dangling foreign keys, which give no edge"),
    ("held_out_edges", "edges held out of the lists of neighbours"),
];

/// One line for each kind of loss of each stage.
pub fn losses(plan: &Plan, summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for stage in summary.folded(plan) {
        for (fact, words) in LOSSES {
            if let Some(count @ 1..) = stage.facts.get(fact).and_then(|count| count.as_u64()) {
                lines.push(format!("{}: {} {words}", stage.name, tables::count(count)));
            }
        }
    }
    lines
}

/// The files and the published folders of the stages that are done.
pub fn outputs<'a>(plan: &'a Plan, summary: &Summary) -> Vec<&'a Target> {
    let mut targets = Vec::new();
    for (stage, state) in plan.stages.iter().zip(&summary.stages) {
        let is_done = matches!(state.status, Status::Ran | Status::Reused);
        let target = stage.built.target.as_ref();
        targets.extend(target.filter(|target| is_done && !matches!(target, Target::Staged { .. })));
    }
    targets
}

/// Whether an output may be a graph, whose marker is its index.
pub fn has_index(target: &Target) -> bool {
    matches!(target, Target::Published { marker, .. } if marker.ends_with(".json"))
}

/// The run has succeeded, so an output that cannot be described is no failure.
fn describe(comm: &Comm, options: &Options, index: &Path) -> Result<Option<String>> {
    // With a disk on each host, no rank can read all partitions.
    let features = if options.local_disks.is_some() { Features::None } else { Features::Masks };
    let opened = comm.on_root(|| Ok(Contents::open(index, features).ok().flatten()))?;
    let Some(mut contents) = opened else { return Ok(None) };
    contents.count_masks(comm)?;
    Ok(Some(overview::text(&contents)))
}

/// All ranks call it, after a run that has succeeded.
pub fn show(comm: &Comm, plan: &Plan, options: &Options, summary: &Summary) -> Result<()> {
    if !comm.on_root(|| Ok(log::shows_blocks()))? {
        return Ok(());
    }
    let stages =
        if log::shows(Level::DEBUG) { summary.stages.clone() } else { summary.folded(plan) };
    let mut paragraphs = vec![tables::stages(&stages)];
    let mut last_lines = losses(plan, summary);
    for target in outputs(plan, summary) {
        if has_index(target) {
            paragraphs.extend(describe(comm, options, &target.path())?);
        }
        let place = target.folder().cloned().unwrap_or_else(|| target.path());
        last_lines.push(format!("output: {}", place.display()));
    }
    last_lines.push(format!("finished in {:.2} s", summary.seconds));
    paragraphs.push(last_lines.join("\n"));
    if comm.is_root() {
        bar::remove();
        log::block(&paragraphs.join("\n\n"));
    }
    Ok(())
}
