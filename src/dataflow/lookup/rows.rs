//! The lookup service over whole rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;

use super::stripes::{BYTES_A_REQUEST, Stripes, reserve_round};
use crate::budget::Reservation;
use crate::dataflow::Worker;
use crate::dataflow::worker::ID_ROW_BYTES;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::read_batch;
use crate::table::{Batch, RowSizes, Table, steps};

/// A table's rows in memory: all of them on every rank, or a shard on each.
pub struct Lookup {
    stripes: Stripes,
    held: Batch,
    sizes: RowSizes,
    _memory: Reservation,
}

impl Lookup {
    /// Returns `None` if not even a shard fits the budget.
    pub fn load(worker: &Worker, table: &Table) -> Result<Option<Self>> {
        for sharded in [HOOKS.sharded, true] {
            let stripes = Stripes::new(worker, table.rows, sharded);
            let bytes: u64 = stripes.held(table.rows).map(|rows| table.bytes_in(&rows)).sum();
            // Arrow's offsets into strings and lists have 32 bits.
            let has_offsets = table.columns.iter().any(|column| column.tensor().is_none());
            let addressable = !has_offsets || bytes < 15 << 27;
            // Rows are held twice while they are joined.
            let memory = if addressable { worker.budget.try_reserve(2 * bytes) } else { None };
            if let (false, Some(_memory)) = (worker.comm.any(memory.is_none())?, memory) {
                stripes.announce(worker, "the table", table.bytes());
                let held = Self::read(table, stripes)?;
                return Ok(Some(Self { stripes, sizes: RowSizes::of(&held), held, _memory }));
            }
        }
        Ok(None)
    }

    fn read(table: &Table, stripes: Stripes) -> Result<Batch> {
        let ranges = stripes.held(table.rows).chain(std::iter::once(0..0));
        let read = |rows: Range<u64>| match read_batch(table, rows)? {
            whole if stripes.shards == 1 => Ok(whole),
            // A copy: a slice would keep the block that it was read with.
            stripe => stripe.take(&Vec::from_iter(0..stripe.rows())),
        };
        Batch::concat(&ranges.map(read).collect::<Result<Vec<_>>>()?)
    }

    /// Emits the rows at the `positions` that `read` gives for a range of `own`. They come in
    /// batches of the usual bytes, however often a long one is asked for. All ranks call it.
    pub fn get(
        &self,
        worker: &Worker,
        own: Range<u64>,
        read: impl Fn(Range<u64>) -> Result<Vec<u64>>,
        mut emit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let batch = worker.budget.batch();
        if self.stripes.shards == 1 {
            for block in worker.id_blocks(own) {
                let rows = read(block)?;
                let ranges = self.sizes.cut(rows.len(), |at| rows[at] as usize, 1, batch);
                for range in ranges {
                    emit(self.held.take(&rows[range])?)?;
                }
            }
            return Ok(());
        }
        // Half is for the requests, and half for the answers, which are held three times.
        let memory = reserve_round(worker, u64::MAX);
        let round = memory.bytes();
        let most_rows = (round / 2 / BYTES_A_REQUEST).max(worker.batch_rows(ID_ROW_BYTES));
        let most_bytes = batch.max(round as usize / 6);
        for block in worker.in_step(steps(own, most_rows))? {
            let rows = read(block)?;
            let sizes = self.ask_sizes(worker, &rows)?;
            let ranges = sizes.cut(rows.len(), |at| at, 1, most_bytes);
            for range in worker.in_step(ranges.map(|at| at.start as u64..at.end as u64))? {
                let range = range.start as usize..range.end as usize;
                let sizes = sizes.slice(range.clone());
                let answer = |positions: &[u64]| self.held.take(positions);
                let found = self.stripes.ask(worker, &rows[range.clone()], &sizes, answer)?;
                let batches = sizes.cut(range.len(), |at| at, 1, batch);
                for at in batches {
                    emit(found.slice(at.start, at.len()))?;
                }
            }
        }
        Ok(())
    }

    fn ask_sizes(&self, worker: &Worker, rows: &[u64]) -> Result<RowSizes> {
        let RowSizes::Each(held) = &self.sizes else { return Ok(self.sizes.slice(0..0)) };
        let answer = |positions: &[u64]| {
            let sizes = positions.iter().map(|position| held[*position as usize]);
            Ok(Batch(vec![Arc::new(UInt32Array::from_iter_values(sizes))]))
        };
        let sizes = self.stripes.ask(worker, rows, &RowSizes::Equal(size_of::<u32>()), answer)?;
        Ok(RowSizes::Each(sizes.0[0].as_primitive::<UInt32Type>().values().to_vec()))
    }
}
