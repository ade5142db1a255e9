//! The sparse exchange: a rank sends only to those that it has something for, whenever it has it.
//!
//! A send ends only once its receiver has taken it, so data waits with its sender, and a rank whose
//! sends have all ended knows that they have arrived. When every rank knows that, the exchange is
//! over. This is the NBX algorithm, with a tree for its non-blocking barrier.

use arrow_buffer::Buffer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::communicator::Comm;
use super::message::{decode, encode};
use super::transport::Tag;
use crate::error::Result;

/// The most messages that a rank has on their way.
const WINDOW: usize = 8;

/// A callback that takes a sender and its message. One sender's messages come in order.
pub type Deliver<'d> = &'d mut dyn FnMut(usize, Buffer) -> Result<()>;

/// One sparse exchange. A sender may be waiting for this rank, so it must enter no collective
/// before it has finished the exchange.
#[must_use = "all ranks must finish it"]
pub struct Exchange<'a> {
    comm: &'a Comm,
    pub(super) tag: Tag,
}

impl Exchange<'_> {
    /// Sends a message once the window has room, and delivers what comes meanwhile.
    pub fn send(&self, to: usize, message: Buffer, deliver: Deliver) -> Result<()> {
        if to == self.comm.rank {
            return deliver(to, message);
        }
        self.serve_until(deliver, || self.comm.transport.in_flight(self.tag) < WINDOW)?;
        self.comm.transport.send_and_confirm(to, self.tag, message);
        Ok(())
    }

    /// Delivers what has come.
    pub fn poll(&self, deliver: Deliver) -> Result<()> {
        while let Some((from, message)) = self.comm.transport.receive_any(self.tag) {
            deliver(from, message)?;
        }
        Ok(())
    }

    /// Delivers until every rank has called this, and all that they sent has been taken.
    pub fn finish(self, deliver: Deliver) -> Result<()> {
        let comm = self.comm;
        let transport = &self.comm.transport;
        self.serve_until(deliver, || transport.in_flight(self.tag) == 0)?;
        let schedule = comm.schedule(0)?;
        let barrier = comm.next_tag();
        let tell = |rank: usize| transport.send(rank, barrier, Buffer::from([0]));
        for child in schedule.children() {
            self.serve_until(deliver, || transport.receive(child, barrier).is_some())?;
        }
        if let Some(parent) = schedule.parent {
            tell(parent);
            self.serve_until(deliver, || transport.receive(parent, barrier).is_some())?;
        }
        for child in schedule.children() {
            tell(child);
        }
        comm.wait_for_sends(barrier, 0)
    }

    fn serve_until(&self, deliver: Deliver, mut done: impl FnMut() -> bool) -> Result<()> {
        let comm = self.comm;
        let mut next = || match comm.transport.receive_any(self.tag) {
            Some(message) => Some(Some(message)),
            None => done().then_some(None),
        };
        while let Some((from, message)) =
            comm.timed(|t| &mut t.wait, || comm.wait_until(&mut next))?
        {
            deliver(from, message)?;
        }
        Ok(())
    }
}

impl Comm {
    /// Starts a sparse exchange. All ranks call it.
    pub(crate) fn exchange(&self) -> Exchange<'_> {
        Exchange { comm: self, tag: self.next_tag() }
    }

    /// Sends each value to its rank, and returns those that came here, by sender.
    pub(crate) fn deliver<T: Serialize + DeserializeOwned>(
        &self,
        values: impl IntoIterator<Item = (usize, T)>,
    ) -> Result<Vec<(usize, T)>> {
        let exchange = self.exchange();
        let mut received = Vec::new();
        let mut keep = |from, message: Buffer| decode(&message).map(|v| received.push((from, v)));
        for (to, value) in values {
            exchange.send(to, encode(&value)?, &mut keep)?;
        }
        exchange.finish(&mut keep)?;
        received.sort_by_key(|(from, _)| *from);
        Ok(received)
    }
}

#[cfg(test)]
mod tests {
    use crate::comm::run_on_threads;

    #[test]
    fn every_message_arrives_once_and_in_its_senders_order_however_they_crowd() {
        let sent_by = |rank: usize, ranks: usize| {
            let mut rng = fastrand::Rng::with_seed(rank as u64);
            let count = rng.usize(..3) * rng.usize(..40);
            Vec::from_iter((0..count).map(|at| (rng.usize(..ranks).min(rng.usize(..ranks)), at)))
        };
        for ranks in [1, 2, 7] {
            let deliver = |comm: &crate::comm::Comm| comm.deliver(sent_by(comm.rank(), ranks));
            for (rank, received) in run_on_threads(ranks, deliver).unwrap().into_iter().enumerate()
            {
                let from =
                    |sender| sent_by(sender, ranks).into_iter().map(move |sent| (sender, sent));
                let ours = (0..ranks).flat_map(from).filter(|(_, (to, _))| *to == rank);
                assert_eq!(received, Vec::from_iter(ours.map(|(sender, (_, at))| (sender, at))));
            }
        }
    }
}
