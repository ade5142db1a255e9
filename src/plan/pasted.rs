//! Which stretches of a stage's strings came from parameters, so that text stays text in a string
//! that is code. The stage's schema says which strings are.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use crate::command::code::{self, Reading};
use crate::command::template;
use crate::error::quoted;
use crate::formats::document::Fault;
use crate::sql;

/// The bytes of a string that one reference gave.
#[derive(Clone)]
pub struct Stretch {
    pub name: String,
    pub range: Range<usize>,
    /// Whether the parameter's text was itself put together from others.
    pub is_composed: bool,
}

impl Stretch {
    /// The same text, in a string that has this many more bytes before it.
    pub fn moved_by(&self, bytes: usize) -> Self {
        Self { range: bytes + self.range.start..bytes + self.range.end, ..self.clone() }
    }
}

/// The parts of a value's strings that came from parameters. The tree has the value's shape,
/// without the branches in which nothing was pasted.
#[derive(Default)]
pub struct Pasted {
    /// Those of a string, in order.
    pub stretches: Vec<Stretch>,
    /// The bytes of a string that `--set` gave, through any number of parameters.
    pub settings: Vec<Stretch>,
    /// Those of a list's items by position, or of a table's by key.
    pub below: HashMap<String, Rc<Pasted>>,
}

impl Pasted {
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty() && self.below.is_empty()
    }
}

/// The string with its stretches made harmless for the language that `format` names.
fn bind(format: &str, text: &str, stretches: &[Stretch]) -> Result<String, String> {
    match format {
        "sql" => {
            let parameters = stretches.iter().map(|stretch| sql::Parameter {
                name: &stretch.name,
                range: stretch.range.clone(),
                is_composed: stretch.is_composed,
            });
            sql::bind(text, &Vec::from_iter(parameters))
        }
        _ => Ok(text.to_owned()),
    }
}

/// Binds the parameters in each string of `value` whose schema has a `format`.
pub fn resolve(value: &mut Value, pasted: &Pasted, schema: &Value) -> Result<(), Fault> {
    for key in ["anyOf", "oneOf"] {
        for alternative in schema[key].as_array().into_iter().flatten() {
            resolve(value, pasted, alternative)?;
        }
    }
    let below = |key: &str, item: &mut Value, schema: &Value| match pasted.below.get(key) {
        Some(pasted) => resolve(item, pasted, schema).map_err(|fault| fault.under(&[key])),
        None => Ok(()),
    };
    match value {
        Value::Array(words) if schema["format"] == "command" => {
            refuse_code(words, pasted)?;
            escape_templates(words, pasted);
        }
        Value::Array(words) if schema["format"] == "templates" => escape_templates(words, pasted),
        Value::String(text) => {
            if let Some(format) = schema["format"].as_str() {
                let bound = bind(format, text, &pasted.stretches);
                *text = bound.map_err(|cause| Fault::new(&[], cause))?;
            }
        }
        Value::Array(items) if schema["items"].is_object() => {
            for (at, item) in items.iter_mut().enumerate() {
                below(&at.to_string(), item, &schema["items"])?;
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries {
                let own = schema["properties"].get(key);
                below(key, item, own.unwrap_or(&schema["additionalProperties"]))?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// What `--set` gave to one word of a list.
fn settings_in(pasted: &Pasted, word: usize) -> &[Stretch] {
    pasted.below.get(&word.to_string()).map_or(&[], |word| &word.settings)
}

/// Refuses a setting that a command would run as code. One that is the whole code is meant as that.
fn refuse_code(words: &[Value], pasted: &Pasted) -> Result<(), Fault> {
    let words = Vec::from_iter(words.iter().map(|word| word.as_str().unwrap_or("").to_owned()));
    for (at, (word, reading)) in words.iter().zip(code::readings(&words)).enumerate() {
        for Stretch { name, range, .. } in settings_in(pasted, at) {
            let is_code = reading == Reading::PartOfProgram
                || reading == Reading::Program && range.len() < word.len();
            let text = &word[range.clone()];
            if is_code && !code::is_inert(text, true) {
                let remedy = code::safe_form(&format!("${{{name}}}"));
                let cause = format!("`{name}` is {}, which would be code; {remedy}", quoted(text));
                return Err(Fault::new(&[&at.to_string()], cause));
            }
        }
    }
    Ok(())
}

/// Keeps a `{name}` that a setting gave from standing for a column.
fn escape_templates(words: &mut [Value], pasted: &Pasted) {
    for (at, word) in words.iter_mut().enumerate() {
        let Value::String(word) = word else { continue };
        for Stretch { range, .. } in settings_in(pasted, at).iter().rev() {
            word.replace_range(range.clone(), &template::escape(&word[range.clone()]));
        }
    }
}
