//! A JSON or TOML file as a tree of values that remember their lines.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::DeValue;

use crate::disk::Stamp;
use crate::error::{Error, InFile, Kind, Result, ensure, error};

pub const DEEPEST_NESTING: usize = 32;

/// The keys and list positions that lead to a value.
pub type Keys = Vec<String>;

pub struct Document {
    pub path: PathBuf,
    pub value: Value,
    places: Place,
    line_starts: Vec<usize>,
}

#[derive(Default)]
struct Place {
    offset: usize,
    children: HashMap<String, Place>,
}

/// What is wrong with a value, and where it is.
#[derive(Debug)]
pub struct Fault {
    pub keys: Keys,
    pub cause: String,
}

impl Fault {
    pub fn new(keys: &[&str], cause: impl Display) -> Self {
        Self { keys: keys.iter().map(|&key| key.to_owned()).collect(), cause: cause.to_string() }
    }

    pub fn unless_within<T: PartialOrd + Display>(
        key: &str,
        value: T,
        limits: std::ops::RangeInclusive<T>,
    ) -> Result<(), Self> {
        let outside = || {
            Self::new(
                &[key],
                format!("{value} is outside the limits of {} to {}", limits.start(), limits.end()),
            )
        };
        limits.contains(&value).then_some(()).ok_or_else(outside)
    }

    /// The same fault, seen from further up the tree.
    pub fn under(mut self, keys: &[&str]) -> Self {
        self.keys.splice(0..0, keys.iter().map(|&key| key.to_owned()));
        self
    }
}

/// A value with its place, or the offset and cause of a fault.
type Parsed = Result<(Value, Place), (usize, String)>;

pub fn read_text(path: &Path, most_mib: u64) -> Result<String> {
    let bytes = Stamp::of(path).reading(path)?.bytes;
    let name = path.display();
    ensure!(
        bytes <= most_mib << 20,
        Input,
        "{name}: {bytes} bytes is above the limit of {most_mib} MiB"
    );
    std::fs::read_to_string(path).reading(path)
}

impl Document {
    pub fn read_json(path: &Path) -> Result<Self> {
        Self::from_json(path, &read_text(path, 64)?)
    }

    pub fn from_json(path: &Path, text: &str) -> Result<Self> {
        Self::parse(path, text, |text| {
            let options = jsonc_parser::ParseOptions {
                allow_loose_object_property_names: false,
                allow_missing_commas: false,
                ..Default::default()
            };
            let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options)
                .map_err(|error| (error.range().start, error.kind().to_string()))?;
            from_json(&parsed.value.ok_or((0, "the file is empty".to_owned()))?, 0)
        })
    }

    pub fn from_toml(path: &Path, text: &str) -> Result<Self> {
        Self::parse(path, text, |text| {
            let table = toml::de::DeTable::parse(text).map_err(|error| {
                (error.span().map_or(0, |s| s.start), error.message().to_owned())
            })?;
            from_toml(&Spanned::new(table.span(), DeValue::Table(table.into_inner())), 0)
        })
    }

    fn parse(path: &Path, text: &str, parse: impl FnOnce(&str) -> Parsed) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let line_starts: Vec<_> =
            memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1).collect();
        let (value, places) = parse(text).map_err(|(offset, cause)| {
            error!(Input, "{}:{}: {cause}", path.display(), line_at(&line_starts, offset))
        })?;
        Ok(Self { path: path.to_owned(), value, places, line_starts })
    }

    /// The line of the value that `keys` lead to, or of the nearest one above it.
    pub fn line(&self, keys: &[String]) -> usize {
        let mut place = &self.places;
        for key in keys {
            let Some(child) = place.children.get(key) else { break };
            place = child;
        }
        line_at(&self.line_starts, place.offset)
    }

    pub fn describe(&self, fault: &Fault) -> String {
        let keys = if fault.keys.is_empty() { String::new() } else { fault.keys.join(".") + ": " };
        format!("{}:{}: {keys}{}", self.path.display(), self.line(&fault.keys), fault.cause)
    }

    pub fn refuse(&self, fault: Fault) -> Error {
        Error::new(Kind::Input, self.describe(&fault))
    }
}

fn line_at(line_starts: &[usize], offset: usize) -> usize {
    1 + line_starts.partition_point(|start| *start <= offset)
}

/// Reads a value into a type. A fault names the key, and for a misspelt word the nearest right one.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = |segment: &Segment| match segment {
            Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        };
        Fault {
            keys: error.path().iter().map(key).collect(),
            cause: reword(error.inner().to_string()),
        }
    })
}

