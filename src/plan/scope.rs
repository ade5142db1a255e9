//! What names mean in each file of a plan, and how faults there are told.

use std::ops::Range;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::draft::Reference;
use super::limits::MOST_FAULTS;
use super::outline::Input;
use super::signature::{Interface, Link};
use crate::error::{Error, Kind};
use crate::formats::document::{Document, Fault, Keys};

const MOST_FAULTS_SHOWN: usize = 100;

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

/// A macro that has been expanded.
#[derive(Clone)]
pub struct Expanded {
    pub name: String,
    pub interface: &'static Interface,
    /// Its stages among the drafts.
    pub members: Range<usize>,
    /// In the order of its interface.
    pub outputs: Vec<Link>,
}

/// What a name in a scope stands for.
pub enum Named {
    Stage(usize),
    Macro(Expanded),
    /// An included plan's scope.
    Plan(usize),
    Input(Vec<Reference>),
    /// An optional input that is not given, or a stage that is skipped.
    Absent,
    /// It has a fault of its own, or is an input of a plan that is checked by itself.
    Unknown,
}

impl Named {
    pub fn unbound(input: &Input) -> Self {
        if input.is_required() { Self::Unknown } else { Self::Absent }
    }
}

/// The faults found in a plan, each as its scope, its keys and its cause. A fault is listed once,
/// however many references lead to it.
#[derive(Default)]
pub struct Faults(IndexSet<(usize, Keys, String)>);

impl Faults {
    pub fn add(&mut self, scope: usize, fault: Fault) {
        if self.0.len() < MOST_FAULTS {
            self.0.insert((scope, fault.keys, fault.cause));
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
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
