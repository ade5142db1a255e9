use std::sync::Arc;

use arrow_array::Int64Array;
use indexmap::IndexSet;

use crate::dataflow::{Grouping, Order, sort_unordered};
use crate::source::{Stream, keys};
use crate::stages::prelude::*;

/// Keeps the first row of each key, in their order. Nulls equal one another.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Distinct {
    /// The key's columns. All, if left out.
    #[serde(default)]
    by: Names,
}

pub static INTERFACE: Interface = Interface::new(
    "distinct",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "One row for each key.").of(Holds::AsInput)],
)
.revised(&[keys::FLOATS_ARE_NO_KEYS]);

impl Distinct {
    fn keys(&self, table: &Table) -> Result<IndexSet<usize>> {
        Ok(match &self.by.0[..] {
            [] => (0..table.columns.len()).collect(),
            names => table.positions(names)?.into_iter().collect(),
        })
    }

    /// Returns the result, and the scratch table that it was made from.
    fn first_rows(
        &self,
        context: &Context,
        input: &Dataset,
        whole: &Table,
    ) -> Result<(Table, Table)> {
        let worker = &context.worker;
        let mut keys = Vec::from_iter(self.keys(whole)?);
        // Where whole rows are compared, large floats are values like any other.
        if !self.by.0.is_empty() {
            for &key in &keys {
                keys::refuse_rounded(worker, input, whole, key)?;
            }
        }
        let table = keys::with_spelt_keys(worker, whole, &mut keys)?.with_spellings_apart();
        let mut columns = IndexSet::<usize>::from_iter(keys);
        let keys = columns.len();
        columns.extend(0..table.columns.len());
        let stream = Stream::open(worker, input, &table, &Vec::from_iter(columns.clone()))?;
        let numbered = |first: u64, batch: Batch| {
            let numbers = Int64Array::from_iter_values((first as i64..).take(batch.rows()));
            Ok(batch.with(Arc::new(numbers)))
        };
        let schema = table.schema();
        let reordered = columns.iter().map(|&at| schema[at].clone()).chain(Column::ids(&[""]));
        let grouping =
            Grouping { rows: &stream, prepare: &numbered, keys, kept: columns.len() + 1 };
        let firsts = grouping.run(worker, &mut (), reordered.collect())?;
        drop(stream);

        let in_order = (0..schema.len()).filter_map(|at| columns.get_index_of(&at));
        let in_order =
            [columns.len()].into_iter().chain(in_order).map(|at| firsts.columns[at].clone());
        let firsts = Table::new(firsts.rows, in_order.collect());
        let sorted = sort_unordered(worker, &context.outputs[0], schema, &firsts, &Order::by_id())?;
        Ok((sorted.with_spellings_joined(), firsts))
    }
}

impl Operator for Distinct {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let output = input.map(|_, table| {
            self.keys(table).map(|_| Table { cuts: None, ..table.planned_copy() })
        })?;
        let all_columns =
            |table: &Table| Stream::memory(input, &Vec::from_iter(0..table.columns.len()));
        let readers = input.tables.values().map(all_columns).max().unwrap_or(0);
        let largest = input.tables.values().map(Table::bytes).max().unwrap_or(0);
        let output = Dataset { estimated: true, ..output.without_alignment() };
        Ok(Estimate::of([output]).holding_beside_work(readers).spilling(largest.saturating_mul(2)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let worker = &context.worker;
        let first_rows = |at: usize, table: &Table| {
            let work = || self.first_rows(context, input, table);
            worker.resumable(&format!("table {at}"), || worker.step_discarding("distinct", work))
        };
        Ok(vec![input.map(first_rows)?.without_alignment()])
    }
}
