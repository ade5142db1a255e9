//! What every request to a bucket passes through.
//!
//! All our requests are safe to repeat, so any that breaks off counts as one that `object_store` may
//! retry. And what a server says of a refusal can quote the request, with its token, so only the
//! code and the message go further.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use serde::Deserialize;

/// How long to try a server that has never answered. Its address is most likely wrong.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

/// The server's clock when it answered.
#[derive(Clone, Copy)]
pub struct ServerTime(pub DateTime<Utc>);

#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(rename_all = "PascalCase", default)]
#[error("{code}: {message}")]
pub struct Refusal {
    pub code: String,
    pub message: String,
    /// Where the bucket is.
    pub region: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{host} does not answer")]
pub struct Silence {
    pub host: String,
    /// Whether it was asked for keys, and not for an object.
    pub was_for_keys: bool,
    #[source]
    cause: HttpError,
}

/// Keeps the client that it made last, which is the bucket's. Those before it fetch keys.
#[derive(Clone, Debug, Default)]
pub struct Connector(pub Arc<Mutex<Option<HttpClient>>>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = HttpClient::new(Service {
            inner: ReqwestConnector::default().connect(options)?,
            first_request: OnceLock::new(),
            has_answered: AtomicBool::new(false),
        });
        *self.0.lock().expect("nothing panics with the lock") = Some(client.clone());
        Ok(client)
    }
}

#[derive(Debug)]
struct Service {
    inner: HttpClient,
    first_request: OnceLock<Instant>,
    has_answered: AtomicBool,
}

impl Service {
    fn silence(&self, request: &HttpRequest, cause: HttpError) -> HttpError {
        let waited = self.first_request.get().map_or(Duration::ZERO, Instant::elapsed);
        let is_hopeless = !self.has_answered.load(Relaxed) && waited > FIRST_CONTACT;
        let uri = request.uri();
        let port = uri.port().map_or(String::new(), |port| format!(":{port}"));
        let host = format!("{}{port}", uri.host().unwrap_or_default());
        let was_for_keys = request.headers().keys().any(|name| name.as_str().contains("metadata"));
        let kind = if is_hopeless { HttpErrorKind::Unknown } else { HttpErrorKind::Request };
        HttpError::new(kind, Silence { host, was_for_keys, cause })
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.first_request.get_or_init(Instant::now);
        let exchange = async {
            let (head, body) = self.inner.execute(request.clone()).await?.into_parts();
            self.has_answered.store(true, Relaxed);
            let length =
                head.headers.get("content-length").and_then(|n| n.to_str().ok()?.parse().ok());
            let whole = object_store::collect_bytes(body.bytes_stream(), length).await?;
            Ok((head, whole))
        };
        let (mut head, body) = exchange.await.map_err(|cause| self.silence(&request, cause))?;
        let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        let region = header("x-amz-bucket-region");
        if let Some(date) = header("date").and_then(|date| DateTime::parse_from_rfc2822(&date).ok())
        {
            head.extensions.insert(ServerTime(date.to_utc()));
        }
        if head.status.is_success() {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
        let mut refusal: Refusal = quick_xml::de::from_reader(&body[..]).unwrap_or_default();
        refusal.region = refusal.region.or(region);
        if refusal.code.is_empty() {
            refusal.code = head.status.to_string();
        }
        match (head.status.as_u16(), refusal.code.as_str()) {
            (408 | 429 | 500 | 502..=599, _) | (_, "RequestTimeout" | "IncompleteBody") => {
                Err(HttpError::new(HttpErrorKind::Request, refusal))
            }
            (404, code) if code != "NoSuchBucket" => {
                Ok(HttpResponse::from_parts(head, Bytes::new().into()))
            }
            (304 | 409 | 412, _) => Ok(HttpResponse::from_parts(head, Bytes::new().into())),
            _ => Err(HttpError::new(HttpErrorKind::Unknown, refusal)),
        }
    }
}
