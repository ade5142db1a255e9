//! A rank's communicator, and the point-to-point messages of which the collectives are made.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::hosts::Hosts;
use super::message::{CHUNK, WINDOW, decode, encode, terminated_chunks};
use super::schedule::Schedule;
use super::threads;
use super::transport::{self, Health, Tag, Transport};
use crate::error::{Result, error};

const DEFAULT_BRANCHING: usize = 4;

/// One rank's link to the others.
pub struct Comm {
    pub(super) transport: Arc<dyn Transport>,
    pub(super) health: Arc<Health>,
    pub(super) rank: usize,
    pub(super) size: usize,
    branching: Cell<usize>,
    /// Counts the collectives so far. Each has a tag of its own, so a rank may run ahead without a mix-up.
    calls: Cell<u64>,
    /// The rank that gets the next item that is dealt out `in_turn`.
    pub(super) turn: Cell<usize>,
    timings: Cell<Timings>,
    pub(super) hosts: OnceCell<Hosts>,
}

/// Where a rank's time in collectives went.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Handing messages over, and waiting for peers to take them.
    pub send: Duration,
    /// Waiting for messages, and receiving them.
    pub wait: Duration,
    /// Inside the caller's closure: a reduction, or a task of `map`.
    pub reduce: Duration,
}

impl Comm {
    pub(super) fn new(
        transport: Arc<dyn Transport>,
        health: Arc<Health>,
        rank: usize,
        size: usize,
    ) -> Self {
        let branching = Cell::new(DEFAULT_BRANCHING);
        Self {
            transport,
            health,
            rank,
            size,
            branching,
            calls: 0.into(),
            turn: 0.into(),
            timings: Cell::default(),
            hosts: OnceCell::new(),
        }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Sets the most children that a rank has in later collectives; at least 2, and 4 at first.
    /// All ranks must set the same.
    pub fn set_branching(&self, branching: usize) {
        self.branching.set(branching);
    }

    /// The time spent in collectives since the last call.
    pub fn take_timings(&self) -> Timings {
        self.timings.take()
    }

    pub(crate) fn with_branching<T>(&self, branching: usize, work: impl FnOnce() -> T) -> T {
        let usual = self.branching.replace(branching);
        let result = work();
        self.branching.set(usual);
        result
    }

    /// Makes a job of this rank alone, which still ends when the whole job does.
    pub(crate) fn alone(&self) -> Self {
        Self::new(threads::connect(1).remove(0), self.health.clone(), 0, 1)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.rank == 0
    }

    pub(crate) fn health(&self) -> &Arc<Health> {
        &self.health
    }

    /// Fails once any rank has. Long loops without communication call it now and then.
    pub(crate) fn check(&self) -> Result<()> {
        self.health.check()
    }

    /// The items of `0..count` that fall to this rank when they are dealt out in turn.
    pub(crate) fn dealt(&self, count: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        (self.rank..count).step_by(self.size)
    }

    pub(super) fn schedule(&self, root: usize) -> Result<Schedule> {
        Schedule::tree(self.rank, self.size, root, self.branching.get())
    }

    pub(super) fn next_tag(&self) -> Tag {
        Tag::of_call(self.calls.replace(self.calls.get() + 1))
    }

    pub(super) fn timed<T>(
        &self,
        pick: impl FnOnce(&mut Timings) -> &mut Duration,
        work: impl FnOnce() -> T,
    ) -> T {
        let start = Instant::now();
        let result = work();
        let mut timings = self.timings.get();
        *pick(&mut timings) += start.elapsed();
        self.timings.set(timings);
        result
    }

    pub(super) fn wait_until<T>(&self, poll: impl FnMut() -> Option<T>) -> Result<T> {
        transport::wait_until(&*self.transport, &self.health, poll)
    }

    /// Waits until at most `most` messages with this tag are still on their way out.
    pub(super) fn wait_for_sends(&self, tag: Tag, most: usize) -> Result<()> {
        let is_done = || (self.transport.in_flight(tag) <= most).then_some(());
        self.timed(|t| &mut t.send, || self.wait_until(is_done))
    }

    /// Sends one chunk to each of `peers`, once the window has room.
    pub(super) fn send_chunk(&self, peers: &[usize], tag: Tag, chunk: Buffer) -> Result<()> {
        self.wait_for_sends(tag, (WINDOW - 1) * peers.len())?;
        let send = || {
            for &peer in peers {
                self.transport.send(peer, tag, chunk.clone());
            }
        };
        self.timed(|t| &mut t.send, send);
        Ok(())
    }

    pub(super) fn receive_chunk(&self, from: usize, tag: Tag) -> Result<Buffer> {
        let arrived = || self.transport.receive(from, tag);
        self.timed(|t| &mut t.wait, || self.wait_until(arrived))
    }

    pub(super) fn receive_chunk_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Result<()> {
        let arrived = || self.transport.receive_into(from, tag, into);
        self.timed(|t| &mut t.wait, || self.wait_until(arrived))?.map_err(|sent| {
            let rank = self.rank;
            error!(Other, "ranks {from} and {rank} disagree on a length: {sent} bytes came")
        })
    }

    /// Sends a value of any size. A chunk that is not full ends it.
    pub(super) fn send_value<T: Serialize + ?Sized>(
        &self,
        to: usize,
        tag: Tag,
        value: &T,
    ) -> Result<()> {
        for chunk in terminated_chunks(&encode(value)?) {
            self.send_chunk(&[to], tag, chunk)?;
        }
        Ok(())
    }

    /// Receives a value, and passes each of its chunks on to `forward` as it comes.
    pub(super) fn relay_value<T: DeserializeOwned>(
        &self,
        from: usize,
        tag: Tag,
        forward: &[usize],
    ) -> Result<T> {
        let mut bytes = Vec::new();
        loop {
            let chunk = self.receive_chunk(from, tag)?;
            if !forward.is_empty() {
                self.send_chunk(forward, tag, chunk.clone())?;
            }
            bytes.extend_from_slice(&chunk);
            if chunk.len() < CHUNK {
                return decode(&bytes);
            }
        }
    }

    pub(super) fn receive_value<T: DeserializeOwned>(&self, from: usize, tag: Tag) -> Result<T> {
        self.relay_value(from, tag, &[])
    }
}
