//! A rank's *clerk* is a thread that saves its records and removes its folders, one after the other.
//! On a network file system each takes several round trips, for which all ranks would wait.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use super::fault;
use super::pending::Change;
use crate::error::{Result, error};
use crate::hooks::HOOKS;

type Errand = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first errand.
#[derive(Default)]
pub struct Clerk(Option<(Sender<Errand>, JoinHandle<()>)>);

impl Clerk {
    /// Has `work` done after all that was handed over before.
    pub fn hand(&mut self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Change> {
        // Tests that count disk operations need them in a fixed order: the latest, or the earliest.
        if HOOKS.late_clerk {
            return Ok(Change::new(work));
        } else if fault::is_counting() {
            let outcome = work();
            return Ok(Change::new(|| outcome));
        }
        let (errands, _) = match &mut self.0 {
            Some(started) => started,
            none => none.insert(start()?),
        };
        let (sender, outcome) = channel();
        // After a failure, nobody wants the outcome.
        let errand = move || drop(sender.send(catch_unwind(AssertUnwindSafe(work))));
        errands.send(Box::new(errand)).expect("the clerk runs until it is dismissed");
        Ok(Change::new(move || {
            let outcome = outcome.recv().expect("the clerk does every errand");
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        }))
    }

    /// Waits until its errands are done, and ends its thread.
    pub fn dismiss(self) {
        if let Some((errands, thread)) = self.0 {
            drop(errands);
            let _ = thread.join();
        }
    }
}

fn start() -> Result<(Sender<Errand>, JoinHandle<()>)> {
    let (sender, errands) = channel::<Errand>();
    let thread = thread::Builder::new().name("clerk".to_owned()).spawn(move || {
        for errand in errands {
            errand();
        }
    });
    Ok((sender, thread.map_err(|cause| error!(Environment, "cannot start a thread: {cause}"))?))
}
