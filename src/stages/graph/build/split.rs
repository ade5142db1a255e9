//! The masks for training, validation and testing.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use super::task::MASKS;
use crate::formats::tensors::flatten;
use crate::random::Draws;
use crate::stages::prelude::*;
use crate::store::{Folder, read, read_ids};
use crate::table::graph::split_edge_type;

#[derive(Serialize)]
pub struct Split {
    pub shares: Vec<f64>,
    pub seed: u64,
}

pub static INTERFACE: Interface = Interface::new(
    "split",
    &[
        Port::many("rows", "The ids of each node type, or the edges."),
        Port::many("labelled", "A row that lacks a label is in no mask."),
    ],
    &[Port::one("masks", "By type: three masks that no two rows share.")],
);

/// Whether each row has a value that is neither null nor NaN.
fn is_labelled(label: &Column, rows: Range<u64>) -> Result<Vec<bool>> {
    let tensor = label.tensor().expect("features are tensors");
    let values =
        flatten(&read(label, rows)?, &tensor.shape).map_err(|(_, e)| error!(Bug, "{e}"))?;
    let values = arrow_cast::cast(&values, &DataType::Float64)?;
    let known = values.as_primitive::<Float64Type>().iter().map(|v| v.is_some_and(|v| !v.is_nan()));
    Ok(Vec::from_iter(known).chunks(tensor.width().max(1)).map(|row| row.contains(&true)).collect())
}

/// For each of the `labels` among some features that still have their nulls: which rows have it.
pub fn labelled(
    context: &Context,
    folder: &Folder,
    features: &Table,
    labels: &[String],
) -> Result<Table> {
    let labels = features.columns.iter().filter(|column| labels.contains(&column.name));
    let labels = Table::new(features.rows, labels.cloned().collect());
    if labels.columns.is_empty() {
        return Ok(labels);
    }
    let schema = labels.columns.iter().map(|label| Column::new(&label.name, DataType::Boolean));
    context.worker.compute(folder, &labels, schema.collect(), |rows| {
        let known =
            |label| Ok(Arc::new(BooleanArray::from(is_labelled(label, rows.clone())?)) as _);
        labels.columns.iter().map(known).collect::<Result<_>>().map(Batch)
    })
}

impl Split {
    /// A draw from `[0, 1)` for each row of a type. An edge's depends on its two nodes alone, so no
    /// copy of a test edge, in either direction or another relation, is trained on.
    fn draws(&self, name: &str, table: &Table, rows: Range<u64>) -> Result<Vec<f64>> {
        let Some([source_type, _, destination_type]) = split_edge_type(name) else {
            let draws = Draws::new(self.seed, name);
            return Ok(rows.map(|row| draws.unit(row)).collect());
        };
        let ends = &table.columns;
        let pairs = read_ids(&ends[0], rows.clone())?.into_iter().zip(read_ids(&ends[1], rows)?);
        let [from, to] = [source_type, destination_type].map(|end| Draws::new(self.seed, end));
        let draws = Draws::new(self.seed, "pairs");
        Ok(pairs.map(|(a, b)| draws.unit(from.bits(a).wrapping_add(to.bits(b)))).collect())
    }

    fn masks(
        &self,
        name: &str,
        table: &Table,
        labels: &[&Column],
        rows: Range<u64>,
    ) -> Result<Batch> {
        let mut draws = self.draws(name, table, rows.clone())?;
        for label in labels {
            let unlabelled = draws.iter_mut().zip(read_ids(label, rows.clone())?);
            unlabelled.filter(|(_, known)| *known == 0).for_each(|(draw, _)| *draw = f64::NAN);
        }
        let shares = &self.shares;
        let bounds = [0.0, shares[0], shares[0] + shares[1], shares.iter().sum()];
        let mask = |bounds: &[f64]| -> BooleanArray {
            draws.iter().map(|draw| Some((bounds[0]..bounds[1]).contains(draw))).collect()
        };
        Ok(Batch(bounds.windows(2).map(|bounds| Arc::new(mask(bounds)) as _).collect()))
    }
}

fn planned(rows: u64) -> Table {
    Table::new(rows, MASKS.map(|name| Column::planned(name, DataType::Boolean, rows, rows)).into())
}

impl Operator for Split {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let types = inputs.many("rows").iter().flat_map(|rows| &rows.tables);
        Ok(Estimate::of([Dataset::of(
            types.map(|(name, table)| (name.clone(), planned(table.rows))),
        )]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut masks = Dataset::default();
        for (name, table) in inputs.many("rows").iter().flat_map(|rows| &rows.tables) {
            let labelled = inputs.many("labelled").iter().filter_map(|all| all.tables.get(name));
            let labels = Vec::from_iter(labelled.flat_map(|table| &table.columns));
            let like = planned(table.rows);
            let draw = |rows| self.masks(name, table, &labels, rows);
            masks.tables.insert(
                name.clone(),
                context.worker.compute(&context.outputs[0], &like, like.schema(), draw)?,
            );
        }
        Ok(vec![masks])
    }
}
