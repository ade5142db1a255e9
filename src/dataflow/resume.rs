//! Progress inside a stage. A stage that is run again skips the work that it has committed.
//!
//! Work comes in three shapes:
//!
//! - A *step* is done by all ranks together, and gives one value: [`Worker::step`].
//! - A *loop* of all ranks commits its state now and then: [`Worker::resume`] and [`Worker::commit`].
//! - *Units* are ranges that any rank can do alone: [`Worker::units`].
//!
//! Work is known by its name, below the names of the steps around it. The next run may have other
//! ranks or another budget, and trusts whatever it finds under a name. So a value must mean the same
//! in any run, or else the name must hold what it depends on. Skipped work has no side effects.

use std::ops::Range;

use super::worker::Worker;
use crate::error::Result;
use crate::stop;
use crate::store::{Stored, Unit, first_damaged, is_intact};
use crate::table::{length, share};

impl Worker<'_> {
    /// Does `work`, unless an earlier run has committed its value and that is intact. All ranks
    /// call it, and must get the same value. A step may discard the values of the steps within it.
    pub fn step<T: Stored>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.resume(name)? {
            return Ok(value);
        }
        let value = self.within(name, work)?;
        if self.pace.is_worth_recording() || self.has_several_disks() {
            self.record(name, &value)?;
        }
        Ok(value)
    }

    /// Does `work` with `name` before the names of all its steps and units. Nothing is committed.
    pub fn within<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.scope.replace(self.full_name(name));
        let result = work();
        self.scope.replace(outer);
        result
    }

    /// The last intact state that an earlier run committed under this name. All ranks call it.
    pub fn resume<T: Stored>(&self, name: &str) -> Result<Option<T>> {
        let name = self.claim_name(name)?;
        let Some(own) = self.journal.borrow_mut().take_earlier::<T>(self.comm, &name)? else {
            return Ok(None);
        };
        let numbers = own.iter().map(|state| (state.range.start, self.comm.rank()));
        let mut numbers = self.comm.all_concat(numbers.collect())?;
        numbers.sort_unstable();
        numbers.dedup_by_key(|(number, _)| *number);
        let next = numbers.last().map_or(0, |(number, _)| number + 1);
        self.next_state.borrow_mut().insert(name, next);
        for (number, holder) in numbers.into_iter().rev() {
            let mut held = Vec::new();
            if holder == self.comm.rank() {
                held.extend(own.iter().find(|state| state.range.start == number).cloned());
            }
            let mut state = self.comm.all_concat(held)?.remove(0).value;
            let shards = state.list_shards();
            if first_damaged(self.comm, shards.iter())?.is_none() {
                if self.journal.borrow().disks().is_keeper() {
                    self.scratch.adopt(shards.iter());
                }
                return Ok(Some(state));
            }
        }
        Ok(None)
    }

    /// Whether a loop should commit its state now. All ranks call it, and get the same answer.
    pub fn is_commit_due(&self) -> Result<bool> {
        self.comm.any(self.pace.is_due())
    }

    /// Commits a loop's state for `resume`, and ends the run if a stop was requested. All ranks call
    /// it with the same state, whose tables must stay until the next commit.
    pub fn commit<T: Stored>(&self, name: &str, state: &T) -> Result<()> {
        self.record(name, state)?;
        self.note_commit()
    }

    /// Follows every commit of all ranks. It ends the run if a stop was requested.
    pub fn note_commit(&self) -> Result<()> {
        self.pace.note_commit();
        if self.comm.any(stop::is_requested())? { Err(stop::stopped()) } else { Ok(()) }
    }

    /// Every disk gets the record, so that any host may be lost.
    fn record<T: Stored>(&self, name: &str, value: &T) -> Result<()> {
        let name = self.full_name(name);
        let mut numbers = self.next_state.borrow_mut();
        let number = numbers.entry(name.clone()).or_default();
        *number += 1;
        let mut journal = self.journal.borrow_mut();
        if journal.disks().is_keeper() {
            journal.commit(&name, *number - 1..*number, value)?;
        }
        Ok(())
    }

    fn has_several_disks(&self) -> bool {
        self.journal.borrow().disks().are_several()
    }

    /// Begins work on `0..total` of something, such as rows or buckets. All ranks call it.
    pub fn units<T: Stored>(&self, name: &str, total: u64) -> Result<Units<'_, T>> {
        let name = self.claim_name(name)?;
        let earlier = self.journal.borrow_mut().take_earlier::<T>(self.comm, &name)?;
        let mut units = Units { worker: self, name, own: Vec::new(), missing: Vec::new() };
        match earlier {
            Some(earlier) => units.adopt(earlier, total)?,
            None if total > 0 => units.missing.push(0..total),
            None => {}
        }
        Ok(units)
    }
}

