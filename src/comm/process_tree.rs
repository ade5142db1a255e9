//! `map` over a tree of managers, who also work.
//!
//! Tasks flow down on request and results flow up. Each rank works in a second thread, so that it
//! keeps serving its children meanwhile. It asks for more before it runs dry, and hands back what
//! has been waiting behind a slow task, so that no task waits while a rank is idle.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::communicator::Comm;
use super::message::{CHUNK, WINDOW, decode, encode, terminated_chunks};
use super::transport::{Backoff, Tag};
use crate::error::{Error, Result, ensure, error};
use crate::meter;

const HAND_BACK_AFTER: Duration = Duration::from_millis(50);

/// Shorter naps would take more from the tasks than they give.
const SHORTEST_NAP: Duration = Duration::from_micros(400);

/// Where rank 0 gets tasks and puts results.
pub trait Feed<T, R> {
    fn next(&mut self) -> Result<Option<T>>;

    /// Called on every turn of the loop, also without results. Says whether to start more tasks.
    fn take(&mut self, results: Vec<R>) -> Result<bool>;
}

#[derive(Serialize, Deserialize)]
enum Message<T, R> {
    Tasks(Vec<T>),
    Finish,
    Request,
    HandedBack(Vec<T>),
    Results(Vec<R>),
    Finished,
}

struct Peer {
    rank: usize,
    incoming: Vec<u8>,
    /// How many tasks a child gets at a time.
    tasks_per_request: usize,
    wants_tasks: bool,
}

struct Manager<'a, T, R> {
    comm: &'a Comm,
    tag: Tag,
    /// The parent, if there is one, comes first.
    peers: Vec<Peer>,
    outbox: VecDeque<(usize, Buffer)>,
    queue: VecDeque<T>,
    results: Vec<R>,
    /// When the queue last moved.
    moved: Instant,
    working: bool,
    requested: bool,
    stalled: bool,
    finishing: bool,
    children_left: usize,
}

impl Comm {
    /// Runs `work` once for each task, on whichever rank is free. Rank 0 passes the constant
    /// arguments and the tasks, and gets the results in the tasks' order. The others pass `None`.
    ///
    /// The constants are sent once. Tasks go down the tree `batch_size` to a rank at a time.
    pub fn map<C, T, R>(
        &self,
        job: Option<(C, Vec<T>)>,
        batch_size: usize,
        work: impl Fn(&C, T) -> R + Sync,
    ) -> Result<Option<Vec<R>>>
    where
        C: Serialize + DeserializeOwned + Sync,
        T: Serialize + DeserializeOwned + Send,
        R: Serialize + DeserializeOwned + Send,
    {
        struct Listed<I, R>(I, Vec<(usize, R)>);
        impl<T, R, I: Iterator<Item = T>> Feed<T, (usize, R)> for Listed<I, R> {
            fn next(&mut self) -> Result<Option<T>> {
                Ok(self.0.next())
            }

            fn take(&mut self, results: Vec<(usize, R)>) -> Result<bool> {
                self.1.extend(results);
                Ok(true)
            }
        }
        let (constants, tasks) = job.unzip();
        let constants = self.broadcast(0, constants)?;
        let mut feed = Listed(tasks.into_iter().flatten().enumerate(), Vec::new());
        self.map_feed(self.is_root().then_some(&mut feed), batch_size, |(at, task)| {
            Ok((at, work(&constants, task)))
        })?;
        feed.1.sort_unstable_by_key(|(at, _)| *at);
        Ok(self.is_root().then(|| feed.1.into_iter().map(|(_, result)| result).collect()))
    }

    /// Like `map`, for more tasks than fit in memory. Rank 0 passes the feed. `work` should return
    /// soon after the job has failed.
    pub(crate) fn map_feed<T, R>(
        &self,
        feed: Option<&mut dyn Feed<T, R>>,
        batch_size: usize,
        mut work: impl FnMut(T) -> Result<R> + Send,
    ) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Send,
        R: Serialize + DeserializeOwned + Send,
    {
        ensure!(batch_size > 0, Other, "a batch holds at least one task");
        let schedule = self.schedule(0)?;
        let children = schedule
            .subtrees
            .iter()
            .map(|ranks| (ranks.start, ranks.len().saturating_mul(batch_size)));
        let peers = schedule.parent.map(|parent| (parent, 0)).into_iter().chain(children);
        let mut manager = Manager {
            comm: self,
            tag: self.next_tag(),
            peers: peers
                .map(|(rank, tasks_per_request)| Peer {
                    rank,
                    incoming: Vec::new(),
                    tasks_per_request,
                    wants_tasks: false,
                })
                .collect(),
            outbox: VecDeque::new(),
            queue: VecDeque::new(),
            results: Vec::new(),
            moved: Instant::now(),
            working: false,
            requested: false,
            stalled: false,
            finishing: false,
            children_left: schedule.subtrees.len(),
        };
        let (assign, assigned) = channel();
        let (report, reports) = channel();
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || {
                for task in assigned {
                    let result = catch_unwind(AssertUnwindSafe(|| work(task)))
                        .unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
                    if report.send(result).is_err() {
                        break;
                    }
                }
                meter::cpu_time()
            });
            // The failure is on record before the scope waits for the worker.
            manager.run(feed, assign, &reports).map_err(|error| self.health.fail(error))?;
            meter::count_help(worker.join().unwrap_or_default());
            Ok(())
        })
    }
}

