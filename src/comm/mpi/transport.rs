//! The transport over MPI. Its requests own their buffers, and outlive the calls that start them.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

use arrow_buffer::{Buffer, MutableBuffer};

use super::abi::{Constants, Functions, Handle, Status, THREAD_MULTIPLE, THREAD_SERIALIZED};
use crate::comm::transport::{Backoff, NativeCollectives, Tag, Transport};
use crate::error::{Result, ensure};
use crate::meter;

/// What a job needs from MPI beside messages.
pub trait World: Transport {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Ends every process of the job.
    fn abort(&self, code: u8) -> !;
}

struct Sending<H> {
    tag: Tag,
    request: H,
    _bytes: Buffer,
}

/// MPI runs for as long as this lives.
pub struct Mpi<H> {
    functions: Functions<H>,
    constants: Constants<H>,
    rank: c_int,
    size: c_int,
    /// The lock is held during every MPI call: the watchdog makes them too, from its own thread.
    sending: Mutex<Vec<Sending<H>>>,
}

impl<H: Handle> Mpi<H> {
    pub fn start(functions: Functions<H>, constants: Constants<H>) -> Result<Self> {
        let [mut was_started, mut granted, mut rank, mut size] = [0; 4];
        // SAFETY: this call is allowed at any time, and writes only the flag.
        unsafe { (functions.MPI_Initialized)(&mut was_started) };
        ensure!(was_started == 0, Environment, "MPI can be started only once in a process");
        // Our threads take turns, so SERIALIZED is enough by the standard. But Open MPI before 4.1.7
        // and 5.0.4 sets UCX up for a single thread at that level.
        // SAFETY: MPI has not been started, may be given no arguments, and writes only the numbers.
        unsafe {
            (functions.MPI_Init_thread)(null_mut(), null_mut(), THREAD_MULTIPLE, &mut granted);
            (functions.MPI_Comm_rank)(constants.world, &mut rank);
            (functions.MPI_Comm_size)(constants.world, &mut size);
        }
        let mpi = Self { functions, constants, rank, size, sending: Mutex::default() };
        ensure!(granted >= THREAD_SERIALIZED, Environment, "this MPI does not support threads");
        let level = if granted == THREAD_MULTIPLE { "MULTIPLE" } else { "SERIALIZED" };
        tracing::debug!("rank {rank} runs under MPI_THREAD_{level}");
        Ok(mpi)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Sending<H>>> {
        self.sending.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// The caller must hold the lock, and drop the request once it has finished.
    fn has_finished(&self, request: &mut H) -> bool {
        let mut done = 0;
        // SAFETY: the request is active, and MPI writes only to the three.
        unsafe { (self.functions.MPI_Test)(request, &mut done, &mut Status::default()) };
        done != 0
    }

    /// The sender and the length of the next message, if it has come.
    fn probe(&self, from: c_int, tag: Tag) -> Option<(usize, usize)> {
        let Constants { world, byte, source_field, .. } = self.constants;
        let mut status = Status::default();
        let [mut has_come, mut length] = [0; 2];
        let _lock = self.lock();
        // SAFETY: MPI writes only the flag and the status.
        unsafe {
            (self.functions.MPI_Iprobe)(from, tag.0.into(), world, &mut has_come, &mut status)
        };
        (has_come != 0).then(|| {
            // SAFETY: the status is that of a message.
            unsafe { (self.functions.MPI_Get_count)(&status, byte, &mut length) };
            (status.0[source_field] as usize, length as usize)
        })
    }

    /// Receives a message that `probe` has seen.
    fn fetch(&self, from: usize, tag: Tag, into: &mut [u8]) {
        let Constants { world, byte, .. } = self.constants;
        let count = c_int::try_from(into.len()).expect("messages are chunked");
        let receive = self.functions.MPI_Irecv;
        let mut request = H::default();
        let mut lock = self.lock();
        // SAFETY: `into` stays borrowed until the request has finished, below.
        unsafe {
            receive(
                into.as_mut_ptr(),
                count,
                byte,
                from as c_int,
                tag.0.into(),
                world,
                &mut request,
            )
        };
        let backoff = Backoff::start();
        // The tests themselves move the message.
        while !self.has_finished(&mut request) {
            drop(lock);
            let idle_from = meter::cpu_time();
            backoff.pause(self);
            meter::count_idle(meter::cpu_time() - idle_from);
            lock = self.lock();
        }
    }

    fn take(&self, from: c_int, tag: Tag) -> Option<(usize, Buffer)> {
        let (from, length) = self.probe(from, tag)?;
        let mut message = MutableBuffer::from_len_zeroed(length);
        self.fetch(from, tag, &mut message);
        Some((from, message.into()))
    }

    fn start_send(&self, to: usize, tag: Tag, bytes: Buffer, confirmed: bool) {
        meter::count_message(bytes.len());
        let Constants { world, byte, .. } = self.constants;
        let send = if confirmed { self.functions.MPI_Issend } else { self.functions.MPI_Isend };
        let count = c_int::try_from(bytes.len()).expect("messages are chunked");
        let mut request = H::default();
        let mut sending = self.lock();
        // SAFETY: the bytes are immutable, do not move, and are kept until the request has finished.
        unsafe {
            send(bytes.as_ptr(), count, byte, to as c_int, tag.0.into(), world, &mut request)
        };
        sending.push(Sending { tag, request, _bytes: bytes });
    }
}

impl<H> Drop for Mpi<H> {
    fn drop(&mut self) {
        // SAFETY: MPI was started, and nobody is left to call it.
        unsafe { (self.functions.MPI_Finalize)() };
    }
}

impl<H: Handle> World for Mpi<H> {
    fn rank(&self) -> usize {
        self.rank as usize
    }

    fn size(&self) -> usize {
        self.size as usize
    }

    fn abort(&self, code: u8) -> ! {
        let _lock = self.lock();
        // SAFETY: MPI is running.
        unsafe { (self.functions.MPI_Abort)(self.constants.world, code.into()) };
        std::process::exit(code.into())
    }
}

impl<H: Handle> Transport for Mpi<H> {
    fn send(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, false);
    }

    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.start_send(to, tag, bytes, true);
    }

    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)> {
        self.take(self.constants.any_source, tag)
    }

    fn in_flight(&self, tag: Tag) -> usize {
        let mut sending = self.lock();
        sending.retain_mut(|send| send.tag != tag || !self.has_finished(&mut send.request));
        sending.iter().filter(|send| send.tag == tag).count()
    }

    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer> {
        self.take(from as c_int, tag).map(|(_, message)| message)
    }

    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>> {
        let (_, length) = self.probe(from as c_int, tag)?;
        Some((length == into.len()).then(|| self.fetch(from, tag, into)).ok_or(length))
    }

    fn native(&self) -> Option<&dyn NativeCollectives> {
        Some(self)
    }
}

