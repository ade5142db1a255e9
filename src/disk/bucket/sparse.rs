//! A file that is written at any offsets, kept in a bucket as a folder: its writes in the order of
//! their offsets, some MiB to an object, and an `index` of where each lies.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::client::{Object, start};
use super::objects::{self, put_payload};
use super::refusal::failure;
use crate::disk::allowance::Allowance;
use crate::disk::pending::Pending;
use crate::meter;

const INDEX: &str = "index";

/// This much goes into the index itself, so a small file takes one request.
const MOST_INLINE: usize = 64 << 10;

/// A rank writes up to three files at a time, each with one object in the making and these on
/// their way.
const IN_FLIGHT: usize = 2;

/// Where the bytes of a sparse file lie. It is stored as MessagePack, with the names of its fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SparseIndex {
    /// They ascend in the file.
    #[serde(rename = "stretches")]
    entries: Vec<IndexEntry>,
    inline: Bytes,
}

/// Consecutive bytes of the file: their offset in it, their length, the number of their object unless
/// they are inline, and their offset there.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct IndexEntry(u64, u64, Option<u32>, u64);

impl IndexEntry {
    fn end(&self) -> u64 {
        self.0.saturating_add(self.1)
    }
}

impl SparseIndex {
    pub fn load(path: &Path) -> io::Result<Self> {
        let index: Self =
            rmp_serde::from_slice(&objects::read(&path.join(INDEX))?).map_err(io::Error::other)?;
        let is_sound = index.entries.is_sorted_by(|a, b| a.end() <= b.0)
            && index.entries.iter().all(|&IndexEntry(_, bytes, object, at)| {
                object.is_some() || at.saturating_add(bytes) <= index.inline.len() as u64
            });
        if is_sound { Ok(index) } else { Err(io::Error::other("its index is damaged")) }
    }

    /// Starts to put it into the bucket, as the index of the file at `path`.
    pub fn save(&self, path: &Path) -> Pending<()> {
        match rmp_serde::to_vec_named(self) {
            Ok(bytes) => put_payload(&path.join(INDEX), bytes.into()),
            Err(cause) => Pending::ready(Err(io::Error::other(cause))),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.entries.last().map_or(0, IndexEntry::end)
    }

    pub fn memory(&self) -> u64 {
        (size_of_val(&self.entries[..]) + self.inline.len()) as u64
    }

    /// Returns the entries that hold wanted bytes, cut to those.
    fn clipped(&self, wanted: Range<u64>) -> impl Iterator<Item = IndexEntry> {
        let Range { start: from, end: to } = wanted;
        let first = self.entries.partition_point(|entry| entry.end() <= from);
        let within = self.entries[first..].iter().take_while(move |entry| entry.0 < to);
        within.map(move |entry @ &IndexEntry(offset, _, object, at)| {
            let start = offset.max(from);
            IndexEntry(start, entry.end().min(to) - start, object, at + start - offset)
        })
    }

    /// Returns the numbers of the objects that hold these bytes.
    pub fn objects_in(&self, wanted: &Range<u64>) -> impl Iterator<Item = u32> {
        self.clipped(wanted.clone()).filter_map(|entry| entry.2)
    }

    /// Puts bytes together without a request. Returns `None` if `object` lacks one that they lie in.
    pub fn assemble<'a>(
        &'a self,
        wanted: Range<u64>,
        object: impl Fn(u32) -> Option<&'a Bytes>,
    ) -> Option<Vec<u8>> {
        if self.objects_in(&wanted).any(|number| object(number).is_none()) {
            return None;
        }
        let mut whole = vec![0; (wanted.end - wanted.start) as usize];
        for IndexEntry(offset, length, number, at) in self.clipped(wanted.clone()) {
            let source = number.map_or(Some(&self.inline), &object)?;
            let place = &mut whole[(offset - wanted.start) as usize..][..length as usize];
            place.copy_from_slice(source.get(at as usize..(at + length) as usize)?);
        }
        Some(whole)
    }

