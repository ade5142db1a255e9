//! Which storage a path names.

use std::path::{Path, PathBuf};

use super::address;
use super::bucket::{SERVICES, service};
use super::file_system::FileSystem;
use super::object_storage::ObjectStorage;
use super::storage::{Properties, Storage};

/// Returns the storage that holds a path.
pub fn storage(path: &Path) -> &'static dyn Storage {
    if service(path).is_some() { &ObjectStorage } else { &FileSystem }
}

/// Returns the properties of the storage that holds a path.
pub fn properties(path: &Path) -> Properties {
    storage(path).properties()
}

/// Returns what a path that a user wrote means from `base`, or why it cannot be used.
pub fn join(base: &Path, path: &Path) -> Result<PathBuf, String> {
    check_scheme(path)?;
    let joined = if address::scheme(path).is_some() { path.to_owned() } else { base.join(path) };
    storage(&joined).normalise(joined)
}

fn check_scheme(path: &Path) -> Result<(), String> {
    let Some(given) = address::scheme(path) else {
        for scheme in SERVICES.iter().map(|service| service.scheme()) {
            // Python's `pathlib` does this to an address.
            if path.to_string_lossy().starts_with(&format!("{scheme}:/")) {
                return Err(format!("write `{scheme}://`, not `{scheme}:/`"));
            }
        }
        return Ok(());
    };
    if service(path).is_some() {
        return Ok(());
    }
    let lower_case = given.to_lowercase();
    let mut known = Vec::new();
    for service in SERVICES {
        let scheme = service.scheme();
        if scheme == lower_case || service.foreign_schemes().contains(&lower_case.as_str()) {
            return Err(format!("the scheme `{given}://` is not supported; write `{scheme}://`"));
        }
        known.push(format!("`{scheme}://`"));
    }
    let known = known.join(", or ");
    Err(format!("the scheme `{given}://` is not supported; use a plain path, or {known}"))
}

#[cfg(test)]
mod tests {
    use super::address::parent;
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
