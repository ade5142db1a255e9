//! Computing only the rows that are new. A stage remembers a digest of each row's input beside its
//! result, and the next run looks its rows up among those.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{BooleanArray, Decimal128Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use xxhash_rust::xxh3::xxh3_128;

use super::caller::{Caller, Settings};
use super::compute::{Computation, Todo};
use crate::command::python::Function;
use crate::dataflow::{TableWriter, Worker, distances_of_repeats, gather};
use crate::stages::prelude::*;
use crate::store::{Folder, ResultFolder, digest_of, key_of, read_batch, read_ids};
use crate::table::ids;

pub const MEMO: Port = Port::one(ResultFolder::MEMO, "").remembered();

/// A function, and all that a stage asks of it.
pub struct Job<'a> {
    pub function: Function,
    /// All that its results depend on, beside the rows.
    pub identity: serde_json::Value,
    pub settings: Settings,
    pub input: &'a Dataset,
    /// The columns that it gets.
    pub given: Table,
    /// The columns that it returns, if the plan says.
    pub declared: Option<Vec<Column>>,
}

/// A digest of 128 bits for each row. It is a resumable operation.
fn digests(worker: &Worker, folder: &Folder, rows: &Table) -> Result<Table> {
    const DIGEST: DataType = DataType::Decimal128(38, 0);
    let fields = rows.columns.iter().map(|column| SortField::new(column.data_type.clone()));
    let converter = RowConverter::new(fields.collect())?;
    worker.compute_pure(folder, rows, vec![Column::new("", DIGEST)], |range| {
        let encoded = converter.convert_columns(&read_batch(rows, range)?.0)?;
        let digests = encoded.iter().map(|row| xxh3_128(row.data()) as i128);
        Ok(Batch(vec![Arc::new(Decimal128Array::from_iter_values(digests).with_data_type(DIGEST))]))
    })
}

/// `distances` says how far back each row's digest was first seen, where the `known` rows of the memo
/// come before the others.
struct Repeats {
    known: u64,
    distances: Column,
}

impl Repeats {
    fn of(&self, rows: Range<u64>) -> Result<Vec<u64>> {
        read_ids(&self.distances, self.known + rows.start..self.known + rows.end)
    }

    /// The rows whose digest is new. It is a resumable operation.
    fn todo(&self, worker: &Worker, given: &Table) -> Result<Todo> {
        let mut table = TableWriter::begin(worker, &worker.scratch, given.rows)?;
        table.write_scan("finding new rows", given, |output, first, batch| {
            let rows = first..first + batch.rows() as u64;
            let is_new =
                BooleanArray::from_iter(self.of(rows.clone())?.iter().map(|back| Some(*back == 0)));
            output.push(&batch.with(ids::narrow(rows, given.rows)).filter(&is_new)?)
        })?;
        let mut rows = table.finish([given.schema(), Column::ids(&[""])].concat())?;
        Ok(Todo { numbers: rows.columns.pop(), rows })
    }

    /// Each row's place among the memo's results, followed by those of `todo`. All ranks call it.
    fn places(&self, worker: &Worker, count: u64) -> Result<Column> {
        let Self { known, .. } = *self;
        let all = known + count;
        let mut own_new = 0;
        for rows in worker.id_blocks(worker.share(count)) {
            own_new += self.of(rows)?.iter().filter(|back| **back == 0).count() as u64;
        }
        let mut next = known + worker.comm.scan(own_new, |a, b| a + b)?.unwrap_or(0);
        let like = Table::planned_ids(count, &[("", all)]);
        // Only the places of first mentions matter here.
        let mut of_firsts =
            worker.compute_ids(&worker.scratch, (known, all), |rows| Ok(rows.collect()))?;
        of_firsts.append(&worker.compute(&worker.scratch, &like, like.schema(), |rows| {
            let place = |back: u64| {
                next += u64::from(back == 0);
                next.saturating_sub(1)
            };
            Ok(Batch(vec![ids::narrow(self.of(rows)?.into_iter().map(place), all)]))
        })?);
        let firsts = worker.compute_ids(&worker.scratch, (count, all), |rows| {
            Ok(self
                .of(rows.clone())?
                .into_iter()
                .zip(rows)
                .map(|(back, row)| known + row - back)
                .collect())
        })?;
        Ok(gather(worker, &worker.scratch, &firsts.columns[0], &of_firsts)?.columns.remove(0))
    }
}

