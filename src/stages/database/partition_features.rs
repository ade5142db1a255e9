//! A database's features for `partitions`. GraphStorm has no encoder that takes statistics or gaps.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Float32Array, UInt8Array};
use arrow_schema::DataType;

use super::dated::Moment;
use crate::dataflow::count_below;
use crate::features::frame::{Frame, Stype, TIME};
use crate::graph::SOURCE;
use crate::stages::prelude::*;
use crate::store::{read, read_ids};
use crate::table::tensor::elements;

/// Gives a frame's numbers the mean 0 and the deviation 1, with 0 for a gap, and leaves out its lists.
#[derive(Serialize)]
pub struct Standardize {}

pub static STANDARDIZE: Interface =
    Interface::new("standardize_frame", &[Port::one("frame", "")], &[Port::one("features", "")]);

fn without_lists(frame: &Dataset) -> Table {
    let mut table = frame.tables[0].clone();
    table.columns.retain(|column| column.tensor().is_some());
    table
}

impl Operator for Standardize {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let features = Dataset::lone(without_lists(inputs.one("frame")));
        Ok(Estimate::of([Dataset { estimated: inputs.estimated(), ..features }]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let frame: Frame = inputs.one("frame").state_as()?;
        let mut table = without_lists(inputs.one("frame"));
        let Some(tensor) = frame.tensor(Stype::Numerical) else {
            return Ok(vec![Dataset::lone(table)]);
        };
        let at = table.position(Stype::Numerical.name())?;
        let numbers = Table::new(table.rows, vec![table.columns[at].clone()]);
        let statistics =
            Vec::from_iter(frame.of_type(Stype::Numerical).map(|column| &column.numbers));
        let standardize = |rows| {
            let array = read(&numbers.columns[0], rows)?;
            let values = elements(&array).as_primitive::<Float32Type>().values();
            let scores = values.iter().zip(statistics.iter().cycle()).map(|(&value, known)| {
                let score =
                    known.as_ref().map_or(0.0, |known| (f64::from(value) - known.mean) / known.std);
                if (score as f32).is_finite() { score as f32 } else { 0.0 }
            });
            Ok(Batch(vec![
                tensor.nest(array.len(), Arc::new(Float32Array::from(Vec::from_iter(scores)))),
            ]))
        };
        let compute =
            || worker.compute_pure(&context.outputs[0], &numbers, numbers.schema(), standardize);
        table.columns[at] = worker.resumable("standardizing", compute)?.columns.remove(0);
        Ok(vec![Dataset::lone(table)])
    }
}

/// Splits a foreign key's edges by the time of the row that holds it.
#[derive(Serialize)]
pub struct MaskByTime {
    /// The last times of training, and of validation.
    pub cuts: [Moment; 2],
}

pub static MASK: Interface = Interface::new(
    "mask_by_time",
    &[Port::one("edges", "From `link_rows`."), Port::one("nodes", "Their sources.")],
    &[Port::one("masks", "")],
);

fn planned_masks(edges: u64) -> Table {
    let mask = |name| Column::planned(name, DataType::UInt8, edges, edges);
    Table::new(edges, ["train_mask", "val_mask", "test_mask"].map(mask).into())
}

impl Operator for MaskByTime {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let masks = Dataset::lone(planned_masks(inputs.one("edges").rows()));
        Ok(Estimate::of([Dataset { estimated: inputs.estimated(), ..masks }]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let edges = &inputs.one("edges").tables[0];
        let times = inputs.one("nodes").tables[0].column(TIME)?;
        let ends = worker.comm.in_turn(self.cuts, |cut| count_below(times, cut.0 + 1))?;
        let sets = [0..ends[0], ends[0]..ends[1], ends[1]..u64::MAX];
        let masks = |rows| {
            let sources = read_ids(edges.column(SOURCE)?, rows)?;
            let mask = |set: &std::ops::Range<u64>| -> ArrayRef {
                Arc::new(UInt8Array::from_iter_values(
                    sources.iter().map(|id| u8::from(set.contains(id))),
                ))
            };
            Ok(Batch(sets.iter().map(mask).collect()))
        };
        let schema = planned_masks(edges.rows).schema();
        let compute = || worker.compute_pure(&context.outputs[0], edges, schema, masks);
        Ok(vec![Dataset::lone(worker.resumable("masking", compute)?)])
    }
}
