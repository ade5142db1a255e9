//! Putting the parts of uploads together from fragments that come in any order.
//!
//! A part goes up once it is full. Those that wait longest for the rest are set aside in the bucket
//! when memory runs short, so no number of open parts breaks the budget, and none touches a disk.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};
use serde::{Deserialize, Serialize};

use super::client::{Object, start};
use super::objects::digest_of;
use super::refusal::failure;
use super::upload::{Upload, part_bytes};
use crate::disk::allowance::Allowance;
use crate::disk::pending::Pending;
use crate::error::{InFile, Result};
use crate::meter;

/// What it takes to keep track of a fragment.
const A_FRAGMENT: u64 = 128;

/// A file's number, and that of one of its parts.
type PartKey = (usize, usize);

/// Bytes of a part that lie in an object of their own.
#[derive(Clone, Serialize, Deserialize)]
struct SetAside {
    /// In the part's file.
    offset: u64,
    bytes: u64,
    object: String,
    /// In that object.
    at: u64,
    /// The digest of that object's ETag.
    #[serde(default)]
    version: Option<u64>,
}

impl SetAside {
    fn lies_in(&self, found: &ObjectMeta) -> bool {
        let is_other = |(version, e_tag): (u64, &str)| version != digest_of(e_tag);
        self.at + self.bytes <= found.size
            && !self.version.zip(found.e_tag.as_deref()).is_some_and(is_other)
    }
}

#[derive(Default)]
struct OpenPart {
    /// Each with its offset in the file.
    fragments: Vec<(u64, Bytes)>,
    memory: u64,
    set_aside: Vec<SetAside>,
    filled: u64,
    touched: u64,
}

/// All that is in the bucket of some uploads. Any ranks can go on from it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PartsState {
    /// With their ETags.
    done: Vec<(PartKey, String)>,
    open: Vec<(PartKey, Vec<SetAside>)>,
}

impl PartsState {
    pub fn merge(mut self, other: Self) -> Self {
        self.done.extend(other.done);
        self.open.extend(other.open);
        self
    }

    /// Whether the objects in `folder` that it relies on are as they were written.
    pub fn is_intact(&self, folder: &Path) -> Result<bool> {
        let listed = start(folder, |folder| async move { folder.all_below().await });
        let listed = listed.wait().reading(folder)?;
        let by_name = BTreeMap::from_iter(listed.iter().map(|at| (at.location.filename(), at)));
        let mut pieces = self.open.iter().flat_map(|(_, set_aside)| set_aside);
        Ok(pieces.all(|piece| {
            by_name.get(&Some(piece.object.as_str())).is_some_and(|found| piece.lies_in(found))
        }))
    }

    /// By file, the ETags of its parts in order.
    pub fn into_tags(mut self) -> BTreeMap<usize, Vec<String>> {
        self.done.sort();
        let mut tags = BTreeMap::<_, Vec<_>>::new();
        for ((file, _), tag) in self.done {
            tags.entry(file).or_default().push(tag);
        }
        tags
    }
}

/// The parts that one rank uploads.
pub struct Parts {
    /// By file: its path, its size and its upload.
    files: BTreeMap<usize, (PathBuf, u64, Upload)>,
    /// Where fragments are set aside.
    folder: PathBuf,
    allowance: Allowance,
    open: BTreeMap<PartKey, OpenPart>,
    /// That of all open parts.
    memory: u64,
    in_flight: VecDeque<(PartKey, u64, Pending<String>)>,
    done: BTreeMap<PartKey, String>,
    clock: u64,
}

impl Parts {
    pub fn new(
        files: BTreeMap<usize, (PathBuf, u64, Upload)>,
        folder: &Path,
        allowance: Allowance,
    ) -> Self {
        Self {
            files,
            folder: folder.to_owned(),
            allowance,
            open: BTreeMap::new(),
            memory: 0,
            in_flight: VecDeque::new(),
            done: BTreeMap::new(),
            clock: 0,
        }
    }

