//! What a server says when it refuses a request.
//!
//! Its answer can quote the request, with its token, so only the code and the message go further.

use object_store::client::HttpRequest;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(rename_all = "PascalCase", default)]
#[error("{code}: {message}")]
pub struct Refusal {
    pub code: String,
    pub message: String,
    /// Where the bucket is.
    pub region: Option<String>,
    /// The right that the request needs.
    #[serde(skip)]
    action: &'static str,
}

impl Refusal {
    /// Reads the first `<Error>` in an answer. Some stand in an answer whose status is 200.
    pub fn find(request: &HttpRequest, body: &[u8]) -> Option<Self> {
        let start = memchr::memmem::find(body, b"<Error>")?;
        let found: Self = quick_xml::de::from_reader(&body[start..]).ok()?;
        Some(Self { action: action(request), ..found })
    }

    /// Stands for an answer that has only a status.
    pub fn bare(request: &HttpRequest, status: impl ToString) -> Self {
        Self { code: status.to_string(), action: action(request), ..Self::default() }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.code.as_str(), "AccessDenied" | "403 Forbidden")
    }

    /// Whether the same request may succeed later, whatever the status was.
    pub fn is_transient(&self) -> bool {
        const CODES: [&str; 7] = [
            "ConditionalRequestConflict",
            "IncompleteBody",
            "InternalError",
            "OperationAborted",
            "RequestTimeout",
            "ServiceUnavailable",
            "SlowDown",
        ];
        CODES.contains(&self.code.as_str())
    }

    pub fn explain(&self, bucket: &str) -> String {
        let Self { code, message, action, .. } = self;
        let words = match code.as_str() {
            _ if self.is_denial() && *action == "s3:GetObject" => format!(
                "these keys have no permission for {action}; without s3:ListBucket, an object \
                 that is missing gets the same answer: {message}"
            ),
            _ if self.is_denial() => {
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

pub fn has_parameter(request: &HttpRequest, name: &str) -> bool {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    pairs.any(|pair| pair.split('=').next() == Some(name))
}

/// Names the action of a policy that allows the request.
fn action(request: &HttpRequest) -> &'static str {
    let has = |name| has_parameter(request, name);
    match request.method().as_str() {
        "GET" if has("list-type") => "s3:ListBucket",
        "GET" if has("uploads") => "s3:ListBucketMultipartUploads",
        "GET" => "s3:GetObject",
        "DELETE" if has("uploadId") => "s3:AbortMultipartUpload",
        "DELETE" => "s3:DeleteObject",
        "POST" if has("delete") => "s3:DeleteObject",
        _ => "s3:PutObject",
    }
}
