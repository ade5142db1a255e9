//! Reaching a bucket as the `AWS_*` variables say, and putting its failures into words.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::client::HttpClient;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use super::http::{Connector, Refusal, Silence};
use crate::disk::address;
use crate::disk::pending::Pending;

/// The ranks of a process share it.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    const MOST_THREADS: usize = 16;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build()
});

pub const RETRIES: usize = 15;

pub struct Bucket {
    pub name: String,
    pub store: AmazonS3,
    /// For the one request that `object_store` lacks.
    pub http: HttpClient,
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
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
    check_variables()?;
    let endpoint =
        [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(|s| builder.get_config_value(s));
    let is_plain_http = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    if std::env::var_os("AWS_UNSIGNED_PAYLOAD").is_none() {
        // TLS guards the bytes already, and hashing them would take most of a core.
        builder = builder.with_unsigned_payload(!is_plain_http);
    }
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Setting::Client(ClientConfigKey::Timeout), "120s");
    }
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(10),
        base: 3.0,
    };
    let retry =
        RetryConfig { backoff, max_retries: RETRIES, retry_timeout: Duration::from_secs(600) };
    let connector = Connector::default();
    let builder = builder.with_allow_http(is_plain_http).with_retry(retry);
    let store = builder.with_http_connector(connector.clone()).build();
    let store = store.map_err(|error| explain(&error, name))?;
    let http = connector.0.lock().expect("nothing panics with the lock").take();
    Ok(Bucket { name: name.to_owned(), store, http: http.expect("building connects") })
}

/// The library would panic on these faults, or print a password. No value is repeated.
fn check_variables() -> io::Result<()> {
    let value = |name: &str| std::env::var_os(name).map(|v| v.to_string_lossy().into_owned());
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"] {
        let is_sound = |text: String| {
            let is_ours = |url: reqwest::Url| {
                ["http", "https"].contains(&url.scheme()) && url.username().is_empty()
            };
            text.bytes().all(|byte| byte.is_ascii_graphic()) && text.parse().is_ok_and(is_ours)
        };
        if !value(name).is_none_or(is_sound) {
            return Err(io::Error::other(format!("{name} is not of the form https://host:port")));
        }
    }
    for name in ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION", "DEFAULT_REGION"]
    {
        if value(&format!("AWS_{name}")).is_some_and(|text| text.contains(char::is_control)) {
            let cause = format!("AWS_{name} holds a line break or another control character");
            return Err(io::Error::other(cause));
        }
    }
    Ok(())
}

pub fn cause_of<T: Error + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| error.source())
}

/// The library's own words quote whole requests.
fn explain(error: &object_store::Error, bucket: &str) -> io::Error {
    let root = causes(error).last().map_or(String::new(), ToString::to_string);
    if let Some(refusal) = cause_of::<Refusal>(error) {
        return io::Error::other(explain_refusal(refusal, bucket));
    }
    match (error, cause_of::<Silence>(error)) {
        (object_store::Error::NotFound { .. }, _) => {
            io::Error::new(ErrorKind::NotFound, "there is no such object")
        }
        (_, Some(Silence { was_for_keys: true, .. })) => io::Error::other(
            "there are no keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY on every rank, or \
             give the hosts a role",
        ),
        (_, Some(silence)) => io::Error::other(format!("{silence}: {root}")),
        _ => io::Error::other(root),
    }
}

fn explain_refusal(Refusal { code, message, region }: &Refusal, bucket: &str) -> String {
    let words = match (code.as_str(), region) {
        ("NoSuchBucket", _) => format!("there is no bucket `{bucket}`"),
        ("InvalidAccessKeyId", _) => "the server does not know AWS_ACCESS_KEY_ID".to_owned(),
        ("SignatureDoesNotMatch", _) => "AWS_SECRET_ACCESS_KEY is wrong".to_owned(),
        ("ExpiredToken", _) => "AWS_SESSION_TOKEN has expired".to_owned(),
        ("InvalidToken" | "InvalidTokenId", _) => "AWS_SESSION_TOKEN is wrong".to_owned(),
        ("AccessDenied", _) => format!("these keys have no permission: {message}"),
        ("PermanentRedirect" | "AuthorizationHeaderMalformed", Some(region)) => {
            format!("the bucket `{bucket}` is in another region; set AWS_REGION={region}")
        }
        _ if message.is_empty() => "the server refuses".to_owned(),
        _ => format!("the server refuses: {message}"),
    };
    format!("{words} ({code})")
}
