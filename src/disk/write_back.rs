//! Writing outputs back behind their cursors, on a thread that each rank has for it.
//!
//! Bytes that have reached the device leave the page cache. So they push out no checkpoint, and the
//! same few pages serve again. A rank waits only when the device is a whole backlog behind.
//!
//! A device may have a large cache of its own, as a virtual one has in its host, and leave that full
//! until a sync. So in a run that syncs, a second thread keeps flushing it, and that sync finds little to do.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::address::parent;
use super::durability::Durability;
use super::file::File;
use super::local::{is_there_afresh, open_if_on_own_device};
use crate::error::{Result, error};
use crate::meter;

/// Enough to fill the queue of a device that lies beyond a network.
const IN_FLIGHT: u64 = 256 << 20;
pub const LEAST_BACKLOG: u64 = 32 << 20;

/// The least that a rank writes back between two flushes.
const BETWEEN_FLUSHES: u64 = 64 << 20;

/// Bytes of a file that are not yet safe on the device.
struct DirtyRange {
    path: PathBuf,
    bytes: Range<u64>,
    durability: Durability,
}

impl DirtyRange {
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
    ranges: Sender<DirtyRange>,
    reports: Receiver<Report>,
    pending: u64,
}

/// One rank's bytes that are on their way to the device.
pub struct WriteBack {
    /// The threads start with the first bytes.
    writer: Option<Writer>,
    /// How many bytes the rank may be ahead of the device.
    pub backlog: u64,
    /// Whether the run will sync the bytes.
    pub durability: Durability,
}

impl Default for WriteBack {
    fn default() -> Self {
        Self { writer: None, backlog: LEAST_BACKLOG, durability: Durability::Unsynced }
    }
}

impl WriteBack {
    /// Takes bytes that have just been written to a file.
    pub fn add(&mut self, path: &Path, bytes: Range<u64>) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(Writer::start()?),
        };
        let range = DirtyRange { path: path.to_owned(), bytes, durability: self.durability };
        writer.pending += range.size();
        writer.ranges.send(range).map_err(|_| error!(Bug, "writing back has ended"))?;
        writer.wait_until(self.backlog)
    }

    /// Waits for all bytes. The system reports a failed write once, so this must come before a sync.
    pub fn finish(&mut self) -> Result<()> {
        match &mut self.writer {
            Some(writer) => writer.wait_until(0),
            None => Ok(()),
        }
    }
}

impl Writer {
    fn start() -> Result<Self> {
        let (ranges, to_write) = channel();
        let (written, reports) = channel();
        let (cached, to_flush) = channel();
        std::thread::Builder::new().spawn(move || write_back(&to_write, &written, &cached))?;
        std::thread::Builder::new().spawn(move || flush(&to_flush))?;
        Ok(Self { ranges, reports, pending: 0 })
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

/// Each range that the device has taken is reported. One that will be synced is passed on as `cached`.
fn write_back(
    ranges: &Receiver<DirtyRange>,
    reports: &Sender<Report>,
    cached: &Sender<DirtyRange>,
) -> Option<()> {
    let mut begun = VecDeque::<DirtyRange>::new();
    let mut in_flight = 0;
    let mut reported_time = Duration::ZERO;
    loop {
        let next = match in_flight {
            0 => Some(ranges.recv().ok()?),
            1..IN_FLIGHT => ranges.try_recv().ok(),
            _ => None,
        };
        if let Some(range) = next {
            // It is only a hint: the wait below learns of an error.
            let _ = range.with_file(|file| file.start_write_back(range.bytes.clone()));
            in_flight += range.size();
            begun.push_back(range);
            continue;
        }
        let oldest = begun.pop_front()?;
        in_flight -= oldest.size();
        let outcome = oldest.with_file(|file| file.evict(oldest.bytes.clone()));
        let now = meter::cpu_time();
        let cpu_time = now - std::mem::replace(&mut reported_time, now);
        reports.send(Report { bytes: oldest.size(), outcome, cpu_time }).ok()?;
        if oldest.durability == Durability::Synced {
            cached.send(oldest).ok()?;
        }
    }
}

fn flush(cached: &Receiver<DirtyRange>) {
    let mut unflushed = 0;
    for range in cached {
        unflushed += range.size() + cached.try_iter().map(|more| more.size()).sum::<u64>();
        if unflushed >= BETWEEN_FLUSHES {
            unflushed = 0;
            // A sync of the file would first wait for its newer bytes. That of its folder does not.
            if let Some(folder) = open_if_on_own_device(parent(&range.path)) {
                // It is only a hint: the last sync vouches for the bytes.
                let _ = folder.sync_all();
            }
        }
    }
}
