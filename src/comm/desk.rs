//! A thread beside each rank that answers other ranks' questions, whatever the rank is doing, and
//! takes the answers to its own.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Thread;
use std::time::Duration;

use arrow_buffer::Buffer;

use super::transport::{Backoff, Health, Tag, Transport};
use super::{Comm, WINDOW};
use crate::error::Result;

const QUESTION: Tag = Tag(Tag::CALLS + 2);
const ANSWER: Tag = Tag(Tag::CALLS + 3);

/// A question waits this long at most for a desk that was idle.
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// Takes the answer to one question. It is dropped uncalled if the job fails.
type Take = Box<dyn FnOnce(Buffer) + Send>;

pub struct Desk {
    shared: Arc<Shared>,
    clerk: Thread,
}

struct Shared {
    transport: Arc<dyn Transport>,
    /// By the rank that was asked, which answers in order.
    awaited: Mutex<HashMap<usize, VecDeque<Take>>>,
    is_closed: AtomicBool,
}

impl Desk {
    /// Returns at once.
    pub fn ask(&self, rank: usize, question: Vec<u8>, take: Take) {
        self.shared.awaited().entry(rank).or_default().push_back(take);
        self.shared.transport.send(rank, QUESTION, Buffer::from_vec(question));
        self.clerk.unpark();
    }
}

impl Shared {
    fn awaited(&self) -> MutexGuard<'_, HashMap<usize, VecDeque<Take>>> {
        self.awaited.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn is_idle(&self) -> bool {
        self.awaited().values().all(VecDeque::is_empty)
    }

    fn serve(&self, health: &Health, answer: fn(&[u8]) -> Vec<u8>) {
        let transport = &self.transport;
        let mut backoff = Backoff::start();
        while !self.is_closed.load(Ordering::Relaxed) {
            if health.check().is_err() {
                self.awaited().clear();
            } else if let Some((from, answer)) = transport.receive_any(ANSWER) {
                let take = self.awaited().get_mut(&from).and_then(VecDeque::pop_front);
                take.into_iter().for_each(|take| take(answer.clone()));
                backoff = Backoff::start();
            } else if transport.in_flight(ANSWER) < WINDOW
                && let Some((from, question)) = transport.receive_any(QUESTION)
            {
                transport.send(from, ANSWER, Buffer::from_vec(answer(&question)));
                backoff = Backoff::start();
            }
            // Large messages move only while the transport is polled.
            let is_busy = transport.in_flight(QUESTION) + transport.in_flight(ANSWER) > 0;
            let longest = if is_busy || !self.is_idle() { LONGEST_NAP / 16 } else { LONGEST_NAP };
            std::thread::park_timeout(backoff.nap().min(longest));
        }
    }
}

/// Sends the clerk home, even after a panic.
struct Closing<'a>(&'a Shared);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Ordering::Relaxed);
    }
}

impl Comm {
    /// All ranks call it, and each answers until the `work` of all is done.
    pub(crate) fn with_desk<T>(
        &self,
        answer: fn(&[u8]) -> Vec<u8>,
        work: impl FnOnce(Desk) -> Result<T>,
    ) -> Result<T> {
        let shared = Arc::new(Shared {
            transport: self.transport.clone(),
            awaited: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        let health = &*self.health;
        std::thread::scope(|scope| {
            let clerk = scope.spawn(|| shared.serve(health, answer)).thread().clone();
            let _closing = Closing(&shared);
            let result = work(Desk { shared: shared.clone(), clerk })?;
            self.wait_until(|| shared.is_idle().then_some(()))?;
            self.barrier()?;
            self.settle(QUESTION, 0)?;
            self.settle(ANSWER, 0).map(|()| result)
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::comm::run_on_threads;

    #[test]
    fn each_question_gets_its_own_answer_while_the_rank_asked_waits_elsewhere() {
        let reversed = |question: &[u8]| question.iter().rev().copied().collect();
        let ask_the_next = |comm: &crate::comm::Comm| {
            comm.with_desk(reversed, |desk| {
                let (answers, received) = std::sync::mpsc::channel();
                for number in 0..50 * comm.rank() as u8 {
                    let answers = answers.clone();
                    let take = move |answer: arrow_buffer::Buffer| {
                        answers.send((number, answer.to_vec())).unwrap();
                    };
                    desk.ask((comm.rank() + 1) % comm.size(), vec![number, 7], Box::new(take));
                }
                drop(answers);
                Ok(received.iter().filter(|(number, answer)| *answer == [7, *number]).count())
            })
        };
        assert_eq!(run_on_threads(3, ask_the_next).unwrap(), [0, 50, 100]);
    }
}
