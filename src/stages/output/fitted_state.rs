//! The file in which an output has what was fitted, for the next build to carry over.

use serde_json::Value;

use crate::features::State;
use crate::stages::database::FittedFrames;
use crate::stages::prelude::*;

/// What the file holds for the `state` of a macro or a `fit`; `None` if nothing was fitted.
pub fn contents(state: &Dataset) -> Result<Option<Value>> {
    if state.state_as::<FittedFrames>().is_ok() {
        return Ok(state.state.clone());
    }
    let state = State::of(state)?;
    let is_empty = state.0.values().all(|block| block.features.is_empty());
    Ok(if is_empty { None } else { Some(state.to_saved()) })
}
