//! One rank at work on one stage, and the ways to divide rows among the ranks.

use std::cell::RefCell;
use std::ops::Range;

use super::pace::Pace;
use super::placement::Placement;
use super::progress::Progress;
use super::recorder::Recorder;
use crate::budget::{Budget, Reservation};
use crate::comm::Comm;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::{Disks, Folder, UnitJournal};
use crate::table::{Shard, Table, length, steps};

/// A row of ids, with the positions and keys that go with it.
pub(super) const ID_ROW_BYTES: usize = 32;

/// What a rank has to work with during a stage.
pub struct Worker<'a> {
    pub comm: &'a Comm,
    pub placement: Placement<'a>,
    /// It has the same size on every rank, so that all cut rows into the same blocks.
    pub budget: Budget,
    /// The folder for files that go when the stage ends.
    pub scratch: Folder,
    pub stage: &'a str,
    progress: RefCell<Option<Progress>>,
    pub(super) recorder: Recorder,
}

impl<'a> Worker<'a> {
    pub fn new(
        comm: &'a Comm,
        disks: &'a Disks,
        budget: Budget,
        scratch: Folder,
        stage: &'a str,
        journal: UnitJournal,
        pace: Pace,
    ) -> Self {
        Self {
            comm,
            placement: Placement::new(comm, disks),
            budget,
            scratch,
            stage,
            progress: RefCell::default(),
            recorder: Recorder::new(journal, pace),
        }
    }

    /// Ends the stage's work on this rank.
    pub fn close(self) -> Result<()> {
        self.recorder.close()
    }

    /// Starts a phase whose progress rank 0 reports, counting what it passes to `advance`.
    pub fn begin(&self, phase: &str, total: u64, unit: &'static str) {
        let progress = || Progress::new(self.stage, phase, total, unit);
        self.progress.replace(self.comm.is_root().then(progress));
    }

    /// Starts a phase in which this rank goes through these rows, and returns their count.
    pub fn begin_rows(&self, phase: &str, ranges: &[Range<u64>]) -> u64 {
        let rows = ranges.iter().map(length).sum();
        self.begin(phase, rows, "rows");
        rows
    }

    /// Counts work done, and fails if the job has.
    pub fn advance(&self, amount: u64) -> Result<()> {
        if let Some(progress) = &mut *self.progress.borrow_mut() {
            progress.advance(amount);
        }
        self.comm.check()
    }

    /// Rows in a batch, for loops that handle this many bytes a row.
    pub fn batch_rows(&self, row_bytes: usize) -> u64 {
        (self.budget.batch() / row_bytes.max(1)).max(1) as u64
    }

    /// The most that is worth holding of keys and their rows. Offsets of 32 bits stay safe in it.
    pub(super) fn room_for_keys(&self) -> u64 {
        let batches = if HOOKS.sharded { 16 } else { 2048 };
        batches * self.budget.batch() as u64
    }

    /// Most of the free memory. The rest is for buffers.
    pub(super) fn reserve_for_keys(&self, purpose: &str) -> Result<Reservation> {
        self.budget.reserve(self.room_for_keys().min(self.budget.free() / 4 * 3), purpose)
    }

    /// Memory that only saves time, if that leaves `spare` bytes and room for buffers.
    pub fn reserve_for_speed(&self, bytes: u64, spare: u64) -> Option<Reservation> {
        let free = self.budget.free();
        let fits = bytes + spare <= free - free / 8 && !HOOKS.sharded;
        if fits { self.budget.try_reserve(bytes) } else { None }
    }

    /// Cuts rows into batches for a loop over ids.
    pub fn id_blocks(&self, rows: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        steps(rows, self.batch_rows(ID_ROW_BYTES))
    }

    /// Cuts rows into batches that will be routed to this many partitions.
    pub fn blocks_to_route(
        &self,
        rows: Range<u64>,
        row_bytes: usize,
        parts: usize,
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        steps(rows, (self.budget.batch_for(parts) / row_bytes.max(ID_ROW_BYTES)) as u64)
    }

    /// Cuts rows of a table into batches. Narrow rows come with positions and keys that outweigh
    /// them.
    pub fn blocks(&self, table: &Table, rows: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let most = self.batch_rows(ID_ROW_BYTES);
        table
            .blocks(rows, self.budget.batch_for(table.columns.len()))
            .flat_map(move |block| steps(block, most))
    }

    /// Like `blocks`, for several ranges.
    pub fn blocks_of_ranges(
        &self,
        table: &Table,
        ranges: Vec<Range<u64>>,
    ) -> impl Iterator<Item = Range<u64>> {
        ranges.into_iter().flat_map(|rows| self.blocks(table, rows))
    }

    /// This rank's share of `rows` rows, cut into one range a rank.
    pub fn share(&self, rows: u64) -> Range<u64> {
        self.placement.share(rows)
    }

    /// This rank's share of a table in batches, to be routed.
    pub fn own_blocks(&self, table: &Table) -> impl Iterator<Item = Range<u64>> {
        self.counted(self.blocks(table, self.share(table.rows)))
    }

    /// Blocks of this rank's share, at least one, whose progress counts for that of all ranks.
    pub fn counted(
        &self,
        blocks: impl IntoIterator<Item = Range<u64>>,
    ) -> impl Iterator<Item = Range<u64>> {
        let mut blocks = blocks.into_iter();
        let first = blocks.next().unwrap_or_default();
        // Routing checks for a failure itself.
        let count = |rows: &Range<u64>| drop(self.advance(length(rows) * self.comm.size() as u64));
        std::iter::once(first).chain(blocks).inspect(count)
    }

    /// Deletes a scratch table once all ranks are done with it. Columns that were written together
    /// go with the last of them.
    pub fn discard(&self, table: &Table) -> Result<()> {
        self.release(table.shards())
    }

    /// Gives up scratch shards once all ranks are done with them.
    pub(super) fn release<'s>(&self, shards: impl Iterator<Item = &'s Shard>) -> Result<()> {
        // The records of what was made from them must not wait any longer.
        self.recorder.flush()?;
        self.comm.barrier()?;
        self.scratch.release(shards)
    }

    /// This rank's blocks, then empty ones until every rank has had as many.
    pub fn in_step(&self, blocks: impl Iterator<Item = Range<u64>>) -> Result<Vec<Range<u64>>> {
        let mut blocks: Vec<_> = blocks.collect();
        blocks.resize(self.comm.all_reduce(blocks.len(), usize::max)?, 0..0);
        Ok(blocks)
    }
}
