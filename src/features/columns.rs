//! The columns of one feature, in one table or in several that stand end to end.

use std::fmt::Display;
use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::spec::{Feature, Method};
use crate::dataflow::{Scan, TableOutput, Tally, Worker};
use crate::dataset::Dataset;
use crate::error::{Error, Result, ensure, error, suggest};
use crate::formats::tensors::RowFault;
use crate::source::{Stream, fault_in_row, fault_in_table};
use crate::store::{Folder, read_ids};
use crate::table::{Batch, Column, Table, find_name};

/// For each of some rows of an input, whether it will be dropped. It may be empty if none will.
pub type Dropped<'a> = &'a dyn Fn(usize, Range<u64>) -> Result<Vec<bool>>;

/// The columns that one feature is made from.
#[derive(Clone)]
pub struct Columns<'a> {
    pub inputs: &'a [&'a Dataset],
    /// By input: a table with the columns, in which words have their text, and their positions there.
    tables: Vec<Table>,
    positions: Vec<Vec<usize>>,
    /// By input: a column that marks the rows which count. It is empty if all do.
    masks: Vec<&'a Column>,
    is_laborious: bool,
}

/// Some rows of one input.
pub struct Slice<'a> {
    columns: &'a Columns<'a>,
    pub input: usize,
    pub first: u64,
    pub batch: Batch,
    /// Where a mask has left rows out: how far each of the others is from `first`.
    offsets: Option<Vec<usize>>,
}

impl Slice<'_> {
    fn row_of_input(&self, row: usize) -> u64 {
        self.first + self.offsets.as_ref().map_or(row, |offsets| offsets[row]) as u64
    }

    pub fn fault(&self, column: usize, (row, cause): RowFault) -> Error {
        let name = &self.columns.column(self.input, column).name;
        let cause = format!("column `{name}`: {cause}");
        fault_in_row(self.columns.inputs[self.input], self.row_of_input(row), &cause)
    }

    /// An error about a row as a whole.
    pub fn fault_in_row(&self, (row, cause): RowFault) -> Error {
        fault_in_row(self.columns.inputs[self.input], self.row_of_input(row), &cause)
    }

    /// Reads one column with `read`, and places its fault.
    pub fn read<T>(
        &self,
        column: usize,
        read: impl FnOnce(&ArrayRef) -> Result<T, RowFault>,
    ) -> Result<T> {
        read(&self.batch.0[column]).map_err(|fault| self.fault(column, fault))
    }
}

/// Whether a type that was guessed from text gives way to a feature of words, as that of `yes` does.
fn is_meant_as_words(column: &Column, feature: &Feature) -> bool {
    let takes_words = !feature.transform.is_numeric() && feature.transform != Method::Target;
    column.is_guessed && (feature.reads_text() || takes_words && !column.data_type.is_numeric())
}

