//! The syntax of paths that name objects: `scheme://bucket/key`. They travel as any other path does.

use std::path::{Path, PathBuf};

/// Returns what stands before `://`, or `None` for a plain path.
pub fn scheme(path: &Path) -> Option<&str> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if !bytes.first()?.is_ascii_alphabetic() {
        return None;
    }
    let end = bytes.iter().position(|c| !c.is_ascii_alphanumeric() && !b"+-.".contains(c))?;
    if bytes[end..].starts_with(b"://") { str::from_utf8(&bytes[..end]).ok() } else { None }
}

/// Returns the bucket and the key of a path that has a scheme.
pub fn split(path: &Path) -> (&str, &str) {
    let (_, rest) = path.to_str().and_then(|text| text.split_once("://")).unwrap_or_default();
    rest.split_once('/').unwrap_or((rest, ""))
}

pub fn object(scheme: &str, bucket: &str, key: &str) -> PathBuf {
    format!("{scheme}://{bucket}/{key}").trim_end_matches('/').into()
}

/// Returns the folder that holds a path. A bucket is its own parent, as the root is.
pub fn parent(path: &Path) -> &Path {
    if scheme(path).is_some() && split(path).1.is_empty() {
        return path;
    }
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}
