//! A table's primary keys: checked, and listed in the order of its nodes.

use std::sync::Arc;

use arrow_array::{ArrayRef, StructArray};
use arrow_schema::{DataType, Field, Fields};

use super::key_columns::{KeyColumns, first_repeat, spell};
use super::take_times::{Arrangement, ROWS, TIMES, Times, table_of};
use crate::dataflow::{Least, Tally, Worker};
use crate::graph::ORIGINAL_ID;
use crate::source::{Packing, fault_in_row, validity};
use crate::stages::prelude::*;
use crate::store::{Folder, read_batch};
use crate::table::ids;

#[derive(Serialize)]
pub struct NumberKeys {
    pub key: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "number_keys",
    &[ROWS, TIMES],
    &[Port::one("keys", "The key's columns."), Port::one("ids", "`orig` and `new`.")],
);

fn fields_of(keys: &Table) -> Fields {
    let field = |column: &Column| Field::new(&column.name, column.data_type.clone(), true);
    keys.columns.iter().map(field).collect()
}

/// An estimate of the raw ids with their numbers. A key of several columns is one struct.
fn planned_ids(keys: &Table) -> Table {
    let raw_type = match &keys.columns[..] {
        [only] => only.data_type.clone(),
        _ => DataType::Struct(fields_of(keys)),
    };
    let mut ids = Table::planned_ids(keys.rows, &[("new", keys.rows)]);
    ids.columns.insert(0, Column::planned(ORIGINAL_ID, raw_type, keys.rows, keys.bytes()));
    ids
}

fn write_ids(worker: &Worker, folder: &Folder, keys: &Table) -> Result<Table> {
    worker.compute_pure(folder, keys, planned_ids(keys).schema(), |rows| {
        let Batch(mut columns) = read_batch(keys, rows.clone())?;
        let raw: ArrayRef = match columns.len() {
            1 => columns.remove(0),
            _ => Arc::new(StructArray::try_new(fields_of(keys), columns, None)?),
        };
        Ok(Batch(vec![raw, ids::narrow(rows, keys.rows)]))
    })
}

impl NumberKeys {
    fn columns<'a>(&self, inputs: &Inputs<'a>) -> Result<KeyColumns<'a>> {
        KeyColumns::new(table_of(inputs)?.0, &self.key).map_err(|error| error.within("`key`"))
    }

    /// The keys in the order of the input. It refuses one that is null, or there twice.
    fn list(&self, worker: &Worker, inputs: &Inputs, folder: &Folder) -> Result<Table> {
        let input = inputs.one("rows");
        let key = self.columns(inputs)?;
        let names = self.key.join("`, `");
        let (listed, Least(first_null)) = worker.map_and_tally(
            "reading",
            &key.open(worker)?,
            folder,
            key.planned.schema(),
            |first_null: &mut Least<u64>, output, first, batch| {
                let keys = key.convert(first, batch)?;
                let null = validity(&keys).and_then(|valid| valid.iter().position(|valid| !valid));
                first_null.merge(Least(null.map(|row| first + row as u64)));
                output.push(&keys)
            },
        )?;
        if let Some(row) = first_null {
            return Err(fault_in_row(input, row, &format!("the key `{names}` is null")));
        }
        let packing = Packing::new(listed.columns.iter().map(|column| column.data_type.clone()));
        if let Some([row, earlier]) = first_repeat(worker, &packing.pack_table(worker, &listed)?)? {
            let value = spell(&read_batch(&listed, row..row + 1)?, 0)?;
            let twice = fault_in_row(input, row, &format!("the key `{names}` is {value} again"));
            return Err(twice
                .followed_by(vec![fault_in_row(input, earlier, "it is first here").to_string()]));
        }
        Ok(listed)
    }
}

impl Operator for NumberKeys {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let key = self.columns(inputs)?;
        let outputs = [key.planned.clone(), planned_ids(&key.planned)]
            .map(|table| Dataset { estimated: inputs.estimated(), ..Dataset::lone(table) });
        Ok(Estimate::of(outputs)
            .holding_beside_work(key.memory())
            .spilling(3 * key.planned.bytes()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let times = Times::of(inputs)?;
        let folder = if times.is_some() { &worker.scratch } else { &context.outputs[0] };
        let mut keys = worker.resumable("listing", || self.list(worker, inputs, folder))?;
        if let Some(times) = &times {
            let make = &|_, batch: Batch| Ok(batch.0);
            let arrangement =
                Arrangement { times: Some(times), rows: &keys, like: keys.clone(), make };
            let without_time = |_: &Times, mut batch: Batch| Ok(Batch(batch.0.split_off(1)));
            keys = arrangement.run(worker, &context.outputs[0], keys.schema(), without_time)?;
        }
        let ids = worker.resumable("ids", || write_ids(worker, &context.outputs[1], &keys))?;
        Ok(vec![Dataset::lone(keys), Dataset::lone(ids)])
    }
}
