//! Several aggregates over one table: over all its rows, or for each key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use indexmap::IndexSet;

use super::totals::{Function, Totals};
use crate::dataflow::{
    Collector, Grouping, Order, Scan, Summing, UnitWriter, Worker, sort_unordered,
};
use crate::stages::prelude::*;
use crate::store::{Folder, Reader};
use crate::table::{length, steps};

/// Over all rows, a unit of work may end after this many.
const BLOCK: u64 = 4096;

/// The aggregates over one table.
#[derive(Default)]
pub struct Aggregates<'a> {
    /// Each one's name and function, and the position of its totals.
    wanted: Vec<(&'a str, Function, usize)>,
    /// The totals, for no groups yet.
    totals: Vec<Totals>,
    /// The position in the table of the column that each of the totals is of.
    columns: Vec<Option<usize>>,
}

/// Adds the totals of one group to a group of `all`.
fn absorb(all: &mut [Totals], group: usize, more: Vec<Totals>) {
    for (all, more) in all.iter_mut().zip(more) {
        all.absorb(group, more);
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
    /// The operand of each of the totals. None counts all rows.
    operands: Vec<Option<usize>>,
    totals: Vec<Totals>,
}

impl<'a> Aggregates<'a> {
    /// Adds an aggregate of the column at a position in the table, or else of its rows.
    pub fn push(
        &mut self,
        name: &'a str,
        function: Function,
        position: Option<usize>,
        totals: Totals,
    ) {
        let is_shared =
            |at: &usize| self.columns[*at] == position && self.totals[*at].serve_for(&totals);
        let shared = (0..self.totals.len()).find(is_shared);
        self.wanted.push((name, function, shared.unwrap_or(self.totals.len())));
        if shared.is_none() {
            self.totals.push(totals);
            self.columns.push(position);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn schema(&self) -> Vec<Column> {
        self.wanted
            .iter()
            .map(|&(name, _, at)| Column::new(name, self.totals[at].output()))
            .collect()
    }

    fn results(&self, totals: &[Totals]) -> Result<Vec<ArrayRef>> {
        let of = |&(name, function, at): &(&str, Function, usize)| {
            totals[at].results(function).map_err(|e| e.within(format_args!("`{name}`")))
        };
        self.wanted.iter().map(of).collect()
    }

    pub fn group_bytes(&self) -> usize {
        self.totals.iter().map(Totals::group_bytes).sum()
    }

    fn one_empty_group(&self) -> Vec<Totals> {
        let mut all = self.totals.clone();
        for totals in &mut all {
            totals.grow(1);
        }
        all
    }

    fn add_block(
        &self,
        worker: &Worker,
        table: &Table,
        block: Range<u64>,
        totals: &mut [Totals],
    ) -> Result<()> {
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

    /// One row. It is a resumable operation.
    pub fn over_all(&self, worker: &Worker, folder: &Folder, table: &Table) -> Result<Table> {
        let units = worker.units("subtotals", table.rows.div_ceil(BLOCK))?;
        // Each unit keeps totals of its own, and between them they may take about a batch.
        let most_units = worker.batch_rows(4 * self.group_bytes());
        let mut writer = UnitWriter::new(units, Vec::new()).at_most(most_units);
        let share = writer.share();
        worker.begin("reducing", share.iter().map(length).sum::<u64>() * BLOCK, "rows");
        for index in share.into_iter().flatten() {
            let block = index * BLOCK..table.rows.min((index + 1) * BLOCK);
            worker.advance(length(&block))?;
            writer.write(index..index + 1, |totals: &mut Vec<Totals>| {
                if totals.is_empty() {
                    *totals = self.one_empty_group();
                }
                self.add_block(worker, table, block, totals)
            })?;
        }
        let join = |mut all: Vec<Totals>, more| {
            absorb(&mut all, 0, more);
            all
        };
        let own = writer.into_units()?.finish_own().into_iter().map(|unit| unit.value.0);
        let own = own.fold(self.one_empty_group(), join);
        let mut collector = Collector::new(worker, folder);
        if let Some(whole) = worker.comm.reduce(0, own, join)? {
            collector.push(0, &Batch(self.results(&whole)?))?;
        }
        collector.finish(self.schema())
    }

    /// The key is the first `keys` columns. Rows from `real_rows` on only make sure of a group.
    pub fn by_key(
        &self,
        worker: &Worker,
        folder: &Folder,
        rows: &dyn Scan,
        keys: usize,
        real_rows: u64,
    ) -> Result<Table> {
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
            let order = Order::directed(&groups, Vec::from_iter(0..keys), Vec::new());
            Ok((sort_unordered(worker, folder, schema, &groups, &order)?, groups))
        })
    }
}

impl Summing for Running<'_> {
    fn group_bytes(&self) -> usize {
        self.aggregates.group_bytes()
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

    fn subtotal(&self, operands: &[ArrayRef], rows: usize) -> Result<Vec<u8>> {
        let all = presence(rows, None);
        let mut subtotal = self.aggregates.one_empty_group();
        for (totals, operand) in subtotal.iter_mut().zip(&self.operands) {
            totals.add(operand.map_or(&all, |at| &operands[at]), |_| 0)?;
        }
        rmp_serde::to_vec(&subtotal).map_err(crate::Error::other)
    }

    fn add_subtotal(&mut self, group: u32, subtotal: &[u8]) -> Result<()> {
        let subtotal = rmp_serde::from_slice(subtotal).map_err(crate::Error::other)?;
        absorb(&mut self.totals, group as usize, subtotal);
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
