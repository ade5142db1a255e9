//! A table's features as tensors, in its own order. They may still have nulls.

use super::features;
use super::reading::{FOUND_TWICE, KONECT, Opened, ROWS, Reading};
use super::spec::Composed;
use crate::stages::prelude::*;
use crate::stages::source::TEXT_HAS_TYPES;

#[derive(Serialize)]
pub struct TakeFeatures {
    pub table: Reading,
    pub features: Composed,
}

pub static INTERFACE: Interface =
    Interface::new("take_features", &[ROWS], &[Port::one("features", "")]).revised(&[
        KONECT,
        FOUND_TWICE,
        TEXT_HAS_TYPES,
    ]);

impl Operator for TakeFeatures {
    fn streams(&self) -> bool {
        true
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.table.list(comm)
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.table.patterns()
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        self.table.open(comm, listing)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let opened = Opened::of(inputs)?;
        let (wanted, positions) = opened.features(&self.features)?;
        let (found, memory) = opened.describe(&wanted)?;
        let table = Table::new(found.rows, features::planned(&found, &positions)?);
        let output = Dataset { estimated: true, ..Dataset::lone(table) };
        Ok(Estimate::of([output]).holding(memory).spilling(found.bytes()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = Opened::of(inputs)?;
        let (wanted, positions) = opened.features(&self.features)?;
        let columns = opened.read(context, &context.worker.scratch, &wanted)?;
        let tensors = features::tensors(context, &columns, &positions)?;
        Ok(vec![Dataset { origin: columns.origin, ..Dataset::lone(tensors) }])
    }
}
