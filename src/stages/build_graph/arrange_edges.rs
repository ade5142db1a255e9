//! Encoded features, labels and masks, moved from the order of their tables' rows to that of the edges.

use std::collections::HashSet;

use super::link::{Fates, by_relation, extend};
use super::resized::resized;
use crate::formats::tensors::convert;
use crate::stages::prelude::*;
use crate::store::{read, read_batch};
use crate::table::tensor::{Element, elements};

/// Sorts the columns of edge tables into their edge types, less the dropped rows.
#[derive(Serialize)]
pub struct ArrangeEdges {
    pub tables: Vec<EdgeColumns>,
}

/// The columns of one edge table.
#[derive(Serialize)]
pub struct EdgeColumns {
    /// The table's place among the inputs of `link_edges`.
    pub linked_as: usize,
    /// For each of the next inputs among the `encoded`, the table that has its columns.
    pub encoded: Vec<usize>,
    /// Whether the columns are sorted by name, so that tables of one type may list them in any order.
    pub go_by_name: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "arrange_edges",
    &[Port::one("fates", "From `link_edges`."), Port::many("encoded", "")],
    &[Port::one("features", "")],
);

impl ArrangeEdges {
    /// What became of each table's rows, and its columns side by side.
    fn tables<'a>(&self, inputs: &Inputs<'a>) -> Result<Vec<(Fates<'a>, Table)>> {
        let mut encoded = inputs.many("encoded").iter();
        let mut all = Vec::new();
        for table in &self.tables {
            let mut own = Table::default();
            for (index, input) in table.encoded.iter().zip(&mut encoded) {
                own.rows = input.tables[*index].rows;
                own.columns.extend(input.tables[*index].columns.iter().cloned());
            }
            if table.go_by_name {
                own.columns.sort_by(|a, b| a.name.cmp(&b.name));
            }
            let own = Table::new(own.rows, Vec::new()).with_columns(own.columns)?;
            all.push((Fates::of(inputs.one("fates"), table.linked_as), own));
        }
        Ok(all)
    }

    fn arrange(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let mut pieces = Vec::new();
        for (Fates { types, relations }, own) in self.tables(inputs)? {
            if own.columns.is_empty() {
                let bare = types.into_iter().map(|(name, rows)| (name, Table::new(rows, vec![])));
                pieces.extend(bare);
                continue;
            }
            let sorted = match relations {
                None => worker.copy(folder, &own)?,
                Some(relations) => {
                    let read = |rows| read_batch(&own, rows);
                    by_relation(worker, folder, &own, relations, types.len(), read)?
                }
            };
            for (part, (name, _)) in types.into_iter().enumerate() {
                pieces.push((name, sorted.only_part(part)));
            }
        }
        widen_alike(context, &mut pieces)?;
        let mut all = Dataset::default();
        for (name, piece) in pieces {
            extend(&mut all, name, &piece)?;
        }
        Ok(vec![all])
    }
}

/// Nulls turn integers into float64. Where they have done so in one table of an edge type, the same
/// feature becomes float64 in the others too.
fn widen_alike(context: &Context, pieces: &mut [(&str, Table)]) -> Result<()> {
    let mut widened = HashSet::new();
    for (edge_type, table) in pieces.iter() {
        for column in &table.columns {
            if column.tensor().is_some_and(|tensor| tensor.element == Element::Float64) {
                widened.insert((*edge_type, column.name.clone()));
            }
        }
    }
    for (edge_type, table) in pieces {
        for column in &mut table.columns {
            let tensor = column.tensor().expect("features are tensors");
            if tensor.element.is_float() || !widened.contains(&(*edge_type, column.name.clone())) {
                continue;
            }
            let wide = tensor.with_element(Element::Float64);
            let alone = Table::new(column.rows(), vec![column.clone()]);
            let schema = vec![Column::new(&column.name, wide.data_type())];
            let mut made =
                context.worker.compute_pure(&context.outputs[0], &alone, schema, |rows| {
                    let values = convert(elements(&read(column, rows.clone())?), wide.element)?;
                    Ok(Batch(vec![wide.nest(rows.count(), values)]))
                })?;
            *column = made.columns.remove(0);
        }
    }
    Ok(())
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
        context.worker.resumable("arrange", || self.arrange(context, inputs))
    }
}
