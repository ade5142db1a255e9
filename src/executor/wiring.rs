//! Who reads each output of a plan, and what follows from that alone.

use std::collections::BTreeSet;

use super::options::Plan;
use crate::dataset::Access;
use crate::plan::{Behaviour, Link, Target};

/// The stages that read each output of a plan, and what follows for storing that output.
pub struct Wiring {
    /// For each output of each stage, the stages that read it.
    readers: Vec<Vec<Vec<usize>>>,
    /// By stage: whether its outputs are results in their own right, and never freed.
    pub kept: Vec<bool>,
    /// By stage: the output that stays for its next run, if one does.
    remembered: Vec<Option<usize>>,
    /// By stage: how its outputs will be read.
    pub access: Vec<Access>,
    /// By stage: whether it reads what users' commands have made, directly or not.
    pub follows_commands: Vec<bool>,
}

impl Wiring {
    /// `until` are the stages at which the run ends, if it is not the whole plan.
    pub fn of(plan: &Plan, until: Option<&BTreeSet<usize>>) -> Self {
        let mut readers = Vec::<Vec<Vec<usize>>>::new();
        let mut is_followed = vec![false; plan.stages.len()];
        let mut is_awaited = vec![false; plan.stages.len()];
        for (at, stage) in plan.stages.iter().enumerate() {
            readers.push(vec![Vec::new(); stage.interface.outputs.len()]);
            for link in stage.links() {
                readers[link.stage][link.output].push(at);
            }
            for &before in &stage.after {
                is_followed[before] = true;
            }
            for &before in &stage.awaits {
                is_awaited[before] = true;
            }
        }
        let mut kept = Vec::new();
        let mut access = Vec::new();
        for (at, stage) in plan.stages.iter().enumerate() {
            let own = Vec::from_iter(readers[at].iter().flatten().copied());
            let publishes =
                matches!(stage.built.target, Some(Target::File(_) | Target::Published { .. }));
            let ends_the_run = until
                .is_some_and(|last| last.contains(&at) && !own.iter().any(|r| last.contains(r)));
            let ends_the_plan = own.is_empty() && !is_awaited[at];
            kept.push(stage.keep || publishes || ends_the_run || ends_the_plan);
            let wanted = own.iter().map(|&reader| plan.stages[reader].built.op.access());
            let shared = wanted.reduce(Access::shared_with).unwrap_or(Access::Random);
            // A stage that comes `after` this one may change its files.
            let wants_checkpoint =
                (stage.keep || is_followed[at]) && plan.macro_of(stage).is_none();
            access.push(if wants_checkpoint || ends_the_run { Access::Random } else { shared });
        }
        let runs_commands = |at: usize| {
            matches!(
                plan.stages[at].interface.behaviour,
                Behaviour::Commands | Behaviour::Remembering
            )
        };
        let outputs = plan.stages.iter().map(|stage| stage.interface.outputs);
        let remembered =
            outputs.map(|ports| ports.iter().position(|port| port.is_remembered)).collect();
        Self { readers, kept, remembered, access, follows_commands: followers(plan, runs_commands) }
    }

    pub fn readers(&self, link: Link) -> &[usize] {
        &self.readers[link.stage][link.output]
    }

    /// Whether no stage will read an output again.
    pub fn is_spent(&self, link: Link, is_done: impl Fn(usize) -> bool) -> bool {
        let stays = self.kept[link.stage] || self.remembered[link.stage] == Some(link.output);
        // Readers finish in their order, so the last is the likeliest to be left.
        !stays && self.readers(link).iter().rev().all(|&reader| is_done(reader))
    }
}

/// The outputs that may be spent once a stage is done: those that it reads, and its own.
pub fn touched_by(plan: &Plan, at: usize) -> impl Iterator<Item = Link> {
    let stage = &plan.stages[at];
    let own = (0..stage.interface.outputs.len()).map(move |output| Link { stage: at, output });
    stage.links().chain(own)
}

/// By stage: whether it reads a `changed` one, directly or not. A command may read the files of
/// any stage before it.
pub fn followers(plan: &Plan, changed: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut follows: Vec<bool> = Vec::new();
    let mut is_after_rewrite: Vec<bool> = Vec::new();
    for stage in &plan.stages {
        let reruns = |at: usize| changed(at) || follows[at];
        let rewrites = |at: usize| plan.stages[at].writes_files() && reruns(at);
        let after_rewrite = stage.predecessors().any(|at| rewrites(at) || is_after_rewrite[at]);
        let runs_commands = stage.interface.behaviour == Behaviour::Commands;
        let reads_rerun = stage.links().any(|link| reruns(link.stage));
        follows.push(reads_rerun || runs_commands && after_rewrite);
        is_after_rewrite.push(after_rewrite);
    }
    follows
}
