//! The transport over MPI.
//!
//! The `mpi` crate ties a request to a borrowed buffer and a scope, while ours own their buffers
//! and outlive the call that starts them. So the point-to-point calls use its raw bindings.

use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};

use arrow_buffer::{Buffer, MutableBuffer};
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Source};
use mpi::{Threading, ffi};

use super::transport::{Backoff, Tag, Transport};
use crate::error::{Result, ensure, error};
use crate::meter;

struct Request(ffi::MPI_Request);

// SAFETY: a request is a handle, which any thread may use while it holds the transport's lock.
unsafe impl Send for Request {}

impl Request {
    /// The caller must hold the transport's lock, and drop the request once it has finished.
    fn finished(&mut self) -> bool {
        let mut done = 0;
        // SAFETY: the request is active, and MPI writes only to it and to `done`.
        unsafe { ffi::MPI_Test(&mut self.0, &mut done, ffi::RSMPI_STATUS_IGNORE) };
        done != 0
    }
}

struct Sending {
    tag: Tag,
    request: Request,
    _bytes: Buffer,
}

/// The lock is held during every MPI call: the watchdog makes them too, from its own thread.
pub struct Mpi(Mutex<Vec<Sending>>);

impl Mpi {
    /// Starts MPI, which ends when the universe is dropped.
    pub fn start() -> Result<(Universe, Self)> {
        let (universe, granted) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| error!(Environment, "MPI can be started only once in a process"))?;
        ensure!(granted >= Threading::Serialized, Environment, "this MPI does not support threads");
        Ok((universe, Self(Mutex::default())))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Sending>> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Runs other calls of the `mpi` crate under the lock.
    pub fn with_world<T>(&self, call: impl FnOnce(&SimpleCommunicator) -> T) -> T {
        let _lock = self.lock();
        call(&SimpleCommunicator::world())
    }

    /// Ends every process of the job.
    pub fn abort(&self, code: u8) -> ! {
        self.with_world(|world| world.abort(code.into()))
    }

    /// The length of the next message, if it has come.
    fn probe(&self, from: usize, tag: Tag) -> Option<usize> {
        let status = self.with_world(|world| {
            world.process_at_rank(from as i32).immediate_probe_with_tag(tag.0.into())
        })?;
        Some(status.count(<u8 as mpi::traits::Equivalence>::equivalent_datatype()) as usize)
    }

    /// Receives a message that `probe` has seen.
    fn fetch(&self, from: usize, tag: Tag, into: &mut [u8]) {
        let count = i32::try_from(into.len()).expect("messages are chunked");
        let mut request = self.with_world(|_| {
            let mut request = MaybeUninit::uninit();
            // SAFETY: `into` stays borrowed until the request has finished, below. MPI fills in
            // the request, or aborts the job.
            unsafe {
                let (bytes, world) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD);
                let (start, request) = (into.as_mut_ptr().cast(), &mut request);
                ffi::MPI_Irecv(
                    start,
                    count,
                    bytes,
                    from as i32,
                    tag.0.into(),
                    world,
                    request.as_mut_ptr(),
                );
                Request(request.assume_init())
            }
        });
        let backoff = Backoff::start();
        while !self.with_world(|_| request.finished()) {
            // The tests themselves move the message.
            let idle_from = meter::cpu_time();
            backoff.pause(self);
            meter::count_idle(meter::cpu_time() - idle_from);
        }
    }

    fn start_send(&self, to: usize, tag: Tag, bytes: Buffer, confirmed: bool) {
        meter::count_message(bytes.len());
        let start_sending = if confirmed { ffi::MPI_Issend } else { ffi::MPI_Isend };
        let count = i32::try_from(bytes.len()).expect("messages are chunked");
        let (mut sending, mut request) = (self.lock(), MaybeUninit::uninit());
        // SAFETY: the bytes are immutable, do not move, and are kept until the request has
        // finished. MPI fills in the request, or aborts the job.
        let request = unsafe {
            let (kind, world) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD);
            let start = bytes.as_ptr().cast();
            start_sending(start, count, kind, to as i32, tag.0.into(), world, request.as_mut_ptr());
            Request(request.assume_init())
        };
        sending.push(Sending { tag, request, _bytes: bytes });
    }
}

impl Transport for Mpi {
    fn send(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, false);
    }

    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, true);
    }

    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)> {
        let status = self.with_world(|w| w.any_process().immediate_probe_with_tag(tag.0.into()))?;
        let from = status.source_rank() as usize;
        Some((from, self.receive(from, tag)?))
    }

    fn in_flight(&self, tag: Tag) -> usize {
        let mut sending = self.lock();
        sending.retain_mut(|send| send.tag != tag || !send.request.finished());
        sending.iter().filter(|send| send.tag == tag).count()
    }

    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer> {
        let mut message = MutableBuffer::from_len_zeroed(self.probe(from, tag)?);
        self.fetch(from, tag, &mut message);
        Some(message.into())
    }

    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>> {
        let length = self.probe(from, tag)?;
        Some((length == into.len()).then(|| self.fetch(from, tag, into)).ok_or(length))
    }
}
