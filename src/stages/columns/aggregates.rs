//! Several aggregates over one table: over all its rows, or for each key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use indexmap::IndexSet;

use super::totals::Totals;
use crate::dataflow::{Collector, Grouping, Order, Rows, Scan, Summing, sort_into_table};
use crate::stages::prelude::*;
use crate::store::{Reader, read_batch};
use crate::table::{length, steps};

/// Rows in a block, whose totals are added up in a fixed tree.
pub const BLOCK: u64 = 4096;

/// The aggregates over one table.
pub struct Aggregates<'a> {
    pub names: Vec<&'a String>,
    /// By position in the table.
    pub columns: Vec<Option<usize>>,
    /// Of no groups.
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

/// A count needs only to know which rows are null.
fn presence(rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), nulls))
}

/// What travels with a key. Aggregates over the same column share it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Values(usize),
    Presence(usize),
    /// Whether the row is not padding.
    Reality,
}

struct Running<'a> {
    aggregates: &'a Aggregates<'a>,
    /// Each aggregate's operand. None counts all rows.
    operands: Vec<Option<usize>>,
    totals: Vec<Totals>,
}

impl Aggregates<'_> {
    pub fn schema(&self) -> Vec<Column> {
        self.names
            .iter()
            .zip(&self.totals)
            .map(|(name, totals)| Column::new(name, totals.output()))
            .collect()
    }

    fn results(&self, totals: &[Totals]) -> Result<Vec<ArrayRef>> {
        let of = |(totals, name): (&Totals, _)| {
            totals.results().map_err(|e| e.within(format_args!("`{name}`")))
        };
        totals.iter().zip(&self.names).map(of).collect()
    }

    fn add_block(
        &self,
        context: &Context,
        table: &Table,
        block: Range<u64>,
        totals: &mut [Totals],
    ) -> Result<()> {
        let worker = &context.worker;
        let mut reader = Reader::default();
        for (totals, column) in totals.iter_mut().zip(&self.columns) {
            let column = column.map(|at| &table.columns[at]);
            let stretches: Vec<_> = match column.filter(|_| matches!(totals, Totals::Extremes(_))) {
                Some(column) => worker
                    .blocks(&Table::new(table.rows, vec![column.clone()]), block.clone())
                    .collect(),
                None => steps(block.clone(), worker.batch_rows(2 * totals.group_bytes())).collect(),
            };
            for rows in stretches {
                let count = length(&rows) as usize;
                let operand = match column {
                    Some(column) if totals.counts() => {
                        presence(count, reader.read_nulls(column, rows)?)
                    }
                    Some(column) => reader.read(column, rows)?,
                    None => presence(count, None),
                };
                totals.add(&operand, |_| 0)?;
            }
        }
        Ok(())
    }

    pub fn over_all(&self, context: &Context, table: &Table) -> Result<Table> {
        let worker = &context.worker;
        let mut whole = self.totals.clone();
        whole.iter_mut().for_each(|totals| totals.grow(1));
        let own = worker.share(table.rows.div_ceil(BLOCK));
        worker.begin("reducing", length(&own) * BLOCK, "rows");
        let mut stack = Vec::new();
        for index in own {
            let mut totals = whole.clone();
            let block = index * BLOCK..table.rows.min((index + 1) * BLOCK);
            worker.advance(length(&block))?;
            self.add_block(context, table, block, &mut totals)?;
            push(&mut stack, Subtotal { level: 0, index, totals });
        }
        let join = |mut earlier: Vec<Subtotal>, later: Vec<Subtotal>| {
            later.into_iter().for_each(|run| push(&mut earlier, run));
            earlier
        };
        let mut collector = Collector::new(worker, &context.outputs[0]);
        if let Some(stack) = worker.comm.reduce(0, stack, join)? {
            for run in &stack {
                whole
                    .iter_mut()
                    .zip(&run.totals)
                    .for_each(|(earlier, later)| earlier.absorb(later));
            }
            collector.push(0, &Batch(self.results(&whole)?))?;
        }
        collector.finish(self.schema())
    }

    /// The key is the first `keys` columns. Rows from `real_rows` on only make sure of a group.
    pub fn by_key(
        &self,
        context: &Context,
        rows: &dyn Scan,
        keys: usize,
        real_rows: u64,
    ) -> Result<Table> {
        let worker = &context.worker;
        let mut travelling = IndexSet::new();
        let operand = |(column, totals): (&Option<usize>, &Totals)| {
            let operand = match *column {
                Some(at) if totals.counts() => Operand::Presence(at),
                Some(at) => Operand::Values(at),
                None if real_rows < rows.like().rows => Operand::Reality,
                None => return None,
            };
            Some(travelling.insert_full(operand).0)
        };
        let operands = self.columns.iter().zip(&self.totals).map(operand).collect();
        let prepare = |first: u64, batch: Batch| {
            let count = batch.rows();
            let operand = |operand: &Operand| match *operand {
                Operand::Values(at) => batch.0[at].clone(),
                Operand::Presence(at) => presence(count, batch.0[at].logical_nulls()),
                Operand::Reality => {
                    let is_real =
                        BooleanBuffer::collect_bool(count, |row| first + (row as u64) < real_rows);
                    presence(count, Some(is_real.into()))
                }
            };
            Ok(Batch(
                batch.0[..keys].iter().cloned().chain(travelling.iter().map(operand)).collect(),
            ))
        };
        let schema = [&rows.like().schema()[..keys], &self.schema()].concat();
        let mut running = Running { aggregates: self, operands, totals: self.totals.clone() };
        let groups = Grouping { rows, prepare: &prepare, keys, kept: keys }.run(
            worker,
            &mut running,
            schema.clone(),
        )?;

        let names = Vec::from_iter(schema[..keys].iter().map(|key| key.name.clone()));
        let unsorted = Rows { like: &groups, read: &|rows| read_batch(&groups, rows) };
        let order = Order::of(&groups, &names, false)?;
        let sorted = sort_into_table(worker, &context.outputs[0], schema, &unsorted, &order)?;
        worker.discard(&groups)?;
        Ok(sorted)
    }
}

impl Summing for Running<'_> {
    fn group_bytes(&self) -> usize {
        self.totals.iter().map(Totals::group_bytes).sum()
    }

    fn bytes(&self) -> usize {
        self.totals.iter().map(Totals::bytes).sum()
    }

    fn add(&mut self, operands: &[ArrayRef], groups: &[u32], count: usize) -> Result<()> {
        let all = presence(groups.len(), None);
        for (totals, operand) in self.totals.iter_mut().zip(&self.operands) {
            totals.grow(count);
            totals.add(operand.map_or(&all, |at| &operands[at]), |row| groups[row] as usize)?;
        }
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<ArrayRef>> {
        self.aggregates
            .results(&std::mem::replace(&mut self.totals, self.aggregates.totals.clone()))
    }

    fn forget(&mut self) {
        self.totals = self.aggregates.totals.clone();
    }
}
