//! Calls into decoders that may panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::error::{InFile, Result, bail};

/// Runs a decoder, and turns its panic on a damaged file into an error.
pub fn decoding<T, E: std::fmt::Display>(
    path: &Path,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.reading(path),
        Err(_) => bail!(Input, "{}: the file is damaged", path.display()),
    }
}
