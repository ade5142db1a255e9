//! Progress inside a stage. A stage that is run again skips the work that it has committed.
//!
//! Work comes in three shapes:
//!
//! - A *step* is done by all ranks together, and gives one value: [`Worker::step`].
//! - A *loop* of all ranks commits its state now and then: [`Worker::resume`] and [`Worker::commit`].
//! - *Units* are ranges that any rank can do alone: [`Worker::units`].
//!
//! *Operations*, such as a sort or a join, are built of these. They commit their progress where the
//! stage allows it with [`Worker::resumable`].
//!
//! Work is known by its name, below the names of the steps around it. The next run may have other
//! ranks or another budget, and trusts whatever it finds under a name. So a value must mean the same
//! in any run, or else the name must hold what it depends on. Skipped work has no side effects.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::recorder::{Choice, Recording};
use super::worker::Worker;
use crate::error::{Error, Result};
use crate::stop;
use crate::store::{Plain, Stored, first_damaged};
use crate::table::Table;

impl Worker<'_> {
    /// Does `work`, unless an earlier run has committed its value and that is intact. All ranks
    /// call it, and must get the same value. A step may discard the values of the steps within it.
    pub fn step<T: Stored>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.resume(name)? {
            return Ok(value);
        }
        let value = self.within(name, work)?;
        if self.is_recording() && self.recorder.is_worth_recording() {
            self.recorder.write_state(&self.recorder.full_name(name), &value)?;
            if self.recorder.pace.is_due() {
                self.recorder.flush()?;
            }
        }
        Ok(value)
    }

    /// A step that gives its value and some scratch tables, which go once the value is committed.
    pub fn step_discarding<T: Stored, S: Stored>(
        &self,
        name: &str,
        work: impl FnOnce() -> Result<(T, S)>,
    ) -> Result<T> {
        let mut scratch = None;
        let value = self.step(name, || {
            let (value, spent) = work()?;
            scratch = Some(spent);
            Ok(value)
        })?;
        if let Some(mut scratch) = scratch {
            self.release(scratch.list_shards().iter())?;
        }
        Ok(value)
    }

    /// Does `work` with `name` before the names of all its steps and units. Nothing is committed.
    pub fn within<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        self.recorder.within(name, self.recorder.recording(), work)
    }

    /// Like `within`, but the operations in `work` commit their progress too.
    ///
    /// An operation is known by its kind and its count within the innermost name, such as `sort 2`.
    /// So each run must call them in the same order and on the same rows, whatever its ranks and its
    /// budget. Their closures are not called for committed rows, and so must have no side effects.
    pub fn resumable<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        self.recorder.within(name, Recording::Everything, work)
    }

    /// Does `work`, of which nothing is committed.
    pub fn unrecorded<T>(&self, work: impl FnOnce() -> T) -> T {
        self.recorder.within("unrecorded", Recording::Nothing, work)
    }

    /// Does an operation, which commits nothing unless it is within `resumable`.
    pub(super) fn operation<T>(&self, kind: &str, work: impl FnOnce() -> T) -> T {
        match self.recorder.recording() {
            Recording::Everything => self.within(&self.recorder.next_operation(kind), work),
            _ => self.recorder.within(kind, Recording::Nothing, work),
        }
    }

    /// Whether work that has ended anyway is worth a record in a journal of its own.
    pub fn is_worth_recording(&self) -> bool {
        self.recorder.is_worth_recording()
    }

    pub(super) fn is_recording(&self) -> bool {
        self.recorder.recording() != Recording::Nothing
    }

    /// Does `work` under a choice that depends on the ranks or the budget, such as a count of
    /// buckets. If an earlier run has committed work under a choice, that choice stands. All ranks
    /// call it, and must choose alike.
    pub fn with_choice<C: Serialize + DeserializeOwned, T>(
        &self,
        name: &str,
        choose: impl FnOnce() -> Result<C>,
        work: impl FnOnce(C) -> Result<T>,
    ) -> Result<T> {
        if !self.is_recording() {
            return work(choose()?);
        }
        let Plain(bytes) = match self.resume::<Choice>(name)? {
            Some(earlier) => earlier,
            None => Plain(rmp_serde::to_vec_named(&choose()?).map_err(Error::other)?.into()),
        };
        let choice = rmp_serde::from_slice(&bytes).map_err(Error::other)?;
        // If the choice's record is lost, the work under it must not pass for another choice's.
        let scope = format!("{name} {:016x}", xxh3_64(&bytes));
        let full_name = self.recorder.full_name(name);
        self.recorder.with_choice(full_name, Plain(bytes), || self.within(&scope, || work(choice)))
    }

    /// Whether an earlier run has committed work under the choice of this name. All ranks call it.
    pub(super) fn was_chosen(&self, name: &str) -> Result<bool> {
        if !self.is_recording() {
            return Ok(false);
        }
        self.recorder.has_earlier(self.comm, &self.recorder.full_name(name))
    }

    /// The last intact state that an earlier run committed under this name. All ranks call it.
    pub fn resume<T: Stored>(&self, name: &str) -> Result<Option<T>> {
        if !self.is_recording() {
            return Ok(None);
        }
        let name = self.recorder.full_name(name);
        let Some(own) = self.recorder.begin::<T>(self.comm, &name)? else { return Ok(None) };
        let numbers = own.iter().map(|state| (state.range.start, self.comm.rank()));
        let mut numbers = self.comm.all_concat(numbers.collect())?;
        numbers.sort_unstable();
        numbers.dedup_by_key(|(number, _)| *number);
        self.recorder.continue_states(&name, numbers.last().map_or(0, |(number, _)| number + 1));
        for (number, holder) in numbers.into_iter().rev() {
            let mut held = Vec::new();
            if holder == self.comm.rank() {
                held.extend(own.iter().find(|state| state.range.start == number).cloned());
            }
            let mut state = self.comm.all_concat(held)?.remove(0).value;
            let shards = state.list_shards();
            if first_damaged(self.comm, shards.iter())?.is_none() {
                if self.recorder.is_keeper() {
                    self.scratch.adopt(shards.iter());
                }
                return Ok(Some(state));
            }
        }
        Ok(None)
    }

    /// Whether a loop should commit its state now. All ranks call it, and get the same answer.
    pub fn is_commit_due(&self) -> Result<bool> {
        self.comm.any(self.recorder.pace.is_due())
    }

    /// Commits a loop's state for `resume`, and ends the run if a stop was requested. All ranks call
    /// it with the same state, whose tables must stay until the next commit.
    pub fn commit<T: Stored>(&self, name: &str, state: &T) -> Result<()> {
        if self.is_recording() {
            self.recorder.write_state(&self.recorder.full_name(name), state)?;
            self.recorder.flush()?;
        }
        self.note_commit()
    }

    /// Follows every commit of all ranks. It ends the run if a stop was requested.
    pub fn note_commit(&self) -> Result<()> {
        self.recorder.pace.note_commit();
        if self.comm.any(stop::is_requested())? { Err(stop::stopped()) } else { Ok(()) }
    }
}

/// A name for work on a table that another run may write with other rows, or in another order.
pub fn name_by_content(table: &Table) -> String {
    let mut hasher = Xxh3::new();
    for shard in table.shards() {
        hasher.update(&shard.rows.end.to_le_bytes());
        hasher.update(&shard.checksum.unwrap_or(0).to_le_bytes());
    }
    format!("rows {:016x}", hasher.digest())
}
