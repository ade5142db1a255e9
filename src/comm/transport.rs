//! The little that the collectives need from MPI or from threads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;

use crate::error::{Error, Result};
use crate::meter;

/// The label of a message. Messages with one sender, receiver and tag arrive in the order in which
/// they were sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub u16);

impl Tag {
    /// MPI guarantees tags up to 32,767. Those from here on are the watchdog's and the server thread's.
    pub const CALLS: u16 = 32_000;

    pub fn of_call(call: u64) -> Self {
        Self((call % u64::from(Self::CALLS)) as u16)
    }
}

/// Moves messages between ranks, without blocking.
pub trait Transport: Send + Sync {
    /// Starts a send and returns at once.
    fn send(&self, to: usize, tag: Tag, bytes: Buffer);

    /// Like `send`, but it does not finish before the receiver has taken the message.
    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer);

    /// How many of this rank's sends with this tag have not finished.
    fn in_flight(&self, tag: Tag) -> usize;

    /// The next message, if it has come.
    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer>;

    /// The next message from anyone, with its sender.
    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)>;

    /// Like `receive`, into memory of the caller's. The error is the length of a message that does
    /// not fit exactly.
    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>>;

    /// Gives up the core for about `nap`. A transport that can tell when a poll is worth making
    /// again returns at that moment instead.
    fn rest(&self, nap: Duration) {
        std::thread::sleep(nap);
    }

    fn native(&self) -> Option<&dyn NativeCollectives> {
        None
    }
}

/// A transport's own collectives, which the benchmark holds ours against.
pub trait NativeCollectives {
    /// Both arrays have the same length, a multiple of the ranks.
    fn run(&self, collective: &str, array: &mut [f64], spare: &mut [f64]);
}

/// The first failure of a job, as far as this process knows.
#[derive(Default)]
pub struct Health(OnceLock<Error>);

impl Health {
    /// Records a failure, and returns the one that came first.
    pub fn fail(&self, error: Error) -> Error {
        self.0.get_or_init(|| error).clone()
    }

    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

/// Paces a polling loop: eager at first, then so slow that a waiting rank costs no core.
pub struct Backoff(Instant);

impl Backoff {
    /// A few times what it takes to fall asleep and wake up.
    const EAGER: Duration = Duration::from_micros(250);
    const SHORTEST_TURN: Duration = Duration::from_millis(1);
    const LONGEST_NAP: Duration = Duration::from_millis(16);

    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// A nap that adds little to the time already waited.
    pub fn nap(&self) -> Duration {
        (self.0.elapsed() / 16).min(Self::LONGEST_NAP)
    }

    pub fn pause(&self, transport: &dyn Transport) {
        thread_local! {
            static CROWDED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
        }
        let now = Instant::now();
        if now - self.0 >= Self::EAGER || CROWDED_UNTIL.get().is_some_and(|until| now < until) {
            return transport.rest(self.nap());
        }
        std::thread::yield_now();
        // Another program kept the core for its whole turn. One that sleeps gets it back sooner.
        let lost = now.elapsed();
        if lost > Self::SHORTEST_TURN {
            CROWDED_UNTIL.set(Some(now + 16 * lost.min(Self::LONGEST_NAP)));
        }
    }
}

/// Polls the transport until there is a result, or the job has failed. Only the first poll and the
/// last count as work.
pub fn wait_until<T>(
    transport: &dyn Transport,
    health: &Health,
    mut poll: impl FnMut() -> Option<T>,
) -> Result<T> {
    health.check()?;
    if let Some(result) = poll() {
        return Ok(result);
    }
    let idle_from = meter::cpu_time();
    let backoff = Backoff::start();
    loop {
        backoff.pause(transport);
        health.check()?;
        let idle_until = meter::cpu_time();
        if let Some(result) = poll() {
            meter::count_idle(idle_until - idle_from);
            return Ok(result);
        }
    }
}
