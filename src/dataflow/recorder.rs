//! One rank's end of a stage's journal: the names of the work under way, and what has been
//! committed under them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use super::pace::Pace;
use crate::comm::Comm;
use crate::disk;
use crate::error::{Result, ensure};
use crate::store::{Plain, Stored, Unit, UnitJournal};

/// Which work is committed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Recording {
    /// The steps, loops and units that the stage names itself.
    #[default]
    NamedWork,
    /// Those, and the progress of operations such as a sort.
    Everything,
    /// Nothing, because the work is part of an operation that the next run could not identify.
    Nothing,
}

#[derive(Default)]
struct Scope {
    /// The names of the work that is under way, from the outermost.
    path: String,
    recording: Recording,
}

/// A choice as MessagePack.
pub type Choice = Plain<bytes::Bytes>;

/// Names work, and commits its results at the stage's pace.
pub struct Recorder {
    pub pace: Pace,
    /// Whether the stage has said that its work is worth a record, however short the stage.
    pub is_dear: Cell<bool>,
    journal: RefCell<UnitJournal>,
    scope: RefCell<Scope>,
    /// The full names of the work that has been begun.
    names: RefCell<HashSet<String>>,
    /// How many operations have been begun, by their scope and kind.
    operations: RefCell<HashMap<String, u64>>,
    /// The number of each loop's next state, by the loop's full name.
    next_state: RefCell<HashMap<String, u64>>,
    /// Choices wait here, with their full names, until work that depends on them is committed.
    unwritten_choices: RefCell<Vec<(String, Choice)>>,
}

impl Recorder {
    pub fn new(journal: UnitJournal, pace: Pace) -> Self {
        Self {
            pace,
            is_dear: Cell::new(false),
            journal: RefCell::new(journal),
            scope: RefCell::default(),
            names: RefCell::default(),
            operations: RefCell::default(),
            next_state: RefCell::default(),
            unwritten_choices: RefCell::default(),
        }
    }

    pub fn close(self) -> Result<()> {
        disk::store_closed_files()?;
        self.journal.into_inner().close()
    }

    pub fn recording(&self) -> Recording {
        self.scope.borrow().recording
    }

    /// Does `work` with `name` before the names of all that it commits.
    pub fn within<T>(&self, name: &str, recording: Recording, work: impl FnOnce() -> T) -> T {
        let outer = self.scope.replace(Scope { path: self.full_name(name), recording });
        let result = work();
        self.scope.replace(outer);
        result
    }

    pub fn full_name(&self, name: &str) -> String {
        format!("{}/{name}", self.scope.borrow().path)
    }

    /// The name of the next operation of this kind, such as `sort 2`.
    pub fn next_operation(&self, kind: &str) -> String {
        let mut operations = self.operations.borrow_mut();
        let count = operations.entry(self.full_name(kind)).or_default();
        *count += 1;
        format!("{kind} {count}")
    }

    /// Begins some work, and returns this rank's part of what earlier runs committed for it; `None`
    /// if no rank has anything. All ranks call it.
    pub fn begin<T: Stored>(&self, comm: &Comm, full_name: &str) -> Result<Option<Vec<Unit<T>>>> {
        // Two pieces of work with one name would take each other's results in the next run.
        let is_new = self.names.borrow_mut().insert(full_name.to_owned());
        ensure!(is_new, Bug, "two steps are named {full_name}");
        self.journal.borrow_mut().take_earlier(comm, full_name)
    }

    /// Whether an earlier run committed work that this one has not begun. All ranks call it.
    pub fn has_earlier(&self, comm: &Comm, full_name: &str) -> Result<bool> {
        self.journal.borrow_mut().has_earlier(comm, full_name)
    }

    /// Whether work that has ended anyway is worth a record. In a short stage it is not, unless the
    /// stage has been interrupted before, or a host may be lost.
    pub fn is_worth_recording(&self) -> bool {
        let journal = self.journal.borrow();
        self.is_dear.get()
            || self.pace.is_long_stage()
            || journal.is_resumed()
            || journal.disks().are_several()
    }

    pub fn is_keeper(&self) -> bool {
        self.journal.borrow().disks().is_keeper()
    }

    /// Makes a loop's later states supersede those of earlier runs, which are numbered below `next`.
    pub fn continue_states(&self, full_name: &str, next: u64) {
        self.next_state.borrow_mut().insert(full_name.to_owned(), next);
    }

    /// Writes a state that all ranks share. Every disk gets it, so that any host may be lost.
    pub fn write_state<T: Stored>(&self, full_name: &str, state: &T) -> Result<()> {
        let mut numbers = self.next_state.borrow_mut();
        let next = numbers.entry(full_name.to_owned()).or_default();
        *next += 1;
        disk::store_closed_files()?;
        if self.is_keeper() {
            self.write_choices()?;
            self.journal.borrow_mut().append(full_name, *next - 1..*next, state)?;
        }
        Ok(())
    }

    pub fn write_units<T: Stored>(&self, full_name: &str, units: &[Unit<T>]) -> Result<()> {
        disk::store_closed_files()?;
        self.write_choices()?;
        for unit in units {
            self.journal.borrow_mut().append(full_name, unit.range.clone(), &unit.value)?;
        }
        Ok(())
    }

    /// Does `work`, and writes the choice before anything that `work` commits.
    pub fn with_choice<T>(&self, full_name: String, choice: Choice, work: impl FnOnce() -> T) -> T {
        self.unwritten_choices.borrow_mut().push((full_name.clone(), choice));
        let result = work();
        self.unwritten_choices.borrow_mut().retain(|(name, _)| *name != full_name);
        result
    }

    fn write_choices(&self) -> Result<()> {
        for (name, choice) in self.unwritten_choices.take() {
            self.journal.borrow_mut().append(&name, 0..1, &choice)?;
        }
        Ok(())
    }

    /// Makes what has been written outlast this process. In a bucket that takes a request.
    pub fn flush(&self) -> Result<()> {
        disk::finish_commit()?;
        self.journal.borrow_mut().flush()
    }
}