/// Serde's "unknown field `a`, expected one of `b`, `c`" in our own words.
fn reword(message: String) -> String {
    for (theirs, ours) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((name, rest)) =
            message.strip_prefix(theirs).and_then(|m| m.rsplit_once("`, expected"))
        {
            let advice = crate::error::suggest(name, rest.split('`').skip(1).step_by(2));
            return format!("unknown {ours} `{name}`; {advice}");
        }
    }
    let mut message = message.replace("missing field", "missing key");
    for (theirs, ours) in [
        ("expected u64", "expected a whole number, 0 or more"),
        ("expected usize", "expected a whole number, 0 or more"),
        ("expected u32", "expected a whole number, 0 or more"),
        ("expected i64", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("expected a sequence", "expected a list"),
    ] {
        message = message.replace(theirs, ours);
    }
    message
}

fn leaf(value: Value, offset: usize) -> Parsed {
    Ok((value, Place { offset, ..Place::default() }))
}

fn list(offset: usize, items: impl Iterator<Item = Parsed>) -> Parsed {
    let (values, places): (Vec<_>, Vec<_>) = items.collect::<Result<_, _>>()?;
    let children = places.into_iter().enumerate().map(|(at, place)| (at.to_string(), place));
    Ok((Value::Array(values), Place { offset, children: children.collect() }))
}

/// Each entry comes with the offset of its key.
fn map<'a>(offset: usize, entries: impl Iterator<Item = (&'a str, usize, Parsed)>) -> Parsed {
    let (mut values, mut children) = (Map::new(), HashMap::new());
    for (key, offset, parsed) in entries {
        let (value, place) = parsed?;
        if values.insert(key.to_owned(), value).is_some() {
            return Err((offset, format!("the key `{key}` stands twice")));
        }
        children.insert(key.to_owned(), Place { offset, ..place });
    }
    Ok((Value::Object(values), Place { offset, children }))
}

fn check_depth(depth: usize, offset: usize) -> Result<(), (usize, String)> {
    let too_deep = || (offset, format!("nested deeper than the limit of {DEEPEST_NESTING} levels"));
    (depth <= DEEPEST_NESTING).then_some(()).ok_or_else(too_deep)
}

fn from_json(node: &ast::Value, depth: usize) -> Parsed {
    let offset = node.start();
    check_depth(depth, offset)?;
    match node {
        ast::Value::StringLit(text) => leaf(text.value.as_ref().into(), offset),
        // Python writes NaN, which JSON has no number for.
        ast::Value::NumberLit(number) => {
            leaf(number.value.parse().unwrap_or(number.value.into()), offset)
        }
        ast::Value::BooleanLit(flag) => leaf(flag.value.into(), offset),
        ast::Value::NullKeyword(_) => leaf(Value::Null, offset),
        ast::Value::Array(array) => {
            list(offset, array.elements.iter().map(|v| from_json(v, depth + 1)))
        }
        ast::Value::Object(object) => {
            let entries = object.properties.iter();
            map(
                offset,
                entries.map(|p| (p.name.as_str(), p.start(), from_json(&p.value, depth + 1))),
            )
        }
    }
}

fn from_toml(node: &Spanned<DeValue>, depth: usize) -> Parsed {
    let offset = node.span().start;
    check_depth(depth, offset)?;
    let out_of_range = |text: &str| (offset, format!("the number {text} is out of range"));
    match node.get_ref() {
        DeValue::String(text) => leaf(text.as_ref().into(), offset),
        DeValue::Integer(number) => {
            let value = i64::from_str_radix(number.as_str(), number.radix());
            leaf(value.map_err(|_| out_of_range(number.as_str()))?.into(), offset)
        }
        DeValue::Float(number) => {
            let value = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
            leaf(value.ok_or_else(|| out_of_range(number.as_str()))?.into(), offset)
        }
        DeValue::Boolean(flag) => leaf((*flag).into(), offset),
        DeValue::Datetime(time) => leaf(time.to_string().into(), offset),
        DeValue::Array(items) => list(offset, items.iter().map(|item| from_toml(item, depth + 1))),
        DeValue::Table(table) => {
            let entries = table.iter();
            map(
                offset,
                entries
                    .map(|(k, v)| (k.get_ref().as_ref(), k.span().start, from_toml(v, depth + 1))),
            )
        }
    }
}
