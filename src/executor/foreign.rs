//! Refuses to replace a user's file that only a shipped plan's default has named.

use super::lookup::Lookup;
use super::options::Plan;
use super::step::{State, Step};
use crate::disk;
use crate::error::{InFile, Result, bail};
use crate::operator::Op;
use crate::plan::{Stage, Target};

/// Whether a stage would replace such a file, which no stage has written as it is.
pub fn has_foreign_file(plan: &Plan, stage: &Stage<Op>, lookup: &Lookup) -> Result<bool> {
    let Some(Target::File(path)) = &stage.built.target else { return Ok(false) };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !plan.source.has_only_as_shipped_default(&name) {
        return Ok(false);
    }
    let Some(found) = disk::if_present(disk::stamp(path)).reading(path)? else { return Ok(false) };
    // A stage that was begun has passed this check, and may have put its file in place.
    if lookup.of_stage(&stage.name).any(|(_, result)| result.manifest().is_none()) {
        return Ok(false);
    }
    let manifests = lookup.all().filter_map(|(_, result, _)| result.manifest());
    let mut written = manifests.flat_map(|manifest| &manifest.outputs).flat_map(|o| &o.files);
    Ok(!written.any(|files| files.stamps.values().any(|stamp| *stamp == found)))
}

/// Fails if a stage that must run has a foreign file.
pub fn check(plan: &Plan, steps: &[Step]) -> Result<()> {
    for (stage, step) in plan.stages.iter().zip(steps) {
        if let Some(target) = &stage.built.target
            && step.state == State::Pending
            && step.has_foreign_file
        {
            bail!(
                Plan,
                "{} is there already, and this plan did not write it as it is; name another file \
                 with `out`, or name this one to replace it",
                target.path().display()
            );
        }
    }
    Ok(())
}
