//! The transport between threads of one process. Messages are shared, not copied.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_buffer::Buffer;

use super::transport::{Tag, Transport};

/// One sender's messages that have not been taken, by tag and receiver.
type Outbox = HashMap<(Tag, usize), VecDeque<Buffer>>;

struct Threads {
    rank: usize,
    outboxes: Arc<[Mutex<Outbox>]>,
}

/// The transports of `size` ranks, in rank order.
pub fn connect(size: usize) -> Vec<Arc<dyn Transport>> {
    let outboxes: Arc<[_]> = (0..size).map(|_| Mutex::default()).collect();
    (0..size).map(|rank| Arc::new(Threads { rank, outboxes: outboxes.clone() }) as _).collect()
}

impl Threads {
    fn outbox(&self, rank: usize) -> MutexGuard<'_, Outbox> {
        self.outboxes[rank].lock().expect("nothing panics while it holds an outbox")
    }

    /// `read` runs before the sender can see that the message is gone.
    fn take<T>(&self, from: usize, tag: Tag, read: impl FnOnce(Buffer) -> T) -> Option<T> {
        let mut outbox = self.outbox(from);
        let Entry::Occupied(mut queue) = outbox.entry((tag, self.rank)) else { return None };
        let message = queue.get_mut().pop_front();
        if queue.get().is_empty() {
            queue.remove();
        }
        message.map(read)
    }
}

impl Transport for Threads {
    fn send(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.outbox(self.rank).entry((tag, to)).or_default().push_back(bytes);
    }

    fn send_and_confirm(&self, to: usize, tag: Tag, bytes: Buffer) {
        self.send(to, tag, bytes);
    }

    fn in_flight(&self, tag: Tag) -> usize {
        let outbox = self.outbox(self.rank);
        outbox.iter().filter(|(key, _)| key.0 == tag).map(|(_, queue)| queue.len()).sum()
    }

    fn receive(&self, from: usize, tag: Tag) -> Option<Buffer> {
        self.take(from, tag, |message| message)
    }

    fn receive_any(&self, tag: Tag) -> Option<(usize, Buffer)> {
        (0..self.outboxes.len()).find_map(|from| Some((from, self.receive(from, tag)?)))
    }

    fn receive_into(&self, from: usize, tag: Tag, into: &mut [u8]) -> Option<Result<(), usize>> {
        self.take(from, tag, |message| {
            (message.len() == into.len())
                .then(|| into.copy_from_slice(&message))
                .ok_or(message.len())
        })
    }
}
