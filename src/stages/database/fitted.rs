//! What has been fitted for a database, as its outputs save it for the next build.

use std::path::Path;

use indexmap::IndexMap;

use super::dated::Moment;
use crate::error::InFile;
use crate::features::frame::Frame;
use crate::formats::document::read_text;
use crate::readback::WholeGraph;
use crate::stages::prelude::*;

/// The state of the output `state`, and the contents of its file.
#[derive(Serialize, Deserialize)]
pub struct FittedFrames {
    /// No later row was seen.
    pub fitted_at: Option<Moment>,
    /// By table.
    pub frames: IndexMap<String, Frame>,
}

impl FittedFrames {
    /// One table's frame in a saved file. It must have seen no row that is later than `known_at`.
    pub fn read(file: &Path, table: &str, known_at: Option<Moment>) -> Result<Frame> {
        let text = read_text(file, WholeGraph::LARGEST_INDEX_MIB)?;
        let mut saved: Self = serde_json::from_str(&text).reading(file)?;
        if let Some(known_at) = known_at {
            ensure!(
                saved.fitted_at.is_some_and(|then| then <= known_at),
                Input,
                "{} was fitted on rows after `val_timestamp`, which a model would be tested on; set \
                 `refit` to true",
                file.display()
            );
        }
        Ok(saved.frames.swap_remove(table).unwrap_or_default())
    }
}

#[derive(Serialize)]
pub struct GatherFitted {
    pub fitted_at: Option<Moment>,
}

pub static INTERFACE: Interface = Interface::new(
    "gather_fitted",
    &[Port::one("frames", "By table.")],
    &[Port::one("state", "").of(Holds::State)],
);

impl GatherFitted {
    fn gather(&self, inputs: &Inputs) -> Result<Dataset> {
        let frames = inputs.one("frames").state_as()?;
        Dataset::default().with_state(&FittedFrames { fitted_at: self.fitted_at, frames })
    }
}

impl Operator for GatherFitted {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([self.gather(inputs)?]))
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.gather(inputs)?])
    }
}
