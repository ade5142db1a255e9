//! The external sort of one rank: stable, in memory while the rows fit, and by merging runs from
//! disk when they do not.

use super::Worker;
use super::order::{Keys, Order};
use super::worker::ID_ROW_BYTES;
use crate::budget::Reservation;
use crate::disk::Buffering;
use crate::error::Result;
use crate::store::{SegmentWriter, read_batch};
use crate::table::{Batch, Column, RowSizes, Table};

/// Beyond this a run only sorts more slowly, out of cache, and 32-bit row numbers stay safe.
const LARGEST_MEMORY: u64 = 1 << 30;
const MOST_RUNS_MERGED: usize = 64;
const MOST_BATCHES_AT_ONCE: usize = 32;

/// Takes the next batch of a result.
pub type Emit<'e> = &'e mut dyn FnMut(Batch) -> Result<()>;

/// Sorts the batches that are pushed into it, within its reservation.
pub struct Sorter<'a> {
    worker: &'a Worker<'a>,
    order: Order,
    memory: Reservation,
    held: Vec<Batch>,
    held_bytes: usize,
    batch_bytes: usize,
    largest_row: usize,
    runs: Vec<Table>,
}

/// The rows of a run that are in memory during a merge.
struct Cursor<'t> {
    run: &'t Table,
    next_row: u64,
    batch: Batch,
    keys: Keys,
    /// The rows of the batch that have been merged.
    taken: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(worker: &'a Worker, order: Order) -> Self {
        let memory = worker.budget.reserve_some(LARGEST_MEMORY);
        Self {
            worker,
            order,
            memory,
            held: Vec::new(),
            held_bytes: 0,
            batch_bytes: worker.budget.batch(),
            largest_row: 0,
            runs: Vec::new(),
        }
    }

    /// Emits batches of this size, not of the usual one.
    pub fn emitting(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }

    pub fn push(&mut self, batch: Batch) -> Result<()> {
        // Rows are held twice while they are joined.
        let bytes = 2 * batch.bytes() + self.order.overhead(&batch);
        let room = self.memory.bytes().min(1024 * self.worker.budget.batch() as u64);
        if (self.held_bytes + bytes) as u64 > room {
            self.spill()?;
        }
        self.held_bytes += bytes;
        if batch.rows() > 0 {
            self.held.push(batch);
        }
        self.worker.comm.check()
    }

    /// Emits all rows in order, and is then empty again.
    pub fn finish(&mut self, emit: Emit) -> Result<()> {
        if self.runs.is_empty() {
            self.held_bytes = 0;
            let held = std::mem::take(&mut self.held);
            return self.sort(held, emit);
        }
        self.spill()?;
        let mut runs = std::mem::take(&mut self.runs);
        // A merge holds at least a row of each run, in several forms.
        let a_run = (8 * std::mem::take(&mut self.largest_row)).max(256 << 10);
        let fan_in = (self.memory.bytes() as usize / a_run).clamp(2, MOST_RUNS_MERGED);
        while runs.len() > fan_in {
            let merged =
                runs.chunks(fan_in).map(|group| self.write_run(|emit| self.merge(group, emit)));
            runs = merged.collect::<Result<_>>()?;
        }
        self.merge(&runs, emit)
    }

    fn sort(&self, batches: Vec<Batch>, emit: Emit) -> Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        let all = Batch::concat(&batches)?;
        drop(batches);
        let order = self.order.keys(&all)?.sorted();
        let sizes = RowSizes::of(&all);
        // A whole column at a time stays in the cache, where the columns of many batches would not.
        let is_small =
            all.0.len() > 2 && all.bytes() <= MOST_BATCHES_AT_ONCE * self.worker.budget.batch();
        let all = if is_small { all.take(&order)? } else { all };
        for rows in sizes.cut(order.len(), |at| order[at] as usize, ID_ROW_BYTES, self.batch_bytes)
        {
            self.worker.comm.check()?;
            emit(if is_small {
                all.slice(rows.start, rows.len())
            } else {
                all.take(&order[rows])?
            })?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.held_bytes = 0;
        let largest = held.iter().map(|batch| RowSizes::of(batch).largest());
        self.largest_row = largest.fold(self.largest_row, usize::max);
        if !held.is_empty() {
            let run = self.write_run(|emit| self.sort(held, emit))?;
            tracing::debug!("{}: spilled a run of {} rows", self.worker.stage, run.rows);
            self.runs.push(run);
        }
        Ok(())
    }

    fn write_run(&self, produce: impl FnOnce(Emit) -> Result<()>) -> Result<Table> {
        let buffering = Buffering::shared(self.worker.budget.batch() as u64, 16);
        let pack = self.worker.scratch.pack();
        let mut writer = SegmentWriter::new(&pack, buffering);
        let mut run = Table::default();
        produce(&mut |batch| {
            run.columns =
                batch.0.iter().map(|array| Column::new("", array.data_type().clone())).collect();
            writer.push(&batch)
        })?;
        writer.finish()?.append_to(&mut run);
        self.worker.scratch.seal(&pack, run.shards())?;
        Ok(run)
    }

    /// Merges a batch at a time: whatever no unread row can precede is sorted together, in cache.
    fn merge(&self, runs: &[Table], emit: Emit) -> Result<()> {
        let share = (self.memory.bytes() as usize / runs.len()).min(self.batch_bytes);
        let load = |run, start: u64| {
            let run: &Table = run;
            let block_bytes =
                share * run.row_bytes() as usize / (6 * run.row_bytes() as usize + 64);
            let rows = run.blocks(start..run.rows, block_bytes).next().unwrap_or(start..start);
            let batch = read_batch(run, rows.clone())?;
            Ok(Cursor { run, next_row: rows.end, keys: self.order.keys(&batch)?, batch, taken: 0 })
        };
        let mut cursors: Vec<Cursor> =
            runs.iter().map(|run| load(run, 0)).collect::<Result<_>>()?;
        while !cursors.is_empty() {
            let last = |cursor: &Cursor| cursor.keys.len() - 1;
            let by_last_key = |a: &(usize, &Cursor), b: &(usize, &Cursor)| {
                a.1.keys.compare(last(a.1), &b.1.keys, last(b.1))
            };
            let (first_to_end, bound) =
                cursors.iter().enumerate().min_by(by_last_key).expect("there are cursors");
            // Rows that equal the bound may go only from its own run and those before it.
            let end = |(at, cursor): (usize, &Cursor)| {
                cursor.keys.count_before(&bound.keys, last(bound), at <= first_to_end)
            };
            let ends: Vec<usize> = cursors.iter().enumerate().map(end).collect();
            let mut ready = Vec::new();
            for (cursor, end) in
                cursors.iter_mut().zip(ends).filter(|(cursor, end)| *end > cursor.taken)
            {
                ready.push(cursor.batch.slice(cursor.taken, end - cursor.taken));
                cursor.taken = end;
                if end == cursor.keys.len() {
                    *cursor = load(cursor.run, cursor.next_row)?;
                }
            }
            cursors.retain(|cursor| cursor.keys.len() > 0);
            self.sort(ready, emit)?;
        }
        self.worker.scratch.release(runs.iter().flat_map(Table::shards))
    }
}
