//! What every request to a bucket passes through: the leases' permit, the signature, and the retries.
//!
//! All our requests are safe to repeat, so one that fails in a way that may pass is repeated for as
//! long as an outage is waited for.

use std::error::Error;
use std::fmt::Debug;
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
use object_store::signer::Method;
use reqwest::StatusCode;

use super::refusal::{Refusal, causes, has_parameter, root_cause};
use crate::disk::lease::{self, Permit, Validity};
use crate::error::{Kind, blame_storage};
use crate::hooks::HOOKS;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A request that has failed for this long is reported, but no more than one a minute.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// How long to try an instance's metadata service that has never answered. Most hosts have none.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

/// Once one request has waited out an outage in vain, all fail at once with its words.
static GIVEN_UP: OnceLock<String> = OnceLock::new();

fn longest_outage() -> Duration {
    Duration::from_secs_f64(HOOKS.outage.unwrap_or(600.0))
}

/// The server's clock when it answered.
#[derive(Clone, Copy)]
pub struct ServerTime(DateTime<Utc>);

impl ServerTime {
    /// This host's clock stands in for that of a server that sends no date.
    pub fn of(found: Option<&Self>) -> DateTime<Utc> {
        found.map_or_else(|| std::time::SystemTime::now().into(), |time| time.0)
    }
}

/// Marks the requests of a lease itself, which need no permit.
#[derive(Clone, Copy)]
pub struct AboutLease;