    /// The offsets of a part in its file.
    fn span(&self, (file, part): PartKey) -> std::ops::Range<u64> {
        let bytes = self.files[&file].1;
        let start = part as u64 * part_bytes(bytes);
        start..bytes.min(start + part_bytes(bytes))
    }

    /// Takes over the parts that start where `is_own` says, which is given a file and an offset.
    pub fn adopt(&mut self, state: &PartsState, is_own: impl Fn(usize, u64) -> bool) {
        for (key, tag) in &state.done {
            if is_own(key.0, self.span(*key).start) {
                self.done.insert(*key, tag.clone());
            }
        }
        for (key, set_aside) in &state.open {
            if is_own(key.0, self.span(*key).start) {
                let filled = set_aside.iter().map(|piece| piece.bytes).sum();
                let part = OpenPart { set_aside: set_aside.clone(), filled, ..OpenPart::default() };
                self.open.insert(*key, part);
            }
        }
    }

    /// The bytes must lie within one part. They keep this much `memory` alive.
    pub fn put(&mut self, file: usize, offset: u64, bytes: Bytes, memory: u64) -> Result<()> {
        let key = (file, (offset / part_bytes(self.files[&file].1)) as usize);
        let span = self.span(key);
        self.clock += 1;
        self.memory += memory + A_FRAGMENT;
        let part = self.open.entry(key).or_default();
        part.memory += memory + A_FRAGMENT;
        part.filled += bytes.len() as u64;
        part.touched = self.clock;
        part.fragments.push((offset, bytes));
        if part.filled == span.end - span.start {
            self.send(key)?;
        }
        // The rest is for parts that are on their way.
        let most = (self.allowance.for_writing() * 2 / 3).max(span.end - span.start);
        if self.memory > most {
            self.set_aside(most / 2)?;
        }
        self.make_room(0)
    }

    fn make_room(&mut self, bytes: u64) -> Result<()> {
        let mut in_flight: u64 = self.in_flight.iter().map(|(_, bytes, _)| bytes).sum();
        while in_flight > 0 && self.memory + in_flight + bytes > self.allowance.for_writing() {
            in_flight -= self.wait_for_one()?;
        }
        Ok(())
    }

    /// Returns the memory that is free again.
    fn wait_for_one(&mut self) -> Result<u64> {
        let Some((key, bytes, sent)) = self.in_flight.pop_front() else { return Ok(0) };
        self.done.insert(key, sent.wait().writing(&self.files[&key.0].0)?);
        Ok(bytes)
    }

    /// What no fragment covers is zeros.
    fn send(&mut self, key: PartKey) -> Result<()> {
        const READS_AT_ONCE: usize = 8;
        let span = self.span(key);
        let OpenPart { mut fragments, memory, set_aside, .. } =
            self.open.remove(&key).unwrap_or_default();
        self.memory -= memory;
        // Even a part of zeros takes a connection.
        let weight = (span.end - span.start).max(memory).max(self.allowance.for_writing() / 64);
        self.make_room(weight)?;
        meter::count_written(span.end - span.start);
        let folder = Object::at(&self.folder).writing(&self.folder)?;
        let whole = async move {
            let read = |piece: SetAside| {
                let object = folder.below(&piece.object);
                async move {
                    let found = object.get_range(piece.at..piece.at + piece.bytes).await?;
                    if !piece.lies_in(&found.meta) {
                        return Err(failure("bytes that were set aside have changed; run again"));
                    }
                    Ok((piece.offset, found.bytes().await?))
                }
            };
            let reads = stream::iter(set_aside).map(read).buffer_unordered(READS_AT_ONCE);
            fragments.extend(reads.try_collect::<Vec<_>>().await?);
            Ok(with_zeros_between(fragments, span))
        };
        let (path, _, upload) = &self.files[&key.0];
        self.in_flight.push_back((key, weight, upload.put_part(path, key.1, whole)));
        Ok(())
    }