impl Job<'_> {
    /// The digests and then the results. `memo` has the same, of other rows.
    fn compute(&self, context: &Context, memo: Option<&Table>) -> Result<Table> {
        let worker = &context.worker;
        let digests = digests(worker, &context.outputs[1], &self.given)?;
        let known = memo.map_or(0, |memo| memo.rows);
        let mut all =
            Table::new(known, memo.map_or(digests.schema(), |memo| memo.columns[..1].to_vec()));
        all.append(&digests);
        let repeats =
            distances_of_repeats(worker, &all)?.map(|distances| Repeats { known, distances });
        let todo = match &repeats {
            Some(repeats) => repeats.todo(worker, &self.given)?,
            None => Todo { rows: self.given.clone(), numbers: None },
        };
        context.record("rows_computed", todo.rows.rows);
        context.record("rows_reused", self.given.rows - todo.rows.rows);

        let caller = Caller::new(worker, &self.function, &self.settings, &self.given.columns)?;
        let mut computation =
            Computation { worker, input: self.input, todo: &todo, caller, first: None };
        let schema = match (&self.declared, memo) {
            (Some(declared), _) => declared.clone(),
            (_, Some(memo)) => memo.schema().split_off(1),
            _ => computation.learn_schema()?,
        };
        let computed = computation.run(&schema)?;
        let folder = &context.outputs[1];
        let results = match &repeats {
            None => worker.copy(folder, &computed)?,
            Some(repeats) => {
                let mut all =
                    Table::new(known, memo.map_or(schema, |memo| memo.columns[1..].to_vec()));
                all.append(&computed);
                gather(worker, folder, &repeats.places(worker, self.given.rows)?, &all)?
            }
        };
        Ok(Table::new(results.rows, [digests.columns, results.columns].concat()))
    }

    /// Returns the function's columns for all rows, and the stage's memo. All ranks call it.
    pub fn run(&self, context: &Context) -> Result<(Vec<Column>, Dataset)> {
        let types = Vec::from_iter(self.given.columns.iter().map(|of| (&of.name, &of.data_type)));
        let key = key_of(&(&self.identity, types, &self.declared));
        let memo = context.previous.filter(|memo| memo.rows() > 0);
        let fits = |memo: &&Dataset| memo.state_as::<String>().is_ok_and(|then| then == key);
        if memo.is_some_and(|memo| !fits(&memo)) && context.worker.comm.is_root() {
            tracing::info!(
                "{}: the function or its columns have changed, so all rows are computed",
                context.worker.stage
            );
        }
        let memo = memo.filter(fits).map(|memo| &memo.tables[0]);
        // A memo that is lost between two attempts leaves other rows to compute.
        let name = format!("{key} after {:016x}", digest_of(&memo));
        let table = context.worker.resumable(&name, || self.compute(context, memo))?;
        Ok((table.columns[1..].to_vec(), Dataset::lone(table).with_state(&key)?))
    }
}

/// The input with more columns, which take the place of those with the same names.
pub fn with_results(input: &Dataset, results: Vec<Column>) -> Result<Dataset> {
    let mut output = input.map(|_, table| {
        let mut table = table.clone();
        for column in results.iter().cloned() {
            match table.columns.iter_mut().find(|own| own.name == column.name) {
                Some(own) => *own = column,
                None => table.columns.push(column),
            }
        }
        Ok(table)
    })?;
    let width = output.tables[0].columns.len();
    output.origin = input.origin.as_ref().map(|origin| origin.of_other_columns(width));
    Ok(output)
}

/// The input's one table.
pub fn table_of<'a>(inputs: &Inputs<'a>) -> Result<&'a Table> {
    let tables = &inputs.one("rows").tables;
    ensure!(tables.len() == 1, Plan, "`rows` must be one table, and has {}", tables.len());
    Ok(&tables[0])
}

/// The estimate of a stage that returns these columns.
pub fn estimate(inputs: &Inputs, given: &Table, results: &[Column]) -> Result<Estimate> {
    const A_DIGEST: u64 = 16;
    const A_STRING: u64 = 32;
    let rows = given.rows;
    let planned = |column: &Column| {
        let bytes = column.tensor().map_or(A_STRING, |tensor| tensor.row_bytes() as u64);
        column.planned_as(&column.name, rows, rows.saturating_mul(bytes))
    };
    let results = Table::new(rows, results.iter().map(planned).collect());
    let spill = results.bytes() + 3 * A_DIGEST * rows;
    let digests = Column::planned("", DataType::Binary, rows, A_DIGEST * rows);
    let memo = Dataset::lone(Table::new(rows, vec![digests]));
    Ok(Estimate::of([with_results(inputs.one("rows"), results.columns)?, memo]).spilling(spill))
}
