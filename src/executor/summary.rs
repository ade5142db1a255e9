//! What a run did, or would do. This is the object that `--json` prints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::needs::check_memory;
use super::options::Plan;
use super::schedule::Schedule;
use super::step::State;
use crate::budget;
use crate::error::{Error, Result};
use crate::operator::Op;
use crate::plan::{Holds, Port, Stage};
use crate::store::{Manifest, Usage};

/// What a run did, stage by stage.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub stages: Vec<StageSummary>,
    pub ranks: usize,
    pub seconds: f64,
    /// By rank, of the whole run: the stages, and deciding which to run.
    #[serde(default)]
    pub busy_seconds: Vec<f64>,
    /// By rank, of the whole run too.
    #[serde(default)]
    pub bytes_read_by_rank: Vec<u64>,
    /// For all stages that were pending at the start.
    pub estimate: Option<Forecast>,
    pub exit_code: u8,
    pub error: Option<String>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

/// What one stage did in a run, or would do.
#[derive(Clone, Serialize, Deserialize)]
pub struct StageSummary {
    pub name: String,
    pub op: String,
    pub status: Status,
    pub reason: String,
    /// The sum over its tables, once that is known. A stage that writes a table, features or a whole
    /// graph has the rows that it was given.
    #[serde(default)]
    pub rows: Option<u64>,
    pub seconds: f64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// By rank: CPU time outside waiting.
    #[serde(default)]
    pub busy_seconds: Vec<f64>,
    #[serde(default)]
    pub bytes_written_by_rank: Vec<u64>,
    #[serde(default)]
    pub bytes_sent: u64,
    #[serde(default)]
    pub messages_sent: u64,
    #[serde(default)]
    pub files_created: u64,
    /// Of the process that needed the most.
    pub peak_memory: u64,
    pub estimate: Option<Forecast>,
    pub warnings: Vec<String>,
    pub facts: serde_json::Map<String, serde_json::Value>,
    /// Whether it lies beyond `--until`.
    #[serde(skip)]
    pub is_postponed: bool,
    /// By rank, what a stage that is reused cost when it ran.
    #[serde(skip)]
    pub usage: Vec<Usage>,
}

/// What became of a stage in a run.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ran,
    Reused,
    Pending,
    Failed,
}

/// What a stage, or a whole run, will need.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Forecast {
    /// The least `--memory`.
    pub memory: u64,
    /// In the work directory, at most.
    pub scratch_bytes: u64,
    pub output_bytes: u64,
    /// Whether some of what it covers cannot be known before the run. The figures are then the least.
    #[serde(default)]
    pub unknown: bool,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::Reused => "reused",
            Self::Pending => "pending",
            Self::Failed => "failed",
        }
    }
}

impl Summary {
    /// Before anything is known.
    pub fn blank(plan: &Plan, ranks: usize) -> Self {
        let stages =
            plan.stages.iter().map(|stage| StageSummary::blank(&stage.name, stage.interface.name));
        Self { stages: stages.collect(), ranks, ..Self::default() }
    }

    /// Of a run that had no plan to start.
    pub fn refused(error: &Error) -> Self {
        let mut summary = Self::default();
        summary.fail(error);
        summary
    }

    pub(super) fn new(plan: &Plan, schedule: &Schedule, ranks: usize) -> Self {
        let mut summary = Self::blank(plan, ranks);
        summary.update(schedule);
        summary.count_rows(plan, schedule);
        summary
    }

    /// Takes over the state of the stages that have not run in this run.
    pub(super) fn update(&mut self, schedule: &Schedule) {
        for (stage, step) in self.stages.iter_mut().zip(&schedule.steps) {
            if stage.status == Status::Ran {
                continue;
            }
            stage.status = if step.state == State::Done { Status::Reused } else { Status::Pending };
            stage.is_postponed = step.state == State::Postponed;
            stage.reason.clone_from(&step.reason);
            let manifest = step.manifest.as_ref().filter(|_| step.state == State::Done);
            let notes = manifest.map(|manifest| manifest.notes.clone()).unwrap_or_default();
            (stage.warnings, stage.facts) = (notes.warnings, notes.facts);
            stage.usage = manifest.map(|manifest| manifest.usage.clone()).unwrap_or_default();
        }
    }

    /// Fills in the rows of the stages that are done.
    pub(super) fn count_rows(&mut self, plan: &Plan, schedule: &Schedule) {
        for (at, (stage, step)) in plan.stages.iter().zip(&schedule.steps).enumerate() {
            let Some(manifest) = step.manifest.as_ref().filter(|_| step.state == State::Done)
            else {
                continue;
            };
            let ports = stage.interface.outputs;
            self.stages[at].rows = if ports.iter().any(|port| port.holds == Holds::Files) {
                let is_data = |port: &&Port| ["rows", "features", "graph"].contains(&port.name);
                let written =
                    stage.interface.inputs.first().filter(is_data).and(stage.links().next());
                written.and_then(|link| schedule.output(link)?.counted_rows())
            } else {
                let outputs =
                    ports.iter().zip(&manifest.outputs).filter(|(port, _)| !port.is_remembered);
                outputs.map(|(_, output)| output.counted_rows()).sum()
            };
        }
    }

    /// For each group that `group_of` gives: the position of its last stage, and one entry for all.
    fn by_group(
        &self,
        plan: &Plan,
        group_of: impl Fn(&Stage<Op>) -> Option<usize>,
    ) -> BTreeMap<usize, (usize, StageSummary)> {
        let mut groups = BTreeMap::new();
        for (at, (stage, member)) in plan.stages.iter().zip(&self.stages).enumerate() {
            let Some(group) = group_of(stage) else { continue };
            let (last, entry) = groups.entry(group).or_insert_with(|| {
                let blank =
                    StageSummary::blank(&plan.groups[group].name, &plan.groups[group].origin);
                (at, StageSummary { status: Status::Reused, reason: "up to date".into(), ..blank })
            });
            *last = at;
            entry.take_in(member);
        }
        groups
    }

