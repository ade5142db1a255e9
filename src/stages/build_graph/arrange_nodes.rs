//! Encoded features, labels and masks, moved from the order of their table's rows to that of the nodes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::Float64Array;

use super::mentions::{Mentions, first_wrong};
use super::resized::resized;
use crate::dataflow::{Rows, Worker, gather, sum_by_id};
use crate::error::{Error, quoted};
use crate::features::NO_CLASS;
use crate::formats::encode::as_text;
use crate::params::is_default;
use crate::source::fault_in_table;
use crate::stages::prelude::*;
use crate::store::{Plain, read, read_ids};
use crate::table::tensor::Element;
use crate::table::{ids, take};

/// Gives each node of a type its row of one table's columns.
#[derive(Serialize)]
pub struct ArrangeNodes {
    /// The table that has the rows' numbers within `numbers`. A type's first table has none.
    pub numbers: Option<usize>,
    /// The columns that are the labels of tasks.
    pub labels: Vec<String>,
    /// A feature that every node must have a row for, since it makes nothing of a null.
    #[serde(skip_serializing_if = "is_default")]
    pub required: Option<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "arrange_nodes",
    &[
        Port::one("ids", "From `number_ids`."),
        Port::one("table", "From `take_ids`."),
        Port::many("encoded", "The table's rows, and perhaps then those of `absent_rows`."),
        Port::optional("numbers", "Of the table's ids."),
    ],
    &[Port::one("features", "")],
)
.revised(&[Revision {
    why: "a node that a table lacks has nulls there, not zeros",
    may_change: |stored| !stored.notes.warnings.is_empty(),
}]);

/// The table's encoded columns, side by side.
fn own_columns(inputs: &Inputs) -> Result<Table> {
    let columns = inputs.many("encoded").iter().flat_map(|input| input.tables[0].columns.clone());
    Table::new(inputs.one("table").rows(), Vec::new()).with_columns(columns)
}

/// For each of `count` nodes its row, or the count of rows if it has none. Also how many rows are of
/// no node.
fn rows_by_node(
    worker: &Worker,
    mentions: Mentions,
    numbers: &Column,
    count: u64,
) -> Result<(Table, Plain<u64>)> {
    let rows = numbers.rows();
    let mut unknown = 0;
    for block in worker.id_blocks(worker.share(rows)) {
        worker.comm.check()?;
        unknown += read_ids(numbers, block)?.iter().filter(|node| **node >= count).count() as u64;
    }
    let read = |block: std::ops::Range<u64>| {
        let numbered = read_ids(numbers, block.clone())?.into_iter().zip(block);
        let (nodes, own): (Vec<_>, Vec<_>) = numbered.filter(|(node, _)| *node < count).unzip();
        let ones = ids::narrow(own.iter().map(|_| 1), 2);
        Ok(Batch(vec![ids::narrow(nodes, count), ones, ids::narrow(own, rows)]))
    };
    let like = Table::planned_ids(rows, &[("", count), ("", 2), ("", rows)]);
    // These are, for each node, how many rows it has and the sum of their numbers.
    let sums = sum_by_id(worker, &Rows { like: &like, read: &read }, count, u64::MAX)?;
    if let Some(node) = first_wrong(worker, &sums.columns[0], 0..count, |_, rows| rows > 1)? {
        let first = first_wrong(worker, numbers, 0..rows, |_, number| number == node)?.unwrap_or(0);
        let second = first_wrong(worker, numbers, first + 1..rows, |_, number| number == node)?;
        return Err(mentions.fault(second.unwrap_or(0), "stands twice"));
    }
    let positions = worker.compute_pure(&worker.scratch, &sums, Column::ids(&[""]), |nodes| {
        let found = read_ids(&sums.columns[0], nodes.clone())?
            .into_iter()
            .zip(read_ids(&sums.columns[1], nodes)?);
        Ok(Batch(vec![ids::narrow(
            found.map(|(count, row)| if count == 1 { row } else { rows }),
            rows + 1,
        )]))
    })?;
    Ok((positions, Plain(worker.comm.sum(unknown)?)))
}

