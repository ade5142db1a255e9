//! The MPI driver: a shared library on the `mpi` crate, and the only code that calls MPI.
//!
//! It is a crate of its own, which `build.rs` compiles once for each family of MPI. [`Driver`] states
//! what each function requires of its caller.

#[path = "../interface.rs"]
mod interface;

use std::slice;
use std::sync::Mutex;

use interface::{Collective, Driver, Envelope, Request, SendMode, Started, Threading};
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::StaticScope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

#[unsafe(no_mangle)]
static SHUFFLE_MPI_DRIVER: Driver =
    Driver { start, finalize, abort, send, receive, has_finished, probe, collective };

/// MPI runs until this is dropped.
static UNIVERSE: Mutex<Option<Universe>> = Mutex::new(None);

/// What a [`Request`] points to. Testing a request consumes it, so it is taken out meanwhile.
type Pending = Option<mpi::request::Request<'static, [u8]>>;

fn boxed(pending: Pending) -> Request {
    Request(Box::into_raw(Box::new(pending)).cast())
}

extern "C" fn start(started: &mut Started) -> bool {
    // Our threads take turns, so `Serialized` is enough by the standard. But Open MPI before 4.1.7
    // and 5.0.4 sets UCX up for a single thread at that level.
    let Some((universe, granted)) = mpi::initialize_with_threading(mpi::Threading::Multiple) else {
        return false;
    };
    let threading = match granted {
        mpi::Threading::Single | mpi::Threading::Funneled => Threading::OnlyOne,
        mpi::Threading::Serialized => Threading::Serialized,
        mpi::Threading::Multiple => Threading::Multiple,
    };
    let world = universe.world();
    *started = Started { rank: world.rank(), size: world.size(), threading };
    *UNIVERSE.lock().expect("a panic aborts") = Some(universe);
    true
}

extern "C" fn finalize() {
    *UNIVERSE.lock().expect("a panic aborts") = None;
}

extern "C" fn abort(code: u8) {
    // If MPI returned, `Communicator::abort` would raise SIGABRT, and the exit code would be lost.
    // SAFETY: MPI is running.
    unsafe { mpi::ffi::MPI_Abort(SimpleCommunicator::world().as_raw(), code.into()) };
}

unsafe extern "C" fn send(envelope: Envelope, bytes: *const u8, mode: SendMode) -> Request {
    // SAFETY: the caller keeps the bytes for as long as the request refers to them.
    let bytes = unsafe { slice::from_raw_parts(bytes, envelope.bytes) };
    let world = SimpleCommunicator::world();
    let (to, tag) = (world.process_at_rank(envelope.peer), envelope.tag);
    boxed(Some(match mode {
        SendMode::Standard => to.immediate_send_with_tag(StaticScope, bytes, tag),
        SendMode::Synchronous => to.immediate_synchronous_send_with_tag(StaticScope, bytes, tag),
    }))
}

unsafe extern "C" fn receive(envelope: Envelope, into: *mut u8) -> Request {
    // SAFETY: the caller leaves the memory alone for as long as the request refers to it.
    let into = unsafe { slice::from_raw_parts_mut(into, envelope.bytes) };
    let world = SimpleCommunicator::world();
    let from = world.process_at_rank(envelope.peer);
    boxed(Some(from.immediate_receive_into_with_tag(StaticScope, into, envelope.tag)))
}

unsafe extern "C" fn has_finished(request: &mut Request) -> bool {
    // SAFETY: `boxed` made the pointer, and it is freed only when the caller is done with it.
    let mut pending = unsafe { Box::from_raw(request.0.cast::<Pending>()) };
    match pending.take().expect("the request is active").test() {
        Ok(_) => true,
        Err(active) => {
            *pending = Some(active);
            request.0 = Box::into_raw(pending).cast();
            false
        }
    }
}

extern "C" fn probe(from: Option<&i32>, tag: i32, found: &mut Envelope) -> bool {
    let world = SimpleCommunicator::world();
    let status = match from {
        Some(&rank) => world.process_at_rank(rank).immediate_probe_with_tag(tag),
        None => world.any_process().immediate_probe_with_tag(tag),
    };
    let Some(status) = status else { return false };
    let bytes = status.count(u8::equivalent_datatype()) as usize;
    *found = Envelope { peer: status.source_rank(), tag, bytes };
    true
}

unsafe extern "C" fn collective(which: Collective, from: *mut f64, to: *mut f64, length: usize) {
    // SAFETY: the caller lends two separate arrays of this length.
    let [from, to] = [from, to].map(|array| unsafe { slice::from_raw_parts_mut(array, length) });
    let world = SimpleCommunicator::world();
    let root = world.process_at_rank(0);
    let is_root = world.rank() == 0;
    let share = length / world.size() as usize;
    let sum = SystemOperation::sum();
    match which {
        Collective::Broadcast => root.broadcast_into(from),
        Collective::Reduce if is_root => root.reduce_into_root(from, to, sum),
        Collective::Reduce => root.reduce_into(from, sum),
        Collective::AllReduce => world.all_reduce_into(from, to, sum),
        Collective::Gather if is_root => root.gather_into_root(&from[..share], to),
        Collective::Gather => root.gather_into(&from[..share]),
        Collective::Scatter if is_root => root.scatter_into_root(from, &mut to[..share]),
        Collective::Scatter => root.scatter_into(&mut to[..share]),
        Collective::Scan => world.exclusive_scan_into(from, to, sum),
        Collective::AllToAll => world.all_to_all_into(from, to),
    }
}