    /// The stages as the plan's own file has them, with one entry for each macro or included plan.
    pub fn folded(&self, plan: &Plan) -> Vec<StageSummary> {
        let groups = self.by_group(plan, |stage| plan.groups_of(stage).last());
        let mut entries = BTreeMap::from_iter(groups.into_values());
        for (at, stage) in plan.stages.iter().enumerate() {
            if stage.group.is_none() {
                entries.insert(at, self.stages[at].clone());
            }
        }
        entries.into_values().collect()
    }

    /// The summary as `--json` prints it. After each macro's members comes an entry for the macro,
    /// with their warnings and the sums of their figures.
    pub fn with_macros(&self, plan: &Plan) -> Self {
        let macros = self.by_group(plan, |stage| plan.macro_of(stage));
        let mut entries = BTreeMap::from_iter(macros.into_values());
        let mut stages = Vec::new();
        for (at, stage) in self.stages.iter().enumerate() {
            stages.push(stage.clone());
            stages.extend(entries.remove(&at));
        }
        Self { stages, ..self.clone() }
    }

    /// Marks a stage as the one that failed, and puts its name before the error.
    pub(super) fn blame(&mut self, plan: &Plan, at: usize, mut error: Error) -> Error {
        self.stages[at].status = Status::Failed;
        if error.is_in_plan() {
            error = error.followed_by(plan.trail_to(&plan.stages[at]));
        }
        error.within(format_args!("stage `{}`", self.stages[at].name))
    }

    pub(super) fn fail(&mut self, error: &Error) {
        for stage in self.stages.iter_mut().filter(|stage| stage.status == Status::Failed) {
            let message = error.to_string();
            stage.reason = message
                .strip_prefix(&format!("stage `{}`: ", stage.name))
                .unwrap_or(&message)
                .to_owned();
            if error.is_interruption() {
                stage.status = Status::Pending;
            }
        }
        self.exit_code = error.exit_code();
        self.error = Some(error.to_string());
        self.failure = Some(error.clone());
    }

    pub(super) fn check_memory(&self, limit: u64) -> Result<()> {
        let needs =
            self.stages.iter().filter_map(|stage| Some((stage.estimate?.memory, &stage.name)));
        let (least, stage) = needs.max().unwrap_or((budget::LEAST, &self.stages[0].name));
        check_memory(limit, least, self.ranks)
            .map_err(|error| error.within(format_args!("stage `{stage}`")))
    }
}

impl StageSummary {
    fn blank(name: &str, op: &str) -> Self {
        Self {
            name: name.to_owned(),
            op: op.to_owned(),
            status: Status::Pending,
            reason: "the run did not start".to_owned(),
            rows: None,
            seconds: 0.0,
            bytes_read: 0,
            bytes_written: 0,
            busy_seconds: Vec::new(),
            bytes_written_by_rank: Vec::new(),
            bytes_sent: 0,
            messages_sent: 0,
            files_created: 0,
            peak_memory: 0,
            estimate: None,
            warnings: Vec::new(),
            facts: serde_json::Map::new(),
            is_postponed: false,
            usage: Vec::new(),
        }
    }

    /// Adds a member to a group's entry. The group is as far from done as any member, and has the
    /// rows of the graph's edges if it puts those together.
    fn take_in(&mut self, member: &Self) {
        let distance = |status| match status {
            Status::Reused => 0,
            Status::Ran => 1,
            Status::Pending | Status::Failed => 2,
        };
        if distance(member.status) > distance(self.status) {
            self.status = if member.status == Status::Ran { Status::Ran } else { Status::Pending };
            self.reason = format!("{}: {}", member.name, member.reason);
        }
        if member.name.strip_prefix(&self.name) == Some(".edges") {
            self.rows = member.rows;
        }
        self.seconds += member.seconds;
        self.bytes_read += member.bytes_read;
        self.bytes_written += member.bytes_written;
        self.peak_memory = self.peak_memory.max(member.peak_memory);
        self.warnings.extend(member.warnings.iter().cloned());
        for (name, count) in &member.facts {
            let counts = [self.facts.get(name), Some(count)].into_iter().flatten();
            let sum: u64 = counts.filter_map(serde_json::Value::as_u64).sum();
            self.facts.insert(name.clone(), sum.into());
        }
    }

    pub fn will_run(&self) -> bool {
        self.status == Status::Pending && !self.is_postponed
    }

    pub(super) fn ran(&mut self, manifest: &Manifest, seconds: f64) {
        self.status = Status::Ran;
        self.seconds = seconds;
        let by_rank = || manifest.usage.iter().map(|usage| usage.spent);
        self.busy_seconds = by_rank().map(|spent| spent.busy_seconds).collect();
        self.bytes_written_by_rank = by_rank().map(|spent| spent.bytes_written).collect();
        self.bytes_written = self.bytes_written_by_rank.iter().sum();
        self.bytes_read = by_rank().map(|spent| spent.bytes_read).sum();
        self.bytes_sent = by_rank().map(|spent| spent.bytes_sent).sum();
        self.messages_sent = by_rank().map(|spent| spent.messages_sent).sum();
        self.files_created = by_rank().map(|spent| spent.files_created).sum();
        self.peak_memory = manifest.usage.iter().map(|usage| usage.peak_memory).max().unwrap_or(0);
        self.warnings = manifest.notes.warnings.clone();
        self.facts = manifest.notes.facts.clone();
    }
}
