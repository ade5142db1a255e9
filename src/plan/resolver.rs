//! From the names in a plan to the outputs that they mean.

use std::cell::Cell;
use std::ops::Range;

use super::draft::{Draft, Reference};
use super::scope::{Faults, Named, Scope};
use super::signature::{Holds, Link, Port};
use crate::error::suggest;
use crate::formats::document::MOST_IN_A_PLAN;

/// A suggestion compares a name with every stage's, so only the first faults get one.
const MOST_SUGGESTIONS: usize = 100;
/// A reference that is handed on this often runs in a circle.
const MOST_HANDINGS: usize = 200;

/// Which output a reference means where it names a stage that has several.
#[derive(Clone, Copy)]
pub enum Wanted<'w> {
    /// The only one of this kind. Tables must be named.
    Holding(Holds),
    /// All of them.
    Whole,
    /// The one with this name. A `?` after the name says that it may be lacking.
    Part(&'w str),
}

/// Follows references through inputs and outputs to the stages that they mean.
pub struct Resolver<'a, Op> {
    scopes: &'a [Scope],
    drafts: &'a [Draft<Op>],
    links: Cell<usize>,
}

impl<'a, Op> Resolver<'a, Op> {
    pub fn new(scopes: &'a [Scope], drafts: &'a [Draft<Op>]) -> Self {
        Self { scopes, drafts, links: Cell::new(0) }
    }

    /// The outputs that a reference means: none if they are absent. `None` if that is not known.
    /// Of several outputs it means the one that holds what is `wanted`.
    pub fn outputs(
        &self,
        reference: &Reference,
        wanted: Wanted,
        faults: &mut Faults,
    ) -> Option<Vec<Link>> {
        self.follow(reference, wanted, 0, faults)
    }

    /// The stages that a name in `after` or `wants` means.
    pub fn stages(&self, reference: &Reference, faults: &mut Faults) -> Vec<usize> {
        let stages = match self.scopes[reference.scope].names.get(&reference.text) {
            Some(Named::Stage(stage)) => *stage..stage + 1,
            Some(Named::Macro(expanded)) => expanded.members.clone(),
            Some(Named::Plan(scope)) => self.scopes[*scope].drafts.clone(),
            _ => {
                let links = self.outputs(reference, Wanted::Whole, faults).unwrap_or_default();
                return links.iter().map(|link| link.stage).collect();
            }
        };
        self.count(stages.len(), reference, faults).map_or(Vec::new(), |()| stages.collect())
    }

    fn count(&self, links: usize, reference: &Reference, faults: &mut Faults) -> Option<()> {
        let before = self.links.replace(self.links.get() + links);
        if before <= MOST_IN_A_PLAN && self.links.get() > MOST_IN_A_PLAN {
            let cause = format!("the stages have more than the limit of {MOST_IN_A_PLAN} links");
            faults.add(reference.scope, reference.fault(cause));
        }
        self.is_within_limit().then_some(())
    }

    pub fn is_within_limit(&self) -> bool {
        self.links.get() <= MOST_IN_A_PLAN
    }

    fn follow(
        &self,
        reference: &Reference,
        wanted: Wanted,
        handed: usize,
        faults: &mut Faults,
    ) -> Option<Vec<Link>> {
        self.count(1, reference, faults)?;
        let names = &self.scopes[reference.scope].names;
        let text = reference.text.as_str();
        let (name, choice) = match text.split_once('.') {
            Some((name, output)) => (name, Wanted::Part(output)),
            None => (text, wanted),
        };
        let cause = match (names.get(name), wanted) {
            _ if handed > MOST_HANDINGS => "a cycle: this output is handed on to itself".to_owned(),
            (Some(Named::Unknown), _) => return None,
            (Some(Named::Absent), _) => return Some(Vec::new()),
            (Some(_), Wanted::Part(part)) if name != text => {
                format!("`{text}` is one output, so it has no `{}`", part.trim_end_matches('?'))
            }
            (Some(Named::Input(given)), _) => {
                let mut links = Vec::new();
                for reference in given {
                    links.extend(self.follow(reference, choice, handed + 1, faults)?);
                }
                return Some(links);
            }
            (Some(&Named::Stage(stage)), _) => {
                match choose(name, of_ports(self.drafts[stage].interface?.outputs), choice) {
                    Ok(all) => return Some(all.map(|output| Link { stage, output }).collect()),
                    Err(cause) => cause,
                }
            }
            (Some(Named::Macro(expanded)), _) => {
                match choose(name, of_ports(expanded.interface.outputs), choice) {
                    Ok(all) => return Some(expanded.outputs[all].to_vec()),
                    Err(cause) => cause,
                }
            }
            (Some(Named::Plan(scope)), _) => {
                let outputs = &self.scopes[*scope].outputs;
                let holds = |reference| match choice {
                    Wanted::Holding(_) if outputs.len() > 1 => self.holds(reference, handed + 1),
                    _ => Holds::Tables,
                };
                let known =
                    outputs.iter().map(|(name, reference)| (name.as_str(), holds(reference)));
                match choose(name, known.collect(), choice) {
                    Ok(all) => {
                        let inner =
                            if let Wanted::Holding(_) = wanted { wanted } else { Wanted::Whole };
                        let mut links = Vec::new();
                        for at in all {
                            links.extend(self.follow(&outputs[at], inner, handed + 1, faults)?);
                        }
                        return Some(links);
                    }
                    Err(cause) => cause,
                }
            }
            (None, _) if faults.count() > MOST_SUGGESTIONS => format!("unknown stage `{name}`"),
            (None, _) => format!("unknown stage `{name}`; {}", suggest(name, names.keys())),
        };
        faults.add(reference.scope, reference.fault(cause));
        None
    }

    /// What an output of an included plan holds. Its faults are reported elsewhere.
    fn holds(&self, output: &Reference, handed: usize) -> Holds {
        let links = self.follow(output, Wanted::Whole, handed, &mut Faults::default());
        let Some(&[Link { stage, output }]) = links.as_deref() else { return Holds::Tables };
        self.drafts[stage].interface.map_or(Holds::Tables, |found| found.outputs[output].holds)
    }
}

fn of_ports(ports: &[Port]) -> Vec<(&str, Holds)> {
    ports.iter().filter(|port| !port.is_remembered).map(|port| (port.name, port.holds)).collect()
}

/// The positions of the outputs that are meant, among those of `stage`.
fn choose(
    stage: &str,
    outputs: Vec<(&str, Holds)>,
    wanted: Wanted,
) -> Result<Range<usize>, String> {
    let names = outputs.iter().map(|(name, _)| *name);
    match wanted {
        _ if outputs.is_empty() => Err(format!("`{stage}` has no output; name it in `after`")),
        Wanted::Whole => Ok(0..outputs.len()),
        Wanted::Holding(_) if outputs.len() == 1 => Ok(0..1),
        Wanted::Holding(kind) => {
            let fitting = Vec::from_iter((0..outputs.len()).filter(|&at| outputs[at].1 == kind));
            if let ([only], false) = (&fitting[..], kind == Holds::Tables) {
                return Ok(*only..only + 1);
            }
            let choices = suggest("", names.map(|name| format!("{stage}.{name}")));
            Err(format!("`{stage}` has several outputs; {choices}"))
        }
        Wanted::Part(spelt) => {
            let part = spelt.trim_end_matches('?');
            match names.clone().position(|name| name == part) {
                Some(at) => Ok(at..at + 1),
                None if part != spelt => Ok(0..0),
                None => Err(format!("`{stage}` has no output `{part}`; {}", suggest(part, names))),
            }
        }
    }
}
