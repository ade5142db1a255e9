//! A thread beside each rank that samples its memory and turns signals into an orderly end.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::flag;

use super::memory;
use crate::comm::{Comm, launcher};
use crate::error::{Result, error};
use crate::meter;
use crate::stop;

const TICK: Duration = Duration::from_millis(25);

/// For a process that has done next to nothing since the last tick, and for all but one of the ranks
/// that are threads of one.
const SLOW_TICK: Duration = Duration::from_millis(200);

/// How long a rank that is deep in a system call or a library gets to notice a signal.
const GRACE: Duration = Duration::from_secs(3);

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
    }
    flag::register(SIGUSR1, stop::FLAG.clone())?;
    // A write past `ulimit -f` then fails like any other, with the file's name.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Fails once the process has been told to end.
pub fn check_signals() -> Result<()> {
    let advice = "run the same command again to go on";
    match SIGNAL.load(Relaxed) as i32 {
        0 => Ok(()),
        SIGINT => Err(error!(Interrupted, "interrupted; {advice}")),
        _ => Err(error!(Terminated, "terminated; {advice}")),
    }
}

/// The state that a rank shares with the thread that samples its memory and handles signals.
#[derive(Default)]
pub struct Monitor {
    sampled_peak: AtomicU64,
    earlier_record: AtomicU64,
    /// Whether a request to stop waits for the running stage, however long that takes.
    is_patient: AtomicBool,
}

impl Monitor {
    pub fn watch<T>(comm: &Comm, work: impl FnOnce(&Self) -> T) -> T {
        let health = &**comm.health();
        let samples = comm.is_root() || launcher(false).is_some();
        let monitor = &Self::default();
        let (running, finished) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut deadline = None;
                let mut stop_seen = None;
                let mut tick = TICK;
                let mut worked = meter::process_cpu_time();
                while finished.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
                    let mut is_active = false;
                    if samples {
                        monitor.sampled_peak.fetch_max(memory::resident(), Relaxed);
                        let before = std::mem::replace(&mut worked, meter::process_cpu_time());
                        is_active = worked - before > tick / 100;
                    }
                    tick = if is_active { TICK } else { SLOW_TICK.min(2 * tick) };
                    if stop::is_requested() && !monitor.is_patient.load(Relaxed) {
                        let waited = stop_seen.get_or_insert_with(Instant::now).elapsed();
                        if waited > stop::TIME_TO_COMMIT {
                            health.fail(stop::stopped());
                        }
                    }
                    let Err(error) = check_signals().map_err(|error| health.fail(error)) else {
                        continue;
                    };
                    if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + GRACE) {
                        tracing::error!("{error}");
                        std::process::exit(error.exit_code().into());
                    }
                }
            });
            let _running = running;
            work(monitor)
        })
    }

    /// A patient run lets users' commands finish before it stops on request.
    pub fn set_patient(&self, is_patient: bool) {
        self.is_patient.store(is_patient, Relaxed);
    }

    /// The process's peak resident size since the last call. It is exact where that was a record.
    pub fn take_peak(&self) -> u64 {
        let sampled = self.sampled_peak.swap(0, Relaxed);
        let record = memory::most_ever_resident();
        if record > self.earlier_record.swap(record, Relaxed) {
            record
        } else {
            sampled.max(memory::resident())
        }
    }
}
