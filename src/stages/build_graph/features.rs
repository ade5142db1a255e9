//! Columns of a user's table as features: tensors.

use std::ops::Range;

use arrow_array::{ArrayRef, new_null_array};
use indexmap::IndexMap;

use crate::formats::npy::checked_tensor;
use crate::formats::tensors::{common_element, element_of, flatten, list_lengths, side_by_side};
use crate::stages::prelude::*;
use crate::stages::source::fault_in_row;
use crate::store::{read, read_batch};
use crate::table::tensor::{Element, TensorType};

fn element(name: &str, columns: &[&Column]) -> Result<Element> {
    let of_column = |column: &&Column| {
        let fits = element_of(&column.data_type)
            .filter(|_| columns.len() == 1 || !column.data_type.is_nested());
        fits.ok_or_else(|| {
            error!(
                Input,
                "feature `{name}`: column `{}` is {}, but a feature is columns of numbers, \
                 or one of lists",
                column.name,
                column.data_type
            )
        })
    };
    Ok(common_element(&columns.iter().map(of_column).collect::<Result<Vec<_>>>()?))
}

/// An estimate of the features. The lengths of lists are not known yet.
pub fn planned(table: &Table, features: &IndexMap<String, Vec<usize>>) -> Result<Vec<Column>> {
    let rows = table.rows;
    let plan = |(name, positions): (&String, &Vec<usize>)| {
        let columns: Vec<_> = positions.iter().map(|&at| &table.columns[at]).collect();
        let element = element(name, &columns)?;
        let bytes = columns.iter().map(|column| column.bytes()).sum::<u64>() / table.rows.max(1);
        let shape = match (&columns[..], columns[0].tensor()) {
            ([_], Some(tensor)) => tensor.shape,
            ([_], None) => vec![(bytes as usize / element.bytes()).max(1)],
            (several, _) => vec![several.len()],
        };
        let tensor = TensorType { element, shape };
        Ok(Column::planned(name, tensor.data_type(), rows, rows.saturating_mul(bytes)))
    };
    features.iter().map(plan).collect()
}

/// Writes the features to the first output, in the table's own row order and with their nulls.
pub fn tensors(
    context: &Context,
    input: &Dataset,
    features: &IndexMap<String, Vec<usize>>,
) -> Result<Table> {
    let worker = &context.worker;
    let mut all = Table::new(input.rows(), Vec::new());
    for (name, positions) in features {
        let table = Table::new(
            all.rows,
            positions.iter().map(|&at| input.tables[0].columns[at].clone()).collect(),
        );
        let element = element(name, &Vec::from_iter(&table.columns))?;
        let first = &table.columns[0];
        let shape = match first.tensor() {
            _ if positions.len() > 1 => vec![positions.len()],
            Some(tensor) => tensor.shape,
            None => worker.comm.on_root(|| {
                let lengths = worker.blocks(&table, 0..table.rows).find_map(|rows| {
                    read(first, rows).map(|lists| list_lengths(&lists)).transpose()
                });
                lengths.unwrap_or_else(|| {
                    Err(error!(Input, "feature `{name}`: every row is null, so it has no shape"))
                })
            })?,
        };
        let tensor = checked_tensor(element, &shape)
            .map_err(|cause| error!(Input, "feature `{name}`: {cause}"))?;
        let converted = worker.compute(
            &context.outputs[0],
            &table,
            vec![Column::new(name, tensor.data_type())],
            |rows| {
                let batch = read_batch(&table, rows.clone())?;
                let fault = |(row, cause): (usize, String)| {
                    fault_in_row(input, rows.start + row as u64, &cause)
                };
                let flat = if positions.len() > 1 {
                    side_by_side(&batch.0, element).map_err(fault)?
                } else {
                    flatten(&batch.0[0], &shape).map_err(fault)?
                };
                Ok(Batch(vec![tensor.nest(batch.rows(), flat)]))
            },
        )?;
        all.columns.extend(converted.columns);
    }
    Ok(all)
}

/// An estimate of the same features for this many rows.
pub fn resized(table: &Table, rows: u64) -> Table {
    let planned = |column: &Column| {
        let bytes = rows.saturating_mul(column.bytes() / table.rows.max(1));
        Column::planned(&column.name, column.data_type.clone(), rows, bytes)
    };
    Table::new(rows, table.columns.iter().map(planned).collect())
}

/// The table with this many rows of nulls after its own.
pub fn padded(context: &Context, mut table: Table, rows: u64) -> Result<Table> {
    let like = Table::new(
        rows,
        table
            .columns
            .iter()
            .map(|column| Column::planned("", column.data_type.clone(), rows, 0))
            .collect(),
    );
    let nulls = |count: usize| {
        let tensors = table.columns.iter().filter_map(Column::tensor);
        Batch(
            tensors
                .map(|tensor| {
                    tensor.nest(
                        count,
                        new_null_array(&tensor.element.data_type(), count * tensor.width()),
                    )
                })
                .collect(),
        )
    };
    let more = context
        .worker
        .compute(&context.worker.scratch, &like, table.schema(), |rows| Ok(nulls(rows.count())))?;
    table.append(&more);
    Ok(table)
}

/// The elements of some rows of a feature, end to end. Those of a null row are null.
pub fn elements_in(feature: &Column, rows: Range<u64>) -> Result<ArrayRef> {
    let tensor = feature.tensor().expect("features are tensors");
    flatten(&read(feature, rows)?, &tensor.shape).map_err(|(_, cause)| error!(Bug, "{cause}"))
}
