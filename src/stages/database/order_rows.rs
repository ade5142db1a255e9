//! The skeleton of a table: each node's number, its time, and the nodes that it refers to.

use indexmap::IndexMap;

use super::find_rows::Found;
use super::take_times::{Arrangement, ROWS, TIMES, Times, table_of};
use crate::features::frame::TIME;
use crate::stages::prelude::*;
use crate::store::read_batch;
use crate::table::ids;

/// The column of the nodes' own numbers.
pub const ROW: &str = "row_id";

#[derive(Serialize)]
pub struct OrderRows {
    /// The name of each of the `numbers`.
    pub foreign_keys: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "order_rows",
    &[ROWS, TIMES, Port::many("numbers", "From `find_rows`.")],
    &[Port::one("nodes", "`row_id`, then any `time` in seconds, then the foreign keys.")],
);

/// The state of a table's nodes: what was found of each foreign key.
pub type ForeignKeys = IndexMap<String, Found>;

impl OrderRows {
    /// The numbers side by side, in the order of the input.
    fn gather(&self, inputs: &Inputs) -> Result<(Table, ForeignKeys)> {
        let mut table = Table::new(table_of(inputs)?.1.rows, Vec::new());
        let mut state = ForeignKeys::new();
        for (name, numbers) in self.foreign_keys.iter().zip(inputs.many("numbers")) {
            table
                .columns
                .push(Column { name: name.clone(), ..numbers.tables[0].columns[0].clone() });
            state.insert(name.clone(), numbers.state_as()?);
        }
        Ok((table, state))
    }
}

impl Operator for OrderRows {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (numbers, state) = self.gather(inputs)?;
        let mut columns = vec![(ROW, numbers.rows)];
        columns.extend(Times::of(inputs)?.map(|_| (TIME, u64::MAX)));
        columns.extend(state.iter().map(|(name, found)| (name.as_str(), found.targets + 1)));
        let nodes = Table::planned_ids(numbers.rows, &columns);
        let spill = nodes.shards().map(|shard| shard.bytes).sum();
        let nodes = Dataset { estimated: true, ..Dataset::lone(nodes) };
        Ok(Estimate::of([nodes.with_state(&state)?]).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (worker, folder) = (&context.worker, &context.outputs[0]);
        let (mut nodes, state) = self.gather(inputs)?;
        let count = nodes.rows;
        if let Some(times) = &Times::of(inputs)? {
            let schema = [Column::ids(&[TIME]), nodes.schema()].concat();
            // The numbers move as narrow as they are stored.
            for (column, found) in nodes.columns.iter_mut().zip(state.values()) {
                column.data_type = ids::element_below(found.targets + 1).data_type();
            }
            let make = &|first, batch: Batch| {
                Ok(read_batch(&nodes, first..first + batch.rows() as u64)?.0)
            };
            let arrangement =
                Arrangement { times: Some(times), rows: times.table, like: nodes.clone(), make };
            nodes = arrangement
                .run(worker, folder, schema, |times, batch| Ok(times.in_seconds(batch)))?;
        }
        let like = Table::planned_ids(count, &[(ROW, count)]);
        let number = |rows| Ok(Batch(vec![ids::narrow(rows, count)]));
        let numbers = worker
            .resumable("numbering", || worker.compute_pure(folder, &like, like.schema(), number))?;
        Ok(vec![Dataset::lone(numbers.with_columns(nodes.columns)?).with_state(&state)?])
    }
}