impl ArrangeNodes {
    /// Rows for the nodes that the table lacks: what the transforms have made of a null, no label,
    /// and no mask.
    fn blank(&self, worker: &Worker, inputs: &Inputs, like: &Table) -> Result<Table> {
        let absent = inputs.many("encoded").iter().flat_map(|input| input.tables.values().skip(1));
        let absent = absent.flat_map(|table| &table.columns).map(|column| (&column.name, column));
        let absent = HashMap::<_, _>::from_iter(absent);
        worker.compute_pure(&worker.scratch, like, like.schema(), |rows| {
            let rows = rows.count();
            let column = |column: &Column| {
                if let Some(encoded) = absent.get(&column.name)
                    && encoded.rows() > 0
                {
                    return take(&read(encoded, 0..1)?, &vec![0usize; rows]);
                }
                let tensor = column.tensor().expect("features are tensors");
                let value = match tensor.element {
                    _ if !self.labels.contains(&column.name) => 0.0,
                    element if element.is_float() => f64::NAN,
                    Element::Int32 | Element::Int64 => NO_CLASS.into(),
                    _ => 0.0,
                };
                let values = Float64Array::from_value(value, rows * tensor.width());
                let values = arrow_cast::cast(&values, &tensor.element.data_type())?;
                Ok(tensor.nest(rows, Arc::new(values)))
            };
            like.columns.iter().map(column).collect::<Result<_>>().map(Batch)
        })
    }

    fn arrange(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
        let mut own = own_columns(inputs)?;
        let rows = own.rows;
        let mut lacking = nodes.rows.saturating_sub(rows);
        let mut positions = None;
        if let Some(at) = self.numbers {
            let mentions = Mentions { table: inputs.one("table"), position: 0 };
            let numbers = &inputs.one("numbers").tables[at].columns[0];
            let (mut found, Plain(dropped)) =
                worker.step("positions", || rows_by_node(worker, mentions, numbers, nodes.rows))?;
            lacking = nodes.rows - (rows - dropped);
            positions = found.columns.pop();
        }
        if own.columns.is_empty() {
            return Ok(vec![Dataset::of([(
                node_type.clone(),
                Table::new(nodes.rows, Vec::new()),
            )])]);
        }
        if lacking > 0 {
            if let Some(feature) = &self.required {
                let first = match &positions {
                    Some(at) => first_wrong(worker, at, 0..nodes.rows, |_, row| row == rows)?,
                    None => None,
                };
                return Err(lacks_node(inputs, first.unwrap_or(rows), feature)?);
            }
            let first = &own.columns[0].name;
            context.warn(format!(
                "{lacking} nodes of type `{node_type}` have no row in the table of `{first}`, so \
                 its columns count as null for them"
            ));
        }
        let blanks = if positions.is_some() { 1 } else { lacking };
        own.append(&self.blank(worker, inputs, &resized(&own, blanks))?);
        let arranged = match &positions {
            Some(positions) => gather(worker, folder, positions, &own)?,
            None => worker.copy(folder, &own)?,
        };
        Ok(vec![Dataset::of([(node_type.clone(), arranged)])])
    }
}

fn lacks_node(inputs: &Inputs, node: u64, feature: &str) -> Result<Error> {
    let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
    let id = quoted(as_text(&read(&nodes.columns[0], node..node + 1)?)?.value(0));
    let cause = format!(
        "the node {id} of type `{node_type}` has no row here, so its `{feature}` is null; give it a \
         row, or for numbers set an `imputer`, or let them through with `keep_nan` (for \
         `construct`, --no-feature-validate)"
    );
    Ok(fault_in_table(inputs.one("table"), &cause))
}

impl Operator for ArrangeNodes {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let own = own_columns(inputs)?;
        let output = inputs.one("ids").map(|_, nodes| Ok(resized(&own, nodes.rows)))?;
        Ok(Estimate::of([output]).spilling(own.bytes()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        context.worker.resumable("arrange", || self.arrange(context, inputs))
    }
}
