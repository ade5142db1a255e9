//! Columns of the user's ids, and their dense numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::dataflow::{Scan, Visit, Worker};
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::stages::prelude::*;
use crate::stages::source::{Stream, fault_in_row};
use crate::store::{read, read_ids};

pub const IS_EMPTY: &str = "is empty";

pub fn first_gap(ids: &dyn Array) -> Option<usize> {
    match ids.as_string_opt::<i32>() {
        Some(strings) if strings.null_count() == 0 => {
            strings.offsets().windows(2).position(|ends| ends[0] == ends[1])
        }
        Some(strings) => strings.iter().position(|id| id.is_none_or(str::is_empty)),
        None => ids.nulls()?.iter().position(|is_valid| !is_valid),
    }
}

/// One column of an output of `take_ids`.
#[derive(Clone, Copy)]
pub struct Mentions<'a> {
    pub table: &'a Dataset,
    pub position: usize,
}

impl<'a> Mentions<'a> {
    pub fn column(&self) -> &'a Column {
        &self.table.tables[0].columns[self.position]
    }

    /// An error about the id in a row of a checkpoint.
    pub fn fault(&self, row: u64, cause: &str) -> Error {
        let id = read(self.column(), row..row + 1).and_then(|id| as_text(&id));
        self.fault_of(&id.map_or(String::new(), |id| quoted(id.value(0))), row, cause)
    }

    fn fault_of(&self, id: &str, row: u64, cause: &str) -> Error {
        let name = &self.column().name;
        fault_in_row(self.table, row, &format!("column `{name}`: the id {id} {cause}"))
    }

    /// All ranks call it.
    pub fn stream(self, worker: &Worker) -> Result<MentionStream<'a>> {
        let ids = Stream::open(worker, self.table, &self.table.tables[0], &[self.position], None)?;
        Ok(MentionStream { mentions: self, ids })
    }

    fn as_table(&self) -> Table {
        Table::new(self.table.rows(), vec![self.column().clone()])
    }

    /// As strings, so that `7` in a Parquet file is `7` in a text file.
    pub fn strings(&self, worker: &Worker) -> Result<Table> {
        if self.column().data_type == DataType::Utf8 {
            return Ok(self.as_table());
        }
        let text = |rows| Ok(Batch(vec![Arc::new(as_text(&read(self.column(), rows)?)?)]));
        worker.compute(
            &worker.scratch,
            &self.as_table(),
            vec![Column::new("", DataType::Utf8)],
            text,
        )
    }
}

/// Mentions that `take_ids` may have left in their files, and so unchecked.
pub struct MentionStream<'a> {
    mentions: Mentions<'a>,
    ids: Stream,
}

impl MentionStream<'_> {
    /// Fails with an error about the id in a row. All ranks call it.
    pub fn refuse<T>(&self, worker: &Worker, row: u64, cause: &str) -> Result<T> {
        let mut found = None;
        self.ids.scan_while(worker, "checking", &mut |first, batch| {
            let end = first + batch.rows() as u64;
            if (first..end).contains(&row) {
                let id = batch.0[0].slice((row - first) as usize, 1);
                found = Some(quoted(as_text(&id)?.value(0)));
            }
            Ok(end <= row)
        })?;
        let id = worker.comm.all_reduce(found, Option::or)?.unwrap_or_default();
        Err(self.mentions.fault_of(&id, row, cause))
    }
}

impl Scan for MentionStream<'_> {
    fn like(&self) -> &Table {
        self.ids.like()
    }

    fn scan(&self, worker: &Worker, phase: &str, visit: Visit) -> Result<()> {
        self.ids.scan(worker, phase, &mut |first, batch| {
            let Some(row) = first_gap(&batch.0[0]) else { return visit(first, batch) };
            let cause = format!("column `{}` {IS_EMPTY}", self.mentions.column().name);
            Err(fault_in_row(self.mentions.table, first + row as u64, &cause))
        })
    }

    fn stored(&self, worker: &Worker) -> Result<Table> {
        self.scan(worker, "checking", &mut |_, _| Ok(()))?;
        self.ids.stored(worker)
    }
}

/// The first of these rows whose number is `wrong` for it, if there is one. All ranks call it.
pub fn first_wrong(
    worker: &Worker,
    numbers: &Column,
    rows: Range<u64>,
    wrong: impl Fn(u64, u64) -> bool,
) -> Result<Option<u64>> {
    let own = worker.share(rows.end - rows.start);
    let mut found = None;
    for block in worker.id_blocks(rows.start + own.start..rows.start + own.end) {
        let mut numbered = block.clone().zip(read_ids(numbers, block)?);
        found = found.or(numbered.find(|(row, number)| wrong(*row, *number)).map(|(row, _)| row));
    }
    worker.comm.all_reduce(found, Option::or)
}
