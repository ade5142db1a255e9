//! The transport between threads of one process. Messages are shared, not copied.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use arrow_buffer::Buffer;

use super::transport::{Tag, Transport};
use crate::meter;

/// Nothing wakes a resting rank when the job fails, so it looks this often.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// All that a rank can wait for.
#[derive(Default)]
struct Mailbox {
    /// The messages by tag and sender. No queue is empty.
    arrived: BTreeMap<(Tag, usize), VecDeque<Buffer>>,
    /// How many of its own messages have not been taken. No count is zero.
    in_flight: BTreeMap<Tag, usize>,
    /// Whether either has changed since the rank last rested.
    has_news: bool,
    is_resting: bool,
}

#[derive(Default)]
struct Endpoint {
    mailbox: Mutex<Mailbox>,
    changed: Condvar,
}

impl Endpoint {
    fn lock(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox.lock().expect("nothing panics while it holds a mailbox")
    }

    fn update(&self, change: impl FnOnce(&mut Mailbox)) {
        let mut mailbox = self.lock();
        change(&mut mailbox);
        mailbox.has_news = true;
        let was_resting = std::mem::take(&mut mailbox.is_resting);
        drop(mailbox);
        if was_resting {
            self.changed.notify_one();
        }
    }
}

struct Threads {
    rank: usize,
    endpoints: Arc<[Endpoint]>,
}

/// The transports of `size` ranks, in rank order.
pub fn connect(size: usize) -> Vec<Arc<dyn Transport>> {
    let endpoints: Arc<[_]> = (0..size).map(|_| Endpoint::default()).collect();
    (0..size).map(|rank| Arc::new(Threads { rank, endpoints: endpoints.clone() }) as _).collect()
}

impl Threads {
    fn own(&self) -> MutexGuard<'_, Mailbox> {
        self.endpoints[self.rank].lock()
    }

    /// `read` runs before the sender can see that the message is gone.
    fn take<T>(&self, from: usize, tag: Tag, read: impl FnOnce(Buffer) -> T) -> Option<T> {
        let mut own = self.own();
        let queue = own.arrived.get_mut(&(tag, from))?;
        let message = queue.pop_front()?;
        if queue.is_empty() {
            own.arrived.remove(&(tag, from));
        }
        drop(own);
        let result = read(message);
        self.endpoints[from].update(|sender| {
            if let Some(count @ 2..) = sender.in_flight.remove(&tag) {
                sender.in_flight.insert(tag, count - 1);
            }
        });
        Some(result)
    }
}

impl Transport for Threads {
    fn send(&self, to: usize, tag: Tag, bytes: Buffer) {
        meter::count_message(bytes.len());
        *self.own().in_flight.entry(tag).or_default() += 1;
        self.endpoints[to].update(|receiver| {
            receiver.arrived.entry((tag, self.rank)).or_default().push_back(bytes)
        });
    }

    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.send(to, tag, bytes);
    }

    fn in_flight(&self, tag: Tag) -> usize {
        self.own().in_flight.get(&tag).copied().unwrap_or(0)
    }

    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer> {
        self.take(from, tag, |message| message)
    }

    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)> {
        let (_, from) = *self.own().arrived.range((tag, 0)..=(tag, usize::MAX)).next()?.0;
        Some((from, self.receive(from, tag)?))
    }

    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>> {
        self.take(from, tag, |message| {
            if message.len() != into.len() {
                return Err(message.len());
            }
            into.copy_from_slice(&message);
            Ok(())
        })
    }

    fn rest(&self, _: Duration) {
        let mut own = self.own();
        if !own.has_news {
            own.is_resting = true;
            let woken = self.endpoints[self.rank].changed.wait_timeout(own, LONGEST_REST);
            own = woken.expect("nothing panics while it holds a mailbox").0;
        }
        own.is_resting = false;
        own.has_news = false;
    }
}
