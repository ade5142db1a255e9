//! `[params]`, `--set`, and `${name}` in a stage's values.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Map, Value};

use super::limits::MOST_FAULTS;
use super::pasted::{Pasted, Stretch};
use super::source::Source;
use crate::error::{Result, error, suggest};
use crate::formats::document::{DEEPEST_NESTING, Extent, Fault, MOST_IN_A_PLAN};

/// The most that references may add to a plan, so that a small one cannot swell without bound.
const MOST_EXPANDED_MIB: usize = 64;

/// A suggestion compares a name with those of the parameters, so only the first faults get one.
const MOST_SUGGESTIONS: usize = 100;
const MOST_COMPARED: usize = 200;

/// The values of a plan's parameters, and where each value came from.
pub struct Params {
    values: Map<String, Value>,
    /// Those whose values come from outside the file.
    given: HashSet<String>,
    /// Those that `--set` gave. An included plan has none.
    set: HashSet<String>,
    /// Where each one's paths start: see `bases`.
    bases: HashMap<String, Value>,
    /// What other parameters gave to each one's value.
    pasted: HashMap<String, Rc<Pasted>>,
    /// The working directory, then the folder of each file on the way to this one.
    folders: Vec<PathBuf>,
    spent: Rc<Spent>,
}

/// Over all the files of a plan.
#[derive(Default)]
struct Spent {
    bytes: Cell<usize>,
    values: Cell<usize>,
    faults: Cell<usize>,
}

fn no_such_parameter(name: &str, known: &Map<String, Value>) -> String {
    format!("the plan has no parameter `{name}`; {}", suggest(name, known.keys()))
}

impl Params {
    pub fn new(mut values: Map<String, Value>, source: &Source) -> Result<Self> {
        let mut given = HashSet::new();
        for setting in &source.settings {
            let refuse = |cause: String| error!(Plan, "--set {setting}: {cause}");
            let (key, text) =
                setting.split_once('=').ok_or_else(|| refuse("expected KEY=VALUE".to_owned()))?;
            let default = values.get(key).ok_or_else(|| refuse(no_such_parameter(key, &values)))?;
            let value = parse_like(default, text)
                .map_err(|kind| refuse(format!("`{key}` must be {kind}")))?;
            values.insert(key.to_owned(), value);
            given.insert(key.to_owned());
        }
        Ok(Self {
            values,
            bases: given.iter().map(|name| (name.clone(), 0.into())).collect(),
            set: given.clone(),
            given,
            pasted: HashMap::new(),
            folders: vec![source.working_folder.clone(), crate::disk::parent(&source.path).into()],
            spent: Rc::default(),
        })
    }

    /// The parameters of an included plan that lies in `folder`. `bases` and `pasted` are those of
    /// `given`.
    pub fn pass_on(
        &self,
        mut values: Map<String, Value>,
        given: &Map<String, Value>,
        bases: &Value,
        pasted: HashMap<String, Rc<Pasted>>,
        folder: PathBuf,
    ) -> Result<Self, Fault> {
        for (name, value) in given {
            if !values.contains_key(name) {
                return Err(Fault::new(&[name], no_such_parameter(name, &values)));
            }
            values.insert(name.clone(), value.clone());
        }
        let base = |name: &String| (name.clone(), bases.get(name).unwrap_or(bases).clone());
        Ok(Self {
            values,
            given: given.keys().cloned().collect(),
            set: HashSet::new(),
            bases: given.keys().map(base).collect(),
            pasted,
            folders: self.folders.iter().cloned().chain([folder]).collect(),
            spent: self.spent.clone(),
        })
    }

    /// Lets each default build on the parameters above it. A path that starts with one of them has
    /// its base.
    pub fn expand_defaults(&mut self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (name, mut value) in std::mem::take(&mut self.values) {
            if !self.given.contains(&name) {
                let mut found = Vec::new();
                let (expanded, pasted) = self.expand(&value, &mut found);
                self.pasted.insert(name.clone(), pasted);
                let bases = self.bases(&std::mem::replace(&mut value, expanded));
                self.bases.insert(name.clone(), bases);
                faults.extend(found.into_iter().map(|fault| fault.under(&["params", &name])));
            }
            self.values.insert(name, value);
        }
        faults
    }

