//! Looking at, listing, reading, writing and removing whole objects.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::list::PaginatedListOptions;
use object_store::{
    Error, GetOptions, GetResult, ObjectMeta, ObjectStoreExt, PutMode, PutPayload, PutResult,
    Result, UpdateVersion,
};

use super::client::{Object, start};
use super::refusal::{failure, is_denial, refusal_in};
use super::service::Deletion;
use crate::disk::local::MATCHING;
use crate::disk::pending::Pending;
use crate::disk::stamp::{Entry, Stamp};
use crate::meter;

/// How many empty objects are looked at or removed at once.
const AT_ONCE: usize = 16;

/// An object is known by its ETag, so uploading the same bytes again changes nothing.
pub(super) fn stamp_of(meta: &ObjectMeta) -> Stamp {
    let version = meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string());
    Stamp::of_digest(meta.size, digest_of(&version))
}

pub(super) fn digest_of(e_tag: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(e_tag.trim_matches('"').as_bytes())
}

fn is_out_of_range(error: &Error) -> bool {
    refusal_in(error).is_some_and(|refusal| refusal.code == "InvalidRange")
}

impl Object {
    /// Amazon denies a get of what is missing to keys that may list only some prefixes. A listing
    /// then tells which it is.
    pub(super) async fn get(&self, options: GetOptions) -> Result<GetResult> {
        let extensions = options.extensions.clone();
        let denial = match self.store().get_opts(&self.key, options).await {
            Err(error) if is_denial(&error) => error,
            result => return result,
        };
        let options = PaginatedListOptions { max_keys: Some(1), extensions, ..Default::default() };
        match self.store().list_paginated(Some(self.key.as_ref()), options).await {
            Ok(page) if page.result.objects.iter().all(|found| found.location != self.key) => {
                Err(Error::NotFound { path: self.key.to_string(), source: "not listed".into() })
            }
            _ => Err(denial),
        }
    }

    pub(super) async fn get_range(&self, bytes: Range<u64>) -> Result<GetResult> {
        let options = GetOptions { range: Some(bytes.into()), ..GetOptions::default() };
        self.get(options).await
    }

    /// Gets at most this many of the first bytes.
    async fn get_start(&self, bytes: u64) -> Result<GetResult> {
        match self.get_range(0..bytes).await {
            // It is empty.
            Err(error) if is_out_of_range(&error) => self.store().get(&self.key).await,
            result => result,
        }
    }

