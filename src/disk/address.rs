//! Paths that name objects: `s3://bucket/key`. They travel as any other path does.

use std::path::{Path, PathBuf};

const SCHEME: &str = "s3://";

pub fn is_object(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// The bucket and the key of a path that `is_object`.
pub(super) fn split(path: &Path) -> (&str, &str) {
    let rest = path.to_str().and_then(|text| text.strip_prefix(SCHEME)).unwrap_or_default();
    rest.split_once('/').unwrap_or((rest, ""))
}

pub(super) fn object(bucket: &str, key: &str) -> PathBuf {
    format!("{SCHEME}{bucket}/{key}").trim_end_matches('/').into()
}

/// A bucket is its own parent, as the root is.
pub fn parent(path: &Path) -> &Path {
    if is_object(path) && split(path).1.is_empty() {
        return path;
    }
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What a path that a user wrote means from `base`, or why it cannot be used.
pub fn join(base: &Path, path: &Path) -> Result<PathBuf, String> {
    let text = path.to_string_lossy();
    let joined = match scheme(&text) {
        Some("s3") => path.to_owned(),
        Some(other) if ["s3", "s3a", "s3n"].contains(&&*other.to_lowercase()) => {
            return Err(format!("the scheme `{other}://` is not supported; write `{SCHEME}`"));
        }
        Some(other) => {
            return Err(format!(
                "the scheme `{other}://` is not supported; use a plain path, or `{SCHEME}`"
            ));
        }
        // Python's `pathlib` does this to an address.
        None if text.starts_with("s3:/") => return Err(format!("write `{SCHEME}`, not `s3:/`")),
        None => base.join(path),
    };
    if is_object(&joined) { normalised(&joined) } else { Ok(joined) }
}

fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.split_once("://")?;
    let is_plain = scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_plain && scheme.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(scheme)
}

/// A bucket would take `.`, `..` and doubled slashes literally.
fn normalised(path: &Path) -> Result<PathBuf, String> {
    let (bucket, key) = split(path);
    let is_plain = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_plain || !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        // It is not repeated, since it may hold a secret.
        return Err(format!(
            "a bucket's name must follow `{SCHEME}`; keys and the endpoint go in the variables \
             AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        ));
    }
    if key.contains(|c: char| c.is_ascii_control()) {
        return Err(format!("the key {key:?} holds a control character"));
    }
    let mut names = Vec::new();
    for name in key.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop().ok_or(format!("`..` leads out of the bucket `{bucket}`"))?),
            _ => names.push(name),
        }
    }
    Ok(object(bucket, &names.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_stand_alone_and_are_spelt_one_way() {
        let joined = |base: &str, path: &str| {
            join(base.as_ref(), path.as_ref()).map(|path| path.display().to_string())
        };
        assert_eq!(joined("/here", "s3://b//x/./y/").unwrap(), "s3://b/x/y");
        assert_eq!(joined("s3://b/x", "../y z/%41").unwrap(), "s3://b/y z/%41");
        assert_eq!(joined("s3://b/x", "/local").unwrap(), "/local");
        assert_eq!(joined("/here", "a b://c").unwrap(), "/here/a b://c");
        assert_eq!(parent(parent("s3://b/x".as_ref())).as_os_str(), "s3://b");
        for (path, words) in [
            ("gs://b/x", "`gs://`"),
            ("S3://b/x", "write `s3://`"),
            ("s3:/b/x", "not `s3:/`"),
            ("s3:///x", "bucket's name"),
            ("s3://b/..", "out of the bucket"),
        ] {
            assert!(joined("/here", path).unwrap_err().contains(words), "{path}");
        }
        assert!(!joined("/", "s3://id:hush@b/x").unwrap_err().contains("hush"));
    }
}
