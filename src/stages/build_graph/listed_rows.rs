//! The rows of a table whose ids another table lists, and the checks of such lists.

use std::cell::Cell;
use std::ops::Range;

use arrow_schema::DataType;

use crate::dataflow::{How, Join, Side, Worker};
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::source::fault_in_row;
use crate::sql::common_type;
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};
use crate::table::{ids, length};

/// The rows of a table that one list has.
pub struct ListedRows {
    /// Their numbers, ascending.
    rows: Column,
    /// The end of the last block, and how many of the rows lie before it.
    passed: Cell<(u64, u64)>,
}

/// The numbers of the rows of `table` that `list` has, or for an anti-join lacks, ascending. Both
/// start with `count` columns of ids. All ranks call it.
fn matching(
    worker: &Worker,
    table: &Table,
    list: &Table,
    count: usize,
    how: How,
) -> Result<Column> {
    let keys = Vec::from_iter(0..count);
    let like = Table::planned_ids(table.rows, &[("", table.rows)]);
    let mut left = worker.compute(&worker.scratch, &like, like.schema(), |rows| {
        Ok(Batch(vec![ids::narrow(rows, table.rows)]))
    })?;
    left.columns.splice(0..0, table.columns[..count].iter().cloned());
    let key_type = |at: &usize| {
        common_type(&table.columns[*at].data_type, &list.columns[*at].data_type)
            .unwrap_or(DataType::Utf8)
    };
    let join = Join {
        left: Side { rows: &left, keys: &keys },
        right: Side { rows: list, keys: &keys },
        key_types: &Vec::from_iter(keys.iter().map(key_type)),
        fetched: &[],
        how,
    };
    let mut numbers = |Batch(mut found)| Batch(found.split_off(count));
    Ok(join.run(worker, &worker.scratch, like.schema(), &mut numbers)?.columns.remove(0))
}

fn first_of(rows: &Column) -> Result<Option<u64>> {
    Ok(read_ids(rows, 0..rows.rows().min(1))?.pop())
}

/// The first row of `table` whose ids `list` has too. All ranks call it.
pub fn first_listed(worker: &Worker, table: &Table, list: &Table) -> Result<Option<u64>> {
    first_of(&matching(worker, table, list, list.columns.len(), How::Semi)?)
}

fn fault_in_list(list: &Dataset, row: u64, cause: &str) -> Result<Error> {
    let Batch(columns) = read_batch(&list.tables[0], row..row + 1)?;
    let ids = columns.iter().map(|ids| Ok(quoted(as_text(ids)?.value(0))));
    let ids = ids.collect::<Result<Vec<_>>>()?.join(", ");
    let word = if columns.len() == 1 { "id" } else { "pair" };
    Ok(fault_in_row(list, row, &format!("the {word} {ids} {cause}")))
}

/// Refuses an id that is in two of the named `lists`, and one that `table`, which has the rows of
/// `subject`, lacks. With `drops_unknown`, a list needs just one id that is known.
pub fn check_lists(
    context: &Context,
    subject: &str,
    table: &Table,
    lists: &[(&str, &Dataset)],
    drops_unknown: bool,
) -> Result<()> {
    let worker = &context.worker;
    for (at, (set, list)) in lists.iter().enumerate() {
        let own = &list.tables[0];
        let unknown = matching(worker, own, table, own.columns.len(), How::Anti)?;
        if let Some(row) = first_of(&unknown)? {
            let count = unknown.rows();
            let lacks = format!("is not in the table of `{subject}`");
            if count == own.rows {
                let cause = format!("{lacks}, and neither is any other of the set `{set}`");
                return Err(fault_in_list(list, row, &cause)?);
            }
            if !drops_unknown {
                let cause = format!(
                    "{lacks}; set `missing` to \"drop\" to allow that (for `construct`, \
                     --skip-nonexist-edges)"
                );
                return Err(fault_in_list(list, row, &cause)?);
            }
            context.warn(format!("dropped {count} ids of the set `{set}` that `{subject}` lacks"));
        }
        for (earlier, other) in &lists[..at] {
            if let Some(row) = first_listed(worker, own, &other.tables[0])? {
                let cause = format!("is in both `{earlier}` and `{set}`; take it out of one");
                return Err(fault_in_list(list, row, &cause)?);
            }
        }
    }
    Ok(())
}

impl ListedRows {
    /// Both tables start with a node's id, or with those of an edge's ends. All ranks call it.
    pub fn find(worker: &Worker, table: &Table, list: &Table) -> Result<Self> {
        let rows = matching(worker, table, list, list.columns.len(), How::Semi)?;
        Ok(Self { rows, passed: Cell::new((0, 0)) })
    }

    /// How many of the rows lie before this one.
    fn count_before(&self, row: u64) -> Result<u64> {
        let mut candidates = 0..self.rows.rows();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            if read_ids(&self.rows, middle..middle + 1)?[0] < row {
                candidates.start = middle + 1;
            } else {
                candidates.end = middle;
            }
        }
        Ok(candidates.start)
    }

    /// The rows in a block of the table. It is quickest for the block that follows the last.
    pub fn within(&self, block: &Range<u64>) -> Result<Vec<u64>> {
        let start = match self.passed.get() {
            (end, count) if end == block.start => count,
            _ => self.count_before(block.start)?,
        };
        let mut found = read_ids(&self.rows, start..self.rows.rows().min(start + length(block)))?;
        found.truncate(found.partition_point(|row| *row < block.end));
        self.passed.set((block.end, start + found.len() as u64));
        Ok(found)
    }
}
