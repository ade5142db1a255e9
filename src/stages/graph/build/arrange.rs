//! Encoded features, labels and masks, moved from the order of their table's rows to that of the
//! nodes or the edges. Where the two orders are known to agree, these stages are left out.

use std::sync::Arc;

use arrow_array::Float64Array;
use arrow_schema::DataType;

use super::align::rows_by_node;
use super::features::resized;
use super::link::{Fates, by_relation, extend};
use super::mentions::Mentions;
use crate::dataflow::{Worker, gather};
use crate::stages::features::NO_CLASS;
use crate::stages::prelude::*;
use crate::store::{Folder, read_batch};
use crate::table::tensor::Element;

/// The columns of the tables with these names, side by side.
fn columns_of(encoded: &[&Dataset], names: &[String], rows: u64) -> Result<Table> {
    let tables =
        names.iter().flat_map(|name| encoded.iter().filter_map(|all| all.tables.get(name)));
    Table::new(rows, Vec::new()).with_columns(tables.flat_map(|table| table.columns.clone()))
}

/// Rows with the columns of `like` that hold zeros, or for `labels` what says that there is none.
fn blank(worker: &Worker, folder: &Folder, like: &Table, labels: &[String]) -> Result<Table> {
    worker.compute(folder, like, like.schema(), |rows| {
        let rows = rows.count();
        let column = |column: &Column| {
            let tensor = column.tensor().expect("features are tensors");
            let value = match tensor.element {
                _ if !labels.contains(&column.name) => 0.0,
                element if element.is_float() => f64::NAN,
                Element::Int32 | Element::Int64 => NO_CLASS.into(),
                _ => 0.0,
            };
            let values = Float64Array::from_value(value, rows * tensor.width());
            Ok(tensor.nest(rows, Arc::new(arrow_cast::cast(&values, &tensor.element.data_type())?)))
        };
        like.columns.iter().map(column).collect::<Result<_>>().map(Batch)
    })
}

#[derive(Serialize)]
pub struct ArrangeNodes {
    /// Among the `encoded`: one table, and those that are matched with it by position.
    pub tables: Vec<String>,
    /// That table's name among the `numbers`. None for a type's first table, which is in order.
    pub numbers: Option<String>,
    pub labels: Vec<String>,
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
);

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
        let mut lacking = nodes.rows.saturating_sub(own.rows);
        let arranged = match &self.numbers {
            None => {
                own.append(&blank(worker, &worker.scratch, &resized(&own, lacking), &self.labels)?);
                worker.copy(folder, &own)?
            }
            Some(name) => {
                let mentions = Mentions { table: inputs.one("table"), position: 0 };
                let numbers = &inputs.one("numbers").table(name)?.columns[0];
                let (positions, dropped) = rows_by_node(worker, mentions, numbers, nodes.rows)?;
                lacking = nodes.rows - (own.rows - dropped);
                own.append(&blank(worker, &worker.scratch, &resized(&own, 1), &self.labels)?);
                gather(worker, folder, &positions.columns[0], &own)?
            }
        };
        if lacking > 0 {
            let first = &own.columns[0].name;
            context.warn(format!(
                "{lacking} nodes of type `{node_type}` have no row in the table of `{first}`, so \
                 they get zeros, and no label"
            ));
        }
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

/// Masks that mark nothing, for reverse edges that stay in the type of their forward ones.
#[derive(Serialize)]
pub struct BlankMasks {
    pub names: Vec<String>,
}

pub static BLANK_MASKS: Interface =
    Interface::new("blank_masks", &[Port::many("features", "")], &[Port::one("masks", "")]);

impl BlankMasks {
    fn planned(&self, inputs: &Inputs) -> Dataset {
        let mut masks = Dataset::default();
        for (name, table) in inputs.many("features").iter().flat_map(|all| &all.tables) {
            let own = table.columns.iter().filter(|column| self.names.contains(&column.name));
            let own =
                own.filter(|mask| matches!(mask.data_type, DataType::Int8 | DataType::Boolean));
            let own = Table::new(table.rows, own.cloned().collect()).planned_copy();
            let all = masks.tables.entry(name.clone()).or_insert(Table::new(own.rows, Vec::new()));
            all.columns.extend(own.columns);
        }
        masks
    }
}

impl Operator for BlankMasks {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([self.planned(inputs)]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let make = |_, like: &Table| match like.columns.is_empty() {
            true => Ok(like.clone()),
            false => blank(&context.worker, &context.outputs[0], like, &[]),
        };
        Ok(vec![self.planned(inputs).map(make)?])
    }
}
