//! Looking at, listing, reading, writing and removing whole objects.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{Error, GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, Result};

use super::client::{Object, cause_of, failure, start};
use super::http::Refusal;
use super::lease::fence;
use crate::disk::local::MATCHING;
use crate::disk::pending::Pending;
use crate::disk::{Entry, Stamp};
use crate::meter;

/// An object is known by its ETag, so uploading the same bytes again changes nothing.
pub(super) fn stamp_of(meta: &ObjectMeta) -> Stamp {
    let version = meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string());
    Stamp::of_digest(meta.size, xxhash_rust::xxh3::xxh3_64(version.trim_matches('"').as_bytes()))
}

fn is_out_of_range(error: &Error) -> bool {
    cause_of::<Refusal>(error).is_some_and(|refusal| refusal.code == "InvalidRange")
}

impl Object {
    pub(super) async fn get_range(&self, bytes: Range<u64>) -> Result<GetResult> {
        let options = GetOptions { range: Some(bytes.into()), ..GetOptions::default() };
        self.store().get_opts(&self.key, options).await
    }

    /// The answer to HEAD would have no body to say why it failed.
    pub(super) async fn head(&self) -> Result<GetResult> {
        match self.get_range(0..1).await {
            // It is empty.
            Err(error) if is_out_of_range(&error) => self.store().get(&self.key).await,
            result => result,
        }
    }

    pub(super) async fn head_if_there(&self) -> Result<Option<GetResult>> {
        if self.key.is_root() {
            return Ok(None);
        }
        match self.head().await {
            Err(Error::NotFound { .. }) => Ok(None),
            result => result.map(Some),
        }
    }

    async fn is_prefix(&self) -> Result<bool> {
        let prefix = (!self.key.is_root()).then(|| format!("{}/", self.key));
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let page = self.store().list_paginated(prefix.as_deref(), options).await?;
        Ok(prefix.is_none() || !page.result.objects.is_empty() || page.page_token.is_some())
    }

    async fn all_below(&self) -> Result<Vec<ObjectMeta>> {
        self.store().list(Some(&self.key)).try_collect().await
    }
}

pub fn stamp(path: &Path) -> Pending<Stamp> {
    start(path, |object| async move { Ok(stamp_of(&object.head().await?.meta)) })
}

pub fn entry(path: &Path) -> Pending<Option<Entry>> {
    start(path, |object| async move {
        let (file, is_prefix) =
            future::try_join(object.head_if_there(), object.is_prefix()).await?;
        // Some tools mark a folder with an empty object of its name.
        let bytes = file.map(|found| found.meta.size).filter(|bytes| *bytes > 0 || !is_prefix);
        Ok(bytes.map(|bytes| Entry::File { bytes }).or(is_prefix.then_some(Entry::Folder)))
    })
}

pub fn read(path: &Path) -> io::Result<Bytes> {
    start(path, |object| async move { object.store().get(&object.key).await?.bytes().await }).wait()
}

/// Fails unless the bytes are of the version with this stamp.
pub fn read_range(path: &Path, bytes: Range<u64>, stamp: Stamp) -> Pending<Bytes> {
    start(path, |object| async move {
        match object.get_range(bytes).await {
            Ok(found) if stamp_of(&found.meta) == stamp => found.bytes().await,
            Err(error) if !is_out_of_range(&error) && !matches!(error, Error::NotFound { .. }) => {
                Err(error)
            }
            _ => Err(failure("it changed during the run; run again once the input is at rest")),
        }
    })
}

pub fn put(path: &Path, bytes: Vec<u8>) -> io::Result<()> {
    fence()?;
    meter::count_file();
    meter::count_written(bytes.len() as u64);
    let put = |object: Object| async move { object.store().put(&object.key, bytes.into()).await };
    start(path, put).wait().map(drop)
}

pub fn remove(path: &Path) -> io::Result<()> {
    fence()?;
    start(path, |object| async move { object.store().delete(&object.key).await }).wait()
}

/// Removes the object, and all whose keys it is the folder of.
pub fn remove_all(path: &Path) -> io::Result<()> {
    fence()?;
    let remove = |object: Object| async move {
        let below = object.all_below().await?.into_iter().map(|found| found.location);
        let keys = below.chain([object.key.clone()]).map(Ok);
        object.store().delete_stream(stream::iter(keys).boxed()).try_collect::<Vec<_>>().await
    };
    start(path, remove).wait().map(drop)
}

pub fn size(path: &Path) -> io::Result<u64> {
    let sum = |object: Object| async move {
        let (own, below) = future::try_join(object.head_if_there(), object.all_below()).await?;
        Ok(own.iter().map(|found| &found.meta).chain(&below).map(|meta| meta.size).sum())
    };
    start(path, sum).wait()
}

/// What lies directly in a folder.
pub fn entries(folder: &Path) -> io::Result<BTreeMap<PathBuf, Entry>> {
    let list = |object: Object| async move {
        let listed = object.store().list_with_delimiter(Some(&object.key)).await?;
        let files = listed.objects.iter().filter(|found| found.location != object.key);
        let files = files.map(|found| (&found.location, Entry::File { bytes: found.size }));
        let folders = listed.common_prefixes.iter().map(|prefix| (prefix, Entry::Folder));
        Ok(files.chain(folders).map(|(key, entry)| (object.path_of(key), entry)).collect())
    };
    start(folder, list).wait()
}

/// What lies in a folder at any depth.
fn tree(folder: &Path) -> io::Result<BTreeMap<PathBuf, Entry>> {
    let list = |object: Object| async move {
        let files = object.all_below().await?.into_iter();
        Ok(Vec::from_iter(files.map(|found| (object.path_of(&found.location), found.size))))
    };
    let mut tree = BTreeMap::new();
    for (path, bytes) in start(folder, list).wait()? {
        let above = path.ancestors().skip(1).take_while(|above| above.starts_with(folder));
        tree.extend(above.map(|above| (above.to_owned(), Entry::Folder)));
        tree.entry(path).or_insert(Entry::File { bytes });
    }
    tree.remove(folder);
    Ok(tree)
}

pub fn matching(folder: &Path, pattern: &str) -> io::Result<BTreeMap<PathBuf, Entry>> {
    let is_deep = pattern.contains('/') || pattern.contains("**");
    let pattern = glob::Pattern::new(pattern).map_err(io::Error::other)?;
    let mut found = if is_deep { tree(folder) } else { entries(folder) }?;
    found.retain(|path, _| {
        let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        // That is how Hadoop marks a folder.
        !name.ends_with("_$folder$") && pattern.matches_with(&name, MATCHING)
    });
    Ok(found)
}
