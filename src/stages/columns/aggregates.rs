//! Several aggregates over one table: over all its rows, or for each key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};

use super::totals::Totals;
use crate::dataflow::{Collector, Order, Rows, sort};
use crate::stages::prelude::*;
use crate::store::read;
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

    /// What each aggregate is over. A count needs only to know which rows are null.
    pub fn read(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let operand = |(column, totals): (&Option<&Column>, &Totals)| -> Result<ArrayRef> {
            let array = column.map(|column| read(column, rows.clone())).transpose()?;
            Ok(match array {
                Some(array) if !totals.counts() => array,
                _ => {
                    let values = arrow_buffer::BooleanBuffer::new_set(length(&rows) as usize);
                    Arc::new(BooleanArray::new(
                        values,
                        array.and_then(|array| array.logical_nulls()),
                    ))
                }
            })
        };
        self.columns.iter().zip(&self.totals).map(operand).collect()
    }

    /// Rows to handle at a time. Their cells are far larger than the numbers that go into them.
    fn step(&self, context: &Context) -> u64 {
        context
            .worker
            .batch_rows(self.totals.iter().map(|totals| 32 * totals.output().width()).sum())
    }

    fn drain(&self, totals: &mut [Totals], groups: usize) -> Result<Vec<ArrayRef>> {
        let drain = |(name, totals): (&&String, &mut Totals)| {
            totals.drain(groups).map_err(|error| error.within(format_args!("`{name}`")))
        };
        self.names.iter().zip(totals).map(drain).collect()
    }

    pub fn over_all(&self, context: &Context, rows: u64) -> Result<Table> {
        let (worker, mut empty, mut stack) = (&context.worker, self.totals.clone(), Vec::new());
        empty.iter_mut().for_each(|totals| totals.grow(1));
        let own = worker.share(rows.div_ceil(BLOCK));
        worker.begin("reducing", length(&own) * BLOCK, "rows");
        for index in own {
            let mut totals = empty.clone();
            for rows in steps(index * BLOCK..rows.min((index + 1) * BLOCK), self.step(context)) {
                worker.advance(length(&rows))?;
                totals
                    .iter_mut()
                    .zip(self.read(rows)?)
                    .try_for_each(|(totals, array)| totals.add(&array, |_| 0))?;
            }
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
            collector.push(0, &Batch(self.drain(&mut empty, 1)?))?;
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
        let mut emit = |bucket: usize, keys: Batch, totals: &mut [Totals]| {
            let results = self.drain(totals, keys.rows())?;
            collector.push(bucket, &Batch([keys.0, results].concat()))
        };
        let step = self.step(context);
        sort(&context.worker, rows, order, |bucket, batch| {
            if let Some((earlier, key)) = open.take_if(|(earlier, _)| *earlier != bucket) {
                emit(earlier, key, &mut totals)?;
            }
            for rows in steps(0..batch.rows() as u64, step) {
                let batch = batch.slice(rows.start as usize, length(&rows) as usize);
                let all = Batch::concat(
                    &open
                        .take()
                        .map(|(_, key)| key)
                        .into_iter()
                        .chain([order.project(&batch).0])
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
                for (totals, array) in totals.iter_mut().zip(&batch.0[order.columns.len()..]) {
                    totals.grow(firsts.len());
                    totals.add(array, |row| groups[carried + row])?;
                }
                let (complete, last) = firsts.split_at(firsts.len() - 1);
                emit(bucket, all.take(complete)?, &mut totals)?;
                open = Some((bucket, all.take(last)?));
            }
            Ok(())
        })?;
        open.map_or(Ok(()), |(bucket, key)| emit(bucket, key, &mut totals))?;
        collector.finish([keys.schema(), self.schema()].concat())
    }
}
