//! Rank 0's side of a `map`: rows become tasks, and results go into the journal.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, Int64Array, StringArray};

use crate::comm::Feed;
use crate::command::outcomes::{LOG, Outcome, mark, replay};
use crate::command::task::{Report, Task};
use crate::dataflow::{Order, Sorter};
use crate::formats::encode::as_text;
use crate::stages::prelude::*;
use crate::stop;
use crate::store::journal::Log;
use crate::store::read_batch;
use crate::store::watch::Sources;
use crate::table::ids;

/// The tasks that are left, and the journal of those that are done.
pub struct Tasks<'a> {
    context: &'a Context<'a>,
    /// Just the columns that the command names.
    table: &'a Table,
    blocks: Box<dyn Iterator<Item = Range<u64>> + 'a>,
    ready: VecDeque<Task>,
    journal: Log,
    watched: Sources,
    /// One bit a row.
    finished: Vec<u64>,
    pub remaining: u64,
    allow_failure: bool,
}

impl<'a> Tasks<'a> {
    pub fn open(
        context: &'a Context,
        table: &'a Table,
        watched: Sources,
        allow_failure: bool,
    ) -> Result<Self> {
        let journal = Log::open(&context.journal, LOG, context.durability)?;
        let mut finished = vec![0; table.rows.div_ceil(64) as usize];
        let mut remaining = table.rows;
        replay(&context.journal, |outcome| {
            remaining -=
                u64::from(outcome.lost_file()?.is_none() && mark(&mut finished, outcome.row));
            Ok(())
        })?;
        context.record("tasks", table.rows);
        context.record("tasks_reused", table.rows - remaining);
        context.worker.begin("running", remaining, "tasks");
        let blocks = Box::new(context.worker.blocks(table, 0..table.rows));
        Ok(Self {
            context,
            table,
            blocks,
            ready: VecDeque::new(),
            journal,
            watched,
            finished,
            remaining,
            allow_failure,
        })
    }

    pub fn sync(&mut self) -> Result<()> {
        self.journal.sync()
    }

    /// Emits the status, attempts and output of all rows, in order.
    pub fn results(self, mut emit: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let worker = &self.context.worker;
        let rows = self.table.rows;
        let mut sorter = Sorter::new(worker, Order::by_id());
        let mut held = Vec::new();
        let mut bytes = 0;
        let mut failed = 0;
        let batch = |outcomes: Vec<Outcome>| {
            let integers = |field: fn(&Outcome) -> i64| {
                Arc::new(Int64Array::from_iter_values(outcomes.iter().map(field)))
            };
            let outputs = Arc::new(StringArray::from_iter_values(
                outcomes.iter().map(|outcome| &outcome.output),
            ));
            Batch(vec![
                ids::narrow(outcomes.iter().map(|outcome| outcome.row), rows),
                integers(|o| o.status),
                integers(|o| o.attempts),
                outputs,
            ])
        };
        replay(&self.context.journal, |outcome| {
            bytes += outcome.output.len() + size_of::<Outcome>();
            failed += u64::from(outcome.status != 0);
            held.push(Outcome { made: Vec::new(), ..outcome });
            if bytes < worker.budget.batch() {
                return Ok(());
            }
            bytes = 0;
            sorter.push(batch(std::mem::take(&mut held)))
        })?;
        self.journal.close()?;
        sorter.push(batch(held))?;
        if failed > 0 {
            self.context.warn(format!("{failed} of {rows} tasks failed; see the column `status`"));
        }
        sorter.finish(&mut |batch| emit(Batch(batch.0[1..].to_vec())))
    }
}

impl Feed<Task, Report> for Tasks<'_> {
    fn next(&mut self) -> Result<Option<Task>> {
        while self.ready.is_empty()
            && let Some(rows) = self.blocks.next()
        {
            let texts: Vec<_> = read_batch(self.table, rows.clone())?
                .0
                .iter()
                .map(as_text)
                .collect::<Result<_>>()?;
            let values = |at: usize| {
                texts
                    .iter()
                    .map(|text| if text.is_null(at) { "" } else { text.value(at) }.to_owned())
                    .collect()
            };
            let open = rows.enumerate().filter(|(_, row)| mark(&mut self.finished, *row));
            self.ready.extend(open.map(|(at, row)| Task { row, values: values(at) }));
        }
        Ok(self.ready.pop_front())
    }

    fn take(&mut self, mut reports: Vec<Report>) -> Result<bool> {
        // A result outlives the run, so none is kept that may come from a changed file.
        if !reports.is_empty() {
            self.watched.check_all()?;
        }
        // Successes first, so that a failure costs none of them.
        reports.sort_by_key(|(_, failure)| failure.is_some());
        for (outcome, failure) in reports {
            match failure {
                Some(message) if self.allow_failure => {
                    tracing::warn!("{}: {message}", self.context.worker.stage)
                }
                Some(message) => return self.journal.sync().and(Err(error!(Task, "{message}"))),
                None => {}
            }
            self.journal.append(&outcome)?;
            self.remaining -= 1;
            self.context.worker.advance(1)?;
        }
        self.journal.sync_if_due()?;
        Ok(!stop::is_requested())
    }
}
