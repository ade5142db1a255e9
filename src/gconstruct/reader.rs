//! Taking values out of a configuration, so that every complaint names its line.

use std::cell::RefCell;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::suggest;
use crate::formats::document::{Document, Fault, Keys, typed};

/// Where in one tree the values of another have come from.
#[derive(Default)]
pub struct Origins(Vec<(Keys, Keys)>);

impl Origins {
    pub fn note(&mut self, made: &[&str], from: &Keys) {
        self.0.push((made.iter().map(|key| (*key).to_owned()).collect(), from.clone()));
    }

    /// The same fault, at the place that its value has come from.
    pub fn trace(&self, fault: Fault) -> Fault {
        let above = self.0.iter().filter(|(made, _)| fault.keys.starts_with(made));
        match above.max_by_key(|(made, _)| made.len()) {
            Some((made, from)) => {
                Fault { keys: [from, &fault.keys[made.len()..]].concat(), ..fault }
            }
            None => fault,
        }
    }
}

/// To ignore one of these would give another graph, other features or another split.
const DECISIVE_KEYS: [&str; 10] = [
    "add_reverse_edges",
    "features",
    "transform",
    "transformation",
    "labels",
    "label_col",
    "split_pct",
    "split_rate",
    "custom_split_filenames",
    "mask_field_names",
];

/// Whether a key is a few typing errors from a name, or one of the two starts the other.
fn is_near(key: &str, name: &str) -> bool {
    let key = key.to_lowercase();
    let errors = if key.len() <= 5 { 1 } else { key.len().div_ceil(3) };
    let is_start = key.len() >= 4 && (key.starts_with(name) || name.starts_with(&key));
    is_start || key.len() <= 2 * name.len() && strsim::osa_distance(&key, name) <= errors
}

/// A configuration that is being read, and the warnings about it.
pub struct Reader<'a> {
    pub document: &'a Document,
    /// Where the values in gconstruct's dialect come from, if the file has another.
    pub converted: RefCell<Origins>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, converted: RefCell::default(), warnings: RefCell::default() }
    }

    pub fn describe(&self, fault: Fault) -> String {
        self.document.describe(&self.converted.borrow().trace(fault))
    }

    pub fn warn(&self, fault: Fault) {
        self.warnings.borrow_mut().push(self.describe(fault));
    }

    /// Refuses a key that seems meant as a `known` one that is missing, or that belongs elsewhere.
    /// Any other, such as a comment, gets a warning.
    pub fn check_keys(&self, object: &Object, known: &[&str]) -> Result<(), Fault> {
        for key in object.entries.keys().filter(|key| !known.contains(&key.as_str())) {
            let missing = known.iter().filter(|name| !object.entries.contains_key(**name));
            let near = missing.filter(|name| is_near(key, name));
            if let Some(name) = near.min_by_key(|name| strsim::osa_distance(key, name)) {
                return Err(object.fault(key, format!("unknown key; did you mean `{name}`?")));
            }
            let advice = suggest(key, known.iter().copied());
            if DECISIVE_KEYS.contains(&key.as_str()) {
                return Err(object.fault(key, format!("this key does not belong here; {advice}")));
            }
            self.warn(object.fault(key, format!("this key has no effect here; {advice}")));
        }
        Ok(())
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }
}

/// An object of the configuration. A key that is null counts as left out.
#[derive(Clone)]
pub struct Object {
    pub keys: Keys,
    pub entries: Map<String, Value>,
}

impl Object {
    pub fn of(keys: Keys, value: &Value) -> Result<Self, Fault> {
        let Some(entries) = value.as_object() else {
            return Err(Fault { keys, cause: "expected an object, in braces".to_owned() });
        };
        let given = entries.iter().filter(|(_, value)| !value.is_null());
        Ok(Self { keys, entries: given.map(|(key, value)| (key.clone(), value.clone())).collect() })
    }

    pub fn below(&self, key: &str) -> Keys {
        [&self.keys[..], &[key.to_owned()]].concat()
    }

    pub fn fault(&self, key: &str, cause: impl ToString) -> Fault {
        Fault { keys: self.below(key), cause: cause.to_string() }
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        let placed = |fault: Fault| Fault { keys: [self.below(key), fault.keys].concat(), ..fault };
        self.entries.get(key).map(typed).transpose().map_err(placed)
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, Fault> {
        let missing = || Fault { keys: self.keys.clone(), cause: format!("missing key `{key}`") };
        self.optional(key)?.ok_or_else(missing)
    }

    /// One string, or a list of them.
    pub fn strings(&self, key: &str) -> Result<Vec<String>, Fault> {
        match self.entries.get(key) {
            Some(Value::String(only)) => Ok(vec![only.clone()]),
            _ => self.optional(key).map(Option::unwrap_or_default),
        }
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>, Fault> {
        self.entries.get(key).map(|value| Self::of(self.below(key), value)).transpose()
    }

    pub fn required_object(&self, key: &str) -> Result<Self, Fault> {
        Self::of(self.below(key), &self.required(key)?)
    }

    /// The objects of a list. Empty ones are left out, since GSProcessing's examples have them.
    pub fn objects(&self, key: &str) -> Result<Vec<Self>, Fault> {
        let items: Vec<Value> = self.optional(key)?.unwrap_or_default();
        let object = |(at, item)| Self::of([self.below(key), vec![format!("{at}")]].concat(), item);
        let mut all = items.iter().enumerate().map(object).collect::<Result<Vec<_>, _>>()?;
        all.retain(|object| !object.entries.is_empty());
        Ok(all)
    }

    /// Copies the values of some keys, where it has them.
    pub fn copy(&self, keys: &[&str], into: &mut Value) {
        for (key, value) in self.entries.iter().filter(|(key, _)| keys.contains(&key.as_str())) {
            into[key] = value.clone();
        }
    }
}
