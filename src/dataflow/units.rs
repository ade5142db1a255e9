//! Units of work: ranges of rows or of buckets, each of which one rank does and commits alone.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::worker::Worker;
use crate::disk;
use crate::error::Result;
use crate::stop;
use crate::store::{Stored, Unit, is_intact};
use crate::table::share_of_ranges;

/// Work that is committed range by range, each by the rank that did it.
#[must_use = "all ranks must finish it"]
pub struct Units<'a, T> {
    pub(super) worker: &'a Worker<'a>,
    /// The full name; `None` if nothing is committed.
    name: Option<String>,
    pub(super) total: u64,
    /// The units that this rank has done, or has taken over from an earlier run.
    own: Vec<Unit<T>>,
    missing: Vec<Range<u64>>,
}

impl Worker<'_> {
    /// Begins work on `0..total` of something, such as rows or buckets. All ranks call it.
    pub fn units<T: Stored>(&self, name: &str, total: u64) -> Result<Units<'_, T>> {
        self.units_that_fit(name, total, |_| (), |_, ()| true)
    }

    /// Like `units`, where a unit may be of no use without others. On every rank, `accept` sees the
    /// intact units of earlier runs in ascending order, each with what `describe` says of it.
    pub(super) fn units_that_fit<T: Stored, D: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        total: u64,
        describe: impl Fn(&T) -> D,
        accept: impl FnMut(&Range<u64>, D) -> bool,
    ) -> Result<Units<'_, T>> {
        let mut units = Units::unrecorded(self, total);
        if self.is_recording() {
            let name = self.recorder.full_name(name);
            if let Some(earlier) = self.recorder.begin(self.comm, &name)? {
                units.adopt(earlier, describe, accept)?;
            }
            units.name = Some(name);
        }
        Ok(units)
    }
}

impl<'a, T: Stored> Units<'a, T> {
    /// Work of which no run commits anything.
    pub(super) fn unrecorded(worker: &'a Worker, total: u64) -> Self {
        Self { worker, name: None, total, own: Vec::new(), missing: gaps(&[], total) }
    }

    /// Takes over the intact units. Those of a host that was away may overlap later ones.
    fn adopt<D: Serialize + DeserializeOwned>(
        &mut self,
        earlier: Vec<Unit<T>>,
        describe: impl Fn(&T) -> D,
        mut accept: impl FnMut(&Range<u64>, D) -> bool,
    ) -> Result<()> {
        let comm = self.worker.comm;
        let mut intact = Vec::new();
        let mut offers = Vec::new();
        for mut unit in earlier {
            comm.check()?;
            if unit.range.end <= self.total && unit.value.list_shards().iter().all(is_intact) {
                offers.push((unit.range.clone(), describe(&unit.value), comm.rank(), intact.len()));
                intact.push(Some(unit));
            }
        }
        let mut offers = comm.all_concat(offers)?;
        offers.sort_by_key(|(range, ..)| (range.start, Reverse(range.end)));
        let mut done = Vec::<Range<u64>>::new();
        for (range, description, holder, at) in offers {
            let overlaps = done.last().is_some_and(|last| range.start < last.end);
            if range.is_empty() || overlaps || !accept(&range, description) {
                continue;
            }
            done.push(range);
            if holder == comm.rank() {
                self.own.extend(intact[at].take());
            }
        }
        self.missing = gaps(&done, self.total);
        for unit in &mut self.own {
            self.worker.scratch.adopt(unit.value.list_shards().iter());
        }
        Ok(())
    }

    /// The ranges that no earlier run has done, ascending. They are the same on all ranks.
    pub fn missing(&self) -> &[Range<u64>] {
        &self.missing
    }

    /// This rank's even share of the missing ranges. The shares ascend with the ranks.
    pub fn share(&self) -> Vec<Range<u64>> {
        let comm = self.worker.comm;
        share_of_ranges(&self.missing, comm.rank(), comm.size())
    }

    /// Whether this rank should end its open unit now, and commit it.
    pub fn is_due(&self) -> bool {
        self.name.is_some() && self.worker.recorder.pace.is_due()
    }

    /// Adds finished ranges, whose packs must be sealed. It ends the run if a stop was requested.
    pub fn commit(&mut self, units: Vec<Unit<T>>) -> Result<()> {
        let recorder = &self.worker.recorder;
        let is_stopping = stop::is_requested();
        if let Some(name) = &self.name
            && recorder.is_worth_recording()
        {
            recorder.write_units(name, &units)?;
            if recorder.pace.is_due() {
                recorder.flush()?;
                recorder.pace.note_commit();
            }
            if is_stopping {
                // The other ranks get a moment for their own commits.
                std::thread::sleep(stop::TIME_FOR_OTHERS);
                return Err(stop::stopped());
            }
        }
        self.own.extend(units);
        Ok(())
    }

    /// The units that this rank has done or taken over, ascending. It is the one to release them.
    pub fn finish_own(mut self) -> Vec<Unit<T>> {
        // A rank without units has sealed nothing, yet the packs of the others have grown.
        disk::forget_growing_files();
        self.own.sort_by_key(|unit| unit.range.start);
        self.own
    }

    /// The units of all ranks, ascending. All ranks call it.
    pub fn finish(self) -> Result<Vec<Unit<T>>> {
        let comm = self.worker.comm;
        let mut all = comm.all_concat(self.finish_own())?;
        all.sort_by_key(|unit| unit.range.start);
        Ok(all)
    }
}

/// What the ascending ranges in `done` leave of `0..total`.
fn gaps(done: &[Range<u64>], total: u64) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    let mut reached = 0;
    for range in done.iter().chain([&(total..total)]) {
        if reached < range.start {
            gaps.push(reached..range.start);
        }
        reached = range.end;
    }
    gaps
}
