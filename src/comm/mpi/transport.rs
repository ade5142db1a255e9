//! The transport over MPI. Its requests own their buffers, and outlive the calls that start them.

use std::sync::{Mutex, MutexGuard};

use arrow_buffer::{Buffer, MutableBuffer};

use super::interface::{Collective, Driver, Envelope, Request, SendMode, Started, Threading};
use crate::comm::transport::{Backoff, NativeCollectives, Tag, Transport};
use crate::error::{Result, bail, ensure};
use crate::meter;

struct Sending {
    tag: Tag,
    request: Request,
    _bytes: Buffer,
}

/// This process's part in an MPI job. MPI runs for as long as it lives.
pub struct Mpi {
    driver: &'static Driver,
    started: Started,
    /// The lock is held during every call of the driver, since several threads make them.
    sending: Mutex<Vec<Sending>>,
}

impl Mpi {
    pub(super) fn start(driver: &'static Driver) -> Result<Self> {
        let mut started = Started::default();
        // SAFETY: this is the first call.
        let is_first = unsafe { (driver.start)(&mut started) };
        ensure!(is_first, Environment, "MPI can be started only once in a process");
        let mpi = Self { driver, started, sending: Mutex::default() };
        let level = match mpi.started.threading {
            Threading::OnlyOne => bail!(Environment, "this MPI does not support threads"),
            Threading::Serialized => "SERIALIZED",
            Threading::Multiple => "MULTIPLE",
        };
        tracing::debug!("rank {} runs under MPI_THREAD_{level}", mpi.rank());
        Ok(mpi)
    }

    pub fn rank(&self) -> usize {
        self.started.rank as usize
    }

    pub fn size(&self) -> usize {
        self.started.size as usize
    }

    /// Ends every process of the job.
    pub fn abort(&self, code: u8) -> ! {
        let _lock = self.lock();
        // SAFETY: the lock is held.
        unsafe { (self.driver.abort)(code) };
        std::process::exit(code.into())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Sending>> {
        self.sending.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Describes the next message from a rank, or from anyone, if it has come.
    fn probe(&self, from: Option<usize>, tag: Tag) -> Option<Envelope> {
        let from = from.map(|rank| rank as i32);
        let mut found = Envelope::default();
        let _lock = self.lock();
        // SAFETY: the lock is held.
        unsafe { (self.driver.probe)(from.as_ref(), tag.0.into(), &mut found) }.then_some(found)
    }

    /// Receives a message that `probe` has seen.
    fn fetch(&self, envelope: Envelope, into: &mut [u8]) {
        assert_eq!(envelope.bytes, into.len());
        let mut lock = self.lock();
        // SAFETY: the lock is held, and `into` stays borrowed until the request has finished.
        let mut request = unsafe { (self.driver.receive)(envelope, into.as_mut_ptr()) };
        let backoff = Backoff::start();
        // The tests themselves move the message.
        // SAFETY: the lock is held, and the loop ends when the request does.
        while !unsafe { (self.driver.has_finished)(&mut request) } {
            drop(lock);
            let idle_from = meter::cpu_time();
            backoff.pause(self);
            meter::count_idle(meter::cpu_time() - idle_from);
            lock = self.lock();
        }
    }

    fn take(&self, from: Option<usize>, tag: Tag) -> Option<(usize, Buffer)> {
        let envelope = self.probe(from, tag)?;
        let mut message = MutableBuffer::from_len_zeroed(envelope.bytes);
        self.fetch(envelope, &mut message);
        Some((envelope.peer as usize, message.into()))
    }

    fn start_send(&self, to: usize, tag: Tag, bytes: Buffer, mode: SendMode) {
        meter::count_message(bytes.len());
        let envelope = Envelope { peer: to as i32, tag: tag.0.into(), bytes: bytes.len() };
        let mut sending = self.lock();
        // SAFETY: the lock is held. The bytes are immutable, do not move, and are kept until the
        // request has finished.
        let request = unsafe { (self.driver.send)(envelope, bytes.as_ptr(), mode) };
        sending.push(Sending { tag, request, _bytes: bytes });
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // SAFETY: MPI was started, and nobody is left to call it.
        unsafe { (self.driver.finalize)() };
    }
}

impl Transport for Mpi {
    fn send(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, SendMode::Standard);
    }

    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, SendMode::Synchronous);
    }

    fn in_flight(&self, tag: Tag) -> usize {
        let mut sending = self.lock();
        sending.retain_mut(|send| {
            // SAFETY: the lock is held, and a request that has finished is dropped.
            send.tag != tag || !unsafe { (self.driver.has_finished)(&mut send.request) }
        });
        sending.iter().filter(|send| send.tag == tag).count()
    }

    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer> {
        self.take(Some(from), tag).map(|(_, message)| message)
    }

    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)> {
        self.take(None, tag)
    }

    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>> {
        let envelope = self.probe(Some(from), tag)?;
        if envelope.bytes != into.len() {
            return Some(Err(envelope.bytes));
        }
        self.fetch(envelope, into);
        Some(Ok(()))
    }

    fn native(&self) -> Option<&dyn NativeCollectives> {
        Some(self)
    }
}

impl NativeCollectives for Mpi {
    fn run(&self, collective: &str, array: &mut [f64], spare: &mut [f64]) {
        assert!(array.len() == spare.len() && array.len().is_multiple_of(self.size()));
        let collective = match collective {
            "broadcast" => Collective::Broadcast,
            "reduce" => Collective::Reduce,
            "all_reduce" => Collective::AllReduce,
            "gather" => Collective::Gather,
            "scatter" => Collective::Scatter,
            "scan" => Collective::Scan,
            _ => Collective::AllToAll,
        };
        let _lock = self.lock();
        // SAFETY: the lock is held, and the lengths were checked above.
        unsafe {
            (self.driver.collective)(
                collective,
                array.as_mut_ptr(),
                spare.as_mut_ptr(),
                array.len(),
            )
        };
    }
}