/// This must come before any client of HTTPS is made.
pub fn choose_tls() {
    // It fails only if it has been done.
    #[expect(deprecated, reason = "the other provider takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Signs each attempt of a request anew.
#[async_trait]
pub trait Signer: Debug + Send + Sync {
    /// Returns the region in which the bucket is taken to be.
    fn region(&self) -> String;

    /// Follows the server to another region. Returns false if that is no region's name.
    fn move_to(&self, region: &str) -> bool;

    /// Replaces the signature that `object_store` gave the request with one that has this validity.
    async fn sign(
        &self,
        request: &mut HttpRequest,
        region: &str,
        validity: Option<Validity>,
    ) -> object_store::Result<()>;
}

/// It is set for the client of a bucket, and not for those that fetch keys. The bucket's has no signer
/// if the signatures of `object_store` stay as they are.
type BucketSigner = Arc<OnceLock<Option<Box<dyn Signer>>>>;

/// Keeps the client that it made last, which is the bucket's. Those before it fetch keys.
#[derive(Clone, Debug, Default)]
pub struct Connector(Arc<Mutex<Option<(HttpClient, BucketSigner)>>>);

impl Connector {
    /// Returns the bucket's client once the store is built, and puts its requests under the leases.
    pub fn finish(self, signer: Option<Box<dyn Signer>>) -> HttpClient {
        let last = self.0.lock().expect("nothing panics with the lock").take();
        let (client, slot) = last.expect("building a store connects");
        slot.get_or_init(|| signer);
        client
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let signer = BucketSigner::default();
        let client = HttpClient::new(Retrying {
            inner: ReqwestConnector::default().connect(options)?,
            signer: signer.clone(),
            has_answered: AtomicBool::new(false),
        });
        *self.0.lock().expect("nothing panics with the lock") = Some((client.clone(), signer));
        Ok(client)
    }
}

#[derive(Debug)]
struct Retrying {
    inner: HttpClient,
    signer: BucketSigner,
    has_answered: AtomicBool,
}

enum Failure {
    /// Another attempt may succeed.
    Transient(String),
    Lasting(Box<dyn Error + Send + Sync>),
}

fn lasting(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Failure {
    Failure::Lasting(cause.into())
}

#[async_trait]
impl HttpService for Retrying {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let fail = |cause| HttpError::new_boxed(HttpErrorKind::Unknown, cause);
        let asks_for_role = request.headers().keys().any(|name| name.as_str().contains("metadata"))
            && self.signer.get().is_none();
        let mut first_failure = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let cause = match self.attempt(&request).await {
                Ok(response) => return Ok(response),
                Err(Failure::Lasting(cause)) => return Err(fail(cause)),
                Err(Failure::Transient(cause)) => cause,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            if asks_for_role && !self.has_answered.load(Relaxed) {
                if waited > FIRST_CONTACT {
                    let advice = "there are no keys: set AWS_ACCESS_KEY_ID and \
                                  AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every rank, or give \
                                  the hosts a role";
                    return Err(fail(advice.into()));
                }
            } else if waited > longest_outage() {
                blame_storage(Kind::Unavailable);
                let seconds = waited.as_secs();
                let words = format!(
                    "{cause}; gave up after {seconds} s; run the same command again to go on"
                );
                return Err(fail(GIVEN_UP.get_or_init(|| words).as_str().into()));
            } else if waited > WARN_AFTER {
                warn(&cause);
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

fn warn(cause: &str) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().expect("nothing panics with the lock");
    if last.is_none_or(|last| last.elapsed() > Duration::from_secs(60)) {
        *last = Some(Instant::now());
        tracing::warn!("{cause}; trying again for up to {} s", longest_outage().as_secs());
    }
}

async fn permit() -> Result<Option<Validity>, Failure> {
    loop {
        if let Permit::Granted(validity) = lease::permit().map_err(lasting)? {
            return Ok(validity);
        }
        tokio::time::sleep(lease::POLL).await;
    }
}

impl Retrying {
    async fn attempt(&self, request: &HttpRequest) -> Result<HttpResponse, Failure> {
        if let Some(words) = GIVEN_UP.get() {
            return Err(lasting(words.as_str()));
        }
        let signer = self.signer.get().and_then(Option::as_deref);
        let is_under_lease =
            self.signer.get().is_some() && request.extensions().get::<AboutLease>().is_none();
        let is_change = is_under_lease && request.method() != Method::GET;
        let mut validity = if is_change { permit().await? } else { None };
        if has_parameter(request, "partNumber") {
            // A part changes nothing that anybody sees, and keeps the hash of its bytes.
            validity = None;
        }
        let region = signer.map(Signer::region).unwrap_or_default();
        let mut signed = request.clone();
        if let Some(signer) = signer {
            signer.sign(&mut signed, &region, validity).await.map_err(lasting)?;
        }
        let host = signed.uri().authority().map(ToString::to_string).unwrap_or_default();

        let (mut response, body) = match self.exchange(signed).await {
            Ok(answer) => answer,
            Err(error) => {
                let cause = format!("{host} does not answer: {}", root_cause(&error));
                if error.kind() != HttpErrorKind::Connect {
                    outlast(request, validity).await;
                } else if is_untrusted(&error) {
                    return Err(lasting(format!("{host} is not trusted: {}", root_cause(&error))));
                }
                return Err(Failure::Transient(cause));
            }
        };
        // An answer that comes after a takeover speaks of the other run's objects.
        if is_under_lease {
            permit().await?;
        }
        let status = response.status();
        let may_hold_error = !status.is_success() || request.method() == Method::POST;
        let refusal = match may_hold_error.then(|| Refusal::find(request, &body)).flatten() {
            Some(refusal) => refusal,
            None if status.is_success() => return Ok(response.map(|()| body.into())),
            None => Refusal::bare(request, status),
        };
        let refused = Failure::Transient(format!("{host} answers {}", refusal.code));

        let named = response.headers().get("x-amz-bucket-region").and_then(|at| at.to_str().ok());
        if let Some((signer, named)) = signer.zip(refusal.region.as_deref().or(named))
            && matches!(status.as_u16(), 301 | 307 | 400)
            && named != region
            && signer.move_to(named)
        {
            return Err(refused);
        }
        let now = ServerTime::of(response.extensions().get());
        let has_expired = validity.is_some_and(|validity| now >= validity.end());
        match status.as_u16() {
            // A gateway does not know what became of the request.
            500 | 502 | 504 => {
                outlast(request, validity).await;
                Err(refused)
            }
            408 | 429 | 503 | 505..=599 => Err(refused),
            // The removal of many objects is refused within an answer of success.
            200 | 400 | 403 if has_expired => Err(refused),
            409 if request.method() == Method::PUT => Err(refused),
            _ if refusal.is_transient() => Err(refused),
            404 if refusal.code == "NoSuchBucket" => Err(lasting(refusal)),
            code if code == 404 || refusal.code == "NoSuchUpload" => {
                *response.status_mut() = StatusCode::NOT_FOUND;
                Ok(response.map(|()| Bytes::new().into()))
            }
            304 | 412 => Ok(response.map(|()| Bytes::new().into())),
            _ => Err(lasting(refusal)),
        }
    }

    /// Returns the head of the answer, and all of its body.
    async fn exchange(
        &self,
        request: HttpRequest,
    ) -> Result<(http::Response<()>, Bytes), HttpError> {
        let (mut head, body) = self.inner.execute(request).await?.into_parts();
        self.has_answered.store(true, Relaxed);
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let length = header("content-length").and_then(|length| length.parse().ok());
        if let Some(date) = header("date").and_then(|date| DateTime::parse_from_rfc2822(date).ok())
        {
            head.extensions.insert(ServerTime(date.to_utc()));
        }
        let whole = object_store::collect_bytes(body.bytes_stream(), length).await?;
        Ok((http::Response::from_parts(head, ()), whole))
    }
}

/// Deals with a change that the server may yet act on. The removal of an object is not repeated until
/// it can no longer, since this very run may write that object next.
async fn outlast(request: &HttpRequest, validity: Option<Validity>) {
    let Some(validity) = validity else { return };
    validity.leave_in_doubt();
    if request.method() == Method::DELETE && !has_parameter(request, "uploadId") {
        tokio::time::sleep_until(validity.over_by.into()).await;
    }
}

fn is_untrusted(error: &HttpError) -> bool {
    causes(error)
        .any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}