impl<'a> Columns<'a> {
    /// Finds the columns of the feature `name`.
    pub fn find(inputs: &'a [&'a Dataset], feature: &Feature, name: &str) -> Result<Self> {
        let names = feature.columns_of(name);
        ensure!(!inputs.is_empty(), Plan, "it needs the input `rows`");
        let positions = |input: &&Dataset| {
            let count = input.tables.len();
            ensure!(count == 1, Plan, "`rows` must be one table, and has {count}");
            let known = input.tables[0].columns.iter().map(|column| &column.name);
            let find = |name: &String| {
                // The columns of a graph's table are sorted, and each of its fits looks for its own.
                if let Ok(at) = input.tables[0].columns.binary_search_by(|of| of.name.cmp(name)) {
                    return Ok(at);
                }
                let advice = || suggest(name, known.clone());
                find_name(known.clone(), name)
                    .ok_or_else(|| error!(Plan, "no column `{name}`; {}", advice()))
            };
            names.iter().map(find).collect()
        };
        let mut positions: Vec<Vec<usize>> = inputs.iter().map(positions).collect::<Result<_>>()?;
        let mut tables = Vec::new();
        for (input, positions) in inputs.iter().zip(&mut positions) {
            let whole = &input.tables[0];
            // Files are streamed by the columns' positions in the whole table.
            if !input.is_stored() {
                tables.push(whole.clone());
            } else {
                let columns = positions.iter().map(|&at| whole.columns[at].clone());
                tables.push(Table::new(whole.rows, columns.collect()));
                *positions = (0..positions.len()).collect();
            }
        }
        for (table, positions) in tables.iter_mut().zip(&positions) {
            for &at in positions {
                if is_meant_as_words(&table.columns[at], feature) {
                    table.columns[at] = table.columns[at].clone().into_spelt();
                }
            }
        }
        Ok(Self { inputs, tables, positions, masks: Vec::new(), is_laborious: false })
    }

    /// The same columns, of which `scan`, `tally` and `map` see only the rows that the first column
    /// of each input's mask marks. Without masks they see all.
    pub fn within(self, masks: &[&'a Dataset]) -> Result<Self> {
        ensure!(
            masks.is_empty() || masks.len() == self.inputs.len(),
            Plan,
            "expected one of `masks` for each of `rows`"
        );
        let mut columns = Vec::new();
        for (mask, input) in masks.iter().zip(self.inputs) {
            let column = &mask.choose(None)?.columns[0];
            let is_flag = column.data_type.is_integer() || column.data_type == DataType::Boolean;
            ensure!(
                is_flag,
                Plan,
                "the mask `{}` is not a boolean or an integer for each row",
                column.name
            );
            let fits = mask.rows() == input.rows() || mask.estimated || input.estimated;
            ensure!(fits, Input, "the mask `{}` has other rows than its table", column.name);
            columns.push(column);
        }
        Ok(Self { masks: columns, ..self })
    }

    pub fn with_all_rows(&self) -> Self {
        Self { masks: Vec::new(), ..self.clone() }
    }

    pub fn has_masks(&self) -> bool {
        !self.masks.is_empty()
    }

    /// Says whether `map` does so much work on a row that all ranks should share even one row group.
    pub fn laborious(self, is_laborious: bool) -> Self {
        Self { is_laborious, ..self }
    }

    pub fn count(&self) -> usize {
        self.positions[0].len()
    }

    pub fn column(&self, input: usize, column: usize) -> &Column {
        &self.tables[input].columns[self.positions[input][column]]
    }

    /// One column in each input.
    pub fn versions(&self, column: usize) -> impl Iterator<Item = &Column> + Clone {
        (0..self.inputs.len()).map(move |input| self.column(input, column))
    }

    /// What reading them takes beside the batches.
    pub fn memory(&self) -> u64 {
        let inputs = self.inputs.iter().zip(&self.positions);
        inputs.map(|(input, positions)| Stream::memory(input, positions)).max().unwrap_or(0)
    }

    /// An error about a whole column.
    pub fn fault(&self, column: usize, cause: impl Display) -> Error {
        let rows = if self.has_masks() { ", in the training rows," } else { "" };
        fault_in_table(
            self.inputs[0],
            &format!("column `{}`{rows} {cause}", self.column(0, column).name),
        )
    }

    fn open(&self, worker: &Worker, input: usize) -> Result<Stream> {
        Stream::open(worker, self.inputs[input], &self.tables[input], &self.positions[input])
    }

    /// Cuts a batch so that `visit`, which makes `row_bytes` of each row, stays within its memory.
    fn in_blocks(
        &self,
        worker: &Worker,
        (input, first, whole): (usize, u64, Batch),
        row_bytes: usize,
        mut visit: impl FnMut(&Slice) -> Result<()>,
    ) -> Result<()> {
        let most = worker.batch_rows(row_bytes) as usize;
        for start in (0..whole.rows()).step_by(most) {
            let mut batch = whole.slice(start, most.min(whole.rows() - start));
            let first = first + start as u64;
            let mut offsets = None;
            if let Some(mask) = self.masks.get(input) {
                let marks = read_ids(mask, first..first + batch.rows() as u64)?;
                let marked = Vec::from_iter((0..marks.len()).filter(|&row| marks[row] != 0));
                batch = batch.take(&marked)?;
                offsets = Some(marked);
            }
            worker.comm.check()?;
            if batch.rows() > 0 {
                visit(&Slice { columns: self, input, first, batch, offsets })?;
            }
        }
        Ok(())
    }

    /// Goes through this rank's share of each input. `visit` makes `row_bytes` of each row.
    pub fn scan(
        &self,
        worker: &Worker,
        row_bytes: usize,
        mut visit: impl FnMut(&Slice) -> Result<()>,
    ) -> Result<()> {
        for input in 0..self.inputs.len() {
            self.open(worker, input)?.scan(worker, "reading", &mut |first, whole| {
                self.in_blocks(worker, (input, first, whole), row_bytes, &mut visit)
            })?;
        }
        Ok(())
    }

    /// Like `scan`, but it gives the tally of all rows, and is a resumable operation.
    pub fn tally<T: Tally>(
        &self,
        worker: &Worker,
        row_bytes: usize,
        visit: impl Fn(&mut T, &Slice) -> Result<()>,
    ) -> Result<T> {
        let mut all = T::default();
        for input in 0..self.inputs.len() {
            all.merge(worker.tally(
                "reading",
                &self.open(worker, input)?,
                |tally, first, whole| {
                    self.in_blocks(worker, (input, first, whole), row_bytes, |rows| {
                        visit(tally, rows)
                    })
                },
            )?);
        }
        Ok(all)
    }

    /// What `find` makes of the first rows of which it makes anything.
    pub fn first<T: Serialize + DeserializeOwned>(
        &self,
        worker: &Worker,
        find: impl Fn(&Slice) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for input in 0..self.inputs.len() {
            let mut found = None;
            self.open(worker, input)?.scan_while(worker, "reading", &mut |first, batch| {
                found = find(&Slice { columns: self, input, first, batch, offsets: None })?;
                Ok(found.is_none())
            })?;
            if let Some(first) = worker.comm.all_reduce(found, Option::or)? {
                return Ok(Some(first));
            }
        }
        Ok(None)
    }

    /// Like `tally`, but it also gives for each input a table of the rows that `make` returns.
    pub fn map<T: Tally>(
        &self,
        worker: &Worker,
        folder: &Folder,
        schema: Vec<Column>,
        row_bytes: usize,
        make: impl Fn(&mut T, &Slice) -> Result<Batch>,
    ) -> Result<(Vec<Table>, T)> {
        let mut tables = Vec::new();
        let mut all = T::default();
        for input in 0..self.inputs.len() {
            let stream = self.open(worker, input)?;
            let stored = if self.is_laborious { Some(stream.stored(worker)?) } else { None };
            let scan: &dyn Scan = stored.as_ref().map_or(&stream, |stored| stored);
            let visit = |tally: &mut T, output: &mut TableOutput, first, whole| {
                self.in_blocks(worker, (input, first, whole), row_bytes, |rows| {
                    output.push(&make(tally, rows)?)
                })
            };
            let (table, tally) =
                worker.map_and_tally("encoding", scan, folder, schema.clone(), visit)?;
            tables.push(table);
            all.merge(tally);
        }
        Ok((tables, all))
    }
}
