//! A server thread beside each rank. It replies to other ranks' requests whatever the rank is doing,
//! and takes the replies to the rank's own.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Thread;
use std::time::Duration;

use arrow_buffer::Buffer;

use super::communicator::Comm;
use super::message::WINDOW;
use super::transport::{Backoff, Health, Tag, Transport};
use crate::error::Result;

const REQUEST: Tag = Tag(Tag::CALLS + 2);
const REPLY: Tag = Tag(Tag::CALLS + 3);

/// A request waits this long at most for a server that was idle.
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// A callback for the reply to one request. It is dropped uncalled if the job fails.
type OnReply = Box<dyn FnOnce(Buffer) + Send>;

/// Sends requests to other ranks' server threads.
pub struct Client {
    shared: Arc<Shared>,
    server: Thread,
}

struct Shared {
    transport: Arc<dyn Transport>,
    /// The callbacks that wait, by the rank that was asked. Each rank replies in order.
    awaited: Mutex<HashMap<usize, VecDeque<OnReply>>>,
    is_stopped: AtomicBool,
}

impl Client {
    /// Sends a request, and returns at once.
    pub fn request(&self, rank: usize, request: Vec<u8>, on_reply: OnReply) {
        self.shared.awaited().entry(rank).or_default().push_back(on_reply);
        self.shared.transport.send(rank, REQUEST, Buffer::from_vec(request));
        self.server.unpark();
    }
}

impl Shared {
    fn awaited(&self) -> MutexGuard<'_, HashMap<usize, VecDeque<OnReply>>> {
        self.awaited.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn is_idle(&self) -> bool {
        self.awaited().values().all(VecDeque::is_empty)
    }

    fn serve(&self, health: &Health, respond: impl Fn(&[u8]) -> Vec<u8>) {
        let transport = &self.transport;
        let mut backoff = Backoff::start();
        while !self.is_stopped.load(Ordering::Relaxed) {
            if health.check().is_err() {
                self.awaited().clear();
            } else if let Some((from, reply)) = transport.receive_any(REPLY) {
                let on_reply = self.awaited().get_mut(&from).and_then(VecDeque::pop_front);
                if let Some(on_reply) = on_reply {
                    on_reply(reply);
                }
                backoff = Backoff::start();
            } else if transport.in_flight(REPLY) < WINDOW
                && let Some((from, request)) = transport.receive_any(REQUEST)
            {
                transport.send(from, REPLY, Buffer::from_vec(respond(&request)));
                backoff = Backoff::start();
            }
            // Large messages move only while the transport is polled.
            let is_busy = transport.in_flight(REQUEST) + transport.in_flight(REPLY) > 0;
            let longest = if is_busy || !self.is_idle() { LONGEST_NAP / 16 } else { LONGEST_NAP };
            std::thread::park_timeout(backoff.nap().min(longest));
        }
    }
}

/// Stops the server thread on drop.
struct StopOnDrop<'a>(&'a Shared);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }
}

impl Comm {
    /// Runs `work` beside a server thread, which computes its replies with `respond`. All ranks call
    /// it, and each serves until the work of all is done.
    pub(crate) fn with_server<T>(
        &self,
        respond: impl Fn(&[u8]) -> Vec<u8> + Sync,
        work: impl FnOnce(Client) -> Result<T>,
    ) -> Result<T> {
        let shared = Arc::new(Shared {
            transport: self.transport.clone(),
            awaited: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        });
        let health = &*self.health;
        std::thread::scope(|scope| {
            let server = scope.spawn(|| shared.serve(health, &respond)).thread().clone();
            let _stop = StopOnDrop(&shared);
            let result = work(Client { shared: shared.clone(), server })?;
            self.wait_until(|| shared.is_idle().then_some(()))?;
            self.barrier()?;
            self.wait_for_sends(REQUEST, 0)?;
            self.wait_for_sends(REPLY, 0).map(|()| result)
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::comm::run_on_threads;

    #[test]
    fn each_request_gets_its_own_reply_while_the_rank_asked_waits_elsewhere() {
        let reversed = |request: &[u8]| request.iter().rev().copied().collect();
        let ask_the_next = |comm: &crate::comm::Comm| {
            comm.with_server(reversed, |client| {
                let (replies, received) = std::sync::mpsc::channel();
                for number in 0..50 * comm.rank() as u8 {
                    let replies = replies.clone();
                    let on_reply = move |reply: arrow_buffer::Buffer| {
                        replies.send((number, reply.to_vec())).unwrap();
                    };
                    client.request(
                        (comm.rank() + 1) % comm.size(),
                        vec![number, 7],
                        Box::new(on_reply),
                    );
                }
                drop(replies);
                Ok(received.iter().filter(|(number, reply)| *reply == [7, *number]).count())
            })
        };
        assert_eq!(run_on_threads(3, ask_the_next).unwrap(), [0, 50, 100]);
    }
}