    /// The answer to HEAD would have no body to say why it failed.
    pub(super) async fn head(&self) -> Result<GetResult> {
        self.get_start(1).await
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

    /// `object_store` lists the empty object `folder/`, with which consoles mark a folder, as `folder`.
    pub(super) async fn all_below(&self) -> Result<Vec<ObjectMeta>> {
        self.store().list(Some(&self.key)).try_collect().await
    }

    fn listed(&self, found: &ObjectMeta) -> Self {
        Self { bucket: self.bucket.clone(), key: found.location.clone() }
    }
}

pub fn stamp(path: &Path) -> Pending<Stamp> {
    start(path, |object| async move { Ok(stamp_of(&object.head().await?.meta)) })
}

/// Returns the stamp, and at most this many of the first bytes.
pub fn read_start(path: &Path, bytes: u64) -> Pending<(Stamp, Bytes)> {
    start(path, |object| async move {
        let found = object.get_start(bytes).await?;
        Ok((stamp_of(&found.meta), found.bytes().await?))
    })
}

/// Finding a file takes no right to list, and finding a folder none to get.
pub fn entry(path: &Path) -> Pending<Option<Entry>> {
    start(path, |object| async move {
        let file = match object.head_if_there().await {
            Ok(found) => Ok(found.map(|found| Entry::File { bytes: found.meta.size })),
            Err(error) if is_denial(&error) => Err(error),
            Err(error) => return Err(error),
        };
        // Some tools mark a folder with an empty object of its name.
        if matches!(file, Ok(Some(Entry::File { bytes: 1.. }))) {
            return file;
        }
        match object.is_prefix().await {
            Ok(true) => Ok(Some(Entry::Folder)),
            Ok(false) => file,
            Err(error) if is_denial(&error) && !matches!(file, Ok(None)) => file,
            Err(error) => Err(error),
        }
    })
}

pub fn read(path: &Path) -> io::Result<Bytes> {
    start(path, |object| async move { object.get(GetOptions::default()).await?.bytes().await })
        .wait()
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

pub fn put(path: &Path, bytes: Vec<u8>) -> Pending<()> {
    meter::count_written(bytes.len() as u64);
    put_payload(path, bytes.into())
}

/// The caller has counted the bytes as written.
pub(super) fn put_payload(path: &Path, payload: PutPayload) -> Pending<()> {
    meter::count_file();
    start(path, |object| async move { object.store().put(&object.key, payload).await.map(drop) })
}

/// Puts an object where this run has removed one. Each put is conditional, so that one which is
/// stalled halfway replaces nothing that another run has written since. Returns its stamp.
pub fn put_marker(path: &Path, bytes: &[u8]) -> io::Result<Stamp> {
    const ATTEMPTS: usize = 10;
    meter::count_file();
    meter::count_written(bytes.len() as u64);
    let bytes = Bytes::copy_from_slice(bytes);
    let put = |object: Object| async move {
        let mut mode = PutMode::Create;
        for _ in 0..ATTEMPTS {
            match object.store().put_opts(&object.key, bytes.clone().into(), mode.into()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {}
                Err(error) => return Err(error),
                Ok(PutResult { e_tag: Some(e_tag), .. }) => {
                    return Ok(Stamp::of_digest(bytes.len() as u64, digest_of(&e_tag)));
                }
                Ok(_) => return Ok(stamp_of(&object.head().await?.meta)),
            }
            // It is this run's own, whose answer was lost, or a late one of an earlier run.
            mode = match object.head_if_there().await? {
                Some(found) => {
                    PutMode::Update(UpdateVersion { e_tag: found.meta.e_tag, version: None })
                }
                None => PutMode::Create,
            };
        }
        Err(failure("another writer keeps replacing it"))
    };
    start(path, put).wait()
}

pub fn remove(path: &Path) -> io::Result<()> {
    start(path, |object| object.delete(Deletion::Object)).wait()
}

/// Removes the object, and all whose keys it is the folder of.
pub fn remove_all(path: &Path) -> Pending<()> {
    let remove = |object: Object| async move {
        let below = object.all_below().await?;
        let empty = Vec::from_iter(below.iter().filter(|f| f.size == 0).map(|f| object.listed(f)));
        let keys = below.into_iter().map(|found| found.location).chain([object.key.clone()]);
        let keys = stream::iter(BTreeSet::from_iter(keys)).map(Ok).boxed();
        object.store().delete_stream(keys).try_collect::<Vec<_>>().await?;
        let marks = stream::iter(empty).map(|folder| folder.delete(Deletion::FolderMark));
        marks.buffer_unordered(AT_ONCE).try_collect::<()>().await
    };
    start(path, remove)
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
    let look = |(object, bytes): (Object, u64)| async move {
        // An empty object that cannot be had under its listed name is a folder's mark.
        let is_mark = bytes == 0 && object.head_if_there().await?.is_none();
        let entry = if is_mark { Entry::Folder } else { Entry::File { bytes } };
        Ok::<_, Error>((object.path_of(&object.key), entry))
    };
    let list = |object: Object| async move {
        let mut below = object.all_below().await?;
        below.retain(|found| found.location != object.key);
        let below = Vec::from_iter(below.iter().map(|found| (object.listed(found), found.size)));
        stream::iter(below).map(look).buffered(AT_ONCE).try_collect::<Vec<_>>().await
    };
    let mut tree = BTreeMap::new();
    for (path, entry) in start(folder, list).wait()? {
        let above = path.ancestors().skip(1).take_while(|above| above.starts_with(folder));
        tree.extend(above.map(|above| (above.to_owned(), Entry::Folder)));
        tree.entry(path).or_insert(entry);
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
