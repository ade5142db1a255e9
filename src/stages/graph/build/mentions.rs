//! Columns of the user's ids, and their dense numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;

use crate::dataflow::Worker;
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::stages::prelude::*;
use crate::stages::source::fault_in_row;
use crate::store::{read, read_ids};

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

    /// An error about the id in a row.
    pub fn fault(&self, row: u64, cause: &str) -> Error {
        let id = read(self.column(), row..row + 1).and_then(|id| as_text(&id));
        let id = id.map_or(String::new(), |id| quoted(id.value(0)));
        fault_in_row(
            self.table,
            row,
            &format!("column `{}`: the id {id} {cause}", self.column().name),
        )
    }

    pub fn as_table(&self) -> Table {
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
