//! The results of requests and changes that are on their way.

use std::io;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::error::{InFile, Result};

/// The result of a request, which can be waited for.
#[must_use = "only `wait` tells whether the request succeeded"]
pub struct Pending<T>(Box<dyn FnOnce() -> io::Result<T> + Send>);

/// The end of a `Pending` at which the result is put in.
pub struct Promise<T>(SyncSender<io::Result<T>>);

impl<T: Send + 'static> Pending<T> {
    pub fn new() -> (Promise<T>, Self) {
        let (sender, receiver) = sync_channel(1);
        let abandoned = |_| Err(io::Error::other("the request was abandoned"));
        (Promise(sender), Self(Box::new(move || receiver.recv().unwrap_or_else(abandoned))))
    }

    pub fn ready(result: io::Result<T>) -> Self {
        Self(Box::new(|| result))
    }

    /// If the request fails, `wait` makes another, and waits for that.
    pub fn or_else(self, other: impl FnOnce() -> Self + Send + 'static) -> Self {
        Self(Box::new(|| self.wait().or_else(|_| other().wait())))
    }

    pub fn wait(self) -> io::Result<T> {
        (self.0)()
    }
}

impl<T> Promise<T> {
    pub fn keep(self, result: io::Result<T>) {
        // Nobody may want it any more.
        let _ = self.0.send(result);
    }
}

/// A change to storage that has begun.
#[must_use = "only `wait` tells whether the change succeeded"]
pub struct Change(Box<dyn FnOnce() -> Result<()>>);

impl Change {
    pub fn new(wait: impl FnOnce() -> Result<()> + 'static) -> Self {
        Self(Box::new(wait))
    }

    /// The change that a request makes to `path`.
    pub fn by_request(request: Pending<()>, path: &Path) -> Self {
        let path = path.to_owned();
        Self::new(move || request.wait().writing(&path))
    }

    pub fn wait(self) -> Result<()> {
        (self.0)()
    }
}
