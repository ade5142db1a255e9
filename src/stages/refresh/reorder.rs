//! One output of a graph, with its nodes in the order of `keep_order`. Types whose nodes stay as they
//! are cost nothing.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;

use super::keep_order::{NUMBER, ROW};
use crate::dataflow::{IdLookup, Worker, gather};
use crate::graph::{DESTINATION, ORIGINAL_ID, SOURCE};
use crate::stages::prelude::*;
use crate::store::{Folder, digest_of, read, read_ids};
use crate::table::graph::split_edge_type;
use crate::table::tensor::{TensorType, elements};

/// Where an output has nodes.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    /// Its tables are by node type, with a row for each node.
    Rows,
    /// Likewise, where the column `new` counts the rows.
    Ids,
    /// Its tables are by edge type, with `src` and `dst`.
    Edges,
    /// Its tables are by edge type, and all their values are destinations, or negative.
    Negatives,
    /// Its tables are a database's labels, whose state names their `entity` and `linked` types.
    Labels,
}

#[derive(Serialize)]
pub struct Reorder {
    pub aspect: Aspect,
}

pub static INTERFACE: Interface = Interface::new(
    "reorder",
    &[Port::one("rows", ""), Port::one("order", "From `keep_order`.")],
    &[Port::one("rows", "").of(Holds::AsInput)],
);

/// Gives the nodes in an array, which may hold tensors or lists of them, their new numbers. All ranks
/// call it.
fn renumber_array(worker: &Worker, numbers: &IdLookup, array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        let offsets = lists.value_offsets();
        let items =
            lists.values().slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize);
        let items = renumber_array(worker, numbers, &items)?;
        let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
        let (field, _, _, nulls) = lists.clone().into_parts();
        return Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?));
    }
    let flat = arrow_cast::cast(elements(array), &DataType::Int64)?;
    let mut all = flat.as_primitive::<Int64Type>().values().to_vec();
    let nodes = Vec::from_iter(all.iter().filter_map(|node| u64::try_from(*node).ok()));
    for (node, new) in all.iter_mut().filter(|node| **node >= 0).zip(numbers.get(worker, &nodes)?) {
        *node = new as i64;
    }
    let flat = arrow_cast::cast(&Int64Array::from(all), elements(array).data_type())?;
    Ok(TensorType::of(array.data_type()).expect("nodes are integers").nest(array.len(), flat))
}

/// It is a resumable operation.
fn renumber(worker: &Worker, folder: &Folder, column: &Column, numbers: &Column) -> Result<Column> {
    let count = numbers.rows();
    let lookup = IdLookup::load(worker, "the node table", (count, count), 0, |rows| {
        read_ids(numbers, rows)
    })?;
    let like = Table::new(column.rows(), vec![column.clone()]);
    let mut made = if column.data_type.is_nested() {
        worker.compute_pure(folder, &like, like.schema(), |rows| {
            Ok(Batch(vec![renumber_array(worker, &lookup, &read(column, rows)?)?]))
        })?
    } else {
        lookup.translate(worker, folder, &like, |rows| read_ids(column, rows))?
    };
    Ok(made.columns.remove(0))
}

impl Reorder {
    /// The type of the nodes that a column's values are, if they are nodes.
    fn type_in<'a>(&self, input: &'a Dataset, table: &'a str, column: &str) -> Option<&'a str> {
        let task = || input.state.as_ref()?.get(table.split_once('/')?.0);
        match (self.aspect, column) {
            (Aspect::Edges, SOURCE) => Some(split_edge_type(table)?[0]),
            (Aspect::Edges, DESTINATION) | (Aspect::Negatives, _) => {
                Some(split_edge_type(table)?[2])
            }
            (Aspect::Labels, "entity") => task()?["entity"].as_str(),
            (Aspect::Labels, "label") => task()?["linked"].as_str(),
            _ => None,
        }
    }

    fn reorder(&self, context: &Context, inputs: &Inputs) -> Result<Dataset> {
        let (worker, folder) = (&context.worker, &context.outputs[0]);
        let input = inputs.one("rows");
        let order = |node_type: &str, column: &str| {
            inputs.one("order").tables.get(node_type)?.columns.iter().find(|of| of.name == column)
        };
        let mut output = input.clone();
        // A reverse relation has the same columns as its own.
        let mut done = HashMap::<_, Column>::new();
        for (name, table) in &mut output.tables {
            match (self.aspect, order(name, ROW)) {
                (Aspect::Rows, Some(rows)) => *table = gather(worker, folder, rows, table)?,
                (Aspect::Ids, Some(rows)) => {
                    let mut raw = gather(worker, folder, rows, &table.select(&[ORIGINAL_ID])?)?;
                    table.columns[0] = raw.columns.remove(0);
                }
                _ => {}
            }
            for column in &mut table.columns {
                let Some(node_type) = self.type_in(input, name, &column.name) else { continue };
                let Some(numbers) = order(node_type, NUMBER) else { continue };
                let key = digest_of(&(node_type, &column.shards));
                let made = match done.get(&key) {
                    Some(made) => made.clone(),
                    None => renumber(worker, folder, column, numbers)?,
                };
                column.shards.clone_from(&made.shards);
                done.insert(key, made);
            }
        }
        Ok(output)
    }
}

impl Operator for Reorder {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let most = inputs.one("order").tables.values().map(|table| table.rows).max().unwrap_or(0);
        let memory = IdLookup::least_bytes(most, most, inputs.ranks);
        Ok(Estimate::of([inputs.one("rows").clone()]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![context.worker.resumable("reordering", || self.reorder(context, inputs))?])
    }
}
