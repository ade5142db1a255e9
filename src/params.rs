//! Types of parameters that several operators share.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::formats::document::Fault;
use crate::formats::listing::{self, Listed};
use crate::table::tensor::Element;

/// Gives a type a hand-written schema.
macro_rules! schema {
    ($type:ty, $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use schema;

/// A path, which the plan has made absolute by the time an operator sees it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UserPath(PathBuf);
schema!(UserPath, {"type": "string", "format": "path"});

impl Deref for UserPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Likewise, or none if it is empty, which a parameter of a plan can be.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OptionalPath(PathBuf);
schema!(OptionalPath, {"type": "string", "format": "path", "default": ""});

impl OptionalPath {
    pub fn get(&self) -> Option<&Path> {
        Some(self.0.as_path()).filter(|path| !path.as_os_str().is_empty())
    }
}

// The format makes the plan put parameters into it as values.
#[derive(Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(inline, extend("format" = "sql"))]
pub struct Sql(pub String);

/// Names as a list, or as one string with commas, which is easier to give to `--set`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "NamesSpelling")]
pub struct Names(pub Vec<String>);
schema!(Names, {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]});

impl Names {
    pub fn require(&self, key: &str) -> Result<(), Fault> {
        if self.0.is_empty() {
            Err(Fault::new(&[key], "expected the name of a column"))
        } else {
            Ok(())
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or names separated by commas")]
enum NamesSpelling {
    Joined(String),
    Listed(Vec<String>),
}

impl From<NamesSpelling> for Names {
    fn from(spelling: NamesSpelling) -> Self {
        Self(match spelling {
            NamesSpelling::Listed(names) => names,
            NamesSpelling::Joined(text) => text
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect(),
        })
    }
}

/// What stands in for a null among integers: a number, or nothing, spelt `"nan"`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub struct Fill(pub Option<i32>);
schema!(Fill, {"anyOf": [{"type": "integer"}, {"type": "string"}]});

impl Fill {
    /// Says what became of the nulls in a feature that is now of this type.
    pub fn warning(self, what: &str, nulls: u64, element: Element) -> String {
        let stand_in = self
            .0
            .filter(|_| !element.is_float())
            .map_or("NaN".to_owned(), |fill| fill.to_string());
        format!("{what} has {nulls} nulls; they became {stand_in}, and the feature is {element}")
    }
}

impl TryFrom<serde_json::Value> for Fill {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match spelling(&value).as_str() {
            "nan" => Ok(Self(None)),
            text => text
                .parse()
                .map(|fill| Self(Some(fill)))
                .map_err(|_| format!("expected a whole number or \"nan\", not {value}")),
        }
    }
}

impl From<Fill> for serde_json::Value {
    fn from(fill: Fill) -> Self {
        fill.0.map_or("nan".into(), Self::from)
    }
}

pub fn yes() -> bool {
    true
}

/// One path or several. Each may be a pattern with `*`, `?` and `[...]`, or a folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path, or a list of paths")]
pub enum Patterns {
    One(PathBuf),
    Many(Vec<PathBuf>),
}
schema!(Patterns, {
    "anyOf": [
        {"type": "string", "format": "path"},
        {"type": "array", "items": {"type": "string", "format": "path"}},
    ],
});

impl Patterns {
    pub fn listed(&self) -> &[PathBuf] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Many(patterns) => patterns,
        }
    }

    /// The files, in listed order, and those of one pattern in natural order.
    pub fn expand(&self, comm: &Comm) -> crate::Result<Vec<Listed>> {
        crate::error::ensure!(!self.listed().is_empty(), Plan, "the list of paths is empty");
        listing::expand(comm, self.listed())
    }
}

/// Yes, no, or whichever the data shows: `"auto"`. Strings are accepted so that `--set` can choose.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub struct Switch(pub Option<bool>);
schema!(Switch, {"anyOf": [{"type": "boolean"}, {"enum": ["auto", "true", "false"]}]});

impl TryFrom<serde_json::Value> for Switch {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match spelling(&value).as_str() {
            "auto" => Ok(Self(None)),
            text => text
                .parse()
                .map(|on| Self(Some(on)))
                .map_err(|_| format!("expected true, false or \"auto\", not {value}")),
        }
    }
}

impl From<Switch> for serde_json::Value {
    fn from(switch: Switch) -> Self {
        switch.0.map_or("auto".into(), Self::from)
    }
}

fn spelling(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_lowercase)
}

/// A parameter that came after its operator is left out at its default, so that keys stay.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
