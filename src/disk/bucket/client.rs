//! Finding the bucket that a path names, and running requests to it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use object_store::path::Path as Key;
use tokio::runtime::{Builder, Runtime};

use super::refusal::{refusal_in, root_cause};
use super::service::{Client, Deletion, Service, Store};
use crate::disk::address;
use crate::disk::pending::Pending;

/// Every object store that paths may name.
pub static SERVICES: &[&dyn Service] = &[&super::s3::S3];

/// The ranks of a process share the runtime.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    const MOST_THREADS: usize = 16;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("bucket").enable_all().build()
});

/// Returns the object store that a path names, if it names one.
pub fn service(path: &Path) -> Option<&'static dyn Service> {
    let scheme = address::scheme(path)?;
    SERVICES.iter().copied().find(|service| service.scheme() == scheme)
}

/// Spells an address without `.`, `..` and doubled slashes, which a bucket would take literally.
pub fn normalise(path: &Path) -> Result<PathBuf, String> {
    let service = service(path).ok_or("it names no bucket")?;
    let scheme = service.scheme();
    let (bucket, key) = address::split(path);
    let is_plain = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_plain || !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        // The name is not repeated, since it may hold a secret.
        let advice = service.advice_on_settings();
        return Err(format!("a bucket's name must follow `{scheme}://`; {advice}"));
    }
    if key.contains(|c: char| c.is_ascii_control()) {
        return Err(format!("the key {key:?} holds a control character"));
    }
    let mut names = Vec::new();
    for name in key.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop().ok_or(format!("`..` leads out of the bucket `{bucket}`"))?),
            _ => names.push(name),
        }
    }
    Ok(address::object(scheme, bucket, &names.join("/")))
}

/// A bucket, with the client that all ranks of the process share.
pub struct Bucket {
    scheme: &'static str,
    name: String,
    pub client: Box<dyn Client>,
}

/// An object, or a prefix.
#[derive(Clone)]
pub struct Object {
    pub bucket: Arc<Bucket>,
    pub key: Key,
}

impl Object {
    pub fn at(path: &Path) -> io::Result<Self> {
        static BUCKETS: LazyLock<Mutex<HashMap<PathBuf, Arc<Bucket>>>> =
            LazyLock::new(Mutex::default);
        let service = service(path).ok_or(ErrorKind::InvalidInput)?;
        let scheme = service.scheme();
        let (name, key) = address::split(path);
        let root = address::object(scheme, name, "");
        let mut buckets = BUCKETS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !buckets.contains_key(&root) {
            let bucket = Bucket { scheme, name: name.to_owned(), client: service.connect(name)? };
            buckets.insert(root.clone(), Arc::new(bucket));
        }
        Ok(Self { bucket: buckets[&root].clone(), key: Key::parse(key).map_err(io::Error::other)? })
    }

    pub fn store(&self) -> &dyn Store {
        self.bucket.client.store()
    }

    /// Returns the path of another key in the same bucket.
    pub fn path_of(&self, key: &Key) -> PathBuf {
        address::object(self.bucket.scheme, &self.bucket.name, key.as_ref())
    }

    pub fn below(&self, name: &str) -> Self {
        Self { bucket: self.bucket.clone(), key: self.key.clone().join(name) }
    }

    pub async fn delete(self, what: Deletion) -> object_store::Result<()> {
        self.bucket.client.delete(&self.key, what).await
    }
}

/// Starts requests about the object at `path`, and returns at once.
pub fn start<T, F>(path: &Path, requests: impl FnOnce(Object) -> F) -> Pending<T>
where
    T: Send + 'static,
    F: Future<Output = object_store::Result<T>> + Send + 'static,
{
    let started = Object::at(path).and_then(|object| {
        let runtime = RUNTIME.as_ref().map_err(|cause| io::Error::other(cause.to_string()))?;
        let (promise, pending) = Pending::new();
        let bucket = object.bucket.clone();
        let requests = requests(object);
        runtime.spawn(async move {
            promise.keep(requests.await.map_err(|error| explain(&error, &*bucket.client)));
        });
        Ok(pending)
    });
    started.unwrap_or_else(|error| Pending::ready(Err(error)))
}

/// Puts an error into words of ours, because those of the library quote whole requests.
fn explain(error: &object_store::Error, client: &dyn Client) -> io::Error {
    match (refusal_in(error), error) {
        (Some(refusal), _) if refusal.is_denial() => {
            io::Error::new(ErrorKind::PermissionDenied, client.explain(refusal))
        }
        (Some(refusal), _) => io::Error::other(client.explain(refusal)),
        (None, object_store::Error::NotFound { .. }) => {
            io::Error::new(ErrorKind::NotFound, "there is no such object")
        }
        (None, _) => io::Error::other(root_cause(error)),
    }
}
