//! When a stage commits its progress.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::hooks::HOOKS;
use crate::stop;

/// A kill costs at most this part of the time that the run has taken so far. So commits thin out
/// in a long run, and a run that is killed again and again still gets on.
const PART_AT_RISK: u32 = 16;
/// Likewise for routing, each of whose commits cuts a run of every bucket.
const PART_AT_RISK_IN_ROUTING: u32 = 5;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// One rank's clock for the commits of one stage. A stage that ends before the first is due pays
/// nothing.
pub struct Pace {
    run_start: Instant,
    stage_start: Instant,
    last_commit: Cell<Instant>,
    shortest_interval: Duration,
}

impl Pace {
    /// `shortest_interval` suits what a commit costs in the work directory's storage.
    pub fn new(run_start: Instant, shortest_interval: Duration) -> Self {
        let now = Instant::now();
        Self { run_start, stage_start: now, last_commit: Cell::new(now), shortest_interval }
    }

    fn interval(&self, part_at_risk: u32) -> Duration {
        if let Some(seconds) = HOOKS.commit_interval {
            return Duration::from_secs_f64(seconds);
        }
        (self.run_start.elapsed() / part_at_risk).clamp(self.shortest_interval, LONGEST_INTERVAL)
    }

    /// Whether it is time to end the open unit and commit it.
    pub fn is_due(&self) -> bool {
        self.is_slow(self.last_commit.get().elapsed()) || stop::is_requested()
    }

    /// Like `is_due`, for the dearer commits of routing.
    pub fn is_due_in_routing(&self) -> bool {
        self.last_commit.get().elapsed() >= self.interval(PART_AT_RISK_IN_ROUTING)
            || stop::is_requested()
    }

    /// Whether the stage has run so long that work which has ended anyway is worth a record.
    pub fn is_long_stage(&self) -> bool {
        let least = HOOKS.commit_interval.map_or(self.shortest_interval, Duration::from_secs_f64);
        self.stage_start.elapsed() >= least || self.is_due()
    }

    /// Whether work that has taken this long without a commit should have had one.
    pub fn is_slow(&self, taken: Duration) -> bool {
        taken >= self.interval(PART_AT_RISK)
    }

    pub fn note_commit(&self) {
        self.last_commit.set(Instant::now());
    }
}
