//! Signing each attempt of a request: with the keys of the moment, for the bucket's own region, and
//! for a change under a lease only as long as that lasts.

use std::sync::Mutex;

use async_trait::async_trait;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use ring::{digest, hmac};

use crate::disk::bucket::http::Signer;
use crate::disk::bucket::refusal::failure;
use crate::disk::lease::Validity;

const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// Signs with version 4 of Amazon's signatures.
#[derive(Debug)]
pub struct SignerV4 {
    pub keys: AwsCredentialProvider,
    /// The region that the settings name, which `object_store` puts in Amazon's addresses.
    pub first_region: String,
    /// The region that the server has named since.
    pub moved_to: Mutex<Option<String>>,
    pub requester_pays: bool,
}

#[async_trait]
impl Signer for SignerV4 {
    fn region(&self) -> String {
        let moved_to = self.moved_to.lock().expect("nothing panics with the lock");
        moved_to.as_ref().unwrap_or(&self.first_region).clone()
    }

    fn move_to(&self, region: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_sound = !region.is_empty() && region.bytes().all(is_plain);
        if is_sound {
            *self.moved_to.lock().expect("nothing panics with the lock") = Some(region.to_owned());
        }
        is_sound
    }

    async fn sign(
        &self,
        request: &mut HttpRequest,
        region: &str,
        validity: Option<Validity>,
    ) -> object_store::Result<()> {
        let keys = self.keys.get_credential().await?;
        let mut url = Url::parse(&request.uri().to_string()).map_err(failure)?;
        if let Some(host) = url.host_str().and_then(|at| moved(at, &self.first_region, region)) {
            url.set_host(Some(&host)).map_err(failure)?;
        }
        let headers = request.headers_mut();
        let hash = headers.remove(PAYLOAD_HASH).and_then(|hash| unhex(hash.to_str().ok()?));
        for name in ["authorization", "x-amz-date", "x-amz-security-token"] {
            headers.remove(name);
        }
        if self.requester_pays {
            headers.insert("x-amz-request-payer", "requester".parse().map_err(failure)?);
        }
        if let Some(validity) = validity {
            presign(request, &mut url, &keys, region, validity);
        }
        *request.uri_mut() = url.as_str().parse().map_err(failure)?;
        if validity.is_some() {
            return Ok(());
        }
        let authorizer = AwsAuthorizer::new(&keys, "s3", region).with_sign_payload(hash.is_some());
        authorizer.try_authorize(request, hash.as_deref())
    }
}

/// Returns the host of Amazon's that serves the region `to`, if `host` is that of `from`.
fn moved(host: &str, from: &str, to: &str) -> Option<String> {
    let bucket = host.strip_suffix(&format!("s3.{from}.amazonaws.com"))?;
    Some(format!("{bucket}s3.{to}.amazonaws.com"))
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    String::from_iter(bytes.as_ref().iter().map(|byte| format!("{byte:02x}")))
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// Puts a signature of version 4 into the query. `object_store` can only date one by this host's
/// clock, which may be minutes off the server's.
fn presign(request: &HttpRequest, url: &mut Url, keys: &AwsCredential, region: &str, at: Validity) {
    const ALGORITHM: &str = "AWS4-HMAC-SHA256";
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let time = at.from.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/s3/aws4_request", at.from.format("%Y%m%d"));

    let mut headers = vec![("host", url.authority().to_owned())];
    for (name, value) in request.headers() {
        if name.as_str().starts_with("x-amz-") || name.as_str().starts_with("if-") {
            headers.push((name.as_str(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
        }
    }
    headers.sort();
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let lines = String::from_iter(headers.iter().map(|(name, value)| format!("{name}:{value}\n")));

    let mut pairs = Vec::from_iter(url.query_pairs().into_owned());
    let mut add = |name: &str, value: String| pairs.push((format!("X-Amz-{name}"), value));
    add("Algorithm", ALGORITHM.to_owned());
    add("Credential", format!("{}/{scope}", keys.key_id));
    add("Date", time.clone());
    add("Expires", at.seconds.to_string());
    add("SignedHeaders", names.clone());
    if let Some(token) = &keys.token {
        add("Security-Token", token.clone());
    }
    pairs.sort();
    let spelt = |(name, value): &(String, String)| {
        format!("{name}={}", utf8_percent_encode(value, RESERVED))
    };
    let query = Vec::from_iter(pairs.iter().map(spelt)).join("&");

    let (method, path) = (request.method(), url.path());
    let canonical = format!("{method}\n{path}\n{query}\n{lines}\n{names}\nUNSIGNED-PAYLOAD");
    let hash = hex(digest::digest(&digest::SHA256, canonical.as_bytes()));
    let text = format!("{ALGORITHM}\n{time}\n{scope}\n{hash}");
    let mut signature = format!("AWS4{}", keys.secret_key).into_bytes();
    for link in scope.split('/').chain([text.as_str()]) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signature);
        signature = hmac::sign(&key, link.as_bytes()).as_ref().to_vec();
    }
    url.set_query(Some(&format!("{query}&X-Amz-Signature={}", hex(signature))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amazons_hosts_follow_the_region() {
        let to_ireland = |host| moved(host, "us-east-1", "eu-west-1");
        assert_eq!(to_ireland("s3.us-east-1.amazonaws.com").unwrap(), "s3.eu-west-1.amazonaws.com");
        assert_eq!(
            to_ireland("b.s3.us-east-1.amazonaws.com").unwrap(),
            "b.s3.eu-west-1.amazonaws.com"
        );
        assert_eq!(to_ireland("s3.us-east-1.example.org"), None);
    }
}