/// Work that is committed range by range, each by the rank that did it.
#[must_use = "all ranks must finish it"]
pub struct Units<'a, T> {
    worker: &'a Worker<'a>,
    name: String,
    /// Those that this rank has done, or has taken over from an earlier run.
    own: Vec<Unit<T>>,
    missing: Vec<Range<u64>>,
}

impl<T: Stored> Units<'_, T> {
    /// Takes over the intact units. Those of a host that was away may overlap later ones.
    fn adopt(&mut self, earlier: Vec<Unit<T>>, total: u64) -> Result<()> {
        let comm = self.worker.comm;
        let mut intact = Vec::new();
        let mut offers = Vec::new();
        for mut unit in earlier {
            comm.check()?;
            if unit.range.end <= total && unit.value.list_shards().iter().all(is_intact) {
                offers.push((unit.range.start, unit.range.end, comm.rank(), intact.len()));
                intact.push(Some(unit));
            }
        }
        let mut offers = comm.all_concat(offers)?;
        offers.sort_unstable();
        let mut reached = 0;
        for (start, end, holder, at) in offers {
            if start < reached || start == end {
                continue;
            }
            if start > reached {
                self.missing.push(reached..start);
            }
            reached = end;
            if holder == comm.rank() {
                self.own.extend(intact[at].take());
            }
        }
        if reached < total {
            self.missing.push(reached..total);
        }
        for unit in &mut self.own {
            self.worker.scratch.adopt(unit.value.list_shards().iter());
        }
        Ok(())
    }

    /// The ranges that no rank has done, ascending. They are the same on all ranks.
    pub fn missing(&self) -> &[Range<u64>] {
        &self.missing
    }

    /// This rank's even share of the missing ranges. The shares ascend with the ranks.
    pub fn share(&self) -> Vec<Range<u64>> {
        let comm = self.worker.comm;
        let own = share(self.missing.iter().map(length).sum(), comm.rank(), comm.size());
        let mut ranges = Vec::new();
        let mut before = 0;
        for range in &self.missing {
            let start = own.start.max(before);
            let end = own.end.min(before + length(range));
            if start < end {
                ranges.push(range.start + (start - before)..range.start + (end - before));
            }
            before += length(range);
        }
        ranges
    }

    /// Whether this rank should end its open unit now, and commit it.
    pub fn is_due(&self) -> bool {
        self.worker.pace.is_due()
    }

    /// Adds a finished range, whose packs must be sealed. It ends the run if a stop was requested.
    pub fn commit(&mut self, range: Range<u64>, value: T) -> Result<()> {
        let worker = self.worker;
        if worker.pace.is_worth_recording() || worker.has_several_disks() {
            worker.journal.borrow_mut().commit(&self.name, range.clone(), &value)?;
            worker.pace.note_commit();
        }
        self.own.push(Unit { range, value });
        if stop::is_requested() {
            // The other ranks get a moment for their own commits.
            std::thread::sleep(stop::TIME_FOR_OTHERS);
            return Err(stop::stopped());
        }
        Ok(())
    }

    /// The units that this rank has done or taken over, ascending. It is the one to release them.
    pub fn finish_own(mut self) -> Vec<Unit<T>> {
        self.own.sort_by_key(|unit| unit.range.start);
        self.own
    }

    /// The units of all ranks, ascending. All ranks call it.
    pub fn finish(self) -> Result<Vec<Unit<T>>> {
        let mut all = self.worker.comm.all_concat(self.own)?;
        all.sort_by_key(|unit| unit.range.start);
        Ok(all)
    }
}
