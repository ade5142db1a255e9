//! The masks for training, validation and testing.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{BooleanArray, Int64Array};
use arrow_schema::DataType;

use super::draw::{Draw, NO_SET, hashes};
use super::features::elements_in;
use super::task::MASKS;
use crate::dataflow::{Worker, gather};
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
        Port::many("ids", "From `number_ids`, for each node type."),
        Port::optional("edges", "They get the masks, if they are given."),
        Port::many("labelled", "A row that lacks a label is in no mask."),
    ],
    &[Port::one("masks", "By type: three masks that no two rows share.")],
)
.revised(&[Revision::of_all("a row's mask follows from its ids, not from its position")]);

/// For the stages that call `labelled`.
pub const NEGATIVE_CLASSES: Revision = Revision {
    why: "a row with a negative class is in no mask",
    may_change: |stored| stored.recipe.params["labels"] != serde_json::json!([]),
};

/// Whether each row has a value that is neither null nor NaN. An integer is a class, and so a
/// negative one says that there is none, unless the label is a `target`.
fn is_labelled(label: &Column, rows: Range<u64>) -> Result<Vec<bool>> {
    let tensor = label.tensor().expect("features are tensors");
    let values = arrow_cast::cast(&elements_in(label, rows)?, &DataType::Float64)?;
    let is_class = !tensor.element.is_float() && !label.name.eq_ignore_ascii_case("target");
    let is_known = |value: f64| if is_class { value >= 0.0 } else { !value.is_nan() };
    let known = values.as_primitive::<Float64Type>().iter().map(|v| v.is_some_and(is_known));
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
    let mut lacking = vec![0; labels.columns.len()];
    let labelled = context.worker.compute(folder, &labels, schema.collect(), |rows| {
        let mut batch = Batch(Vec::new());
        for (label, lacking) in labels.columns.iter().zip(&mut lacking) {
            let flags = BooleanArray::from(is_labelled(label, rows.clone())?);
            *lacking += flags.false_count() as u64;
            batch.0.push(Arc::new(flags));
        }
        Ok(batch)
    })?;
    for (Column { name, .. }, count) in
        labels.columns.iter().zip(context.worker.comm.sum_each(lacking)?)
    {
        if count > 0 {
            context.warn(format!(
                "{count} rows have a null or a negative class as `{name}`, and are in no mask"
            ));
        }
    }
    Ok(labelled)
}

/// The hash of each node's id, by node type.
fn node_hashes(worker: &Worker, inputs: &Inputs) -> Result<Dataset> {
    let mut all = Dataset::default();
    for (node_type, ids) in inputs.many("ids").iter().flat_map(|ids| &ids.tables) {
        let hashed = worker.compute(&worker.scratch, ids, Column::ids(&[""]), |rows| {
            let hashes = hashes(&read(&ids.columns[0], rows)?)?.into_iter();
            Ok(Batch(vec![Arc::new(Int64Array::from_iter_values(hashes.map(u64::cast_signed)))]))
        })?;
        all.tables.insert(node_type.clone(), hashed);
    }
    Ok(all)
}

/// `hashed` has a column for the nodes' ids, or for each end of the edges.
fn masks(draw: &Draw, hashed: &[Table], labels: &[&Column], rows: Range<u64>) -> Result<Batch> {
    let hashes = hashed.iter().map(|table| read_ids(&table.columns[0], rows.clone()));
    let mut sets = draw.sets(&hashes.collect::<Result<Vec<_>>>()?);
    for label in labels {
        for (set, is_labelled) in sets.iter_mut().zip(read_ids(label, rows.clone())?) {
            if is_labelled == 0 {
                *set = NO_SET;
            }
        }
    }
    let mask = |wanted| BooleanArray::from_iter(sets.iter().map(|set| Some(*set == wanted)));
    Ok(Batch((0..NO_SET).map(|set| Arc::new(mask(set)) as _).collect()))
}

/// The tables whose rows get masks, by type.
fn subjects<'a>(inputs: &Inputs<'a>) -> Vec<(&'a String, &'a Table)> {
    let port = if inputs.optional("edges").is_some() { "edges" } else { "ids" };
    inputs.many(port).iter().copied().flat_map(|rows| &rows.tables).collect()
}

fn planned(rows: u64) -> Table {
    Table::new(rows, MASKS.map(|name| Column::planned(name, DataType::Boolean, rows, rows)).into())
}

impl Operator for Split {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        const HASH_BYTES: u64 = 8;
        let types = subjects(inputs).into_iter();
        let masks = Dataset::of(types.map(|(name, table)| (name.clone(), planned(table.rows))));
        let nodes: u64 = inputs.many("ids").iter().map(|ids| ids.rows()).sum();
        let ends = inputs.optional("edges").map_or(0, |edges| 2 * edges.rows());
        Ok(Estimate::of([masks]).spilling((nodes + ends).saturating_mul(HASH_BYTES)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let shares = [0, 1, 2].map(|set| self.shares[set]);
        let nodes = node_hashes(worker, inputs)?;
        let mut all = Dataset::default();
        for (name, table) in subjects(inputs) {
            let mut hashed = Vec::new();
            let draw = if let Some([source, _, destination]) = split_edge_type(name) {
                for (end, node_type) in table.columns.iter().zip([source, destination]) {
                    hashed.push(gather(worker, &worker.scratch, end, nodes.table(node_type)?)?);
                }
                Draw::of_pairs(self.seed, name, shares)
            } else {
                hashed.push(nodes.table(name)?.clone());
                Draw::of_nodes(self.seed, MASKS[0], shares)
            };
            let labelled = inputs.many("labelled").iter().filter_map(|all| all.tables.get(name));
            let labels = Vec::from_iter(labelled.flat_map(|table| &table.columns));
            let like = planned(table.rows);
            let masks = worker.compute(&context.outputs[0], &like, like.schema(), |rows| {
                masks(&draw, &hashed, &labels, rows)
            })?;
            all.tables.insert(name.clone(), masks);
        }
        Ok(vec![all])
    }
}
