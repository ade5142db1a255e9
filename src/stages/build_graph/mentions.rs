//! Columns of the user's ids, and their dense numbers.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray, make_array};
use arrow_schema::DataType;

use crate::dataflow::{Scan, TableWriter, Visit, Worker};
use crate::error::{Error, quoted};
use crate::formats::encode::as_text;
use crate::source::{Stream, fault_in_row};
use crate::stages::prelude::*;
use crate::store::{Folder, read, read_ids};
use crate::table::ids;

pub const IS_EMPTY: &str = "is empty";
pub const END_IS_EMPTY: &str = "is empty, or marks a missing value; set `missing` to \"drop\" to leave \
    such edges out (for `construct`, --skip-nonexist-edges), or `text_ids` to true if a mark is an id";

/// What becomes of a mention that is null.
#[derive(Clone, Copy, PartialEq)]
pub enum Gaps {
    /// It is refused with these words.
    Refused(&'static str),
    /// It has some value in its place, until `MentionStream::mark_gaps`.
    Allowed,
}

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
    pub fn stream(self, worker: &Worker, gaps: Gaps) -> Result<MentionStream<'a>> {
        let ids = Stream::open(worker, self.table, &self.table.tables[0], &[self.position])?;
        Ok(MentionStream { mentions: self, ids, gaps, rows_without_gaps: Cell::new(0) })
    }

    fn as_table(&self) -> Table {
        Table::new(self.table.rows(), vec![self.column().clone()])
    }

    /// As strings, so that `7` in a Parquet file is `7` in a text file. A null is the empty string.
    pub fn strings(&self, worker: &Worker, may_have_gaps: bool) -> Result<Table> {
        if self.column().data_type == DataType::Utf8 && !may_have_gaps {
            return Ok(self.as_table());
        }
        let text = |rows| {
            let texts = as_text(&read(self.column(), rows)?)?;
            Ok(Batch(vec![without_nulls(Arc::new(texts))?]))
        };
        worker.compute_pure(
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
    gaps: Gaps,
    /// The rows in batches that this rank has found free of gaps. A resumed scan skips some rows.
    rows_without_gaps: Cell<u64>,
}

/// With the empty string, or any number, for each null.
fn without_nulls(ids: ArrayRef) -> Result<ArrayRef> {
    if ids.null_count() == 0 {
        return Ok(ids);
    }
    Ok(match ids.as_string_opt::<i32>() {
        Some(texts) => {
            Arc::new(StringArray::from_iter_values(texts.iter().map(Option::unwrap_or_default)))
        }
        None => make_array(ids.to_data().into_builder().nulls(None).build()?),
    })
}

impl MentionStream<'_> {
    /// The `numbers` that a scan has found, with `unknown` for each gap. All ranks call it.
    pub fn mark_gaps(
        &self,
        worker: &Worker,
        folder: &Folder,
        numbers: Table,
        unknown: u64,
    ) -> Result<Table> {
        let is_whole = worker.comm.sum(self.rows_without_gaps.get())? == numbers.rows;
        if is_whole || matches!(self.gaps, Gaps::Refused(_)) {
            return Ok(numbers);
        }
        let mut marked = TableWriter::begin(worker, folder, numbers.rows)?;
        marked.write_scan("finding nulls", &self.ids, |output, first, batch| {
            let mut found = read_ids(&numbers.columns[0], first..first + batch.rows() as u64)?;
            for (row, number) in found.iter_mut().enumerate() {
                if batch.0[0].is_null(row) {
                    *number = unknown;
                }
            }
            output.push(&Batch(vec![ids::narrow(found, unknown + 1)]))
        })?;
        marked.finish(Column::ids(&[""]))
    }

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

    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        self.ids.ranges(worker, missing)
    }

    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()> {
        self.ids.scan_range(worker, rows, &mut |first, batch| {
            let Some(row) = first_gap(&batch.0[0]) else {
                self.rows_without_gaps.update(|rows| rows + batch.rows() as u64);
                return visit(first, batch);
            };
            let Gaps::Refused(words) = self.gaps else {
                return visit(first, Batch(vec![without_nulls(batch.0[0].clone())?]));
            };
            let cause = format!("column `{}` {words}", self.mentions.column().name);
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

/// How many of the `numbers` are of one of a type's `nodes`. All ranks call it.
pub fn count_known(worker: &Worker, numbers: &Column, nodes: u64) -> Result<u64> {
    let mut known = 0;
    for rows in worker.id_blocks(worker.share(numbers.rows())) {
        known += read_ids(numbers, rows)?.into_iter().filter(|node| *node < nodes).count() as u64;
    }
    worker.comm.sum(known)
}
