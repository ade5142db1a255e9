//! Types of parameters that several operators share.

use std::borrow::Cow;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::table::tensor::Element;

/// Gives a type a hand-written schema.
macro_rules! schema {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// A path, which the plan has made absolute by the time an operator sees it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UserPath(PathBuf);
schema!(UserPath, {"type": "string", "format": "path"});

impl Deref for UserPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Names as a list, or as one string with commas, which is easier to give to `--set`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "NamesSpelling")]
pub struct Names(pub Vec<String>);
schema!(Names, {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]});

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
        match value.as_str().map_or_else(|| value.to_string(), str::to_lowercase).as_str() {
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
