use std::ops::Range;

use arrow_array::BooleanArray;

use super::ordering::Ordering;
use super::running::row_numbers;
use crate::dataflow::TableWriter;
use crate::source::Stream;
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};

/// Keeps the first or the last rows, of a whole table or [of each key](tables.md#within-a-key). The
/// result ascends by the key, and then goes by `order`. Rows that tie keep their order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// How many rows to keep from the start.
    first: Option<u64>,
    /// Or how many from the end.
    last: Option<u64>,
    /// The key's columns. If left out, all rows have one key.
    #[serde(default)]
    by: Names,
    /// The columns that order a key's rows, as for `sort`. If left out, they are in the input's order.
    #[serde(default)]
    order: Names,
}

pub static INTERFACE: Interface = Interface::new(
    "limit",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The rows that are kept.").of(Holds::AsInput)],
);

impl Limit {
    fn ordering(&self) -> Ordering<'_> {
        Ordering { by: &self.by.0, order: &self.order.0, descending: false }
    }

    fn count(&self) -> u64 {
        self.first.or(self.last).unwrap_or(0)
    }

    /// The first rows need no checkpoint of the others.
    fn head(&self, context: &Context, input: &Dataset, table: &Table) -> Result<Table> {
        let worker = &context.worker;
        let table = table.with_spellings_apart();
        let stream = Stream::open(worker, input, &table, &Vec::from_iter(0..table.columns.len()))?;
        let mut head =
            TableWriter::begin(worker, &context.outputs[0], self.count().min(table.rows))?;
        head.write_scan("reading", &stream, |output, _, batch| output.push(&batch))?;
        head.finish(table.schema())
    }

    /// Whether each of some sorted rows is kept, given all rows' numbers within their keys.
    fn are_kept(&self, numbers: &Column, rows: Range<u64>) -> Result<Vec<bool>> {
        let count = self.count();
        // A row is among the last of its key if the row that many later is among the first of another.
        let shift = if self.last.is_some() { count } else { 0 };
        let later = |row: u64| row.saturating_add(shift).min(numbers.rows());
        let numbers = read_ids(numbers, later(rows.start)..later(rows.end))?;
        let mut are_kept = Vec::from_iter(numbers.into_iter().map(|number| number <= count));
        are_kept.resize(rows.count(), true);
        Ok(are_kept)
    }

    fn keep(&self, context: &Context, input: &Dataset, table: &Table) -> Result<Table> {
        if self.access() == Access::Ranges {
            return self.head(context, input, table);
        }
        let (worker, folder) = (&context.worker, &context.outputs[0]);
        let sorted = self.ordering().sort(worker, &worker.scratch, input, table)?;
        let all = &sorted.table;
        if self.by.0.is_empty() {
            let like = all.planned_with_rows(self.count().min(all.rows));
            let first = if self.last.is_some() { all.rows - like.rows } else { 0 };
            let read = |rows: Range<u64>| read_batch(all, first + rows.start..first + rows.end);
            return worker.compute_pure(folder, &like, all.schema(), read);
        }
        let numbers = row_numbers(worker, &worker.scratch, &sorted.steps(worker, false)?)?;
        worker.compute_pure(folder, all, all.schema(), |rows| {
            let are_kept = BooleanArray::from(self.are_kept(&numbers, rows.clone())?);
            read_batch(all, rows)?.filter(&are_kept)
        })
    }
}

impl Operator for Limit {
    fn check(&self) -> Result<(), Fault> {
        if self.first.is_some() == self.last.is_some() {
            return Err(Fault::new(&[], "expected one of the keys `first` and `last`"));
        }
        Ok(())
    }

    fn access(&self) -> Access {
        if self.ordering().is_empty() && self.first.is_some() {
            Access::Ranges
        } else {
            Access::Random
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let mut readers = 0;
        let mut output = input.rearrange(|table| {
            self.ordering().check(inputs, table)?;
            readers = readers.max(Stream::memory(input, &Vec::from_iter(0..table.columns.len())));
            let most = if self.by.0.is_empty() { self.count() } else { u64::MAX };
            Ok(table.planned_with_rows(most.min(table.rows)))
        })?;
        output.estimated |= !self.by.0.is_empty();
        let largest = input.tables.values().map(Table::bytes).max().unwrap_or(0);
        let spill = if self.ordering().is_empty() { 0 } else { largest.saturating_mul(2) };
        Ok(Estimate::of([output]).holding(readers).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let keep = |at: usize, table: &Table| {
            let keep = || self.keep(context, input, table);
            Ok(context.worker.resumable(&format!("table {at}"), keep)?.with_spellings_joined())
        };
        Ok(vec![input.map(keep)?.without_alignment()])
    }
}
