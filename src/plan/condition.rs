//! `when` and `unless`, by which a plan's parameters choose among its stages.

use serde_json::Value;

use super::params::Params;
use crate::formats::document::Fault;

pub const KEYS: [&str; 2] = ["when", "unless"];

/// Whether a stage is part of the plan. Each condition is a table of parameters with values.
pub fn holds(stage: &Value, params: &Params) -> Result<bool, Fault> {
    let mut is_wanted = true;
    for key in KEYS {
        let Some(condition) = stage.get(key) else { continue };
        let expected = "expected parameters with values, such as { format = \"pyg\" }";
        let settings = condition.as_object().ok_or_else(|| Fault::new(&[key], expected))?;
        let mut are_all_equal = true;
        for (name, value) in settings {
            let set = params.get(name).map_err(|cause| Fault::new(&[key, name], cause))?;
            are_all_equal &= set == value;
        }
        is_wanted &= are_all_equal == (key == "when");
    }
    Ok(is_wanted)
}
