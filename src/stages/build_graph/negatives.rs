//! Hard negatives: each edge's list of the user's ids, as the numbers of those nodes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, StringArray};
use arrow_schema::DataType;

use super::encode::by_input;
use crate::dataflow::{How, Join, Side, Worker};
use crate::features::apply::foresee;
use crate::features::{Columns, Fitted, State, Words};
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::length;

/// What fills a row after its last node.
pub const NO_NODE: i64 = -1;

/// Encodes one feature of hard negatives.
#[derive(Serialize)]
pub struct FindNegatives {
    /// As for [`super::encode::Encode`].
    pub type_name: Option<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "find_negatives",
    &[
        Port::many("rows", "From `take_columns`."),
        Port::one("state", "From `fit`.").of(Holds::State),
        Port::one("ids", "From `number_ids`, for the destinations."),
    ],
    &[Port::one("features", "")],
)
.revised(&[Revision {
    why: "hard negatives of which none is a node are refused",
    may_change: |stored| !stored.notes.warnings.is_empty(),
}]);

/// For each input, its ids in one column, in which nulls make all rows equally long.
fn listed(worker: &Worker, columns: &Columns, fitted: &Fitted) -> Result<Vec<Table>> {
    const BYTES_AN_ID: usize = 16;
    let width = fitted.components();
    let schema = vec![Column::new("", DataType::Utf8)];
    let (tables, ()) =
        columns.map(worker, &worker.scratch, schema, BYTES_AN_ID * width, |_, slice| {
            let ids =
                slice.read(0, |ids| Words::of_ids(ids, fitted.feature.separator.as_deref()))?;
            let slots =
                ids.rows().flat_map(|row| (row.start..).take(width).map(move |at| (at, row.end)));
            let padded: StringArray =
                slots.map(|(at, end)| if at < end { ids.get(at) } else { None }).collect();
            Ok(Batch(vec![Arc::new(padded)]))
        })?;
    Ok(tables)
}

/// The number of each id, or a null; and how many of this rank's ids are of a node, and of none.
fn numbers(worker: &Worker, listed: &Table, nodes: &Table) -> Result<(Table, u64, u64)> {
    let join = Join {
        left: Side { rows: listed, keys: &[0] },
        right: Side { rows: nodes, keys: &[0] },
        key_types: &[DataType::Utf8],
        fetched: &[1],
        how: How::Left,
    };
    let numbers =
        join.run(worker, &worker.scratch, Column::ids(&[""]), &mut |Batch(mut found)| {
            Batch(found.split_off(1))
        })?;
    // The ids are counted apart, since a resumed join skips some.
    let mut known = 0;
    let mut given = 0;
    for rows in worker.blocks(listed, worker.share(listed.rows)) {
        let [ids, found] = [listed, &numbers].map(|table| read(&table.columns[0], rows.clone()));
        given += length(&rows) - ids?.null_count() as u64;
        known += length(&rows) - found?.null_count() as u64;
    }
    Ok((numbers, known, given - known))
}

impl FindNegatives {
    fn find(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (name, fitted) = State::features(inputs.one("state"))?.pop().expect("it has one");
        let columns = Columns::find(inputs.many("rows"), &fitted.feature, &name)?;
        let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
        let tensor = fitted.tensors().remove(0);
        let width = tensor.width();
        let mut tables = Vec::new();
        let mut known = 0;
        let mut unknown = 0;
        for listed in listed(worker, &columns, &fitted)? {
            let (numbers, found, lost) = numbers(worker, &listed, nodes)?;
            known += found;
            unknown += lost;
            let like = fitted.planned(&name, listed.rows / width as u64);
            let packed =
                worker.compute_pure(&context.outputs[0], &like, like.schema(), |rows| {
                    let slots = rows.start * width as u64..rows.end * width as u64;
                    let found = read(&numbers.columns[0], slots)?;
                    let found = Vec::from_iter(found.as_primitive::<Int64Type>());
                    let packed = found.chunks_exact(width).flat_map(|row| {
                        row.iter().flatten().copied().chain(std::iter::repeat(NO_NODE)).take(width)
                    });
                    let flat = Int64Array::from_iter_values(packed.collect::<Vec<_>>());
                    Ok(Batch(vec![tensor.nest(rows.count(), Arc::new(flat))]))
                })?;
            tables.push(packed);
        }
        let unknown = worker.comm.sum(unknown)?;
        if worker.comm.sum(known)? == 0 && unknown > 0 {
            let cause = format!(
                "has {unknown} hard negatives, and none is a node of type `{node_type}`; are the \
                 column and its `separator` right?"
            );
            return Err(columns.fault(0, cause));
        }
        if unknown > 0 {
            context.warn(format!(
                "feature `{name}`: left out {unknown} ids that are no nodes of type `{node_type}`"
            ));
        }
        Ok(vec![by_input(&self.type_name, tables)])
    }
}

impl Operator for FindNegatives {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (tables, estimate) = foresee(inputs.one("state"), inputs.many("rows"))?;
        let output = by_input(&self.type_name, tables);
        Ok(Estimate { outputs: vec![output], ..estimate })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        context.worker.resumable("negatives", || self.find(context, inputs))
    }
}
