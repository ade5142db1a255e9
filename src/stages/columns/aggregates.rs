//! Several aggregates over one table: over all its rows, or for each key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;

use super::totals::Totals;
use crate::dataflow::{Collector, Order, Rows, sort};
use crate::stages::prelude::*;
use crate::store::Reader;
use crate::table::{length, steps};

/// Rows in a block, whose totals are added up in a fixed tree.
pub const BLOCK: u64 = 4096;

/// The aggregates over one table.
pub struct Aggregates<'a> {
    pub names: Vec<&'a String>,
    pub columns: Vec<Option<&'a Column>>,
    pub totals: Vec<Totals>,
}

/// The totals of an aligned run of `1 << level` blocks.
#[derive(Serialize, Deserialize)]
struct Subtotal {
    level: u32,
    index: u64,
    totals: Vec<Totals>,
}

/// Adds the next run to a stack of them. Two halves merge as soon as both are there, so the sums
/// form the same tree wherever the ranks' shares end.
fn push(stack: &mut Vec<Subtotal>, mut run: Subtotal) {
    while let Some(mut left) = stack.pop_if(|left| left.level == run.level && left.index % 2 == 0) {
        left.totals.iter_mut().zip(&run.totals).for_each(|(earlier, later)| earlier.absorb(later));
        run = Subtotal { level: left.level + 1, index: left.index / 2, totals: left.totals };
    }
    stack.push(run);
}

impl Aggregates<'_> {
    fn schema(&self) -> Vec<Column> {
        self.names
            .iter()
            .zip(&self.totals)
            .map(|(name, totals)| Column::new(name, totals.output().data_type()))
            .collect()
    }

    /// What each aggregate is over.
    pub fn read(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let mut reader = Reader::default();
        (0..self.totals.len()).map(|at| self.read_one(&mut reader, at, rows.clone())).collect()
    }

    /// A count needs only to know which rows are null.
    fn read_one(&self, reader: &mut Reader, at: usize, rows: Range<u64>) -> Result<ArrayRef> {
        let nulls = match self.columns[at] {
            Some(column) if !self.totals[at].counts() => return reader.read(column, rows),
            Some(column) => reader.read_nulls(column, rows.clone())?,
            None => None,
        };
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::new_set(length(&rows) as usize), nulls)))
    }

    /// Columns as large as what `read` gives for this many rows.
    pub fn operands(&self, rows: u64) -> Vec<Column> {
        let planned = |totals: &Totals| {
            let input = totals.input();
            Column::planned("", input.data_type(), rows, rows * input.row_bytes() as u64)
        };
        self.totals.iter().map(planned).collect()
    }

    fn drain(&self, at: usize, totals: &mut Totals, groups: usize) -> Result<ArrayRef> {
        totals.drain(groups).map_err(|error| error.within(format_args!("`{}`", self.names[at])))
    }

    /// The results of the one group that is left.
    fn drain_last(&self, totals: &mut [Totals]) -> Result<Vec<ArrayRef>> {
        totals.iter_mut().enumerate().map(|(at, totals)| self.drain(at, totals, 1)).collect()
    }

    pub fn over_all(&self, context: &Context, rows: u64) -> Result<Table> {
        let (worker, mut empty, mut stack) = (&context.worker, self.totals.clone(), Vec::new());
        empty.iter_mut().for_each(|totals| totals.grow(1));
        let own = worker.share(rows.div_ceil(BLOCK));
        worker.begin("reducing", length(&own) * BLOCK, "rows");
        for index in own {
            let mut totals = empty.clone();
            let block = index * BLOCK..rows.min((index + 1) * BLOCK);
            let mut reader = Reader::default();
            for (at, totals) in totals.iter_mut().enumerate() {
                for rows in steps(block.clone(), worker.batch_rows(totals.group_bytes())) {
                    totals.add(&self.read_one(&mut reader, at, rows)?, |_| 0)?;
                }
            }
            worker.advance(length(&block))?;
            push(&mut stack, Subtotal { level: 0, index, totals });
        }
        let join = |mut earlier: Vec<Subtotal>, later: Vec<Subtotal>| {
            later.into_iter().for_each(|run| push(&mut earlier, run));
            earlier
        };
        let mut collector = Collector::new(worker, &context.outputs[0]);
        if let Some(stack) = worker.comm.reduce(0, stack, join)? {
            stack.iter().for_each(|run| {
                empty.iter_mut().zip(&run.totals).for_each(|(earlier, later)| earlier.absorb(later))
            });
            collector.push(0, &Batch(self.drain_last(&mut empty)?))?;
        }
        collector.finish(self.schema())
    }

    /// The rows start with their `keys`. The sort is stable, so each group is added up in input
    /// order.
    pub fn by_key(
        &self,
        context: &Context,
        rows: &Rows,
        keys: &Table,
        order: &Order,
    ) -> Result<Table> {
        let (mut collector, mut totals) =
            (Collector::new(&context.worker, &context.outputs[0]), self.totals.clone());
        // The last group so far, which the next batch may go on with.
        let mut open: Option<(usize, Batch)> = None;
        let last_row = |key: Batch, totals: &mut [Totals]| {
            self.drain_last(totals).map(|results| Batch([key.0, results].concat()))
        };
        // The aggregates take turns, so only one holds the cells of many groups at a time.
        let largest = self.totals.iter().map(Totals::group_bytes).max().unwrap_or(1);
        let results: usize = self.totals.iter().map(|totals| totals.output().row_bytes()).sum();
        let fitting = context.worker.budget.batch_for(totals.len()) / results.max(1);
        let step = context.worker.batch_rows(largest).min(fitting as u64);
        sort(&context.worker, rows, order, |bucket, batch| {
            if let Some((earlier, key)) = open.take_if(|(earlier, _)| *earlier != bucket) {
                collector.push(earlier, &last_row(key, &mut totals)?)?;
            }
            for rows in steps(0..batch.rows() as u64, step) {
                let batch = batch.slice(rows.start as usize, length(&rows) as usize);
                let all = Batch::concat(
                    &open
                        .take()
                        .map(|(_, key)| key)
                        .into_iter()
                        .chain([order.project(&batch)])
                        .collect::<Vec<_>>(),
                )?;
                let (compared, carried) = (order.keys(&all)?, all.rows() - batch.rows());
                let (mut firsts, mut groups) = (Vec::new(), Vec::new());
                for row in 0..all.rows() {
                    firsts.extend(
                        (row == 0 || compared.compare(row - 1, &compared, row).is_ne())
                            .then_some(row),
                    );
                    groups.push(firsts.len() - 1);
                }
                let (complete, last) = firsts.split_at(firsts.len() - 1);
                let mut finished = all.take(complete)?;
                let operands = &batch.0[order.columns.len()..];
                for (at, (totals, array)) in totals.iter_mut().zip(operands).enumerate() {
                    totals.grow(firsts.len());
                    totals.add(array, |row| groups[carried + row])?;
                    finished.0.push(self.drain(at, totals, complete.len())?);
                }
                collector.push(bucket, &finished)?;
                open = Some((bucket, all.take(last)?));
            }
            Ok(())
        })?;
        if let Some((bucket, key)) = open {
            collector.push(bucket, &last_row(key, &mut totals)?)?;
        }
        collector.finish([keys.schema(), self.schema()].concat())
    }
}
