//! From files that include files to one flat list of stages.

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use indexmap::IndexMap;
use serde_json::Value;

use super::condition;
use super::draft::{Draft, Reference, Wire, check_name};
use super::inclusion::Inclusion;
use super::limits::MOST_STAGES;
use super::loader::Loader;
use super::outline::Outline;
use super::params::Params;
use super::pasted::Pasted;
use super::scope::{Expanded, Faults, Named, Scope};
use super::signature::{Feed, Link, Signature, Subplan};
use super::source::Source;
use super::stage::{Group, GroupKind};
use crate::error::Result;
use crate::formats::document::{Document, Fault, typed};

const DEEPEST_INCLUSION: usize = 16;
/// With its key it must fit a file's name.
const LONGEST_FULL_NAME: usize = 200;

/// The state of reading a plan, and then all that it has come to.
pub struct Expansion<'a, Op> {
    operators: &'a [Signature<Op>],
    pub loader: Loader,
    pub scopes: Vec<Scope>,
    pub drafts: Vec<Draft<Op>>,
    pub groups: Vec<Group>,
    /// Outputs whose stages are kept.
    pub kept: Vec<Reference>,
    pub macros: Vec<Expanded>,
    /// The required inputs of the plan's own file.
    pub unbound: Vec<String>,
    pub faults: Faults,
    /// The files that are being expanded, from the outermost.
    chain: Vec<PathBuf>,
    full_names: HashSet<String>,
}

/// What the stages of one file inherit.
#[derive(Default)]
struct Frame {
    scope: usize,
    prefix: String,
    group: Option<usize>,
    after: Vec<Rc<[Reference]>>,
}

impl<'a, Op> Expansion<'a, Op> {
    pub fn of(source: Source, operators: &'a [Signature<Op>]) -> Result<Self> {
        let document = Rc::new(source.parse(&source.path, &source.text)?);
        let mut expansion = Self {
            operators,
            chain: vec![source.path.clone()],
            loader: Loader::new(source),
            scopes: Vec::new(),
            drafts: Vec::new(),
            groups: Vec::new(),
            kept: Vec::new(),
            macros: Vec::new(),
            unbound: Vec::new(),
            faults: Faults::default(),
            full_names: HashSet::new(),
        };
        if let Some(mut outline) = expansion.open_scope(document, None) {
            let params =
                Params::new(std::mem::take(&mut outline.params), &expansion.loader.source)?;
            let required = outline.inputs.iter().filter(|(_, input)| input.is_required());
            expansion.unbound = required.map(|(name, _)| name.clone()).collect();
            expansion.add_stages(outline, params, &Frame::default());
        }
        Ok(expansion)
    }

    fn open_scope(
        &mut self,
        document: Rc<Document>,
        parent: Option<(usize, String)>,
    ) -> Option<Outline> {
        let scope = self.scopes.len();
        let outline = Outline::read(&document.value).map_err(|fault| self.faults.add(scope, fault));
        let outputs = outline.iter().flat_map(|outline| &outline.outputs);
        let output = |(name, text): (&String, &String)| {
            (name.clone(), Reference::new(scope, &["outputs", name], text))
        };
        self.scopes.push(Scope {
            document,
            parent,
            names: IndexMap::new(),
            outputs: outputs.map(output).collect(),
            drafts: self.drafts.len()..self.drafts.len(),
        });
        outline.ok()
    }

