//! Calling a function on all rows of a table, with a commit after each batch.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::caller::{Caller, Returned};
use super::declared::{conform, wider};
use crate::dataflow::{TableWriter, Worker};
use crate::error::Error;
use crate::source::fault_in_row;
use crate::stages::prelude::*;
use crate::store::{digest_of, read_batch, read_ids};
use crate::table::{length, share, steps};

/// Each commit makes a shard. Those of so many rows are joined before the next are computed.
const ROWS_A_WAVE: u64 = 1 << 22;

/// Quick batches share a commit, so that commits take at most one part in this many of the time.
const WORK_A_COMMIT: u32 = 20;

/// The rows that a function is called on.
pub struct Todo {
    /// The columns that it gets.
    pub rows: Table,
    /// Their numbers in the input, unless they are all its rows.
    pub numbers: Option<Column>,
}

/// One stage's calls on one rank.
pub struct Computation<'a> {
    pub worker: &'a Worker<'a>,
    pub input: &'a Dataset,
    pub todo: &'a Todo,
    pub caller: Caller<'a>,
    /// A batch that was computed to learn the types, with its rows.
    pub first: Option<(Range<u64>, Returned)>,
}

impl Computation<'_> {
    fn batches(&self, rows: Range<u64>) -> Vec<Range<u64>> {
        let most_bytes = (self.worker.budget.free() / 16) as usize;
        let whole = steps(rows, self.caller.settings.batch_rows);
        whole.flat_map(|rows| self.todo.rows.blocks(rows, most_bytes)).collect()
    }

    fn failure(&self, rows: &Range<u64>, cause: &str) -> Result<Error> {
        if rows.is_empty() {
            return Ok(error!(
                Task,
                "the function failed on a batch without rows, which asks for its columns; `adds` declares them: {cause}"
            ));
        }
        let number = |row: u64| match &self.todo.numbers {
            Some(numbers) => read_ids(numbers, row..row + 1).map(|found| found[0]),
            None => Ok(row),
        };
        let (first, last) = (number(rows.start)?, number(rows.end - 1)?);
        let what = format!(
            "the function failed on the batch that begins here, of rows {first} to {last} from 0"
        );
        Ok(error!(Task, "{}: {cause}", fault_in_row(self.input, first, &what)))
    }

    fn call(&mut self, rows: Range<u64>) -> Result<Returned> {
        if let Some((_, returned)) = self.first.take_if(|(done, _)| *done == rows) {
            return Ok(returned);
        }
        match self.caller.call(read_batch(&self.todo.rows, rows.clone())?)? {
            Ok(returned) => Ok(returned),
            Err(cause) => Err(self.failure(&rows, &cause)?),
        }
    }

    /// The columns that the function returns, as the ranks' first batches show. All ranks call it.
    pub fn learn_schema(&mut self) -> Result<Vec<Column>> {
        const NAME: &str = "columns";
        let worker = self.worker;
        if let Some(schema) = worker.resume(NAME)? {
            return Ok(schema);
        }
        let count = self.todo.rows.rows;
        let own = share(count.min(ROWS_A_WAVE), worker.comm.rank(), worker.comm.size());
        let mut rows = self.batches(own).into_iter().next();
        if count == 0 && worker.comm.is_root() {
            rows = Some(0..0);
        }
        if let Some(rows) = rows {
            self.first = Some((rows.clone(), self.call(rows)?));
        }
        let own = self.first.as_ref().map(|(_, returned)| returned.schema.clone());
        let schema = worker.comm.all_reduce(own, |one, other| {
            let (Some(mut one), Some(other)) = (one.clone(), &other) else { return one.or(other) };
            for column in &mut one {
                if let Some(same) = other.iter().find(|same| same.name == column.name) {
                    column.data_type = wider(column.data_type.clone(), same.data_type.clone());
                }
            }
            Some(one)
        })?;
        let schema = schema.unwrap_or_default();
        worker.commit(NAME, &schema)?;
        Ok(schema)
    }

    fn wave(&mut self, wave: Range<u64>, schema: &[Column]) -> Result<Table> {
        let worker = self.worker;
        let mut table = TableWriter::begin(worker, &worker.scratch, length(&wave))?;
        let mut last_commit = Instant::now();
        let mut commit_took = Duration::ZERO;
        for own in table.share() {
            for rows in self.batches(wave.start + own.start..wave.start + own.end) {
                let batch = match conform(&self.call(rows.clone())?, schema) {
                    Ok(batch) => batch,
                    Err(cause) => return Err(self.failure(&rows, &cause)?),
                };
                table.write(rows.start - wave.start..rows.end - wave.start, |output| {
                    output.push(&batch)
                })?;
                worker.advance(length(&rows))?;
                if last_commit.elapsed() >= WORK_A_COMMIT * commit_took {
                    let start = Instant::now();
                    table.commit_now()?;
                    (last_commit, commit_took) = (Instant::now(), start.elapsed());
                }
            }
        }
        table.finish(schema.to_vec())
    }

    /// The results of all rows. All ranks call it.
    pub fn run(mut self, schema: &[Column]) -> Result<Table> {
        let worker = self.worker;
        let count = self.todo.rows.rows;
        worker.begin("computing", count / worker.comm.size() as u64, "rows");
        let mut results = Table::new(0, schema.to_vec());
        for wave in steps(0..count, ROWS_A_WAVE) {
            let name = format!("from {} as {:016x}", wave.start, digest_of(&schema));
            let is_last = wave.end == count;
            results.append(&worker.step_discarding(&name, || {
                let pieces = self.wave(wave, schema)?;
                if is_last {
                    return Ok((pieces, Table::default()));
                }
                Ok((worker.copy(&worker.scratch, &pieces)?, pieces))
            })?);
        }
        self.caller.finish();
        Ok(results)
    }
}
