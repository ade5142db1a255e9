//! A thread beside each MPI rank that carries failures to rank 0 and notices silent ranks.
//!
//! Every rank beats to rank 0, and rank 0 to rank 1. The beat does not depend on the rank's work,
//! so a slow rank keeps beating, while a stopped, dead or cut-off one does not.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;

use super::transport::Mpi;
use crate::comm::message::{decode, encode};
use crate::comm::transport::{Health, Tag, Transport};
use crate::error::{Error, error};

const BEAT: Tag = Tag(Tag::CALLS);
const FAILURE: Tag = Tag(Tag::CALLS + 1);

/// A failure takes up to two ticks to reach rank 0.
const TICK: Duration = Duration::from_millis(100);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
const BETWEEN_BEATS: Duration = Duration::from_millis(500);
const SILENCE_BEFORE_WARNING: Duration = Duration::from_secs(30);

/// How long rank 0's own thread gets to report a failure, and how long the others give rank 0.
const ROOT_GRACE: Duration = Duration::from_secs(3);
const PEER_GRACE: Duration = Duration::from_secs(6);

/// How a job that has failed ends.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub world: &'a Mpi,
    pub report: fn(&Error),
}

impl Ending<'_> {
    pub fn abort(&self, error: &Error) -> ! {
        static REPORTED: std::sync::Once = std::sync::Once::new();
        REPORTED.call_once(|| {
            (self.report)(error);
            // A launcher may drop output that it has not forwarded when the abort reaches it.
            std::thread::sleep(Duration::from_millis(50));
        });
        self.world.abort(error.exit_code())
    }
}

/// Watches over one rank's job from a thread of its own.
pub struct Watchdog<'a> {
    pub ending: Ending<'a>,
    pub health: &'a Health,
    /// How long a rank may be silent.
    pub timeout: Option<Duration>,
    /// The name of each rank's host.
    pub hosts: &'a [String],
}

/// A rank whose beats this one listens for.
#[derive(Default)]
struct Watched {
    silence: Duration,
    warned: bool,
}

impl Watchdog<'_> {
    /// Runs until `finished` is closed and the watched ranks have signed off. If the job fails,
    /// it ends all processes instead.
    pub fn run(&self, finished: &Receiver<()>) {
        let world = self.ending.world;
        let _span = tracing::error_span!("rank", rank = world.rank()).entered();
        let size = self.hosts.len();
        let listener = (size > 1).then_some(usize::from(world.rank() == 0));
        let heard = [1..size, 0..1].get(world.rank()).cloned().unwrap_or_default();
        let mut watched: BTreeMap<_, _> = heard.map(|rank| (rank, Watched::default())).collect();
        let mut beating = true;
        let mut last_beat = Instant::now();
        while beating || !watched.is_empty() || world.in_flight(BEAT) > 0 {
            let start = Instant::now();
            let ending = beating && finished.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
            if !beating {
                std::thread::sleep((last_beat.elapsed() / 16).clamp(SHORTEST_TICK, TICK));
            }
            if ending || beating && last_beat.elapsed() > BETWEEN_BEATS {
                let beat = Buffer::from_vec(vec![u8::from(ending)]);
                if let Some(listener) = listener {
                    world.send(listener, BEAT, beat);
                }
                world.in_flight(BEAT);
                beating = !ending;
                last_beat = Instant::now();
            }
            // Time during which this process was itself suspended is no one else's silence.
            self.listen(&mut watched, start.elapsed().min(BETWEEN_BEATS));
            if let Some((_, message)) = world.receive_any(FAILURE) {
                self.health.fail(decode(&message).unwrap_or_else(|error| error));
            }
            if let Err(error) = self.health.check() {
                self.end(&error);
            }
        }
    }

    fn listen(&self, watched: &mut BTreeMap<usize, Watched>, passed: Duration) {
        let world = self.ending.world;
        while let Some((from, beat)) = world.receive_any(BEAT) {
            if watched.remove(&from).is_some_and(|peer| peer.warned) {
                tracing::info!("rank {from} answers again");
            }
            if beat[0] == 0 {
                watched.insert(from, Watched::default());
            }
        }
        let timeout = self.timeout.map_or(Duration::MAX, |t| t.max(4 * BETWEEN_BEATS));
        for (rank, peer) in watched {
            peer.silence += passed;
            let seconds = peer.silence.as_secs();
            let silent =
                || format!("rank {rank} on {} has not answered for {seconds} s", self.hosts[*rank]);
            if !peer.warned && peer.silence > SILENCE_BEFORE_WARNING.min(timeout / 2) {
                peer.warned = true;
                tracing::warn!("{}", silent());
            }
            if peer.silence > timeout {
                let error = self.health.fail(error!(Timeout, "{}; ending the job", silent()));
                if *rank == 0 {
                    self.ending.abort(&error);
                }
            }
        }
    }

    /// Rank 0 reports for everyone, so that there is one message. If it does not, this rank does.
    fn end(&self, error: &Error) -> ! {
        let world = self.ending.world;
        if let (1.., Ok(message)) = (world.rank(), encode(error)) {
            world.send(0, FAILURE, message);
        }
        let deadline = Instant::now() + if world.rank() == 0 { ROOT_GRACE } else { PEER_GRACE };
        while Instant::now() < deadline {
            world.in_flight(FAILURE);
            std::thread::sleep(TICK);
        }
        self.ending.abort(error)
    }
}