    /// Stages whose names the scope has already are given as inputs, or skipped.
    fn add_stages(&mut self, outline: Outline, mut params: Params, frame: &Frame) {
        let scope = frame.scope;
        params.expand_defaults().into_iter().for_each(|fault| self.faults.add(scope, fault));
        for (name, spelling) in &outline.stages {
            if self.scopes[scope].names.contains_key(name) {
                continue;
            }
            if self.drafts.len() + self.scopes.len() > MOST_STAGES + 1 {
                let cause =
                    format!("the plan expands to more than the limit of {MOST_STAGES} stages");
                self.faults.add(0, Fault::new(&["stages"], cause));
                self.scopes[scope].names.insert(name.clone(), Named::Unknown);
                continue;
            }
            let named_otherwise = match condition::holds(spelling, &params) {
                Ok(true) => None,
                Ok(false) => Some(Named::Absent),
                Err(fault) => {
                    self.faults.add(scope, fault.under(&["stages", name]));
                    Some(Named::Unknown)
                }
            };
            if let Some(named) = named_otherwise {
                self.scopes[scope].names.insert(name.clone(), named);
                continue;
            }
            let mut faults = Vec::new();
            let (mut value, pasted) = params.expand(spelling, &mut faults);
            if let Value::Object(entries) = &mut value {
                entries.retain(|key, _| !condition::KEYS.contains(&key.as_str()));
            }
            let mut named = Named::Unknown;
            let outcome = if spelling.get("plan").is_none() || spelling.get("op").is_some() {
                let mut draft = Draft::new(scope, name, &frame.prefix, frame.group);
                let bases = params.bases(spelling);
                let outcome = draft.fill(value, &bases, &pasted, &params, self.operators);
                draft.after.extend(frame.after.iter().cloned());
                let first = self.drafts.len();
                let outcome = match outcome {
                    Ok(Some(subplan)) => {
                        named = Named::Macro(self.add_macro(draft, subplan));
                        Ok(())
                    }
                    outcome => {
                        named = Named::Stage(first);
                        self.drafts.push(draft);
                        outcome.map(drop)
                    }
                };
                outcome.and(self.take_names(format!("{}{name}", frame.prefix), first))
            } else if faults.is_empty() {
                self.include(name, &value, &pasted, spelling, &params, frame)
                    .map(|found| named = found)
            } else {
                Ok(())
            };
            // A broken reference to a parameter leaves a null, which would be a fault again.
            faults.extend(outcome.err().filter(|_| faults.is_empty()));
            for fault in faults {
                self.faults.add(scope, fault.under(&["stages", name]));
            }
            self.scopes[scope].names.insert(name.clone(), named);
        }
        for (name, input) in outline.inputs {
            self.scopes[scope].names.entry(name).or_insert(Named::unbound(&input));
        }
        self.scopes[scope].drafts.end = self.drafts.len();
        // The stages of a plan that is included without a prefix are known here by their names too.
        let own = self.scopes[scope].drafts.clone();
        let stages = own.clone().map(|at| (&self.drafts[at].name, Named::Stage(at)));
        let macros = self.macros.iter().filter(|found| own.contains(&found.members.start));
        for (name, named) in stages.chain(macros.map(|m| (&m.name, Named::Macro(m.clone())))) {
            if let Some(name) = name.strip_prefix(&frame.prefix).filter(|name| !name.contains('.'))
            {
                self.scopes[scope].names.entry(name.to_owned()).or_insert(named);
            }
        }
    }

    /// Claims a stage's name, and those of its members from the draft `first` on.
    fn take_names(&mut self, own: String, first: usize) -> Result<(), Fault> {
        let members = self.drafts[first..].iter().map(|draft| &draft.name);
        for name in [&own].into_iter().chain(members.filter(|name| **name != own)) {
            if name.len() > LONGEST_FULL_NAME {
                let cause =
                    format!("the name `{name}` is above the limit of {LONGEST_FULL_NAME} bytes");
                return Err(Fault::new(&[], cause));
            } else if !self.full_names.insert(name.clone()) {
                let cause = format!("two stages would be named `{name}`; remove `prefix = false`");
                return Err(Fault::new(&[], cause));
            }
        }
        Ok(())
    }