impl<H: Handle> NativeCollectives for Mpi<H> {
    fn run(&self, collective: &str, array: &mut [f64], spare: &mut [f64]) {
        assert_eq!(array.len(), spare.len());
        let Constants { world, double, sum, .. } = self.constants;
        let all = c_int::try_from(array.len()).expect("the sizes of a benchmark are limited");
        let share = all / self.size;
        let [from, to] = [array, spare].map(<[f64]>::as_mut_ptr);
        let mpi = &self.functions;
        let _lock = self.lock();
        // SAFETY: both arrays hold `all` numbers, which is a share for every rank.
        unsafe {
            match collective {
                "broadcast" => (mpi.MPI_Bcast)(from, all, double, 0, world),
                "reduce" => (mpi.MPI_Reduce)(from, to, all, double, sum, 0, world),
                "all_reduce" => (mpi.MPI_Allreduce)(from, to, all, double, sum, world),
                "gather" => (mpi.MPI_Gather)(from, share, double, to, share, double, 0, world),
                "scatter" => (mpi.MPI_Scatter)(from, share, double, to, share, double, 0, world),
                "scan" => (mpi.MPI_Exscan)(from, to, all, double, sum, world),
                _ => (mpi.MPI_Alltoall)(from, share, double, to, share, double, world),
            }
        };
    }
}
