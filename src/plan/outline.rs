//! The top level of a plan's file.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{MOST_STAGES, VERSION};
use crate::formats::document::{Fault, typed};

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
    pub inputs: IndexMap<String, Need>,
    /// A reference for each.
    #[serde(default)]
    pub outputs: IndexMap<String, String>,
    pub stages: IndexMap<String, Value>,
}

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
        for (name, need) in &outline.inputs {
            if *need == Need::Required && outline.stages.contains_key(name) {
                let cause =
                    "a stage has this name too, and can stand in only for an optional input";
                return Err(Fault::new(&["inputs", name], cause));
            }
        }
        Ok(outline)
    }
}
