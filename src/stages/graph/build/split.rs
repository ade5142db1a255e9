//! The masks for training, validation and testing.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use super::assemble::Built;
use super::stage::BuildGraph;
use crate::formats::tensors::flatten;
use crate::random::Draws;
use crate::stages::prelude::*;
use crate::store::{read, read_ids};
use crate::table::graph::{Kind, split_edge_type};

pub const MASKS: [&str; 3] = ["train_mask", "val_mask", "test_mask"];

const USUAL_LABELS: [&str; 5] = ["label", "labels", "class", "target", "y"];

/// Whether each row has a value that is neither null nor NaN.
fn is_labelled(label: &Column, rows: Range<u64>) -> Result<Vec<bool>> {
    let tensor = label.tensor().expect("features are tensors");
    let values =
        flatten(&read(label, rows)?, &tensor.shape).map_err(|(_, e)| error!(Bug, "{e}"))?;
    let values = arrow_cast::cast(&values, &DataType::Float64)?;
    let known = values.as_primitive::<Float64Type>().iter().map(|v| v.is_some_and(|v| !v.is_nan()));
    Ok(Vec::from_iter(known).chunks(tensor.width().max(1)).map(|row| row.contains(&true)).collect())
}

impl BuildGraph {
    pub(super) fn is_label(&self, feature: &str) -> bool {
        match &self.labels.0[..] {
            [] => USUAL_LABELS.iter().any(|name| name.eq_ignore_ascii_case(feature)),
            named => named.iter().any(|name| name == feature),
        }
    }

    /// A draw from `[0, 1)` for each row of a type. An edge's depends on its two nodes alone, so no
    /// copy of a test edge, in either direction or another relation, is trained on.
    fn draws(&self, built: &Built, name: &str, rows: Range<u64>) -> Result<Vec<f64>> {
        let Some([source_type, _, destination_type]) = split_edge_type(name) else {
            let draws = Draws::new(self.seed, name);
            return Ok(rows.map(|row| draws.unit(row)).collect());
        };
        let ends = &built.edges.tables[name].columns;
        let pairs = read_ids(&ends[0], rows.clone())?.into_iter().zip(read_ids(&ends[1], rows)?);
        let [from, to] = [source_type, destination_type].map(|end| Draws::new(self.seed, end));
        let draws = Draws::new(self.seed, "pairs");
        Ok(pairs.map(|(a, b)| draws.unit(from.bits(a).wrapping_add(to.bits(b)))).collect())
    }

    /// Three masks that no two rows share, for a node or edge type with this many rows.
    pub(super) fn masks(
        &self,
        context: &Context,
        built: &Built,
        name: &str,
        count: u64,
    ) -> Result<Vec<Column>> {
        let labels = built.unfilled[name].columns.iter().filter(|c| self.is_label(&c.name));
        let labels = Table::new(count, labels.cloned().collect());
        let schema = MASKS.map(|name| Column::new(name, DataType::Boolean)).into();
        let shares = &self.split;
        let bounds = [0.0, shares[0], shares[0] + shares[1], shares.iter().sum()];
        let folder = &context.outputs[if self.split_on == Kind::Nodes { 1 } else { 2 }];
        let masks = context.worker.compute(folder, &labels, schema, |rows| {
            let mut draws = self.draws(built, name, rows.clone())?;
            for label in &labels.columns {
                let unlabelled = draws.iter_mut().zip(is_labelled(label, rows.clone())?);
                unlabelled.filter(|(_, known)| !known).for_each(|(draw, _)| *draw = f64::NAN);
            }
            let mask = |bounds: &[f64]| -> BooleanArray {
                draws.iter().map(|draw| Some((bounds[0]..bounds[1]).contains(draw))).collect()
            };
            Ok(Batch(bounds.windows(2).map(|bounds| Arc::new(mask(bounds)) as _).collect()))
        })?;
        Ok(masks.columns)
    }
}
