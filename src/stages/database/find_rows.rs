//! The node that each row's foreign key refers to.

use arrow_schema::DataType;

use super::key_columns::{KeyColumns, first_repeat, spell};
use super::take_times::{ROWS, table_of};
use crate::dataflow::{Least, Mapped, Search, Tally, Worker};
use crate::source::{Packing, fault_in_row, keys, validity};
use crate::sql::name_of;
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};
use crate::table::ids;

#[derive(Serialize)]
pub struct FindRows {
    pub columns: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "find_rows",
    &[ROWS, Port::one("keys", "From `number_keys`.")],
    &[Port::one("numbers", "In the order of the input.")],
);

/// The state of a foreign key's numbers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Found {
    /// The count of the nodes that it may refer to. A row that refers to none has this number.
    pub targets: u64,
    pub null: u64,
    pub dangling: u64,
}

impl FindRows {
    fn open<'a>(&self, inputs: &Inputs<'a>) -> Result<(KeyColumns<'a>, Packing)> {
        let foreign = KeyColumns::new(table_of(inputs)?.0, &self.columns)?;
        let mut types = Vec::new();
        for (own, other) in
            foreign.planned.columns.iter().zip(&inputs.one("keys").tables[0].columns)
        {
            let Some(common) = keys::comparison_type(own, other) else {
                let [own, other] = [own, other]
                    .map(|key| format!("`{}` is {}", key.name, name_of(&key.data_type)));
                bail!(Plan, "{own}, and the key {other}; convert one with CAST in a `select`");
            };
            types.push(common);
        }
        Ok((foreign, Packing::new(types)))
    }
}

/// Refuses keys of digits that are one number, where they are compared as numbers.
fn check_distinct(worker: &Worker, keys: &Table, list: &Table) -> Result<()> {
    let may_merge = |key: &Column| keys::type_as_numbers(key).is_some();
    if list.columns[0].data_type != DataType::Utf8
        && keys.columns.iter().any(may_merge)
        && let Some(rows) = first_repeat(worker, list)?
    {
        let [one, other] = rows.map(|row| spell(&read_batch(keys, row..row + 1)?, 0));
        bail!(Input, "the foreign key is a number, so it cannot tell {} from {}", one?, other?);
    }
    Ok(())
}

/// Tells the nulls from the dangling keys, and warns of those.
fn count_unmatched(
    context: &Context,
    input: &Dataset,
    foreign: &KeyColumns,
    numbers: &Table,
    found: &mut Found,
) -> Result<()> {
    let worker = &context.worker;
    let none = found.targets;
    let unmatched = worker.tally("counting", numbers, |count: &mut u64, _, batch| {
        *count +=
            ids::widen(&batch.0[0]).into_iter().filter(|number| *number == none).count() as u64;
        Ok(())
    })?;
    if unmatched == 0 {
        return Ok(());
    }
    type Dangling = (u64, Least<(u64, String)>);
    let stream = foreign.open(worker)?;
    let (dangling, Least(example)) =
        worker.tally("counting", &stream, |(count, example): &mut Dangling, first, batch| {
            let keys = foreign.convert(first, batch)?;
            let valid = validity(&keys);
            let numbers = read_ids(&numbers.columns[0], first..first + keys.rows() as u64)?;
            for (row, number) in numbers.into_iter().enumerate() {
                if number == none && valid.as_ref().is_none_or(|valid| valid.is_valid(row)) {
                    *count += 1;
                    if example.0.is_none() {
                        example.merge(Least(Some((first + row as u64, spell(&keys, row)?))));
                    }
                }
            }
            Ok(())
        })?;
    (found.null, found.dangling) = (unmatched - dangling, dangling);
    if let Some((row, value)) = example
        && worker.comm.is_root()
    {
        let cause =
            format!("no row has the key {value}; {dangling} such foreign keys give no edge");
        context.warn(fault_in_row(input, row, &cause).to_string());
    }
    Ok(())
}

impl Operator for FindRows {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (foreign, _) = self.open(inputs)?;
        let keys = inputs.one("keys");
        let numbers = Table::planned_ids(foreign.planned.rows, &[("", keys.rows() + 1)]);
        let numbers = Dataset { estimated: true, ..Dataset::lone(numbers) };
        let found = Found { targets: keys.rows(), ..Found::default() };
        let estimate = Estimate::of([numbers.with_state(&found)?]);
        Ok(estimate.holding_beside_work(foreign.memory()).spilling(4 * keys.tables[0].bytes()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (foreign, packing) = self.open(inputs)?;
        let keys = &inputs.one("keys").tables[0];
        let mut found = Found { targets: keys.rows, ..Found::default() };
        let numbers = worker.resumable("finding", || -> Result<Table> {
            let list = packing.pack_table(worker, keys)?;
            check_distinct(worker, keys, &list)?;
            let wanted = Mapped {
                rows: &foreign.open(worker)?,
                like: packing.planned(&foreign.planned),
                map: &|first, batch| packing.pack(&foreign.convert(first, batch)?),
            };
            let search = Search { wanted: &wanted, list: &list, key_type: &packing.data_type() };
            search.run(worker, &context.outputs[0])
        })?;
        let count = || count_unmatched(context, inputs.one("rows"), &foreign, &numbers, &mut found);
        worker.resumable("counting", count)?;
        context.record("null", found.null);
        context.record("dangling", found.dangling);
        Ok(vec![Dataset::lone(numbers).with_state(&found)?])
    }
}
