//! Progress as events: rare ones for a log, and frequent ones at the level `TRACE` for a terminal's bar.

use std::time::{Duration, Instant};

/// The target of all events about progress.
pub const PROGRESS: &str = "shuffle::progress";

const TICK: Duration = Duration::from_millis(100);
const FIRST_REPORT: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Reports how far one phase of a stage has come.
pub struct Progress {
    stage: String,
    phase: String,
    unit: &'static str,
    total: u64,
    done: u64,
    start: Instant,
    next_tick: Duration,
    next_report: Duration,
}

impl Progress {
    pub fn new(stage: &str, phase: &str, total: u64, unit: &'static str) -> Self {
        Self {
            stage: stage.to_owned(),
            phase: phase.to_owned(),
            unit,
            total,
            done: 0,
            start: Instant::now(),
            next_tick: Duration::ZERO,
            next_report: FIRST_REPORT,
        }
    }

    pub fn advance(&mut self, amount: u64) {
        self.done += amount;
        let elapsed = self.start.elapsed();
        if elapsed >= self.next_tick {
            let is_first = std::mem::replace(&mut self.next_tick, elapsed + TICK).is_zero();
            let Self { phase, done, total, .. } = self;
            tracing::trace!(target: PROGRESS, phase, done, total, is_first);
        }
        if elapsed < self.next_report || self.done == 0 || self.done >= self.total {
            return;
        }
        // Reports thin out, so that hours of work do not fill a log.
        self.next_report = elapsed + (elapsed / 4).clamp(FIRST_REPORT, LONGEST_SILENCE);
        let rate = self.done as f64 / elapsed.as_secs_f64();
        let percent = 100 * u128::from(self.done) / u128::from(self.total);
        let left = (self.total - self.done) as f64 / rate;
        let left =
            if left < 120.0 { format!("{left:.0} s") } else { format!("{:.0} min", left / 60.0) };
        let rate = if rate < 1e5 { format!("{rate:.1}") } else { format!("{:.1}M", rate / 1e6) };
        let Self { stage, phase, unit, done, total, .. } = self;
        let message = format!("{stage}: {phase}: {percent}%, {rate} {unit}/s, {left} left");
        tracing::info!(target: PROGRESS, stage, done, total, "{message}");
    }
}
