//! From a TOML or JSON file to a checked DAG. Operators are known here only by their signatures.

mod dag;
mod expand;
mod loader;
mod outline;
mod params;
mod pasted;
mod paths;
pub mod reference;
mod revision;
mod scope;
pub mod shipped;
mod signature;
mod source;
mod stage;

use std::collections::BTreeSet;

use crate::error::{Result, bail, ensure, suggest};
use expand::Expansion;
pub use paths::absolute;
pub use revision::{Revision, reasons_against};
pub use signature::{
    Arity, Behaviour, Built, Feed, IfAbsent, Interface, Member, Pipeline, Port, Signature, Target,
};
pub use source::Source;

pub const VERSION: u64 = 1;
const MOST_STAGES: usize = 10_000;
/// Faults beyond these are not even listed.
const MOST_FAULTS: usize = 1000;

pub struct Plan<Op> {
    pub source: Source,
    /// In the one order in which every rank walks them.
    pub stages: Vec<Stage<Op>>,
    /// Each comes after the one that it is part of.
    pub groups: Vec<Group>,
    /// The inputs that a plan which includes this one must give.
    unbound: Vec<String>,
}

/// The stages that one stage in a file stands for: an included plan, or a pipeline.
pub struct Group {
    pub name: String,
    /// The plan, or the operator.
    pub origin: String,
    pub parent: Option<usize>,
    /// For a plan: the file and the line that include it.
    included_at: Option<String>,
}

pub struct Stage<Op> {
    pub name: String,
    /// Without the names of its groups. Keys hold this one.
    pub local_name: String,
    /// Its file and line.
    place: String,
    pub group: Option<usize>,
    pub role: Role,
    pub interface: &'static Interface,
    pub built: Built<Op>,
    /// By port, in the order of the interface.
    pub inputs: Vec<Vec<Link>>,
    pub after: Vec<usize>,
    pub keep: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// A step of a pipeline. Its checkpoints stay, so that a change costs only what depends on it.
    Member,
    /// The last step, which has the pipeline's name. Its outputs lie in the members' checkpoints.
    Front,
}

/// An output of a stage, by position.
#[derive(Clone, Copy, PartialEq)]
pub struct Link {
    pub stage: usize,
    pub output: usize,
}

impl<Op> Plan<Op> {
    /// Reports the first fault of every stage and all broken references, one a line.
    pub fn check(source: Source, operators: &[Signature<Op>]) -> Result<Self> {
        let Expansion { loader, scopes, drafts, groups, kept, unbound, mut faults, .. } =
            Expansion::of(source, operators)?;
        let stages = dag::arrange(&scopes, drafts, &kept, &mut faults);
        let Some(stages) = stages.filter(|_| faults.is_empty()) else {
            return Err(faults.into_error(&scopes));
        };
        let path = loader.source.path.display();
        ensure!(!stages.is_empty(), Plan, "{path}: every stage is skipped, or lacks an input");
        Ok(Self { source: loader.source, stages, groups, unbound })
    }

    pub fn check_runnable(&self) -> Result<()> {
        let Some(input) = self.unbound.first() else { return Ok(()) };
        bail!(
            Plan,
            "{} needs the input `{input}`, so it cannot run by itself; include it in a plan with \
             `plan` and `inputs`",
            self.source.path.display()
        )
    }

    /// The groups that a stage is part of, from the innermost.
    pub fn groups_of(&self, stage: &Stage<Op>) -> impl Iterator<Item = usize> {
        std::iter::successors(stage.group, |&group| self.groups[group].parent)
    }

    /// Where a stage of an included plan stands, and the inclusions that lead there; one a line.
    pub fn trail_to(&self, stage: &Stage<Op>) -> Vec<String> {
        let inclusion = |at: usize| {
            let Group { name, included_at, .. } = &self.groups[at];
            Some(format!("included by stage `{name}` at {}", included_at.as_ref()?))
        };
        let mut trail = Vec::from_iter(self.groups_of(stage).filter_map(inclusion));
        if !trail.is_empty() {
            trail.insert(0, format!("at {}", stage.place));
        }
        trail
    }

    /// The stages that a user means: one stage, or those of a group. A name that is unique may go
    /// without those of its groups.
    pub fn find(&self, name: &str) -> Result<BTreeSet<usize>> {
        let stages = self.stages.iter().map(|stage| &stage.name);
        let known = BTreeSet::from_iter(stages.chain(self.groups.iter().map(|group| &group.name)));
        let ending = format!(".{name}");
        let longer = Vec::from_iter(known.iter().filter(|known| known.ends_with(&ending)));
        let name = match longer[..] {
            _ if known.iter().any(|known| *known == name) => name,
            [only] => only,
            [] => bail!(Plan, "the plan has no stage `{name}`; {}", suggest(name, &known)),
            _ => bail!(Plan, "several stages are named `{name}`; {}", suggest("", longer)),
        };
        let stages = || self.stages.iter().enumerate();
        if let Some((at, _)) = stages().find(|(_, s)| s.name == name && s.role != Role::Front) {
            return Ok(BTreeSet::from([at]));
        }
        let is_in_it = |stage| self.groups_of(stage).any(|group| self.groups[group].name == name);
        Ok(stages().filter(|(_, stage)| is_in_it(stage)).map(|(at, _)| at).collect())
    }

    /// The same on two ranks if they would do the same.
    pub fn fingerprint(&self) -> u64 {
        let stages = self.stages.iter().map(|stage| {
            let links: Vec<Vec<_>> = stage
                .inputs
                .iter()
                .map(|links| links.iter().map(|l| (l.stage, l.output)).collect())
                .collect();
            (
                &stage.name,
                stage.interface.name,
                stage.interface.version(),
                &stage.built.params,
                links,
                &stage.after,
                stage.keep,
            )
        });
        let text = serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), stages.collect::<Vec<_>>()));
        xxhash_rust::xxh3::xxh3_64(&text.expect("parameters are JSON"))
    }
}

impl<Op> Stage<Op> {
    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.inputs.iter().flatten().copied()
    }

    /// Whether it makes files that a later command may read.
    pub fn writes_files(&self) -> bool {
        self.built.target.is_some() || self.interface.behaviour == Behaviour::Commands
    }

    /// The stages that must be done before this one.
    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        self.links().map(|link| link.stage).chain(self.after.iter().copied())
    }
}
