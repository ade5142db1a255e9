//! A thread beside each MPI rank that carries failures to rank 0 and notices silent ranks.
//!
//! Every rank beats to rank 0, and rank 0 to rank 1. The beat does not depend on the rank's work,
//! so a slow rank keeps beating, while a stopped, dead or cut-off one does not.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;

use super::launch::Job;
use super::mpi::Mpi;
use super::transport::{Health, Tag, Transport};
use super::{decode, encode};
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

pub struct Watchdog<'a> {
    pub mpi: &'a Mpi,
    pub health: &'a Health,
    pub job: &'a Job,
    pub rank: usize,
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
        let _span = tracing::error_span!("rank", rank = self.rank).entered();
        let size = self.hosts.len();
        let listener = (size > 1).then_some(usize::from(self.rank == 0));
        let heard = [1..size, 0..1].get(self.rank).cloned().unwrap_or_default();
        let mut watched: BTreeMap<_, _> = heard.map(|rank| (rank, Watched::default())).collect();
        let (mut beating, mut last_beat) = (true, Instant::now());
        while beating || !watched.is_empty() || self.mpi.in_flight(BEAT) > 0 {
            let start = Instant::now();
            let ending = beating && finished.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
            if !beating {
                std::thread::sleep((last_beat.elapsed() / 16).clamp(SHORTEST_TICK, TICK));
            }
            if ending || beating && last_beat.elapsed() > BETWEEN_BEATS {
                let beat = Buffer::from_vec(vec![u8::from(ending)]);
                listener.inspect(|&listener| self.mpi.send(listener, BEAT, beat));
                self.mpi.in_flight(BEAT);
                (beating, last_beat) = (!ending, Instant::now());
            }
            // Time during which this process was itself suspended is no one else's silence.
            self.listen(&mut watched, start.elapsed().min(BETWEEN_BEATS));
            if let Some((_, message)) = self.mpi.receive_any(FAILURE) {
                self.health.fail(decode(&message).unwrap_or_else(|error| error));
            }
            if let Err(error) = self.health.check() {
                self.end(&error);
            }
        }
    }

    fn listen(&self, watched: &mut BTreeMap<usize, Watched>, passed: Duration) {
        while let Some((from, beat)) = self.mpi.receive_any(BEAT) {
            if watched.remove(&from).is_some_and(|peer| peer.warned) {
                tracing::info!("rank {from} answers again");
            }
            if beat[0] == 0 {
                watched.insert(from, Watched::default());
            }
        }
        let timeout = self.job.timeout.map_or(Duration::MAX, |t| t.max(4 * BETWEEN_BEATS));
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
                    self.job.end(self.mpi, &error);
                }
            }
        }
    }

    /// Rank 0 reports for everyone, so that there is one message. If it does not, this rank does.
    fn end(&self, error: &Error) -> ! {
        if let (1.., Ok(message)) = (self.rank, encode(error)) {
            self.mpi.send(0, FAILURE, message);
        }
        let deadline = Instant::now() + if self.rank == 0 { ROOT_GRACE } else { PEER_GRACE };
        while Instant::now() < deadline {
            self.mpi.in_flight(FAILURE);
            std::thread::sleep(TICK);
        }
        self.job.end(self.mpi, error)
    }
}
