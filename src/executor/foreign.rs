//! Refuses to replace a user's file that only a shipped plan's default has named.

use std::path::Path;

use super::Plan;
use super::agenda::{Agenda, State};
use crate::disk;
use crate::error::{InFile, Result, ensure};
use crate::plan::Target;
use crate::store::WorkDir;
use crate::store::manifest::Manifest;

/// One rank calls it, before any stage runs.
pub fn check(plan: &Plan, agenda: &Agenda, work: &WorkDir) -> Result<()> {
    for (stage, step) in plan.stages.iter().zip(&agenda.steps) {
        let Some(Target::File(path)) = &stage.built.target else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if step.state != State::Pending || !plan.source.has_only_as_shipped_default(&name) {
            continue;
        }
        ensure!(
            !is_foreign(path, work, &stage.name)?,
            Plan,
            "{} is there already, and this plan did not write it as it is; name another file with \
             `out`, or name this one to replace it",
            path.display()
        );
    }
    Ok(())
}

fn is_foreign(path: &Path, work: &WorkDir, stage: &str) -> Result<bool> {
    let Some(found) = disk::if_present(disk::stamp(path)).reading(path)? else { return Ok(false) };
    let Some(manifest) = Manifest::load(work, stage)? else {
        // A stage that was begun has passed this check, and may have put its file in place.
        return Ok(!disk::exists(&work.stage(stage))?);
    };
    let mut written = manifest.outputs.iter().flat_map(|output| &output.files);
    Ok(!written.any(|files| files.stamps.values().any(|stamp| *stamp == found)))
}
