//! A plan that has been expanded and checked.

use std::collections::BTreeSet;

use super::dag;
use super::expand::Expansion;
use super::signature::Signature;
use super::source::Source;
use super::stage::{Group, GroupKind, Stage};
use crate::error::{Result, bail, ensure, suggest};

/// A flat DAG of stages, with the files and the groups that they came from.
pub struct Plan<Op: 'static> {
    pub operators: &'static [Signature<Op>],
    pub source: Source,
    /// In the one order in which every rank walks them.
    pub stages: Vec<Stage<Op>>,
    /// Each comes after the one that it is part of.
    pub groups: Vec<Group>,
    /// The inputs that a plan which includes this one must give.
    unbound: Vec<String>,
}

impl<Op> Plan<Op> {
    /// Reports the first fault of every stage and all broken references, one a line.
    pub fn check(source: Source, operators: &'static [Signature<Op>]) -> Result<Self> {
        let Expansion { loader, scopes, drafts, groups, kept, macros, unbound, mut faults, .. } =
            Expansion::of(source, operators)?;
        let stages = dag::arrange(&scopes, drafts, &kept, &macros, &mut faults);
        let Some(stages) = stages.filter(|_| faults.is_empty()) else {
            return Err(faults.into_error(&scopes));
        };
        let path = loader.source.path.display();
        ensure!(!stages.is_empty(), Plan, "{path}: every stage is skipped, or lacks an input");
        Ok(Self { operators, source: loader.source, stages, groups, unbound })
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

    /// The macro that a stage is a member of.
    pub fn macro_of(&self, stage: &Stage<Op>) -> Option<usize> {
        stage.group.filter(|&group| matches!(self.groups[group].kind, GroupKind::Macro))
    }

    /// Whether a name is that of one of the plan's macros, or could be a member's.
    pub fn is_name_in_macro(&self, name: &str) -> bool {
        let outer = name.rsplit_once('.').map_or(name, |(outer, _)| outer);
        let mut macros = self.groups.iter().filter(|group| matches!(group.kind, GroupKind::Macro));
        macros.any(|group| group.name == name || group.name == outer)
    }

    /// The name by which `reader` knows the stage that one of its inputs comes from.
    pub fn name_of_input(&self, reader: &Stage<Op>, port: &str, at: usize) -> String {
        let from = &self.stages[reader.link_at(port, at).stage];
        match self.macro_of(from) {
            Some(group) if reader.group != Some(group) => {
                self.groups[group].name.rsplit('.').next().unwrap_or_default().to_owned()
            }
            _ => from.local_name.clone(),
        }
    }

    /// Where a stage of an included plan stands, and the inclusions that lead there; one a line.
    pub fn trail_to(&self, stage: &Stage<Op>) -> Vec<String> {
        let inclusion = |at: usize| {
            let Group { name, kind: GroupKind::Included(place), .. } = &self.groups[at] else {
                return None;
            };
            Some(format!("included by stage `{name}` at {place}"))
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
        if let Some((at, _)) = stages().find(|(_, s)| s.name == name) {
            return Ok(BTreeSet::from([at]));
        }
        let is_in_it = |stage| self.groups_of(stage).any(|group| self.groups[group].name == name);
        Ok(stages().filter(|(_, stage)| is_in_it(stage)).map(|(at, _)| at).collect())
    }

    /// The stages at which a run ends that goes until the named ones.
    pub fn ends_until(&self, name: &str) -> Result<BTreeSet<usize>> {
        let mut ends = self.find(name)?;
        ends.extend(Vec::from_iter(ends.iter().flat_map(|&at| &self.stages[at].wants)));
        Ok(ends)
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
                &stage.wants,
                stage.keep,
            )
        });
        let text = serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), stages.collect::<Vec<_>>()));
        xxhash_rust::xxh3::xxh3_64(&text.expect("parameters are JSON"))
    }
}
