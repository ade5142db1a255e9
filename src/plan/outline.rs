//! The top level of a plan's file.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::limits::{MOST_STAGES, VERSION};
use crate::formats::document::{Fault, typed};

/// The keys of a plan's file. Its stages are not read yet.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a plan with `version` and `stages`")]
pub struct Outline {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[serde(rename = "version")]
    _version: u64,
    #[serde(default)]
    pub params: Map<String, Value>,
    #[serde(default)]
    pub inputs: IndexMap<String, Input>,
    /// A reference for each.
    #[serde(default)]
    pub outputs: IndexMap<String, String>,
    pub stages: IndexMap<String, Value>,
}

/// What a plan says of one of its inputs.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected \"required\", \"optional\", or a table with `default`")]
pub enum Input {
    Plain(Need),
    /// Unless it is given, it is this part of another input, as in `graph.edges`.
    Part {
        default: String,
        #[serde(default)]
        required: bool,
    },
}

impl Input {
    pub fn is_required(&self) -> bool {
        matches!(self, Self::Plain(Need::Required) | Self::Part { required: true, .. })
    }

    pub fn default(&self) -> Option<&str> {
        if let Self::Part { default, .. } = self { Some(default) } else { None }
    }
}

/// Whether a plan that includes this one must give an input.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Required,
    Optional,
}

impl Outline {
    pub fn read(value: &Value) -> Result<Self, Fault> {
        // Checked first: a newer plan may well have keys that this release does not know.
        if let Some(version) = value["version"].as_u64().filter(|version| *version != VERSION) {
            let cause = format!("this release reads plans of version {VERSION}, not {version}");
            return Err(Fault::new(&["version"], cause));
        }
        let outline: Self = typed(value)?;
        let count = outline.stages.len();
        if !(1..=MOST_STAGES).contains(&count) {
            let cause = format!("{count} stages are outside the limits of 1 to {MOST_STAGES}");
            return Err(Fault::new(&["stages"], cause));
        }
        for (name, input) in &outline.inputs {
            let whole = input.default().map(|text| text.split_once('.').unwrap_or_default().0);
            if whole
                .is_some_and(|whole| !matches!(outline.inputs.get(whole), Some(Input::Plain(_))))
            {
                let cause = "expected a part of another input, such as `graph.edges`";
                return Err(Fault::new(&["inputs", name, "default"], cause));
            }
            if input.is_required() && outline.stages.contains_key(name) {
                let cause =
                    "a stage has this name too, and can stand in only for an optional input";
                return Err(Fault::new(&["inputs", name], cause));
            }
        }
        Ok(outline)
    }
}
