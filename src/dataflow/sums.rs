//! Sums by dense id, with a row for every id, for more ids than fit in memory.

use std::ops::Range;

use super::route::{Share, route};
use super::{Collector, Order, Routed, Worker, bucket_count, sort_buckets};
use crate::error::Result;
use crate::table::{Batch, Column, Table, ids, length, steps};

/// Ranges of ids, into which rows are routed to be sorted.
#[derive(Clone, Copy)]
pub struct Buckets {
    pub bound: u64,
    bits: u32,
    /// About how many will be routed.
    rows: u64,
}

impl Buckets {
    pub fn new(worker: &Worker, bound: u64, rows: u64) -> Self {
        let wanted = bucket_count(worker, rows, 0).max(4 * worker.comm.size());
        Self { bound, rows, bits: bound.div_ceil(wanted as u64).max(1).ilog2() }
    }

    pub fn count(self) -> usize {
        self.bound.div_ceil(1 << self.bits).max(1) as usize
    }

    pub fn of(self, ids: impl Iterator<Item = u64>) -> Vec<u64> {
        ids.map(|id| id >> self.bits).collect()
    }

    fn range(self, bucket: usize) -> Range<u64> {
        (bucket as u64) << self.bits..self.bound.min((bucket as u64 + 1) << self.bits)
    }

    pub fn route(self, worker: &Worker, share: impl Share) -> Result<Routed> {
        route(worker, self.count(), self.rows, share)
    }
}

/// Builds a table with a row for every id, from amounts that come in ascending order of ids.
pub struct RowSums<'a> {
    pub worker: &'a Worker<'a>,
    buckets: Buckets,
    collector: Collector<'a>,
    bound: u64,
    /// This rank's stretches of ids that are yet to be written, the last first.
    pending: Vec<(usize, Range<u64>)>,
    /// By column, for the next stretch.
    sums: Vec<Vec<u64>>,
}

impl<'a> RowSums<'a> {
    /// No sum reaches `bound`.
    pub fn new(worker: &'a Worker, buckets: Buckets, width: usize, bound: u64) -> Self {
        let step = worker.batch_rows(8 * width).min(1 << buckets.bits);
        let stretches = worker
            .placement
            .buckets(buckets.count())
            .flat_map(|bucket| steps(buckets.range(bucket), step).map(move |span| (bucket, span)));
        let mut pending: Vec<_> = stretches.collect();
        pending.reverse();
        Self {
            worker,
            buckets,
            collector: Collector::new(worker, &worker.scratch),
            bound,
            pending,
            sums: vec![vec![0; step as usize]; width],
        }
    }

    #[inline]
    pub fn add(&mut self, id: u64, column: usize, amount: u64) -> Result<()> {
        while self.pending.last().is_some_and(|(_, span)| span.end <= id) {
            self.write_stretch()?;
        }
        let first = self.pending.last().map_or(0, |(_, span)| span.start);
        self.sums[column][(id - first) as usize] += amount;
        Ok(())
    }

    fn write_stretch(&mut self) -> Result<()> {
        let Some((bucket, span)) = self.pending.pop() else { return Ok(()) };
        let column = |sums: &mut Vec<u64>| {
            ids::narrow(sums[..length(&span) as usize].iter_mut().map(std::mem::take), self.bound)
        };
        self.collector.push(bucket, &Batch(self.sums.iter_mut().map(column).collect()))
    }

    pub fn finish(mut self) -> Result<Table> {
        while !self.pending.is_empty() {
            self.write_stretch()?;
        }
        self.collector.finish(Column::ids(&vec![""; self.sums.len()]))
    }

    /// Adds up rows of an id and its amounts, which may come in any order.
    pub fn of_rows(mut self, share: impl Share) -> Result<Table> {
        sort_buckets(
            self.worker,
            self.buckets.route(self.worker, share)?,
            &Order::by_id(),
            |_, batch| {
                let columns: Vec<_> = batch.0.iter().map(|array| ids::widen(array)).collect();
                let mut cells = (0..batch.rows())
                    .flat_map(|row| (1..columns.len()).map(move |column| (row, column)));
                cells.try_for_each(|(row, column)| {
                    self.add(columns[0][row], column - 1, columns[column][row])
                })
            },
        )?;
        self.finish()
    }
}
