//! A collective of requests and replies, in which only ranks with requests for each other talk.
//!
//! A request waits with its sender until its receiver has room for the reply. So memory stays
//! bounded however the requests crowd on one rank.

use arrow_buffer::Buffer;

use super::communicator::Comm;
use super::exchange::Deliver;
use crate::error::Result;

/// The most requests and replies that a rank has on their way. Only replies take memory of their own.
const REQUESTS: usize = 32;
const REPLIES: usize = 3;

/// What a rank does next, with the peer and the message.
enum Step {
    TakeReply(usize, Buffer),
    Serve(usize, Buffer),
    Send(usize, Buffer),
}

impl Comm {
    /// Sends each request to its rank, and hands `take` the replies: those of one rank in the
    /// order of its requests. All ranks call it, and `serve` the others until none has a request.
    pub(crate) fn request_and_reply(
        &self,
        requests: Vec<(usize, Buffer)>,
        serve: impl Fn(Buffer) -> Result<Buffer>,
        take: Deliver,
    ) -> Result<()> {
        let exchange = self.exchange();
        let reply_tag = self.next_tag();
        let transport = &self.transport;
        let mut send_reply = |to: usize, request: Buffer| {
            self.wait_for_sends(reply_tag, REPLIES - 1)?;
            transport.send_and_confirm(to, reply_tag, serve(request)?);
            Ok(())
        };
        let mut open = requests.len();
        let mut requests = requests.into_iter();
        while open > 0 {
            let next_step = || {
                if let Some((from, reply)) = transport.receive_any(reply_tag) {
                    return Some(Step::TakeReply(from, reply));
                }
                if transport.in_flight(exchange.tag) < REQUESTS
                    && let Some((to, request)) = requests.next()
                {
                    return Some(Step::Send(to, request));
                }
                if transport.in_flight(reply_tag) >= REPLIES {
                    return None;
                }
                let (from, request) = transport.receive_any(exchange.tag)?;
                Some(Step::Serve(from, request))
            };
            match self.timed(|t| &mut t.wait, || self.wait_until(next_step))? {
                Step::Send(to, request) if to == self.rank => {
                    take(to, serve(request)?)?;
                    open -= 1;
                }
                Step::Send(to, request) => transport.send_and_confirm(to, exchange.tag, request),
                Step::Serve(to, request) => send_reply(to, request)?,
                Step::TakeReply(from, reply) => {
                    take(from, reply)?;
                    open -= 1;
                }
            }
        }
        exchange.finish(&mut send_reply)?;
        self.wait_for_sends(reply_tag, 0)
    }
}

#[cfg(test)]
mod tests {
    use arrow_buffer::Buffer;

    use crate::comm::{Comm, run_on_threads};

    #[test]
    fn every_request_gets_its_reply_in_order_when_most_go_to_one_rank() {
        let request_and_reply = |comm: &Comm| {
            let asked_of = |at: usize| if at.is_multiple_of(3) { at % comm.size() } else { 0 };
            let count = 70 * (comm.rank() % 3);
            let requests = (0..count).map(|at| (asked_of(at), Buffer::from([at as u8])));
            let serve = |request: Buffer| Ok(Buffer::from([request[0], comm.rank() as u8]));
            let mut replies = Vec::new();
            comm.request_and_reply(requests.collect(), serve, &mut |from, reply| {
                replies.push((from, reply.to_vec()));
                Ok(())
            })?;
            replies.sort_by_key(|(from, _)| *from);
            let expected = (0..count).map(|at| (asked_of(at), vec![at as u8, asked_of(at) as u8]));
            let mut expected = Vec::from_iter(expected);
            expected.sort();
            assert_eq!(replies, expected);
            Ok(())
        };
        for ranks in [2, 7] {
            run_on_threads(ranks, request_and_reply).unwrap();
        }
    }
}
