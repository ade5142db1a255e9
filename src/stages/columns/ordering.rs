//! The order that a plan asks for: by a key, and within each key by columns with their directions.

use std::ops::Range;

use arrow_array::UInt8Array;
use arrow_ord::partition::partition;
use arrow_schema::DataType;

use crate::dataflow::{Order, Rows, Worker, comparable, sort_into_table};
use crate::source::keys;
use crate::stages::prelude::*;
use crate::store::{Folder, read, read_batch};
use crate::table::{find_name, length};

/// A row's *step* says how it differs from the row before it: not at all, by the order, or by the key.
pub const TIE: u64 = 0;
pub const NEXT_IN_ORDER: u64 = 1;
pub const NEW_KEY: u64 = 2;

/// What rows are to be sorted by.
pub struct Ordering<'a> {
    /// These columns come first, and ascend.
    pub by: &'a [String],
    /// Each is a column's name, perhaps with `ASC` or `DESC`.
    pub order: &'a [String],
    /// The direction of those that have none.
    pub descending: bool,
}

/// Rows in order.
pub struct Sorted {
    /// Its spellings are apart.
    pub table: Table,
    /// The values that were compared.
    by: Vec<Column>,
    order: Vec<Column>,
}

impl Ordering<'_> {
    pub fn is_empty(&self) -> bool {
        self.by.is_empty() && self.order.is_empty()
    }

    /// The position of each column of the order, and whether it descends.
    fn directed(&self, table: &Table) -> Result<Vec<(usize, bool)>> {
        let mut all = Vec::new();
        for text in self.order {
            let is_name =
                find_name(table.columns.iter().map(|column| &column.name), text).is_some();
            let (name, descends) = match text.rsplit_once(' ').filter(|_| !is_name) {
                Some((name, word)) if word.eq_ignore_ascii_case("desc") => (name.trim_end(), true),
                Some((name, word)) if word.eq_ignore_ascii_case("asc") => (name.trim_end(), false),
                _ => (text.as_str(), self.descending),
            };
            all.push((table.position(name)?, descends));
        }
        Ok(all)
    }

    /// Refuses columns that a table lacks, or that have no order that users would expect.
    pub fn check(&self, inputs: &Inputs, table: &Table) -> Result<()> {
        table.positions(self.by)?;
        for (at, _) in self.directed(table)? {
            if let Some(doubt) = table.columns[at].doubt.as_ref().filter(|_| !inputs.estimated()) {
                bail!(Input, "{doubt}. To sort it as text, set its entry in `types` to \"string\"");
            }
        }
        Ok(())
    }

    /// Sorts a stored table of `input`, stably. With nothing to sort by, the rows stay where they
    /// are. It is a resumable operation.
    pub fn sort(
        &self,
        worker: &Worker,
        folder: &Folder,
        input: &Dataset,
        table: &Table,
    ) -> Result<Sorted> {
        let mut keyed = table.with_spellings_apart();
        let width = keyed.columns.len();
        if self.is_empty() {
            return Ok(Sorted { table: keyed, by: Vec::new(), order: Vec::new() });
        }
        let mut add = |column: Column| {
            keyed.columns.push(column);
            keyed.columns.len() - 1
        };
        let mut columns = Vec::new();
        for at in table.positions(self.by)? {
            keys::refuse_rounded(worker, input, table, at)?;
            columns.push(at);
            if keys::has_spelt_numbers(&table.columns[at]) {
                columns.push(add(keys::as_text(worker, &table.columns[at])?));
            }
        }
        let key_width = columns.len();
        let mut descending = vec![false; key_width];
        for (at, descends) in self.directed(table)? {
            // Strings of digits, such as 010, go by their numbers.
            let column = &table.columns[at];
            columns.push(match keys::type_as_numbers(column) {
                Some(_) => add(keys::as_numbers(Some(worker), input, column)?),
                None => at,
            });
            descending.push(descends);
        }
        let rows = Rows { like: &keyed, read: &|rows| read_batch(&keyed, rows) };
        let order = Order::directed(&keyed, columns.clone(), descending);
        let mut sorted = sort_into_table(worker, folder, keyed.schema(), &rows, &order)?;
        let mut by = Vec::from_iter(columns.iter().map(|&at| sorted.columns[at].clone()));
        let order = by.split_off(key_width);
        sorted.columns.truncate(width);
        Ok(Sorted { table: sorted, by, order })
    }
}

impl Sorted {
    /// A scratch column with each row's step. Without `tells_ties`, the order is not looked at. It is a
    /// resumable operation.
    pub fn steps(&self, worker: &Worker, tells_ties: bool) -> Result<Column> {
        let order = if tells_ties { &self.order[..] } else { &[] };
        let mut like = Table::planned_ids(self.table.rows, &[("", 3)]);
        like.columns.extend(self.by.iter().chain(order).cloned());
        let steps_of = |rows: Range<u64>| {
            let with_previous = rows.start.saturating_sub(1)..rows.end;
            let mut steps = vec![TIE as u8; length(&with_previous) as usize];
            for (columns, step) in [(order, NEXT_IN_ORDER), (&self.by, NEW_KEY)] {
                if columns.is_empty() || rows.is_empty() {
                    continue;
                }
                let values = columns.iter().map(|of| comparable(&read(of, with_previous.clone())?));
                for alike in partition(&values.collect::<Result<Vec<_>>>()?)?.ranges() {
                    steps[alike.start] = step as u8;
                }
            }
            if rows.start > 0 {
                steps.remove(0);
            } else if let Some(first) = steps.first_mut() {
                *first = NEW_KEY as u8;
            }
            Ok(Batch(vec![std::sync::Arc::new(UInt8Array::from(steps))]))
        };
        let schema = vec![Column::new("", DataType::UInt8)];
        Ok(worker.compute_pure(&worker.scratch, &like, schema, steps_of)?.columns.remove(0))
    }
}
