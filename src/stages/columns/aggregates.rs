//! Several aggregates over one table: over all its rows, or for each key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use indexmap::IndexSet;

use super::totals::Totals;
use crate::dataflow::{Collector, Grouping, Order, Scan, Summing, UnitWriter, sort_unordered};
use crate::stages::prelude::*;
use crate::store::Reader;
use crate::table::{length, steps};

/// Rows in a block, whose totals are added up in a fixed tree.
pub const BLOCK: u64 = 4096;

/// The aggregates over one table.
pub struct Aggregates<'a> {
    pub names: Vec<&'a String>,
    /// The position in the table of each one's column.
    pub columns: Vec<Option<usize>>,
    /// Each one's totals, for no groups yet.
    pub totals: Vec<Totals>,
}

/// The totals of an aligned range of `1 << level` blocks.
#[derive(Clone, Serialize, Deserialize)]
struct Subtotal {
    level: u32,
    index: u64,
    totals: Vec<Totals>,
}

/// Adds a later subtotal to a stack of them. Two halves merge as soon as both are there, so the sums
/// form the same tree wherever the units of work end.
fn push(stack: &mut Vec<Subtotal>, mut right: Subtotal) {
    while let Some(mut left) = stack.pop_if(|left| {
        left.level == right.level && left.index % 2 == 0 && left.index + 1 == right.index
    }) {
        absorb(&mut left.totals, &right.totals);
        right = Subtotal { level: left.level + 1, index: left.index / 2, totals: left.totals };
    }
    stack.push(right);
}

/// Makes a stack of subtotals that come in any order.
fn stack_up(subtotals: impl Iterator<Item = Subtotal>) -> Vec<Subtotal> {
    let mut subtotals = Vec::from_iter(subtotals);
    subtotals.sort_by_key(|subtotal| subtotal.index << subtotal.level);
    let mut stack = Vec::new();
    for subtotal in subtotals {
        push(&mut stack, subtotal);
    }
    stack
}

fn absorb(earlier: &mut [Totals], later: &[Totals]) {
    for (earlier, later) in earlier.iter_mut().zip(later) {
        earlier.absorb(later);
    }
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
            let batches: Vec<_> = match column {
                Some(column) if matches!(totals, Totals::Extremes(_)) => worker
                    .blocks(&Table::new(table.rows, vec![column.clone()]), block.clone())
                    .collect(),
                _ => steps(block.clone(), worker.batch_rows(2 * totals.group_bytes())).collect(),
            };
            for rows in batches {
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
        for totals in &mut whole {
            totals.grow(1);
        }
        let units = worker.units("subtotals", table.rows.div_ceil(BLOCK))?;
        // Each unit keeps a stack of its own, and between them they may take about a batch.
        let stack_bytes = 32 * whole.iter().map(Totals::group_bytes).sum::<usize>();
        let mut writer = UnitWriter::new(units, Vec::new()).at_most(worker.batch_rows(stack_bytes));
        let share = writer.share();
        worker.begin("reducing", share.iter().map(length).sum::<u64>() * BLOCK, "rows");
        for index in share.into_iter().flatten() {
            let mut totals = whole.clone();
            let block = index * BLOCK..table.rows.min((index + 1) * BLOCK);
            worker.advance(length(&block))?;
            self.add_block(context, table, block, &mut totals)?;
            writer.write(index..index + 1, |stack| {
                push(stack, Subtotal { level: 0, index, totals });
                Ok(())
            })?;
        }
        let own = writer.into_units()?.finish_own().into_iter().flat_map(|unit| unit.value.0);
        let join = |some: Vec<Subtotal>, more| stack_up(some.into_iter().chain(more));
        let mut collector = Collector::new(worker, &context.outputs[0]);
        if let Some(stack) = worker.comm.reduce(0, stack_up(own), join)? {
            for subtotal in &stack {
                absorb(&mut whole, &subtotal.totals);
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
        worker.step_discarding("groups", || {
            let grouping = Grouping { rows, prepare: &prepare, keys, kept: keys };
            let groups = grouping.run(worker, &mut running, schema.clone())?;
            let names = Vec::from_iter(schema[..keys].iter().map(|key| key.name.clone()));
            let order = Order::of(&groups, &names, false)?;
            Ok((sort_unordered(worker, &context.outputs[0], schema, &groups, &order)?, groups))
        })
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
