//! What the JSON and TOML readers share: the limits on a tree of values, and where each value is.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const DEEPEST_NESTING: usize = 32;

/// A table takes the memory of this many other values, and counts as that many towards a limit.
pub const TABLE_WEIGHT: usize = 4;

/// The offset and the cause of a fault in the text.
pub type Refusal = (usize, String);

/// A hash of the keys and list positions that lead to a value. They themselves would take several
/// times the memory of the values.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trail(u64);

impl Trail {
    pub fn then(self, key: &str) -> Self {
        Self(xxh3_64_with_seed(key.as_bytes(), self.0))
    }

    pub fn then_item(self, at: usize) -> Self {
        self.then(&at.to_string())
    }
}

/// A counter of a tree's values, which records each value's offset as the tree is built.
pub struct Tally {
    pub places: Vec<(Trail, usize)>,
    count: usize,
    most: usize,
}

impl Tally {
    pub fn new(most: usize) -> Self {
        Self { places: Vec::new(), count: 0, most }
    }

    pub fn count(&mut self, weight: usize, offset: usize) -> Result<(), Refusal> {
        self.count += weight;
        let too_many = || (offset, format!("more than the limit of {} keys and values", self.most));
        (self.count <= self.most).then_some(()).ok_or_else(too_many)
    }

    pub fn place(&mut self, trail: Trail, depth: usize, offset: usize) -> Result<(), Refusal> {
        self.places.push((trail, offset));
        let too_deep =
            || (offset, format!("nested deeper than the limit of {DEEPEST_NESTING} levels"));
        (depth <= DEEPEST_NESTING).then_some(()).ok_or_else(too_deep)
    }
}

/// How large a value is.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Its keys and values, as limits count them.
    pub values: usize,
    /// The bytes of its keys and strings.
    pub bytes: usize,
    pub depth: usize,
}

impl Extent {
    pub fn of(value: &Value) -> Self {
        let alone = |values, bytes| Self { values, bytes, depth: 0 };
        let with_item = |whole: Self, item: &Value| {
            let item = Self::of(item);
            Self {
                values: whole.values + item.values,
                bytes: whole.bytes + item.bytes,
                depth: whole.depth.max(item.depth + 1),
            }
        };
        match value {
            Value::Array(items) => items.iter().fold(alone(1, 0), with_item),
            Value::Object(entries) => {
                let keys = entries.keys().map(String::len).sum();
                entries.values().fold(alone(TABLE_WEIGHT + entries.len(), keys), with_item)
            }
            Value::String(text) => alone(1, text.len()),
            _ => alone(1, 0),
        }
    }
}