    /// Moves fragments to the bucket until no more than `kept` bytes are left.
    fn set_aside(&mut self, kept: u64) -> Result<()> {
        let object = format!("aside-{:032x}", fastrand::u128(..));
        let mut parts = Vec::from_iter(self.open.values_mut().filter(|part| part.memory > 0));
        parts.sort_by_key(|part| part.touched);
        let mut contents = Vec::new();
        let mut at = 0;
        for part in parts {
            if self.memory <= kept {
                break;
            }
            self.memory -= std::mem::take(&mut part.memory);
            part.fragments.sort_by_key(|(offset, _)| *offset);
            for (offset, fragment) in std::mem::take(&mut part.fragments) {
                let bytes = fragment.len() as u64;
                match part.set_aside.last_mut() {
                    Some(last) if last.object == object && last.offset + last.bytes == offset => {
                        last.bytes += bytes;
                    }
                    _ => {
                        let object = object.clone();
                        part.set_aside.push(SetAside { offset, bytes, object, at, version: None });
                    }
                }
                at += bytes;
                contents.push(fragment);
            }
        }
        if contents.is_empty() {
            return Ok(());
        }
        meter::count_written(at);
        let path = self.folder.join(&object);
        let payload = PutPayload::from_iter(contents);
        let put = |object: Object| async move { object.store().put(&object.key, payload).await };
        let version = start(&path, put).wait().writing(&path)?.e_tag.as_deref().map(digest_of);
        for part in self.open.values_mut() {
            for piece in part.set_aside.iter_mut().rev().take_while(|piece| piece.object == object)
            {
                piece.version = version;
            }
        }
        Ok(())
    }

    /// Gets all that this rank holds into the bucket, and tells where it is.
    pub fn flush(&mut self) -> Result<PartsState> {
        self.set_aside(0)?;
        while !self.in_flight.is_empty() {
            self.wait_for_one()?;
        }
        let open = self.open.iter().map(|(key, part)| (*key, part.set_aside.clone())).collect();
        Ok(PartsState { done: self.done.clone().into_iter().collect(), open })
    }

    /// Starts to upload the parts that are left, once no more fragments will come.
    pub fn send_rest(&mut self, is_own: impl Fn(usize, u64) -> bool) -> Result<()> {
        let count = |bytes: u64| bytes.div_ceil(part_bytes(bytes)).max(1) as usize;
        let all = self
            .files
            .iter()
            .flat_map(|(&file, (_, bytes, _))| (0..count(*bytes)).map(move |part| (file, part)));
        let is_sent = |key: &PartKey| {
            self.done.contains_key(key) || self.in_flight.iter().any(|(sent, ..)| sent == key)
        };
        let mut left =
            Vec::from_iter(all.filter(|key| is_own(key.0, self.span(*key).start) && !is_sent(key)));
        // Those that hold memory go first.
        left.sort_by_key(|key| self.open.get(key).is_none_or(|part| part.memory == 0));
        for key in left {
            self.send(key)?;
        }
        Ok(())
    }
}

fn with_zeros_between(mut fragments: Vec<(u64, Bytes)>, span: std::ops::Range<u64>) -> PutPayload {
    static ZEROS: LazyLock<Bytes> = LazyLock::new(|| vec![0; 256 << 10].into());
    fragments.sort_by_key(|(offset, _)| *offset);
    let mut chunks = Vec::new();
    let mut at = span.start;
    for (offset, fragment) in fragments.into_iter().chain([(span.end, Bytes::new())]) {
        while at < offset {
            chunks.push(ZEROS.slice(..ZEROS.len().min((offset - at) as usize)));
            at += chunks[chunks.len() - 1].len() as u64;
        }
        at += fragment.len() as u64;
        chunks.push(fragment);
    }
    chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect()
}
