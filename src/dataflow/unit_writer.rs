//! Cutting a rank's work into units. Consecutive ranges form one unit until a commit is due, so a
//! short stage writes no more shards than it would without commits.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::collect::Collector;
use super::pace::Pace;
use super::scan::Scan;
use super::takers::Takers;
use super::units::Units;
use super::worker::Worker;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::stop;
use crate::store::{Folder, Plain, Segment, Stored, Unit};
use crate::table::{Batch, Column, Table, length};

/// What gathers the results of a rank's open unit.
pub trait UnitOutput {
    type Value: Stored;

    /// Hands over what has been gathered since the last call.
    fn end_unit(&mut self) -> Result<Self::Value>;

    /// Whether the clock should end the open unit.
    fn is_due(pace: &Pace) -> bool {
        pace.is_due()
    }

    /// Makes the ended units readable by other ranks and runs.
    fn seal(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Small results, such as totals, go into the journal itself.
impl<T: Clone + Serialize + DeserializeOwned> UnitOutput for Vec<T> {
    type Value = Plain<Self>;

    fn end_unit(&mut self) -> Result<Plain<Self>> {
        Ok(Plain(std::mem::take(self)))
    }
}

/// Does ranges of some work, and commits their output when that is due.
#[must_use = "all ranks must finish it"]
pub struct UnitWriter<'a, O: UnitOutput> {
    pub output: O,
    units: Units<'a, O::Value>,
    open: Range<u64>,
    /// These wait for the next commit.
    ended: Vec<Unit<O::Value>>,
    /// The clock ends no unit that is shorter than this.
    least_length: u64,
}

impl<'a, O: UnitOutput> UnitWriter<'a, O> {
    pub fn new(units: Units<'a, O::Value>, output: O) -> Self {
        Self { output, units, open: 0..0, ended: Vec::new(), least_length: 0 }
    }

    /// Limits the units of a rank's even share to about `count`, where each costs much memory.
    pub fn at_most(self, count: u64) -> Self {
        if HOOKS.commit_interval.is_some() {
            return self;
        }
        let shares = self.units.worker.comm.size() as u64;
        Self { least_length: self.units.total.div_ceil(shares * count.max(1)), ..self }
    }

    /// The ranges that no earlier run has done, ascending. They are the same on all ranks.
    pub fn missing(&self) -> &[Range<u64>] {
        self.units.missing()
    }

    pub fn is_complete(&self) -> bool {
        self.missing().is_empty()
    }

    /// This rank's even share of the missing ranges.
    pub fn share(&self) -> Vec<Range<u64>> {
        self.units.share()
    }

    /// Where the ranges are of buckets: the missing ones, dealt to the ranks in turn.
    pub fn takers_in_turn(&self) -> Takers {
        Takers::in_turn(self.units.worker.comm, self.missing())
    }

    /// Where the ranges are of buckets: the missing ones, in one share a rank.
    pub fn takers_by_share(&self) -> Takers {
        Takers::by_share(self.units.worker.comm, self.missing())
    }

    /// Does the work of a missing range. An empty range must add nothing to the output.
    pub fn write(
        &mut self,
        range: Range<u64>,
        work: impl FnOnce(&mut O) -> Result<()>,
    ) -> Result<()> {
        if range.is_empty() {
            return work(&mut self.output);
        }
        if self.open.is_empty() || self.open.end != range.start {
            self.end_unit()?;
            self.open = range.start..range.start;
        }
        work(&mut self.output)?;
        self.open.end = range.end;
        let is_long_enough = length(&self.open) >= self.least_length || stop::is_requested();
        if is_long_enough && self.units.is_due() && O::is_due(&self.units.worker.recorder.pace) {
            self.commit()?;
        }
        Ok(())
    }

    /// Like `write`, where the ranges are of buckets.
    pub fn write_bucket(
        &mut self,
        bucket: usize,
        work: impl FnOnce(&mut O) -> Result<()>,
    ) -> Result<()> {
        self.write(bucket as u64..bucket as u64 + 1, work)
    }

    /// Makes the next range begin a new unit.
    pub fn end_unit(&mut self) -> Result<()> {
        let range = std::mem::take(&mut self.open);
        if !range.is_empty() {
            self.ended.push(Unit { range, value: self.output.end_unit()? });
        }
        Ok(())
    }

    /// Commits what has been done, as before discarding what it was made from.
    pub fn commit(&mut self) -> Result<()> {
        self.end_unit()?;
        if self.ended.is_empty() {
            return Ok(());
        }
        self.output.seal()?;
        self.units.commit(std::mem::take(&mut self.ended))
    }

    /// Like `commit`, for dear work, whose record waits for no clock.
    pub fn commit_now(&mut self) -> Result<()> {
        let recorder = &self.units.worker.recorder;
        recorder.is_dear.set(true);
        self.commit()?;
        recorder.flush()
    }

    /// Commits the rest.
    pub fn into_units(mut self) -> Result<Units<'a, O::Value>> {
        self.commit()?;
        Ok(self.units)
    }
}

/// Writes a table whose rows are in the order of the ranges that they come from.
pub type TableWriter<'a> = UnitWriter<'a, TableOutput<'a>>;

/// The rows of a `TableWriter`'s open unit.
pub struct TableOutput<'a> {
    collector: Collector<'a>,
    expected_rows: u64,
}

impl<'a> TableOutput<'a> {
    pub fn new(worker: &'a Worker, folder: &Folder) -> Self {
        Self { collector: Collector::new(worker, folder), expected_rows: 0 }
    }

    /// A hint of the most rows that the next unit will have, which saves shards.
    pub fn expect(&mut self, rows: u64) {
        self.expected_rows = rows;
        self.collector.expect(rows);
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        self.collector.push(0, batch)
    }
}

impl UnitOutput for TableOutput<'_> {
    type Value = Segment;

    fn end_unit(&mut self) -> Result<Segment> {
        let segment = self.collector.end_segment()?;
        // What a hint reserves and no row fills stays a hole in the pack.
        self.collector.expect(self.expected_rows.min(2 * segment.rows));
        Ok(segment)
    }

    fn seal(&mut self) -> Result<()> {
        self.collector.seal()
    }
}

impl<'a> TableWriter<'a> {
    /// Begins a table that comes from `0..total` of something. All ranks call it.
    pub fn begin(worker: &'a Worker, folder: &Folder, total: u64) -> Result<Self> {
        let units = worker.operation("table", || worker.units("rows", total))?;
        Ok(Self::new(units, TableOutput::new(worker, folder)))
    }

    /// Goes through this rank's share of the missing rows of a scan. `visit` gets each batch with
    /// the number of its first row.
    pub fn write_scan(
        &mut self,
        phase: &str,
        scan: &dyn Scan,
        mut visit: impl FnMut(&mut TableOutput, u64, Batch) -> Result<()>,
    ) -> Result<()> {
        let worker = self.units.worker;
        let own = scan.ranges(worker, self.missing());
        self.output.expect(worker.begin_rows(phase, &own));
        for rows in own {
            self.write(rows.clone(), |output| {
                scan.scan_range(worker, rows, &mut |first, batch| visit(output, first, batch))
            })?;
        }
        Ok(())
    }

    /// All ranks call it.
    pub fn finish(self, schema: Vec<Column>) -> Result<Table> {
        let mut table = Table::new(0, schema);
        for unit in self.into_units()?.finish()? {
            unit.value.append_to(&mut table);
        }
        Ok(table)
    }
}
