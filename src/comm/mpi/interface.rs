//! What a driver offers to the program that loads it. Both are compiled from this file.

#![allow(dead_code, reason = "each side only reads some of what the other makes")]

use std::ffi::c_void;

/// The functions of a driver, which it exports as the static `SHUFFLE_MPI_DRIVER`.
///
/// `start` comes first and `finalize` last, and no two calls may overlap. All act on
/// `MPI_COMM_WORLD`. None returns an error, since MPI ends the job instead.
#[repr(C)]
pub struct Driver {
    /// Returns false if MPI has been started before.
    pub start: unsafe extern "C" fn(started: &mut Started) -> bool,
    pub finalize: unsafe extern "C" fn(),
    /// Ends every process of the job. Some MPIs return before they have.
    pub abort: unsafe extern "C" fn(code: u8),
    /// The bytes must stay as they are until the request has finished.
    pub send: unsafe extern "C" fn(Envelope, bytes: *const u8, SendMode) -> Request,
    /// The memory must be left alone until the request has finished.
    pub receive: unsafe extern "C" fn(Envelope, into: *mut u8) -> Request,
    /// Once this has returned true, the request must not be used again.
    pub has_finished: unsafe extern "C" fn(&mut Request) -> bool,
    /// Describes the next message from a rank, or from anyone. Returns false if none has come.
    pub probe: unsafe extern "C" fn(from: Option<&i32>, tag: i32, found: &mut Envelope) -> bool,
    /// Runs one of MPI's own collectives, with root 0. Both arrays hold `length` numbers, which is
    /// a multiple of the ranks.
    pub collective: unsafe extern "C" fn(Collective, from: *mut f64, to: *mut f64, length: usize),
}

/// What MPI says of this process once it has started.
#[derive(Default)]
#[repr(C)]
pub struct Started {
    pub rank: i32,
    pub size: i32,
    pub threading: Threading,
}

/// Which threads may call MPI.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub enum Threading {
    #[default]
    OnlyOne,
    Serialized,
    Multiple,
}

/// Describes a message.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Envelope {
    /// The rank at the other end.
    pub peer: i32,
    pub tag: i32,
    pub bytes: usize,
}

/// When a send finishes.
#[repr(C)]
pub enum SendMode {
    /// It finishes once its bytes are no longer needed.
    Standard,
    /// It does not finish before the receiver has taken the message.
    Synchronous,
}

/// A send or a receive that has begun. Only the driver knows what it points to.
#[repr(transparent)]
pub struct Request(pub *mut c_void);

// SAFETY: MPI is started so that any thread may test a request.
unsafe impl Send for Request {}

/// A collective that the benchmark times.
#[repr(C)]
pub enum Collective {
    Broadcast,
    Reduce,
    AllReduce,
    Gather,
    Scatter,
    Scan,
    AllToAll,
}
