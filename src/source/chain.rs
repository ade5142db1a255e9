//! Fused `select` stages: each batch passes through all of them, with no checkpoint between.

use std::cell::Cell;
use std::rc::Rc;

use super::origin::fault_in_row;
use super::selection::{Parsed, Selection};
use crate::budget::MIB;
use crate::dataflow::Worker;
use crate::dataset::{Dataset, Query};
use crate::error::{Error, Result, error};
use crate::sql::{Expr, Growth, MOST_GROWTH};
use crate::table::{Batch, Table};

type Emit<'e> = &'e mut dyn FnMut(Batch) -> Result<()>;

/// One or more selections, of which each takes the result of the one before.
pub struct Chain {
    /// It tells the file and the line of a row that fails.
    origin: Dataset,
    /// The input's table, with its spellings apart.
    input: Table,
    links: Vec<Link>,
    /// The most bytes that `replace` has added to a single row.
    largest_growth: Cell<u64>,
}

struct Link {
    stage: String,
    selection: Selection,
    /// It shrinks when `replace` makes a batch too large.
    most_rows: Cell<usize>,
}

/// Why a batch did not pass.
enum Failure {
    /// The selection at this position cannot compute some row.
    Row(usize, Error),
    Other(Error),
}

impl Chain {
    /// The chain of some queries over the one table of `input`.
    pub fn new(input: &Dataset, queries: &[Query]) -> Result<Self> {
        Self::over(input, &input.tables[0], queries)
    }

    /// Like `new`, over any table of `input`.
    pub fn over(input: &Dataset, table: &Table, queries: &[Query]) -> Result<Self> {
        let mut links = Vec::new();
        let mut whole = table.clone();
        for query in queries {
            let parsed = Parsed::of(query).map_err(|fault| error!(Bug, "{}", fault.cause))?;
            let selection = Selection::new(&parsed, &whole)?;
            whole = selection.planned().with_spellings_joined();
            let (stage, most_rows) = (query.stage.clone(), Cell::new(usize::MAX));
            links.push(Link { stage, selection, most_rows });
        }
        Ok(Self {
            origin: Dataset { origin: input.origin.clone(), ..Dataset::default() },
            input: table.with_spellings_apart(),
            links,
            largest_growth: Cell::new(0),
        })
    }

    /// The same chain, for counting: the last selection reads and makes no more than it must.
    pub fn for_counting(mut self) -> Self {
        let last = self.links.len() - 1;
        self.links[last].selection.keep_condition_alone();
        self
    }

    /// How many stages are fused. That says whose rows the input has, and may differ in the next run.
    pub fn length(&self) -> usize {
        self.links.len()
    }

    pub fn input(&self) -> &Table {
        &self.input
    }

    /// The positions of the input's columns that a batch must have.
    pub fn needed(&self) -> Vec<usize> {
        self.links[0].selection.needed()
    }

    /// The condition on the input's rows.
    pub fn first_condition(&self) -> Option<&Expr> {
        self.links[0].selection.condition()
    }

    /// An estimate of the result, with its spellings apart.
    pub fn planned(&self) -> Table {
        self.links[self.links.len() - 1].selection.planned()
    }

    pub fn largest_growth(&self) -> u64 {
        self.largest_growth.get()
    }

    /// Fails unless the budget has room for a row that has grown so much. A rank holds such a row
    /// several times over, as it does a long one from a file.
    pub fn check_memory(&self, worker: &Worker, growth: u64) -> Result<()> {
        if growth > MIB {
            drop(worker.budget.reserve(12 * growth, "the longest result of `replace`")?);
        }
        Ok(())
    }

    /// Passes a batch of the input, which begins at row `first`, through all selections.
    pub fn feed(&self, worker: &Worker, first: u64, batch: &Batch, emit: Emit) -> Result<()> {
        let (mut link, mut cause) = match self.pass(worker, 0, batch, emit) {
            Ok(()) => return Ok(()),
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Row(link, cause)) => (link, cause),
        };
        let pass = |start, rows| self.pass(worker, 0, &batch.slice(start, rows), &mut |_| Ok(()));
        let mut suspects = 0..batch.rows();
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            match pass(suspects.start, middle - suspects.start) {
                Ok(()) => suspects.start = middle,
                Err(_) => suspects.end = middle,
            }
        }
        if let Err(Failure::Row(its_link, its_cause)) = pass(suspects.start, suspects.len()) {
            (link, cause) = (its_link, its_cause);
        }
        let error = fault_in_row(&self.origin, first + suspects.start as u64, &cause.to_string());
        let stage = &self.links[link].stage;
        Err(if stage == worker.stage {
            error
        } else {
            error.within(format_args!("stage `{stage}`"))
        })
    }

    /// Takes as many rows at a time as keeps what is computed of a batch's size.
    fn pass(&self, worker: &Worker, at: usize, batch: &Batch, emit: Emit) -> Result<(), Failure> {
        let Link { selection, most_rows, .. } = &self.links[at];
        let batch_bytes = worker.budget.batch_for(selection.width());
        let usual_growth = (2 * batch_bytes as u64).min(MOST_GROWTH);
        let step = selection.step(batch, batch_bytes);
        let mut done = 0;
        while done < batch.rows() {
            let rows = step.min(most_rows.get()).min(batch.rows() - done);
            let growth = Rc::new(Growth::up_to(if rows == 1 { MOST_GROWTH } else { usual_growth }));
            let selected = selection.apply(batch.slice(done, rows), &growth);
            if rows > 1 && growth.was_refused() {
                most_rows.set(rows / 2);
                continue;
            }
            let selected = selected.map_err(|cause| Failure::Row(at, cause))?;
            if growth.added() < usual_growth / 2 {
                most_rows.set(most_rows.get().max(2 * rows));
            }
            if growth.added() > usual_growth {
                self.largest_growth.set(self.largest_growth.get().max(growth.added()));
            }
            match self.links.get(at + 1) {
                Some(next) => {
                    let needed = next.selection.needed().into_iter();
                    let taken = Batch(needed.map(|at| selected.0[at].clone()).collect());
                    self.pass(worker, at + 1, &taken, emit)?;
                }
                None => emit(selected).map_err(Failure::Other)?,
            }
            done += rows;
        }
        Ok(())
    }
}
