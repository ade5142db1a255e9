//! Writing outputs back behind their cursors, on a thread that each rank has for it.
//!
//! Bytes that have reached the device leave the page cache. So they push out no checkpoint, and the
//! same few pages serve again. A rank waits only when the device is a whole backlog behind.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::{File, is_there_afresh};
use crate::error::{Result, error};
use crate::meter;

/// Enough to fill the queue of a device that lies beyond a network.
const IN_FLIGHT: u64 = 256 << 20;
pub const LEAST_BACKLOG: u64 = 32 << 20;

struct Stretch {
    path: PathBuf,
    bytes: Range<u64>,
}

impl Stretch {
    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// A file that has gone was published or given up.
    fn with_file(&self, work: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        match File::reopen(&self.path) {
            Ok(file) => work(&file),
            Err(_) if !is_there_afresh(&self.path) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

struct Report {
    bytes: u64,
    outcome: Result<()>,
    cpu_time: Duration,
}

struct Writer {
    stretches: Sender<Stretch>,
    reports: Receiver<Report>,
    pending: u64,
}

thread_local! {
    static WRITER: RefCell<Option<Writer>> = const { RefCell::new(None) };
    static BACKLOG: Cell<u64> = const { Cell::new(LEAST_BACKLOG) };
}

/// How many bytes this rank may be ahead of the device from now on.
pub fn allow_backlog(bytes: u64) {
    BACKLOG.set(bytes);
}

/// Takes bytes that have just been written to a file.
pub(super) fn add(path: &Path, bytes: Range<u64>) -> Result<()> {
    WRITER.with_borrow_mut(|writer| {
        let writer = match writer {
            Some(writer) => writer,
            None => writer.insert(Writer::start()?),
        };
        let stretch = Stretch { path: path.to_owned(), bytes };
        writer.pending += stretch.size();
        writer.stretches.send(stretch).map_err(|_| error!(Bug, "writing back has ended"))?;
        writer.wait_until(BACKLOG.get())
    })
}

/// The system reports a failed write once, so this must come before a sync.
pub(super) fn finish() -> Result<()> {
    WRITER.with_borrow_mut(|writer| writer.iter_mut().try_for_each(|writer| writer.wait_until(0)))
}

impl Writer {
    fn start() -> Result<Self> {
        let (stretches, to_write) = channel();
        let (written, reports) = channel();
        std::thread::Builder::new().spawn(move || write_back(&to_write, &written))?;
        Ok(Self { stretches, reports, pending: 0 })
    }

    fn wait_until(&mut self, most_pending: u64) -> Result<()> {
        loop {
            let next = match self.pending > most_pending {
                true => self.reports.recv().ok(),
                false => self.reports.try_recv().ok(),
            };
            let Some(report) = next else { return Ok(()) };
            self.pending -= report.bytes;
            meter::count_help(report.cpu_time);
            report.outcome?;
        }
    }
}

fn write_back(stretches: &Receiver<Stretch>, reports: &Sender<Report>) -> Option<()> {
    let mut begun = VecDeque::<Stretch>::new();
    let mut in_flight = 0;
    let mut reported_time = Duration::ZERO;
    loop {
        let next = match in_flight {
            0 => Some(stretches.recv().ok()?),
            1..IN_FLIGHT => stretches.try_recv().ok(),
            _ => None,
        };
        if let Some(stretch) = next {
            // It is only a hint: the wait below learns of an error.
            let _ = stretch.with_file(|file| file.start_write_back(stretch.bytes.clone()));
            in_flight += stretch.size();
            begun.push_back(stretch);
            continue;
        }
        let oldest = begun.pop_front()?;
        in_flight -= oldest.size();
        let outcome = oldest.with_file(|file| file.evict(oldest.bytes.clone()));
        let now = meter::cpu_time();
        let cpu_time = now - std::mem::replace(&mut reported_time, now);
        reports.send(Report { bytes: oldest.size(), outcome, cpu_time }).ok()?;
    }
}