    /// Starts to read bytes from the bucket.
    pub fn read(self: &Arc<Self>, path: &Path, wanted: Range<u64>) -> Pending<Bytes> {
        const READS_AT_ONCE: usize = 8;
        let clipped = Vec::from_iter(self.clipped(wanted.clone()));
        let index = self.clone();
        start(path, |folder| async move {
            // Neighbours in one object come in one request, whatever holes lie between them.
            let touch = |a: &IndexEntry, b: &IndexEntry| a.2 == b.2 && a.3 + a.1 == b.3;
            let groups = Vec::from_iter(clipped.chunk_by(touch).map(<[_]>::to_vec));
            let read = |group| read_group(index.clone(), folder.clone(), group);
            let mut reads = stream::iter(groups).map(read).buffer_unordered(READS_AT_ONCE);
            let length = (wanted.end - wanted.start) as usize;
            let mut whole = Vec::new();
            while let Some((group, mut bytes)) = reads.try_next().await? {
                if bytes.len() == length {
                    return Ok(bytes);
                }
                whole.resize(length, 0);
                for IndexEntry(offset, length, ..) in group {
                    let place = &mut whole[(offset - wanted.start) as usize..][..length as usize];
                    place.copy_from_slice(&bytes.split_to(length as usize));
                }
            }
            whole.resize(length, 0);
            Ok(whole.into())
        })
    }
}

async fn read_group(
    index: Arc<SparseIndex>,
    folder: Object,
    group: Vec<IndexEntry>,
) -> object_store::Result<(Vec<IndexEntry>, Bytes)> {
    let IndexEntry(_, _, object, at) = group[0];
    let length: u64 = group.iter().map(|entry| entry.1).sum();
    let bytes = match object {
        Some(number) => {
            folder.below(&number.to_string()).get_range(at..at + length).await?.bytes().await?
        }
        None => index.inline.slice(at as usize..(at + length) as usize),
    };
    if bytes.len() as u64 == length {
        Ok((group, bytes))
    } else {
        Err(failure("an object ends early"))
    }
}

/// The writer of a sparse file in a bucket.
#[derive(Default)]
pub struct SparseWriter {
    allowance: Allowance,
    index: SparseIndex,
    /// Each with its offset.
    waiting: Vec<(u64, Bytes)>,
    waiting_bytes: usize,
    objects: u32,
    in_flight: Vec<Pending<()>>,
    /// The objects that have been made since the last `take_objects`, with their numbers.
    made: Vec<(u32, Bytes)>,
    has_news: bool,
}

/// What the bucket still lacks of a file that has been closed.
pub struct Closed {
    pub index: SparseIndex,
    /// The puts of its last objects.
    pub puts: Vec<Pending<()>>,
}

impl SparseWriter {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, ..Self::default() }
    }

    pub fn write_at(&mut self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        meter::count_written(bytes.len() as u64);
        self.waiting.push((offset, Bytes::copy_from_slice(bytes)));
        self.waiting_bytes += bytes.len();
        self.has_news = true;
        let object_bytes = self.allowance.for_writing() / (3 * (IN_FLIGHT as u64 + 1));
        if self.waiting_bytes as u64 >= object_bytes {
            self.send_object(path);
            if self.in_flight.len() > IN_FLIGHT {
                self.in_flight.remove(0).wait()?;
            }
        }
        Ok(())
    }

    /// Notes that what waits will lie in `object` from `at` on, and returns it in that order.
    fn place_waiting(&mut self, object: Option<u32>, mut at: u64) -> Vec<Bytes> {
        self.waiting.sort_by_key(|(offset, _)| *offset);
        self.waiting_bytes = 0;
        for (offset, bytes) in &self.waiting {
            let length = bytes.len() as u64;
            match self.index.entries.last_mut() {
                Some(last) if (last.end(), last.2, last.3 + last.1) == (*offset, object, at) => {
                    last.1 += length
                }
                _ => self.index.entries.push(IndexEntry(*offset, length, object, at)),
            }
            at += length;
        }
        self.waiting.drain(..).map(|(_, bytes)| bytes).collect()
    }

    /// Makes an object of the writes that wait.
    fn send_object(&mut self, path: &Path) {
        let number = self.objects;
        self.objects += 1;
        let object = Bytes::from(self.place_waiting(Some(number), 0).concat());
        self.in_flight.push(put_payload(&path.join(number.to_string()), object.clone().into()));
        self.made.push((number, object));
    }

    pub fn take_objects(&mut self) -> Vec<(u32, Bytes)> {
        std::mem::take(&mut self.made)
    }

    /// Starts to put all writes into the bucket, unless there were none. More may follow.
    pub fn close(&mut self, path: &Path) -> Option<Closed> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        if self.index.inline.len() + self.waiting_bytes <= MOST_INLINE {
            let mut inline = vec![self.index.inline.clone()];
            inline.extend(self.place_waiting(None, inline[0].len() as u64));
            self.index.inline = inline.concat().into();
        } else {
            self.send_object(path);
        }
        self.index.entries.retain(|entry| entry.1 > 0);
        self.index.entries.sort_by_key(|entry| entry.0);
        Some(Closed { index: self.index.clone(), puts: std::mem::take(&mut self.in_flight) })
    }
}
