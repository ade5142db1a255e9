//! What the pending stages will need, worked out from headers before any data moves.

use super::agenda::{Agenda, State, inputs_of};
use super::overlap::Searches;
use super::summary::{Forecast, Summary};
use super::{Plan, memory};
use crate::error::Result;
use crate::plan::{Link, Target};
use crate::table::Dataset;

/// Fills in the summary's estimates, and refuses whatever headers show to be wrong.
pub fn make(
    plan: &Plan,
    agenda: &Agenda,
    searches: &mut Searches,
    ranks: usize,
    summary: &mut Summary,
) -> Result<()> {
    let is_pending = |at: usize| agenda.steps[at].state == State::Pending;
    let mut planned: Vec<Option<Vec<Dataset>>> = Vec::new();
    let (mut total, mut live, mut freed) = (Forecast::default(), 0u64, Vec::new());
    let mut catalogue = agenda.catalogue_bytes();
    for (at, (stage, step)) in plan.stages.iter().zip(&agenda.steps).enumerate() {
        planned.push(None);
        // A stage that only rebuilds what was lost will make just what its manifest says.
        let output = |link: Link| {
            agenda.output(link).or_else(|| Some(&planned[link.stage].as_ref()?[link.output]))
        };
        // The files of a stage that waits for another may not exist yet.
        let waits = stage.after.iter().any(|&before| is_pending(before))
            && step.recipe.as_ref().is_none_or(|r| !r.sources.is_empty());
        let Some(inputs) = inputs_of(stage, ranks, output).filter(|_| is_pending(at) && !waits)
        else {
            continue;
        };
        let described = step.problem.clone().map_or_else(|| stage.built.op.describe(&inputs), Err);
        // A guess may disagree with a finished input. The stage is checked again before it runs.
        let has_finished_input = stage.links().any(|link| agenda.output(link).is_some());
        if described.is_err() && inputs.estimated() && has_finished_input {
            continue;
        }
        let mut estimate = described.map_err(|error| summary.blame(at, error))?;
        searches.check_files(at, &estimate.outputs)?;
        let estimated = inputs.estimated();
        estimate.outputs.iter_mut().for_each(|output| output.estimated |= estimated);

        let sum = |bytes: &dyn Fn(&Dataset) -> u64| {
            estimate.outputs.iter().map(bytes).fold(0, u64::saturating_add)
        };
        let passes_files_on = inputs
            .ports
            .iter()
            .flat_map(|(_, datasets)| datasets)
            .any(|dataset| dataset.files.is_some());
        let writes =
            !(passes_files_on && matches!(stage.built.target, Some(Target::Published { .. })));
        let (checkpoints, files) = (sum(&Dataset::checkpoint_bytes), sum(&Dataset::file_bytes));
        catalogue += sum(&Dataset::catalogue_bytes);
        let forecast = Forecast {
            memory: estimate.memory.saturating_add(memory::overhead(catalogue)),
            scratch_bytes: checkpoints.saturating_add(estimate.spill),
            output_bytes: if writes { files } else { 0 },
        };
        total.memory = total.memory.max(forecast.memory);
        total.scratch_bytes = total.scratch_bytes.max(live.saturating_add(forecast.scratch_bytes));
        total.output_bytes = total.output_bytes.saturating_add(forecast.output_bytes);
        summary.stages[at].estimate = Some(forecast);
        planned[at] = Some(estimate.outputs);

        live = live.saturating_add(checkpoints);
        for link in Agenda::touched_by(plan, at) {
            if !freed.contains(&link)
                && agenda.is_spent(link, |reader| {
                    reader <= at || agenda.steps[reader].state == State::Done
                })
            {
                live = live.saturating_sub(
                    planned[link.stage]
                        .as_ref()
                        .map_or(0, |outputs| outputs[link.output].checkpoint_bytes()),
                );
                freed.push(link);
            }
        }
    }
    summary.estimate = Some(total);
    Ok(())
}
