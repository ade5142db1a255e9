//! The one error type: a message for people and a kind for scripts.

use std::fmt::Display;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// The result of anything that can fail in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job ended early.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
}

/// The class of an error. The discriminants are the documented exit codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Other = 1,
    Plan = 2,
    Input = 3,
    Disk = 4,
    Busy = 5,
    Environment = 6,
    Memory = 7,
    Task = 8,
    Mismatch = 9,
    Timeout = 10,
    Unavailable = 69,
    Bug = 70,
    Stopped = 75,
    Interrupted = 130,
    Terminated = 143,
    /// A fault of the input, with its exit code: this host lacks a file that another may have.
    AbsentOnHost,
}

/// Why this process can no longer use its storage.
static STORAGE_FAULT: OnceLock<Kind> = OnceLock::new();

/// From now on, a failure to read or write is of this kind. The cause reaches its error as mere words,
/// through the readers of Parquet, HDF5 and the like, which would call it a fault of the input.
pub(crate) fn blame_storage(kind: Kind) {
    STORAGE_FAULT.get_or_init(|| kind);
}

impl Error {
    /// An error of your own, to end a job from one of its ranks.
    pub fn other(message: impl Display) -> Self {
        Self::new(Kind::Other, message.to_string())
    }

    /// The status with which a process that met this error exits.
    pub fn exit_code(&self) -> u8 {
        if self.is_in_input() { Kind::Input as u8 } else { self.kind as u8 }
    }

    pub(crate) fn new(kind: Kind, message: String) -> Self {
        match (kind, STORAGE_FAULT.get()) {
            (Kind::Plan | Kind::Input | Kind::AbsentOnHost | Kind::Disk, Some(&kind)) => {
                Self { kind, message }
            }
            _ => Self { kind, message },
        }
    }

    /// Whether the job was ended from outside, with nothing wrong in it.
    pub(crate) fn is_interruption(&self) -> bool {
        matches!(self.kind, Kind::Stopped | Kind::Interrupted | Kind::Terminated)
    }

    pub(crate) fn is_in_plan(&self) -> bool {
        self.kind == Kind::Plan
    }

    pub(crate) fn is_in_input(&self) -> bool {
        matches!(self.kind, Kind::Input | Kind::AbsentOnHost)
    }

    pub(crate) fn is_absence_on_host(&self) -> bool {
        self.kind == Kind::AbsentOnHost
    }

    /// Puts `place` in front of the message.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    /// Puts indented lines below the message.
    pub(crate) fn followed_by(mut self, notes: Vec<String>) -> Self {
        self.message.extend(notes.iter().map(|note| format!("\n  {note}")));
        self
    }

    pub(crate) fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        Self::new(Kind::Bug, format!("panic: {}", text.unwrap_or("no message")))
    }
}

// Not for users: it would tie them to our version of Arrow.
#[doc(hidden)]
impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, cause) => cause.into(),
            other => Self::new(Kind::Input, other.to_string()),
        }
    }
}

/// Recovers an error of ours that had to pass through `std::io::Write`.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|other| Self::new(Kind::Disk, other.to_string()))
    }
}

macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($message)+))
    };
}

macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::error!($($error)+)) };
}

macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            $crate::error::bail!($($error)+)
        }
    };
}

pub(crate) use {bail, ensure, error};

/// An extension of `Result` that adds the file's name to an error from another library.
pub(crate) trait InFile<T> {
    fn reading(self, path: &Path) -> Result<T>;
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| error!(Input, "{}: {cause}", path.display()))
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| error!(Disk, "cannot write {}: {cause}", path.display()))
    }
}

/// A value from a user's file, quoted and cut to a length that suits a message.
pub(crate) fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 60;
    let value = value.as_ref();
    let start = String::from_utf8_lossy(&value[..value.len().min(SHOWN)]);
    format!("{start:?}{}", if value.len() > SHOWN { "..." } else { "" })
}

/// What to write instead of an unknown name: the nearest known one, or else the list.
pub(crate) fn suggest<S: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 30;
    const LONGEST_COMPARED: usize = 256;
    let known: Vec<S> = known.into_iter().collect();
    let names = known.iter().map(AsRef::as_ref);
    let nearest = (names.clone())
        .filter(|name| name.len().max(unknown.len()) <= LONGEST_COMPARED)
        .map(|name| (strsim::osa_distance(&name.to_lowercase(), &unknown.to_lowercase()), name))
        .min_by_key(|(distance, _)| *distance);
    match nearest {
        Some((distance, name)) if distance <= unknown.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        _ if known.is_empty() => "there are none".to_owned(),
        _ => {
            let listed: Vec<_> = names.take(LISTED).map(|name| format!("`{name}`")).collect();
            let more = if known.len() > LISTED { ", ..." } else { "" };
            format!("choose from {}{more}", listed.join(", "))
        }
    }
}
