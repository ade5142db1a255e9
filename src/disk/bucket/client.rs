//! Reaching a bucket, and putting its failures into words.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Setting};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::path::Path as Key;
use object_store::signer::{Method, Signer as _};
use reqwest::Url;
use tokio::runtime::{Builder, Runtime};

use super::http::{Connector, causes, root_cause};
use super::refusal::Refusal;
use super::settings::{self, is_on};
use super::sign::Signer;
use crate::disk::address;
use crate::disk::pending::Pending;

/// The ranks of a process share it.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    const MOST_THREADS: usize = 16;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build()
});

pub struct Bucket {
    pub name: String,
    pub store: AmazonS3,
    /// For the requests that `object_store` lacks.
    http: HttpClient,
}

/// An object, or a prefix.
#[derive(Clone)]
pub struct Object {
    pub bucket: Arc<Bucket>,
    pub key: Key,
}

impl Object {
    pub fn at(path: &Path) -> io::Result<Self> {
        static BUCKETS: LazyLock<Mutex<HashMap<String, Arc<Bucket>>>> =
            LazyLock::new(Mutex::default);
        let (name, key) = address::split(path);
        let mut buckets = BUCKETS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !buckets.contains_key(name) {
            buckets.insert(name.to_owned(), Arc::new(connect(name)?));
        }
        Ok(Self { bucket: buckets[name].clone(), key: Key::parse(key).map_err(io::Error::other)? })
    }

    pub fn store(&self) -> &AmazonS3 {
        &self.bucket.store
    }

    /// The path of another key in the same bucket.
    pub fn path_of(&self, key: &Key) -> PathBuf {
        address::object(&self.bucket.name, key.as_ref())
    }

    pub fn below(&self, name: &str) -> Self {
        Self { bucket: self.bucket.clone(), key: self.key.clone().join(name) }
    }

    pub fn root(&self) -> Self {
        Self { bucket: self.bucket.clone(), key: Key::default() }
    }

    pub async fn url(&self) -> object_store::Result<Url> {
        // The library tells an address only with a signature.
        let mut url =
            self.store().signed_url(Method::GET, &self.key, Duration::from_secs(1)).await?;
        url.set_query(None);
        Ok(url)
    }

    /// Sends a request without a body, and returns the body of the answer, which is empty for what is
    /// not there.
    pub async fn send(&self, request: HttpRequest) -> object_store::Result<Bytes> {
        let response = self.bucket.http.execute(request).await.map_err(failure)?;
        response.into_body().bytes().await.map_err(failure)
    }
}

pub fn request(method: Method, url: &Url) -> object_store::Result<HttpRequest> {
    let builder = http::Request::builder().method(method).uri(url.as_str());
    builder.body(HttpRequestBody::empty()).map_err(failure)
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
            promise.keep(requests.await.map_err(|error| explain(&error, &bucket.name)));
        });
        Ok(pending)
    });
    started.unwrap_or_else(|error| Pending::ready(Err(error)))
}

/// An error of ours, among those of requests.
pub fn failure(cause: impl Into<Box<dyn Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "S3", source: cause.into() }
}

/// Must come before any client of HTTPS is made.
pub fn choose_tls() {
    // It fails only if it has been done.
    #[expect(deprecated, reason = "the other provider takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn connect(name: &str) -> io::Result<Bucket> {
    choose_tls();
    let builder = settings::builder(name)?;
    let connector = Connector::default();
    let store = builder.clone().with_http_connector(connector.clone()).build();
    let store = store.map_err(|error| explain(&error, name))?;
    let last = connector.0.lock().expect("nothing panics with the lock").take();
    let (http, signer) = last.expect("building connects");
    let is_signed_here =
        !is_on(&builder, Setting::SkipSignature) && !is_on(&builder, Setting::S3Express);
    signer.get_or_init(|| {
        is_signed_here.then(|| Signer {
            keys: store.credentials().clone(),
            first_region: builder.get_config_value(&Setting::Region).unwrap_or("us-east-1".into()),
            moved_to: Mutex::default(),
            requester_pays: is_on(&builder, Setting::RequestPayer),
        })
    });
    Ok(Bucket { name: name.to_owned(), store, http })
}

pub fn refusal_in(error: &object_store::Error) -> Option<&Refusal> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

/// Whether the keys lack a right.
pub fn is_denial(error: &object_store::Error) -> bool {
    refusal_in(error).is_some_and(Refusal::is_denial)
}

/// The library's own words quote whole requests.
fn explain(error: &object_store::Error, bucket: &str) -> io::Error {
    match (refusal_in(error), error) {
        (Some(refusal), _) if refusal.is_denial() => {
            io::Error::new(ErrorKind::PermissionDenied, refusal.explain(bucket))
        }
        (Some(refusal), _) => io::Error::other(refusal.explain(bucket)),
        (None, object_store::Error::NotFound { .. }) => {
            io::Error::new(ErrorKind::NotFound, "there is no such object")
        }
        (None, _) => io::Error::other(root_cause(error)),
    }
}
