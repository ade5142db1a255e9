//! The result of a request that is on its way.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

#[must_use = "only `wait` tells whether the request succeeded"]
pub struct Pending<T>(Receiver<io::Result<T>>);

pub struct Promise<T>(SyncSender<io::Result<T>>);

impl<T> Pending<T> {
    pub fn new() -> (Promise<T>, Self) {
        let (sender, receiver) = sync_channel(1);
        (Promise(sender), Self(receiver))
    }

    pub fn ready(result: io::Result<T>) -> Self {
        let (promise, pending) = Self::new();
        promise.keep(result);
        pending
    }

    pub fn wait(self) -> io::Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(io::Error::other("the request was abandoned")))
    }
}

impl<T> Promise<T> {
    pub fn keep(self, result: io::Result<T>) {
        // Nobody may want it any more.
        let _ = self.0.send(result);
    }
}