    fn leading_base(&self, spelling: &Value) -> Option<&Value> {
        let (name, _) = spelling.as_str()?.strip_prefix("${")?.split_once('}')?;
        // Past a limit nothing is expanded, and so nothing may be copied.
        self.bases.get(name).filter(|_| self.add(0, 0).is_ok())
    }

    /// Where the paths in a value start, by how the plan spells it: a tree of the value's shape, or
    /// of its top, with the number of a folder at each leaf.
    pub fn bases(&self, spelling: &Value) -> Value {
        match spelling {
            Value::Array(items) => items.iter().map(|item| self.bases(item)).collect(),
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| (key.clone(), self.bases(item))).collect()
            }
            _ => self.leading_base(spelling).cloned().unwrap_or((self.folders.len() - 1).into()),
        }
    }

    pub fn folder(&self, base: &Value) -> &Path {
        base.as_u64().map_or(self.own_folder(), |at| &self.folders[at as usize])
    }

    pub fn own_folder(&self) -> &Path {
        &self.folders[self.folders.len() - 1]
    }

    /// Replaces every reference, and adds each broken one to `faults`.
    pub fn expand(&self, value: &Value, faults: &mut Vec<Fault>) -> (Value, Rc<Pasted>) {
        let mut pasted = Pasted::default();
        let mut below = |key: &str, item: &Value| {
            let mut found = Vec::new();
            let (expanded, within) = self.expand(item, &mut found);
            faults.extend(found.into_iter().map(|fault| fault.under(&[key])));
            if !within.is_empty() {
                pasted.below.insert(key.to_owned(), within);
            }
            expanded
        };
        let expanded = match value {
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, item)| below(&at.to_string(), item)).collect()
            }
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| (key.clone(), below(key, item))).collect()
            }
            Value::String(text) => match self.expand_text(text) {
                Ok(expanded) => return expanded,
                Err(cause) => {
                    if self.spent.faults.replace(self.spent.faults.get() + 1) < MOST_FAULTS {
                        faults.push(Fault::new(&[], cause));
                    }
                    Value::Null
                }
            },
            other => other.clone(),
        };
        (expanded, Rc::new(pasted))
    }

    /// Counts what is about to be added to the plan, and refuses it if that is too much.
    fn add(&self, values: usize, bytes: usize) -> Result<(), String> {
        self.spent.values.set(self.spent.values.get() + values);
        self.spent.bytes.set(self.spent.bytes.get() + bytes);
        if self.spent.bytes.get() > MOST_EXPANDED_MIB << 20 {
            Err(format!("references expand to more than the limit of {MOST_EXPANDED_MIB} MiB"))
        } else if self.spent.values.get() > MOST_IN_A_PLAN {
            Err(format!(
                "references and lists of names expand to more than the limit of {MOST_IN_A_PLAN} values"
            ))
        } else {
            Ok(())
        }
    }

    /// Counts a copy of a value.
    pub fn count(&self, value: &Value) -> Result<Extent, String> {
        // Past a limit, not even measuring may take time.
        self.add(0, 0)?;
        let extent = Extent::of(value);
        self.add(extent.values, extent.bytes).map(|()| extent)
    }

    /// Text with commas may become a list of names.
    fn add_names(&self, value: &Value) -> Result<(), String> {
        match value {
            Value::String(text) => match memchr::memchr_iter(b',', text.as_bytes()).count() {
                0 => Ok(()),
                commas => self.add(commas, 0),
            },
            Value::Array(items) => items.iter().try_for_each(|item| self.add_names(item)),
            Value::Object(entries) => entries.values().try_for_each(|item| self.add_names(item)),
            _ => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Result<&Value, String> {
        let value = self.values.get(name).ok_or_else(|| {
            if self.spent.faults.get() >= MOST_SUGGESTIONS {
                return format!("unknown parameter `{name}`");
            }
            let known = self.values.keys().take(MOST_COMPARED);
            format!("unknown parameter `{name}`; {}", suggest(name, known))
        })?;
        if self.count(value)?.depth > DEEPEST_NESTING {
            return Err(format!(
                "parameter `{name}` is nested deeper than the limit of {DEEPEST_NESTING} levels"
            ));
        }
        Ok(value)
    }

    fn expand_text(&self, text: &str) -> Result<(Value, Rc<Pasted>), String> {
        let (expanded, pasted) = self.replace_references(text)?;
        self.add_names(&expanded).map(|()| (expanded, pasted))
    }

    fn replace_references(&self, text: &str) -> Result<(Value, Rc<Pasted>), String> {
        let mut expanded = String::new();
        let mut pasted = Pasted::default();
        let mut rest = text;
        while let Some((before, reference)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded = expanded + before + "${";
                rest = reference;
                continue;
            }
            let (name, after) = reference
                .split_once('}')
                .ok_or("`${` is not closed; write `$${` for the text itself")?;
            let value = self.get(name)?;
            let inner = self.pasted.get(name).filter(|inner| !inner.is_empty());
            let reference_bytes = name.len() + "${}".len();
            if text.len() == reference_bytes && (inner.is_some() || !value.is_string()) {
                return Ok((value.clone(), inner.cloned().unwrap_or_default()));
            }
            if value.is_array() || value.is_object() {
                return Err(format!(
                    "parameter `{name}` is a list or a table, so it must stand alone"
                ));
            }
            let spelt = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let start = expanded.len() + before.len();
            expanded = expanded + before + &spelt;
            if self.set.contains(name) {
                let range = start..expanded.len();
                pasted.settings.push(Stretch { name: name.to_owned(), range, is_composed: false });
            } else if let Some(inner) = inner {
                self.add(inner.settings.len(), 0)?;
                pasted.settings.extend(inner.settings.iter().map(|one| one.moved_by(start)));
            }
            match inner {
                // Between blanks, a parameter is still the whole string, and its own stretches count.
                Some(inner) if text.trim().len() == reference_bytes => {
                    self.add(inner.stretches.len(), 0)?;
                    pasted.stretches.extend(inner.stretches.iter().map(|one| one.moved_by(start)));
                }
                _ => pasted.stretches.push(Stretch {
                    name: name.to_owned(),
                    range: start..expanded.len(),
                    // A parameter that only hands another on adds no text of its own.
                    is_composed: inner.is_some_and(|inner| match &inner.stretches[..] {
                        [only] => only.is_composed || only.range.len() < spelt.len(),
                        _ => true,
                    }),
                }),
            }
            rest = after;
        }
        Ok(((expanded + rest).into(), Rc::new(pasted)))
    }
}

/// A setting as a value of the default's type. The error says what that type is.
fn parse_like(default: &Value, text: &str) -> Result<Value, &'static str> {
    let json = || serde_json::from_str::<Value>(text).ok();
    let trimmed = text.trim();
    match default {
        Value::String(_) | Value::Null => Ok(text.into()),
        Value::Bool(_) => {
            trimmed.to_lowercase().parse::<bool>().map(Value::from).map_err(|_| "true or false")
        }
        Value::Number(number) if number.is_f64() => trimmed
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .map(Value::from)
            .ok_or("a number"),
        Value::Number(_) => {
            let unsigned = || trimmed.parse::<u64>().map(Value::from);
            trimmed
                .parse::<i64>()
                .map(Value::from)
                .or_else(|_| unsigned())
                .map_err(|_| "a whole number")
        }
        Value::Array(_) => {
            json().filter(Value::is_array).ok_or("a list in JSON, such as [1, 2] or [\"a\"]")
        }
        Value::Object(_) => json().filter(Value::is_object).ok_or("an object in JSON"),
    }
}
