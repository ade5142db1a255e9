//! `[params]`, `--set`, and `${name}` in a stage's values.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::{MOST_FAULTS, Source};
use crate::error::{Result, error, suggest};
use crate::formats::document::{DEEPEST_NESTING, Extent, Fault, MOST_IN_A_PLAN};

/// The most that references may add to a plan, so that a small one cannot swell without bound.
const MOST_EXPANDED_MIB: usize = 64;

/// A suggestion compares a name with those of the parameters, so only the first faults get one.
const MOST_SUGGESTIONS: usize = 100;
const MOST_COMPARED: usize = 200;

pub struct Params<'a> {
    values: Map<String, Value>,
    overridden: HashSet<String>,
    source: &'a Source,
    added_bytes: Cell<usize>,
    added_values: Cell<usize>,
    faults: Cell<usize>,
}

impl<'a> Params<'a> {
    pub fn new(mut values: Map<String, Value>, source: &'a Source) -> Result<Self> {
        let mut overridden = HashSet::new();
        for setting in &source.settings {
            let refuse = |cause: String| error!(Plan, "--set {setting}: {cause}");
            let (key, text) =
                setting.split_once('=').ok_or_else(|| refuse("expected KEY=VALUE".to_owned()))?;
            let unknown = || {
                refuse(format!(
                    "the plan has no parameter `{key}`; {}",
                    suggest(key, values.keys())
                ))
            };
            let value = parse_like(values.get(key).ok_or_else(unknown)?, text)
                .map_err(|kind| refuse(format!("`{key}` must be {kind}")))?;
            values.insert(key.to_owned(), value);
            overridden.insert(key.to_owned());
        }
        Ok(Self {
            values,
            overridden,
            source,
            added_bytes: Cell::new(0),
            added_values: Cell::new(0),
            faults: Cell::new(0),
        })
    }

    /// Lets each default build on the parameters above it. A path that starts with one that was set
    /// counts as set too.
    pub fn expand_defaults(&mut self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (name, spelling) in std::mem::take(&mut self.values) {
            let mut found = Vec::new();
            let value = if self.overridden.contains(&name) {
                spelling.clone()
            } else {
                self.expand(&spelling, &mut found)
            };
            faults.extend(found.into_iter().map(|fault| fault.under(&["params", &name])));
            if self.starts_with_setting(&spelling) {
                self.overridden.insert(name.clone());
            }
            self.values.insert(name, value);
        }
        faults
    }

    fn starts_with_setting(&self, spelling: &Value) -> bool {
        let leading = spelling.as_str().and_then(|text| text.strip_prefix("${")?.split_once('}'));
        leading.is_some_and(|(name, _)| self.overridden.contains(name))
    }

    /// The folder from which a path starts that the plan spells like this.
    pub fn base_of(&self, spelling: &Value) -> &Path {
        if self.starts_with_setting(spelling) {
            &self.source.working_folder
        } else {
            crate::disk::parent(&self.source.path)
        }
    }

    /// Replaces every reference, and adds each broken one to `faults`.
    pub fn expand(&self, value: &Value, faults: &mut Vec<Fault>) -> Value {
        let mut below = |key: &str, item: &Value| {
            let mut found = Vec::new();
            let expanded = self.expand(item, &mut found);
            faults.extend(found.into_iter().map(|fault| fault.under(&[key])));
            expanded
        };
        match value {
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, item)| below(&at.to_string(), item)).collect()
            }
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| (key.clone(), below(key, item))).collect()
            }
            Value::String(text) => self.expand_text(text).unwrap_or_else(|cause| {
                if self.faults.replace(self.faults.get() + 1) < MOST_FAULTS {
                    faults.push(Fault::new(&[], cause));
                }
                Value::Null
            }),
            other => other.clone(),
        }
    }

    /// Counts what is about to be added to the plan, and refuses it if that is too much.
    fn add(&self, values: usize, bytes: usize) -> Result<(), String> {
        self.added_values.set(self.added_values.get() + values);
        self.added_bytes.set(self.added_bytes.get() + bytes);
        if self.added_bytes.get() > MOST_EXPANDED_MIB << 20 {
            Err(format!("references expand to more than the limit of {MOST_EXPANDED_MIB} MiB"))
        } else if self.added_values.get() > MOST_IN_A_PLAN {
            Err(format!(
                "references and lists of names expand to more than the limit of {MOST_IN_A_PLAN} values"
            ))
        } else {
            Ok(())
        }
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

    fn get(&self, name: &str) -> Result<&Value, String> {
        let value = self.values.get(name).ok_or_else(|| {
            if self.faults.get() >= MOST_SUGGESTIONS {
                return format!("unknown parameter `{name}`");
            }
            let known = self.values.keys().take(MOST_COMPARED);
            format!("unknown parameter `{name}`; {}", suggest(name, known))
        })?;
        // Past a limit, not even measuring may take time.
        self.add(0, 0)?;
        let extent = Extent::of(value);
        self.add(extent.values, extent.bytes)?;
        if extent.depth > DEEPEST_NESTING {
            return Err(format!(
                "parameter `{name}` is nested deeper than the limit of {DEEPEST_NESTING} levels"
            ));
        }
        Ok(value)
    }

    fn expand_text(&self, text: &str) -> Result<Value, String> {
        let expanded = self.replace_references(text)?;
        self.add_names(&expanded).map(|()| expanded)
    }

    fn replace_references(&self, text: &str) -> Result<Value, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, reference)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                (expanded, rest) = (expanded + before + "${", reference);
                continue;
            }
            let (name, after) = reference
                .split_once('}')
                .ok_or("`${` is not closed; write `$${` for the text itself")?;
            let value = self.get(name)?;
            if text.len() == name.len() + "${}".len() {
                return Ok(value.clone());
            }
            if value.is_array() || value.is_object() {
                return Err(format!(
                    "parameter `{name}` is a list or a table, so it must stand alone"
                ));
            }
            let spelt = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (expanded, rest) = (expanded + before + &spelt, after);
        }
        Ok((expanded + rest).into())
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
