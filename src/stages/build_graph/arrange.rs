//! Encoded features, labels and masks, moved from the order of their table's rows to that of the
//! nodes or the edges. Where the two orders are known to agree, these stages are left out.

use std::sync::Arc;

use arrow_array::Float64Array;

use super::absent::absent_from;
use super::align::rows_by_node;
use super::features::resized;
use super::link::{Fates, by_relation, extend};
use super::mentions::{Mentions, first_wrong};
use crate::dataflow::{Worker, gather};
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::stages::features::NO_CLASS;
use crate::stages::params::is_default;
use crate::stages::prelude::*;
use crate::stages::source::fault_in_table;
use crate::store::{read, read_batch};
use crate::table::take;
use crate::table::tensor::Element;

/// The columns of the tables with these names, side by side.
fn columns_of(encoded: &[&Dataset], names: &[String], rows: u64) -> Result<Table> {
    let tables =
        names.iter().flat_map(|name| encoded.iter().filter_map(|all| all.tables.get(name)));
    Table::new(rows, Vec::new()).with_columns(tables.flat_map(|table| table.columns.clone()))
}

#[derive(Serialize)]
pub struct ArrangeNodes {
    /// Among the `encoded`: one table, and those that are matched with it by position.
    pub tables: Vec<String>,
    /// That table's name among the `numbers`. None for a type's first table, which is in order.
    pub numbers: Option<String>,
    pub labels: Vec<String>,
    /// A feature that every node must have a row for, since it makes nothing of a null.
    #[serde(skip_serializing_if = "is_default")]
    pub required: Option<String>,
}

pub static NODES: Interface = Interface::new(
    "arrange_nodes",
    &[
        Port::one("ids", "From `number_ids`."),
        Port::one("table", "From `take_ids`."),
        Port::many("encoded", ""),
        Port::optional("numbers", "Of the table's ids."),
    ],
    &[Port::one("features", "")],
)
.revised(&[Revision {
    why: "a node that a table lacks has nulls there, not zeros",
    may_change: |stored| !stored.notes.warnings.is_empty(),
}]);

impl ArrangeNodes {
    /// Rows for the nodes that the table lacks: what the transforms have made of a null, no label,
    /// and no mask.
    fn blank(&self, worker: &Worker, inputs: &Inputs, like: &Table) -> Result<Table> {
        let absent = Vec::from_iter(self.tables.iter().map(|table| absent_from(table)));
        let absent = columns_of(inputs.many("encoded"), &absent, 0)?;
        worker.compute(&worker.scratch, like, like.schema(), |rows| {
            let rows = rows.count();
            let column = |column: &Column| {
                if let Some(encoded) = absent.columns.iter().find(|of| of.name == column.name)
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
        let own = columns_of(inputs.many("encoded"), &self.tables, inputs.one("table").rows())?;
        let output = inputs.one("ids").map(|_, nodes| Ok(resized(&own, nodes.rows)))?;
        Ok(Estimate::of([output]).spilling(own.bytes()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
        let mut own = columns_of(inputs.many("encoded"), &self.tables, inputs.one("table").rows())?;
        let rows = own.rows;
        let mut lacking = nodes.rows.saturating_sub(rows);
        let mut positions = None;
        if let Some(name) = &self.numbers {
            let mentions = Mentions { table: inputs.one("table"), position: 0 };
            let numbers = &inputs.one("numbers").table(name)?.columns[0];
            let (mut found, dropped) = rows_by_node(worker, mentions, numbers, nodes.rows)?;
            lacking = nodes.rows - (rows - dropped);
            positions = found.columns.pop();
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

#[derive(Serialize)]
pub struct ArrangeEdges {
    /// Each edge table's number, and its names among the `encoded`.
    pub tables: Vec<(usize, Vec<String>)>,
}

pub static EDGES: Interface = Interface::new(
    "arrange_edges",
    &[Port::one("fates", "From `link_edges`."), Port::many("encoded", "")],
    &[Port::one("features", "")],
);

impl ArrangeEdges {
    fn tables<'a>(&self, inputs: &Inputs<'a>) -> Result<Vec<(Fates<'a>, Table)>> {
        let table = |(number, names): &(usize, Vec<String>)| {
            let mut own = columns_of(inputs.many("encoded"), names, 0)?;
            own.rows = own.columns.first().map_or(0, Column::rows);
            // Tables of one type may list their features in any order.
            own.columns.sort_by(|a, b| a.name.cmp(&b.name));
            Ok((Fates::of(inputs.one("fates"), *number), own))
        };
        self.tables.iter().map(table).collect()
    }
}

impl Operator for ArrangeEdges {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut all = Dataset::default();
        for (fates, own) in self.tables(inputs)? {
            for (name, rows) in fates.types {
                let rows = rows + all.tables.get(name).map_or(0, |earlier| earlier.rows);
                all.tables.insert(name.to_owned(), resized(&own, rows));
            }
        }
        Ok(Estimate::of([all]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let mut all = Dataset::default();
        for (Fates { types, relations }, own) in self.tables(inputs)? {
            let sorted = match relations {
                _ if own.columns.is_empty() => None,
                None => Some(worker.copy(folder, &own)?),
                Some(relations) => {
                    let read = |rows| read_batch(&own, rows);
                    Some(by_relation(worker, folder, &own, relations, types.len(), read)?)
                }
            };
            for (part, (name, rows)) in types.into_iter().enumerate() {
                let of_type = sorted.as_ref().map(|sorted| sorted.only_part(part));
                extend(&mut all, name, &of_type.unwrap_or(Table::new(rows, Vec::new())))?;
            }
        }
        Ok(vec![all])
    }
}
