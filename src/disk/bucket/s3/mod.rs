//! Amazon S3, and the servers that speak its protocol.

mod profile;
mod settings;
mod sign;

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::Result;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Setting};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::path::Path as Key;
use object_store::signer::{Method, Signer as _};
use reqwest::Url;
use serde::Deserialize;

use super::http::{AboutLease, Connector, Signer, choose_tls};
use super::refusal::{Action, Refusal, failure, root_cause};
use super::service::{Client, Deletion, Service, Store};
use settings::is_on;
use sign::SignerV4;

/// The store behind `s3://`.
pub struct S3;

impl Service for S3 {
    fn scheme(&self) -> &'static str {
        "s3"
    }

    fn foreign_schemes(&self) -> &[&str] {
        &["s3a", "s3n"]
    }

    fn advice_on_settings(&self) -> &str {
        "keys and the endpoint go in the variables AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and \
         AWS_ENDPOINT_URL"
    }

    fn connect(&self, bucket: &str) -> io::Result<Box<dyn Client>> {
        choose_tls();
        let builder = settings::builder(bucket)?;
        let connector = Connector::default();
        let store = builder.clone().with_http_connector(connector.clone()).build();
        let store = store.map_err(|error| io::Error::other(root_cause(&error)))?;
        let mut signer: Option<Box<dyn Signer>> = None;
        if !is_on(&builder, Setting::SkipSignature) && !is_on(&builder, Setting::S3Express) {
            let region = builder.get_config_value(&Setting::Region);
            signer = Some(Box::new(SignerV4 {
                keys: store.credentials().clone(),
                first_region: region.unwrap_or("us-east-1".into()),
                moved_to: Mutex::default(),
                requester_pays: is_on(&builder, Setting::RequestPayer),
            }));
        }
        Ok(Box::new(S3Client { bucket: bucket.to_owned(), store, http: connector.finish(signer) }))
    }
}

struct S3Client {
    bucket: String,
    store: AmazonS3,
    /// This sends the requests that `object_store` lacks.
    http: HttpClient,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct UploadsPage {
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
    upload: Vec<ListedUpload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUpload {
    key: String,
    upload_id: String,
}

fn request(method: Method, url: &Url) -> Result<HttpRequest> {
    let builder = http::Request::builder().method(method).uri(url.as_str());
    builder.body(HttpRequestBody::empty()).map_err(failure)
}

impl S3Client {
    async fn url(&self, key: &Key) -> Result<Url> {
        // The library tells an address only with a signature.
        let mut url = self.store.signed_url(Method::GET, key, Duration::from_secs(1)).await?;
        url.set_query(None);
        Ok(url)
    }

    /// Returns the body of the answer, which is empty for what is not there.
    async fn send(&self, request: HttpRequest) -> Result<Bytes> {
        let response = self.http.execute(request).await.map_err(failure)?;
        response.into_body().bytes().await.map_err(failure)
    }

    async fn uploads_page(&self, query: &[(&str, String)]) -> Result<UploadsPage> {
        let mut url = self.url(&Key::default()).await?;
        url.query_pairs_mut().extend_pairs(query);
        let body = self.send(request(Method::GET, &url)?).await?;
        quick_xml::de::from_reader(&body[..]).map_err(failure)
    }
}

#[async_trait]
impl Client for S3Client {
    fn store(&self) -> &dyn Store {
        &self.store
    }

    async fn delete(&self, key: &Key, what: Deletion) -> Result<()> {
        let mut url = self.url(key).await?;
        if what == Deletion::FolderMark {
            url.set_path(&format!("{}/", url.path()));
        }
        let mut request = request(Method::DELETE, &url)?;
        if what == Deletion::Lease {
            request.extensions_mut().insert(AboutLease);
        }
        self.send(request).await.map(drop)
    }

    /// MinIO cannot list the uploads of a prefix.
    async fn uploads(&self, key: &Key) -> Result<Vec<String>> {
        let key = key.to_string();
        let mut query = vec![("uploads", String::new()), ("prefix", key.clone())];
        let mut ids = Vec::new();
        loop {
            let page = self.uploads_page(&query).await?;
            let ours = page.upload.into_iter().filter(|upload| upload.key == key);
            ids.extend(ours.map(|upload| upload.upload_id));
            if !page.is_truncated || page.next_key_marker != key {
                return Ok(ids);
            }
            query.truncate(2);
            query.push(("key-marker", page.next_key_marker));
            query.push(("upload-id-marker", page.next_upload_id_marker));
        }
    }

    fn explain(&self, refusal: &Refusal) -> String {
        let Refusal { code, message, .. } = refusal;
        let bucket = &self.bucket;
        let action = match refusal.action {
            Action::Get => "s3:GetObject",
            Action::Put => "s3:PutObject",
            Action::Delete => "s3:DeleteObject",
            Action::List => "s3:ListBucket",
            Action::ListUploads => "s3:ListBucketMultipartUploads",
            Action::AbortUpload => "s3:AbortMultipartUpload",
        };
        let words = match code.as_str() {
            _ if refusal.is_denial() && refusal.action == Action::Get => format!(
                "these keys have no permission for {action}; without s3:ListBucket, an object \
                 that is missing gets the same answer: {message}"
            ),
            _ if refusal.is_denial() => {
                format!("these keys have no permission for {action}: {message}")
            }
            "NoSuchBucket" => format!("there is no bucket `{bucket}`"),
            "InvalidAccessKeyId" => "the server does not know AWS_ACCESS_KEY_ID".to_owned(),
            "SignatureDoesNotMatch" => "AWS_SECRET_ACCESS_KEY is wrong".to_owned(),
            "ExpiredToken" => "AWS_SESSION_TOKEN has expired".to_owned(),
            "InvalidToken" | "InvalidTokenId" => "AWS_SESSION_TOKEN is wrong".to_owned(),
            _ if message.is_empty() => "the server refuses".to_owned(),
            _ => format!("the server refuses: {message}"),
        };
        format!("{} ({code})", words.trim_end_matches([':', ' ']))
    }
}
