//! What the pending stages will need, worked out from headers before any data moves.

use std::collections::{BTreeMap, HashSet};

use super::conflicts::Searches;
use super::memory;
use super::needs::Needs;
use super::options::Plan;
use super::schedule::Schedule;
use super::step::State;
use super::summary::{Forecast, Summary};
use super::wiring::touched_by;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::plan::{Link, Target};

/// Fills in the summary's estimates, and refuses whatever headers show to be wrong. Returns, by
/// stage, the needs of those without inputs, which will be no different when they run.
pub fn make(
    plan: &Plan,
    schedule: &Schedule,
    searches: &mut Searches,
    ranks: usize,
    summary: &mut Summary,
) -> Result<BTreeMap<usize, Needs>> {
    let mut settled = BTreeMap::new();
    let mut planned: Vec<Option<Vec<Dataset>>> = Vec::new();
    let mut total = Forecast::default();
    let mut live = 0u64;
    let mut views = HashSet::new();
    let mut freed = HashSet::new();
    let mut catalogue = schedule.catalogue_bytes();
    let mut open_ended = vec![false; plan.stages.len()];
    for (at, stage) in plan.stages.iter().enumerate() {
        planned.push(None);
        // A stage that only rebuilds what was lost will make just what its manifest says.
        let output = |link: Link| {
            schedule.output(link).or_else(|| Some(&planned[link.stage].as_ref()?[link.output]))
        };
        let inputs =
            schedule.inputs(plan, at, ranks, output).filter(|_| schedule.is_foreseeable(plan, at));
        total.unknown |= inputs.is_none() && schedule.steps[at].state == State::Pending;
        let Some(mut inputs) = inputs else { continue };
        // What one input is known to have cannot be held against a guess about another.
        let estimated = inputs.estimated();
        let as_guess = |dataset: &&Dataset| Dataset { estimated: true, ..(*dataset).clone() };
        let exact = inputs.ports.iter().flat_map(|(_, datasets)| datasets);
        let guesses = Vec::from_iter(exact.filter(|of| estimated && !of.estimated).map(as_guess));
        let exact = inputs.ports.iter_mut().flat_map(|(_, datasets)| datasets);
        for (dataset, guess) in exact.filter(|of| !of.estimated).zip(&guesses) {
            *dataset = guess;
        }
        let described = schedule.headers(at).and_then(|headers| {
            inputs.headers = headers;
            stage.built.op.describe(&inputs)
        });
        // A guess may disagree with a finished input. The stage is checked again before it runs.
        let has_finished_input = stage.links().any(|link| schedule.output(link).is_some());
        let is_open = |link: Link| open_ended[link.stage] && schedule.output(link).is_none();
        // A graph whose relations a column names has edge types that no header tells.
        let has_unknown_types = stage.links().any(is_open)
            && stage.links().filter_map(output).any(|dataset| dataset.graph.is_some());
        if described.is_err() && estimated && (has_finished_input || has_unknown_types) {
            total.unknown = true;
            continue;
        }
        let mut estimate = described.map_err(|error| summary.blame(plan, at, error))?;
        searches.check_files(at, &estimate.outputs)?;
        let needs = Needs::of(&estimate, ranks);
        if stage.links().next().is_none() {
            settled.insert(at, needs);
        }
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
        let checkpoints = if estimate.is_view { 0 } else { sum(&Dataset::checkpoint_bytes) };
        let files = sum(&Dataset::file_bytes);
        open_ended[at] = estimate.is_open_ended || stage.links().any(is_open);
        total.unknown |= open_ended[at];
        catalogue += sum(&|output| output.catalogue_bytes(ranks));
        let forecast = Forecast {
            memory: estimate.memory.saturating_add(memory::overhead(catalogue) + needs.large_parts),
            scratch_bytes: checkpoints.saturating_add(estimate.spill),
            output_bytes: if writes { files } else { 0 },
            unknown: open_ended[at],
        };
        total.memory = total.memory.max(forecast.memory);
        total.scratch_bytes = total.scratch_bytes.max(live.saturating_add(forecast.scratch_bytes));
        total.output_bytes = total.output_bytes.saturating_add(forecast.output_bytes);
        summary.stages[at].estimate = Some(forecast);
        if estimate.is_view {
            // Its outputs keep the packs of its inputs, which then count to the end.
            views.insert(at);
        }
        planned[at] = Some(estimate.outputs).filter(|outputs| !outputs.is_empty());

        live = live.saturating_add(checkpoints);
        for link in touched_by(plan, at) {
            let is_handed_on = views.contains(&at) || views.contains(&link.stage);
            if !freed.contains(&link)
                && !is_handed_on
                && schedule.wiring.is_spent(link, |reader| {
                    reader <= at || schedule.steps[reader].state == State::Done
                })
            {
                live = live.saturating_sub(
                    planned[link.stage]
                        .as_ref()
                        .map_or(0, |outputs| outputs[link.output].checkpoint_bytes()),
                );
                freed.insert(link);
            }
        }
    }
    summary.estimate = Some(total);
    Ok(settled)
}