    /// Adds the members of the macro that `draft` calls, in place of it.
    fn add_macro(&mut self, draft: Draft<Op>, subplan: Subplan<Op>) -> Expanded {
        let first = self.drafts.len();
        let Draft { scope, spelt_name, .. } = &draft;
        let interface = draft.interface.expect("a macro has an interface");
        let among_drafts = |link: Link| Link { stage: first + link.stage, ..link };
        let wire = |(port, feed): (&str, Feed)| {
            let wire = match feed {
                Feed::Member(link) => Wire::Direct(among_drafts(link)),
                Feed::Outside { keys, reference } => {
                    let keys = [vec!["stages".to_owned(), spelt_name.clone()], keys].concat();
                    Wire::Named(Reference { scope: *scope, keys, text: reference })
                }
            };
            (port.to_owned(), wire)
        };
        self.groups.push(Group {
            name: draft.name.clone(),
            origin: interface.name.to_owned(),
            parent: draft.group,
            kind: GroupKind::Macro,
        });
        for member in subplan.members {
            self.drafts.push(Draft {
                name: format!("{}.{}", draft.name, member.name),
                local_name: member.name,
                interface: Some(member.interface),
                built: Some(member.built),
                inputs: member.inputs.into_iter().map(wire).collect(),
                after: draft.after.clone(),
                wants: draft.wants.clone(),
                keep: draft.keep,
                ..Draft::new(*scope, spelt_name, "", Some(self.groups.len() - 1))
            });
        }
        let outputs = subplan.outputs.into_iter().map(among_drafts).collect();
        let members = first..self.drafts.len();
        let expanded = Expanded { name: draft.name, interface, members, outputs };
        self.macros.push(expanded.clone());
        expanded
    }

    fn include(
        &mut self,
        name: &str,
        value: &Value,
        pasted: &Pasted,
        spelling: &Value,
        params: &Params,
        frame: &Frame,
    ) -> Result<Named, Fault> {
        let inclusion: Inclusion = typed(value)?;
        check_name(name)?;
        let bases = params.bases(spelling);
        let refuse = |cause: String| Fault::new(&["plan"], cause);
        let found = (self.loader)
            .open(&inclusion.plan, params.folder(&bases["plan"]), params.own_folder())
            .map_err(|error| refuse(error.to_string()))?;
        if let Some(start) = self.chain.iter().position(|open| *open == found.identity) {
            let files = self.chain[start..].iter().chain([&found.identity]);
            let files = Vec::from_iter(
                files.map(|at| at.file_name().unwrap_or_default().to_string_lossy()),
            );
            let cycle = files.join(" -> ");
            return Err(refuse(format!("a cycle, in which each plan includes the next: {cycle}")));
        }
        if self.chain.len() > DEEPEST_INCLUSION {
            let cause =
                format!("plans are included deeper than the limit of {DEEPEST_INCLUSION} levels");
            return Err(refuse(cause));
        }
        params.count(&found.document.value).map_err(refuse)?;

        let scope = self.scopes.len();
        let parent = Some((frame.scope, name.to_owned()));
        let Some(mut outline) = self.open_scope(found.document, parent) else {
            return Ok(Named::Unknown);
        };
        let defaults = std::mem::take(&mut outline.params);
        let pasted =
            pasted.below.get("params").map(|given| given.below.clone()).unwrap_or_default();
        let inner_params = params
            .pass_on(defaults, &inclusion.params, &bases["params"], pasted, found.folder)
            .map_err(|fault| fault.under(&["params"]))?;
        self.scopes[scope].names = inclusion.bind(&outline, [frame.scope, scope], name)?;
        if inclusion.keep {
            self.kept.extend(self.scopes[scope].outputs.values().cloned());
        }
        let full_name = format!("{}{name}", frame.prefix);
        let after = inclusion.after.at(frame.scope, &["stages", name, "after"]);
        let inner = Frame {
            scope,
            prefix: match inclusion.prefix {
                Some(false) => frame.prefix.clone(),
                _ => format!("{full_name}."),
            },
            group: Some(self.groups.len()),
            after: frame.after.iter().cloned().chain([after.collect()]).collect(),
        };
        self.groups.push(Group {
            name: full_name,
            origin: inclusion.plan,
            parent: frame.group,
            kind: GroupKind::Included(self.scopes[frame.scope].place_of(name)),
        });
        self.chain.push(found.identity);
        self.add_stages(outline, inner_params, &inner);
        self.chain.pop();
        Ok(Named::Plan(scope))
    }
}
