//! What names mean in each file of a plan, and how faults there are told.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::outline::Need;
use super::stage::{Draft, Reference};
use super::{Link, MOST_FAULTS};
use crate::error::{Error, Kind, suggest};
use crate::formats::document::{Document, Fault, Keys, MOST_IN_A_PLAN};

const MOST_FAULTS_SHOWN: usize = 100;
/// A suggestion compares a name with every stage's, so only the first faults get one.
const MOST_SUGGESTIONS: usize = 100;
/// A reference that is handed on this often runs in a circle.
const MOST_HANDINGS: usize = 200;

/// One inclusion of one file. The plan's own file is the first.
pub struct Scope {
    pub document: Rc<Document>,
    /// The scope and the stage that include it.
    pub parent: Option<(usize, String)>,
    pub names: IndexMap<String, Named>,
    pub outputs: IndexMap<String, Reference>,
    /// Its stages among the drafts, those of the plans that it includes too.
    pub drafts: Range<usize>,
}

impl Scope {
    /// The file and the line of one of its stages.
    pub fn place_of(&self, stage: &str) -> String {
        let line = self.document.line(&["stages".to_owned(), stage.to_owned()]);
        format!("{}:{line}", self.document.path.display())
    }
}

pub enum Named {
    Stage(usize),
    /// An included plan's scope.
    Plan(usize),
    Input(Vec<Reference>),
    /// An optional input that is not given, or a stage that is skipped.
    Absent,
    /// It has a fault of its own, or is an input of a plan that is checked by itself.
    Unknown,
}

impl Named {
    pub fn unbound(need: Need) -> Self {
        if need == Need::Optional { Self::Absent } else { Self::Unknown }
    }
}

/// Each is the scope, the keys and the cause. Many references may lead to the same one.
#[derive(Default)]
pub struct Faults(IndexSet<(usize, Keys, String)>);

impl Faults {
    pub fn add(&mut self, scope: usize, fault: Fault) {
        if self.0.len() < MOST_FAULTS {
            self.0.insert((scope, fault.keys, fault.cause));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One a line, each with the inclusions that lead to it.
    pub fn into_error(mut self, scopes: &[Scope]) -> Error {
        self.0.sort_by_cached_key(|(scope, keys, _)| (*scope, scopes[*scope].document.line(keys)));
        let count = self.0.len();
        let describe = |(scope, keys, cause): (usize, Keys, String)| {
            let mut line = scopes[scope].document.describe(&Fault { keys, cause });
            let parent_of = |scope: usize| scopes[scope].parent.as_ref();
            for (outer, stage) in std::iter::successors(parent_of(scope), |(at, _)| parent_of(*at))
            {
                let place = scopes[*outer].place_of(stage);
                line += &format!("\n  included by stage `{stage}` at {place}");
            }
            line
        };
        let mut lines = Vec::from_iter(self.0.into_iter().take(MOST_FAULTS_SHOWN).map(describe));
        match count {
            ..=MOST_FAULTS_SHOWN => {}
            MOST_FAULTS.. => lines.push("and many more".to_owned()),
            _ => lines.push(format!("and {} more", count - MOST_FAULTS_SHOWN)),
        }
        Error::new(Kind::Plan, lines.join("\n"))
    }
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
    pub fn outputs(&self, reference: &Reference, faults: &mut Faults) -> Option<Vec<Link>> {
        self.follow(reference, 0, faults)
    }

    /// The stages that an `after` waits for.
    pub fn stages(&self, reference: &Reference, faults: &mut Faults) -> Vec<usize> {
        let stages = match self.scopes[reference.scope].names.get(&reference.text) {
            Some(Named::Stage(stage)) => *stage..stage + 1,
            Some(Named::Plan(scope)) => self.scopes[*scope].drafts.clone(),
            _ => {
                let links = self.outputs(reference, faults).unwrap_or_default();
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
        handed: usize,
        faults: &mut Faults,
    ) -> Option<Vec<Link>> {
        self.count(1, reference, faults)?;
        let names = &self.scopes[reference.scope].names;
        let text = reference.text.as_str();
        let (name, output) = text.split_once('.').map_or((text, None), |(n, o)| (n, Some(o)));
        let cause = match names.get(name) {
            _ if handed > MOST_HANDINGS => "a cycle: this output is handed on to itself".to_owned(),
            Some(Named::Unknown) => return None,
            Some(Named::Absent) => return Some(Vec::new()),
            Some(Named::Input(given)) if output.is_none() => {
                let mut links = Vec::new();
                for reference in given {
                    links.extend(self.follow(reference, handed + 1, faults)?);
                }
                return Some(links);
            }
            Some(Named::Input(_)) => format!("`{name}` is an input, so it has no outputs to name"),
            Some(&Named::Stage(stage)) => {
                let ports = self.drafts[stage].interface?.outputs.iter();
                match find_output(name, ports.map(|port| port.name), output) {
                    Ok(output) => return Some(vec![Link { stage, output }]),
                    Err(cause) => cause,
                }
            }
            Some(Named::Plan(scope)) => {
                let outputs = &self.scopes[*scope].outputs;
                match find_output(name, outputs.keys().map(String::as_str), output) {
                    Ok(at) => return self.follow(&outputs[at], handed + 1, faults),
                    Err(cause) => cause,
                }
            }
            None if faults.0.len() > MOST_SUGGESTIONS => format!("unknown stage `{name}`"),
            None => format!("unknown stage `{name}`; {}", suggest(name, names.keys())),
        };
        faults.add(reference.scope, reference.fault(cause));
        None
    }
}

fn find_output<'n>(
    stage: &str,
    names: impl ExactSizeIterator<Item = &'n str> + Clone,
    wanted: Option<&str>,
) -> Result<usize, String> {
    match wanted {
        _ if names.len() == 0 => Err(format!("`{stage}` has no output; name it in `after`")),
        None if names.len() == 1 => Ok(0),
        None => {
            let choices = suggest("", names.map(|name| format!("{stage}.{name}")));
            Err(format!("`{stage}` has several outputs; {choices}"))
        }
        Some(wanted) => names.clone().position(|name| name == wanted).ok_or_else(|| {
            format!("`{stage}` has no output `{wanted}`; {}", suggest(wanted, names))
        }),
    }
}
