//! A stage that stands for another plan's file.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::draft::{Reference, References};
use super::outline::Outline;
use super::scope::Named;
use crate::error::suggest;
use crate::formats::document::Fault;

/// The keys of a stage with `plan`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inclusion {
    pub plan: String,
    #[serde(default)]
    pub inputs: IndexMap<String, References>,
    #[serde(default)]
    pub params: Map<String, Value>,
    #[serde(default)]
    pub after: References,
    #[serde(default)]
    pub skip: References,
    #[serde(default)]
    pub keep: bool,
    pub prefix: Option<bool>,
}

impl Inclusion {
    /// The names that it settles in the included plan. It is `stage` in the `outer` scope, and
    /// its plan is the `inner` one.
    pub fn bind(
        &self,
        outline: &Outline,
        [outer, inner]: [usize; 2],
        stage: &str,
    ) -> Result<IndexMap<String, Named>, Fault> {
        let plan = &self.plan;
        let mut names = IndexMap::new();
        for name in self.skip.names() {
            if !outline.stages.contains_key(name) {
                let advice = suggest(name, outline.stages.keys());
                return Err(Fault::new(
                    &["skip"],
                    format!("`{plan}` has no stage `{name}`; {advice}"),
                ));
            }
            names.insert(name.clone(), Named::Absent);
        }
        for (name, given) in &self.inputs {
            if !outline.inputs.contains_key(name) {
                let advice = suggest(name, outline.inputs.keys());
                let cause = format!("`{plan}` has no input `{name}`; {advice}");
                return Err(Fault::new(&["inputs", name], cause));
            }
            let given = Vec::from_iter(given.at(outer, &["stages", stage, "inputs", name]));
            names.extend((!given.is_empty()).then(|| (name.clone(), Named::Input(given))));
        }
        for (name, input) in &outline.inputs {
            if names.contains_key(name) {
                continue;
            }
            let whole = input.default().and_then(|text| text.split('.').next());
            if let Some(text) = input.default()
                && whole.is_some_and(|whole| matches!(names.get(whole), Some(Named::Input(_))))
            {
                let default = Reference::new(inner, &["inputs", name], text);
                names.insert(name.clone(), Named::Input(vec![default]));
            } else if input.is_required() {
                let or_whole = whole.map(|whole| format!(", or `{whole}`")).unwrap_or_default();
                let cause = format!("`{plan}` needs the input `{name}`{or_whole}");
                return Err(Fault::new(&["inputs"], cause));
            }
        }
        Ok(names)
    }
}
