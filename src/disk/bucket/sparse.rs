//! A file that is written at any offsets, kept in a bucket as a folder: its writes in the order of
//! their offsets, some MiB to an object, and an `index` of where each lies.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutPayload};
use serde::{Deserialize, Serialize};

use super::client::{Object, failure, start};
use super::objects;
use crate::disk::allowance;
use crate::disk::pending::Pending;
use crate::meter;

const INDEX: &str = "index";

/// This much goes into the index itself, so a small file takes one request.
const MOST_INLINE: usize = 64 << 10;

/// A rank writes up to three files at a time, each with one object in the making and these on
/// their way.
const IN_FLIGHT: usize = 2;

/// It is stored, as MessagePack with the names of its fields.
#[derive(Default, Serialize, Deserialize)]
pub struct SparseIndex {
    /// Ascending.
    stretches: Vec<Stretch>,
    inline: Bytes,
}

/// Its offset in the file, its length, the number of its object unless it is inline, and its offset
/// there.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stretch(u64, u64, Option<u32>, u64);

impl Stretch {
    fn end(&self) -> u64 {
        self.0.saturating_add(self.1)
    }
}

impl SparseIndex {
    pub fn load(path: &Path) -> io::Result<Self> {
        let index: Self =
            rmp_serde::from_slice(&objects::read(&path.join(INDEX))?).map_err(io::Error::other)?;
        let is_sound = index.stretches.is_sorted_by(|a, b| a.end() <= b.0)
            && index.stretches.iter().all(|&Stretch(_, bytes, object, at)| {
                object.is_some() || at.saturating_add(bytes) <= index.inline.len() as u64
            });
        if is_sound { Ok(index) } else { Err(io::Error::other("its index is damaged")) }
    }

    pub fn bytes(&self) -> u64 {
        self.stretches.last().map_or(0, Stretch::end)
    }

    pub fn read(self: &Arc<Self>, path: &Path, wanted: Range<u64>) -> Pending<Bytes> {
        const READS_AT_ONCE: usize = 8;
        let first = self.stretches.partition_point(|stretch| stretch.end() <= wanted.start);
        let within = self.stretches[first..].iter().take_while(|stretch| stretch.0 < wanted.end);
        let clipped = Vec::from_iter(within.map(|stretch @ &Stretch(offset, _, object, at)| {
            let start = offset.max(wanted.start);
            Stretch(start, stretch.end().min(wanted.end) - start, object, at + start - offset)
        }));
        let index = self.clone();
        start(path, |folder| async move {
            // Neighbours in one object come in one request, whatever holes lie between them.
            let touch = |a: &Stretch, b: &Stretch| a.2 == b.2 && a.3 + a.1 == b.3;
            let runs = Vec::from_iter(clipped.chunk_by(touch).map(<[_]>::to_vec));
            let read = |run| read_run(index.clone(), folder.clone(), run);
            let mut reads = stream::iter(runs).map(read).buffer_unordered(READS_AT_ONCE);
            let length = (wanted.end - wanted.start) as usize;
            let mut whole = Vec::new();
            while let Some((run, mut bytes)) = reads.try_next().await? {
                if bytes.len() == length {
                    return Ok(bytes);
                }
                whole.resize(length, 0);
                for Stretch(offset, length, ..) in run {
                    let place = &mut whole[(offset - wanted.start) as usize..][..length as usize];
                    place.copy_from_slice(&bytes.split_to(length as usize));
                }
            }
            whole.resize(length, 0);
            Ok(whole.into())
        })
    }
}

async fn read_run(
    index: Arc<SparseIndex>,
    folder: Object,
    run: Vec<Stretch>,
) -> object_store::Result<(Vec<Stretch>, Bytes)> {
    let Stretch(_, _, object, at) = run[0];
    let length: u64 = run.iter().map(|stretch| stretch.1).sum();
    let bytes = match object {
        Some(number) => {
            folder.below(&number.to_string()).get_range(at..at + length).await?.bytes().await?
        }
        None => index.inline.slice(at as usize..(at + length) as usize),
    };
    if bytes.len() as u64 == length {
        Ok((run, bytes))
    } else {
        Err(failure("an object ends early"))
    }
}

#[derive(Default)]
pub struct SparseWriter {
    index: SparseIndex,
    /// Each with its offset.
    waiting: Vec<(u64, Bytes)>,
    waiting_bytes: usize,
    objects: u32,
    in_flight: VecDeque<Pending<()>>,
    has_news: bool,
}

impl SparseWriter {
    pub fn write_at(&mut self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        meter::count_written(bytes.len() as u64);
        self.waiting.push((offset, Bytes::copy_from_slice(bytes)));
        self.waiting_bytes += bytes.len();
        self.has_news = true;
        if self.waiting_bytes as u64 >= allowance::for_writing() / (3 * (IN_FLIGHT as u64 + 1)) {
            self.send_object(path);
            self.wait_until(IN_FLIGHT)?;
        }
        Ok(())
    }

    /// Notes that what waits will lie in `object` from `at` on, and returns it in that order.
    fn place_waiting(&mut self, object: Option<u32>, mut at: u64) -> Vec<Bytes> {
        self.waiting.sort_by_key(|(offset, _)| *offset);
        self.waiting_bytes = 0;
        for (offset, bytes) in &self.waiting {
            let length = bytes.len() as u64;
            match self.index.stretches.last_mut() {
                Some(last) if (last.end(), last.2, last.3 + last.1) == (*offset, object, at) => {
                    last.1 += length
                }
                _ => self.index.stretches.push(Stretch(*offset, length, object, at)),
            }
            at += length;
        }
        self.waiting.drain(..).map(|(_, bytes)| bytes).collect()
    }

    fn send_object(&mut self, path: &Path) {
        let number = self.objects;
        self.objects += 1;
        let payload = self.place_waiting(Some(number), 0).into_iter().collect();
        self.send(&path.join(number.to_string()), payload);
    }

    fn send(&mut self, path: &Path, payload: PutPayload) {
        meter::count_file();
        let put = |object: Object| async move {
            object.store().put(&object.key, payload).await.map(drop)
        };
        self.in_flight.push_back(start(path, put));
    }

    fn wait_until(&mut self, most_in_flight: usize) -> io::Result<()> {
        let excess = self.in_flight.len().saturating_sub(most_in_flight);
        self.in_flight.drain(..excess).try_for_each(Pending::wait)
    }

    pub fn close(&mut self, path: &Path) -> io::Result<()> {
        if !std::mem::take(&mut self.has_news) {
            return Ok(());
        }
        if self.index.inline.len() + self.waiting_bytes <= MOST_INLINE {
            let mut inline = vec![self.index.inline.clone()];
            inline.extend(self.place_waiting(None, inline[0].len() as u64));
            self.index.inline = inline.concat().into();
        } else {
            self.send_object(path);
        }
        self.index.stretches.retain(|stretch| stretch.1 > 0);
        self.index.stretches.sort_by_key(|stretch| stretch.0);
        let index = rmp_serde::to_vec_named(&self.index).map_err(io::Error::other)?;
        self.send(&path.join(INDEX), index.into());
        self.wait_until(0)
    }
}
