//! What a server says when it refuses a request.
//!
//! Its answer can quote the request, with its token, so only the code and the message go further.

use std::error::Error;
use std::io;

use object_store::client::HttpRequest;
use serde::Deserialize;

/// The error in a server's answer.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(rename_all = "PascalCase", default)]
#[error("{code}: {message}")]
pub struct Refusal {
    pub code: String,
    pub message: String,
    /// Where the bucket is.
    pub region: Option<String>,
    /// What the refused request was to do.
    #[serde(skip)]
    pub action: Action,
}

/// What a request does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    Get,
    Put,
    Delete,
    List,
    ListUploads,
    AbortUpload,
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
}

pub fn has_parameter(request: &HttpRequest, name: &str) -> bool {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    pairs.any(|pair| pair.split('=').next() == Some(name))
}

fn action(request: &HttpRequest) -> Action {
    let has = |name| has_parameter(request, name);
    match request.method().as_str() {
        "GET" if has("list-type") => Action::List,
        "GET" if has("uploads") => Action::ListUploads,
        "GET" => Action::Get,
        "DELETE" if has("uploadId") => Action::AbortUpload,
        "DELETE" => Action::Delete,
        "POST" if has("delete") => Action::Delete,
        _ => Action::Put,
    }
}

/// Makes an error of ours that can travel among those of requests.
pub fn failure(cause: impl Into<Box<dyn Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "bucket", source: cause.into() }
}

pub fn refusal_in(error: &object_store::Error) -> Option<&Refusal> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

/// Whether the keys lack a right.
pub fn is_denial(error: &object_store::Error) -> bool {
    refusal_in(error).is_some_and(Refusal::is_denial)
}

/// Lists an error and all that led to it.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map_or(String::new(), ToString::to_string)
}
