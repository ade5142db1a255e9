//! A JSON or TOML file as a tree of values that remember their lines.

mod json;
mod toml;
mod tree;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::disk;
use crate::error::{Error, InFile, Kind, Result, ensure, error};
pub use tree::{DEEPEST_NESTING, Extent};
use tree::{Refusal, Tally, Trail};

/// The most keys and values. A plan's are copied several times while it is checked.
pub const MOST_IN_A_PLAN: usize = 500_000;
const MOST_IN_METADATA: usize = 2_000_000;
const LARGEST_METADATA_MIB: u64 = 64;

/// The keys and list positions that lead to a value.
pub type Keys = Vec<String>;

/// A parsed JSON or TOML file, with the line of each value.
pub struct Document {
    pub path: PathBuf,
    pub value: Value,
    /// Each value's line, in the order of their trails.
    lines: Vec<(Trail, usize)>,
}

/// What is wrong with a value, and where it is.
#[derive(Debug)]
pub struct Fault {
    pub keys: Keys,
    pub cause: String,
}

impl Fault {
    pub fn new(keys: &[&str], cause: impl Display) -> Self {
        Self { keys: keys.iter().map(|key| shortened(key)).collect(), cause: cause.to_string() }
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
        self.keys.splice(0..0, keys.iter().map(|key| shortened(key)));
        self
    }
}

/// Many faults may lie below one long key.
fn shortened(key: &str) -> String {
    const LONGEST: usize = 256;
    match key.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &key[..end]),
        None => key.to_owned(),
    }
}

pub fn read_text(path: &Path, most_mib: u64) -> Result<String> {
    let (file, bytes) = disk::open(path)?;
    let name = path.display();
    ensure!(
        bytes <= most_mib << 20,
        Input,
        "{name}: {bytes} bytes is above the limit of {most_mib} MiB"
    );
    let bytes = file.read_at(0, bytes as usize).reading(path)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
    ensure!(
        !is_malformed,
        Input,
        "{name}:{}: this is not {} text; save the file as UTF-8",
        line.unwrap_or(0) + 1,
        encoding.name()
    );
    Ok(text.into_owned())
}

impl Document {
    /// Reads a file of metadata.
    pub fn read_json(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path, LARGEST_METADATA_MIB)?, MOST_IN_METADATA, json::parse)
    }

    /// Parses a plan.
    pub fn from_json(path: &Path, text: &str) -> Result<Self> {
        Self::parse(path, text, MOST_IN_A_PLAN, json::parse)
    }

    /// Parses a plan.
    pub fn from_toml(path: &Path, text: &str) -> Result<Self> {
        Self::parse(path, text, MOST_IN_A_PLAN, toml::parse)
    }

    fn parse(
        path: &Path,
        text: &str,
        most_values: usize,
        parse: fn(&str, &mut Tally) -> Result<Value, Refusal>,
    ) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let line_ends = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
        let mut tally = Tally::new(most_values);
        let value = parse(text, &mut tally).map_err(|(offset, cause)| {
            let line = 1 + line_ends(&text.as_bytes()[..offset.min(text.len())]);
            let remark = text.lines().nth(line - 1).map_or("", remark_on_pasted);
            error!(Input, "{}:{line}: {cause}{remark}", path.display())
        })?;
        // The offsets become lines in one pass over the text.
        let mut lines = tally.places;
        lines.sort_unstable_by_key(|(_, offset)| *offset);
        let mut line = 1;
        let mut counted = 0;
        for (_, place) in &mut lines {
            line += line_ends(&text.as_bytes()[counted..*place]);
            counted = std::mem::replace(place, line);
        }
        lines.sort_unstable();
        Ok(Self { path: path.to_owned(), value, lines })
    }

    /// The line of the value that `keys` lead to, or of the nearest one above it.
    pub fn line(&self, keys: &[String]) -> usize {
        let below = keys.iter().scan(Trail::default(), |trail, key| {
            *trail = trail.then(key);
            Some(*trail)
        });
        let find = |trail| self.lines.binary_search_by_key(&trail, |(known, _)| *known).ok();
        let found = std::iter::once(Trail::default()).chain(below).map_while(find).last();
        found.map_or(1, |at| self.lines[at].1)
    }

    pub fn describe(&self, fault: &Fault) -> String {
        let keys = if fault.keys.is_empty() { String::new() } else { fault.keys.join(".") + ": " };
        format!("{}:{}: {keys}{}", self.path.display(), self.line(&fault.keys), fault.cause)
    }

    pub fn refuse(&self, fault: Fault) -> Error {
        Error::new(Kind::Input, self.describe(&fault))
    }
}

/// Names what a web page or a word processor may have left in a line that cannot be parsed.
fn remark_on_pasted(line: &str) -> &'static str {
    if line.trim_start().starts_with("```") {
        "; this line is a Markdown fence, which must go"
    } else if line.contains(['\u{a0}', '\u{202f}']) {
        "; this line has a no-break space, where a plain one may be meant"
    } else {
        ""
    }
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