impl<T: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned> Manager<'_, T, R> {
    fn run(
        &mut self,
        mut feed: Option<&mut dyn Feed<T, R>>,
        assign: Sender<T>,
        reports: &Receiver<Result<R>>,
    ) -> Result<()> {
        let mut quiet = Backoff::start();
        let mut outstanding = 0;
        while !self.finishing || self.children_left > 0 {
            self.comm.check()?;
            let turn_began = meter::cpu_time();
            let mut active = self.listen()?;
            match &mut feed {
                Some(feed) => self.lead(*feed, &mut outstanding)?,
                None => self.report()?,
            }
            if !self.working
                && let Some(task) = self.queue.pop_front()
            {
                assign.send(task).map_err(|_| error!(Bug, "the worker has gone"))?;
                self.working = true;
                self.moved = Instant::now();
            }
            self.serve_children()?;
            if feed.is_none() {
                self.ask_or_hand_back()?;
            }
            active |= self.pump();
            if active {
                quiet = Backoff::start();
            }
            let nap = if active { Duration::ZERO } else { quiet.nap().max(SHORTEST_NAP) };
            if let Ok(result) = self.comm.timed(
                |t| if self.working { &mut t.reduce } else { &mut t.wait },
                || reports.recv_timeout(nap),
            ) {
                self.results.push(result?);
                self.working = false;
                self.stalled = false;
                quiet = Backoff::start();
            } else if !active {
                meter::count_idle(meter::cpu_time() - turn_began);
            }
        }
        if feed.is_none() {
            self.send(0, &Message::Finished)?;
        }
        let comm = self.comm;
        comm.wait_until(|| (!self.pump() && self.outbox.is_empty()).then_some(()))?;
        self.comm.wait_for_sends(self.tag, 0)
    }

    /// Rank 0's part. `outstanding` counts the tasks that were drawn and have no result yet.
    fn lead(&mut self, feed: &mut dyn Feed<T, R>, outstanding: &mut usize) -> Result<()> {
        *outstanding -= self.results.len();
        let mut more = feed.take(std::mem::take(&mut self.results))?;
        if !more {
            *outstanding -= self.queue.drain(..).count();
        }
        let wanted = self
            .peers
            .iter()
            .filter(|peer| peer.wants_tasks)
            .fold(1, |sum: usize, peer| sum.saturating_add(peer.tasks_per_request));
        while more && self.queue.len() < wanted {
            let task = feed.next()?;
            more = task.is_some();
            *outstanding += usize::from(task.is_some());
            self.queue.extend(task);
        }
        if *outstanding == 0 && !self.finishing { self.finish() } else { Ok(()) }
    }

    fn report(&mut self) -> Result<()> {
        let results = std::mem::take(&mut self.results);
        if results.is_empty() { Ok(()) } else { self.send(0, &Message::Results(results)) }
    }

    fn ask_or_hand_back(&mut self) -> Result<()> {
        let needed = !self.stalled || self.peers.iter().any(|peer| peer.wants_tasks);
        if self.queue.is_empty() && needed && !self.requested && !self.finishing {
            self.requested = true;
            return self.send(0, &Message::Request);
        }
        if !self.queue.is_empty() && self.moved.elapsed() > HAND_BACK_AFTER {
            self.stalled = true;
            let tasks = self.queue.drain(..).collect();
            return self.send(0, &Message::HandedBack(tasks));
        }
        Ok(())
    }

    fn serve_children(&mut self) -> Result<()> {
        for at in 0..self.peers.len() {
            if self.peers[at].wants_tasks && !self.queue.is_empty() {
                let tasks = self
                    .queue
                    .drain(..self.peers[at].tasks_per_request.min(self.queue.len()))
                    .collect();
                self.peers[at].wants_tasks = false;
                self.moved = Instant::now();
                self.send(at, &Message::Tasks(tasks))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.finishing = true;
        for child in self.peers.len() - self.children_left..self.peers.len() {
            self.send(child, &Message::Finish)?;
        }
        Ok(())
    }

    /// Says whether anything came.
    fn listen(&mut self) -> Result<bool> {
        let mut heard = false;
        for at in 0..self.peers.len() {
            while let Some(chunk) = self.comm.transport.receive(self.peers[at].rank, self.tag) {
                heard = true;
                self.peers[at].incoming.extend_from_slice(&chunk);
                if chunk.len() == CHUNK {
                    continue;
                }
                match decode(&std::mem::take(&mut self.peers[at].incoming))? {
                    Message::Tasks(tasks) => {
                        self.queue.extend(tasks);
                        self.requested = false;
                        self.moved = Instant::now();
                    }
                    Message::HandedBack(tasks) => {
                        for task in tasks.into_iter().rev() {
                            self.queue.push_front(task);
                        }
                    }
                    Message::Request => self.peers[at].wants_tasks = true,
                    Message::Results(results) => self.results.extend(results),
                    Message::Finish => self.finish()?,
                    Message::Finished => self.children_left -= 1,
                }
            }
        }
        Ok(heard)
    }

    /// Only queues the message: if two ranks waited to send to each other, neither would listen.
    fn send(&mut self, peer: usize, message: &Message<T, R>) -> Result<()> {
        let rank = self.peers[peer].rank;
        self.outbox.extend(terminated_chunks(&encode(message)?).map(|chunk| (rank, chunk)));
        Ok(())
    }

    /// Sends what the window has room for, and says whether that was anything.
    fn pump(&mut self) -> bool {
        let room =
            (WINDOW * self.peers.len()).saturating_sub(self.comm.transport.in_flight(self.tag));
        let count = room.min(self.outbox.len());
        for (rank, chunk) in self.outbox.drain(..count) {
            self.comm.transport.send(rank, self.tag, chunk);
        }
        count > 0
    }
}
