use std::ops::Range;

use arrow_array::BooleanArray;
use indexmap::IndexSet;

use crate::dataflow::{Grouping, Rows, TableWriter, Worker, name_by_content, sum_by_id};
use crate::source::{Stream, keys};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::ids;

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

    /// A scratch table with a 1 in the first row of each key. Only the keys travel.
    fn mark_first_rows(&self, worker: &Worker, input: &Dataset, whole: &Table) -> Result<Table> {
        let mut keys = Vec::from_iter(self.keys(whole)?);
        // Where whole rows are compared, large floats are values like any other.
        if !self.by.0.is_empty() {
            for &key in &keys {
                keys::refuse_rounded(worker, input, whole, key)?;
            }
        }
        worker.step_discarding("marks", || {
            let table = keys::with_spelt_keys(worker, whole, &mut keys)?;
            let stream = Stream::open(worker, input, &table, &keys)?;
            let numbered = |first: u64, batch: Batch| {
                let numbers = ids::narrow(first..first + batch.rows() as u64, whole.rows);
                Ok(batch.with(numbers))
            };
            let keys = keys.len();
            let grouping = Grouping { rows: &stream, prepare: &numbered, keys, kept: keys + 1 };
            let firsts = grouping.run(worker, &mut (), Column::ids(&[""]))?;
            drop(stream);

            let read = |rows: Range<u64>| {
                let numbers = ids::narrow(read_ids(&firsts.columns[0], rows.clone())?, whole.rows);
                Ok(Batch(vec![numbers, ids::narrow(rows.map(|_| 1), 2)]))
            };
            let like = Table::planned_ids(firsts.rows, &[("", whole.rows), ("", 2)]);
            let mark = || sum_by_id(worker, &Rows { like: &like, read: &read }, whole.rows, 2);
            Ok((worker.within(&name_by_content(&firsts), mark)?, firsts))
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
        let marks = self.mark_first_rows(worker, input, whole)?;
        let table = whole.with_spellings_apart();
        let stream = Stream::open(worker, input, &table, &Vec::from_iter(0..table.columns.len()))?;
        let mut kept = TableWriter::begin(worker, &context.outputs[0], table.rows)?;
        kept.write_scan("filtering", &stream, |output, first, batch| {
            let marks = read_ids(&marks.columns[0], first..first + batch.rows() as u64)?;
            let is_first = Vec::from_iter(marks.into_iter().map(|mark| mark == 1));
            output.push(&batch.filter(&BooleanArray::from(is_first))?)
        })?;
        Ok((kept.finish(table.schema())?.with_spellings_joined(), marks))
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
        Ok(Estimate::of([output]).holding_beside_work(readers).spilling(largest))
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
