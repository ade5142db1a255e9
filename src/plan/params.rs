//! `[params]`, `--set`, and `${name}` in a stage's values.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::Source;
use crate::error::{Result, error, suggest};
use crate::formats::document::Fault;

/// The most that references may add to a plan, so that a small one cannot swell without bound.
const MOST_EXPANDED_MIB: usize = 64;

pub struct Params<'a> {
    values: Map<String, Value>,
    overridden: HashSet<String>,
    source: &'a Source,
    expanded: Cell<usize>,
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
        Ok(Self { values, overridden, source, expanded: Cell::new(0) })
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
                faults.push(Fault::new(&[], cause));
                Value::Null
            }),
            other => other.clone(),
        }
    }

    fn expand_text(&self, text: &str) -> Result<Value, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, reference)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                (expanded, rest) = (expanded + before + "${", reference);
                continue;
            }
            let (name, after) = reference
                .split_once('}')
                .ok_or("`${` is not closed; write `$${` for the text itself")?;
            let value = self.values.get(name).ok_or_else(|| {
                format!("unknown parameter `{name}`; {}", suggest(name, self.values.keys()))
            })?;
            if self.expanded.get() > MOST_EXPANDED_MIB << 20 {
                return Err(format!(
                    "references expand to more than the limit of {MOST_EXPANDED_MIB} MiB"
                ));
            }
            let spelt = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            self.expanded.set(self.expanded.get() + spelt.len());
            if text.len() == name.len() + "${}".len() {
                return Ok(value.clone());
            }
            if value.is_array() || value.is_object() {
                return Err(format!(
                    "parameter `{name}` is a list or a table, so it must stand alone"
                ));
            }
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
