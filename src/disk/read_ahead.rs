//! Reading remote files ahead of their readers, so that requests overlap each other and the work.
//!
//! Reads that follow each other in a file form a stream. A stream's requests reach further ahead the
//! longer it has gone on, or at once if its reader has said what it will read.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::allowance::Allowance;
use super::local::ends_early;
use super::pending::Pending;
use super::remote::RemoteFile;
use crate::budget::{KIB, MIB};

/// A smaller request takes no less time.
pub const LEAST_REQUEST: u64 = 64 * KIB;
const LARGEST_REQUEST: u64 = 4 * MIB;
const REQUESTS_A_STREAM: u64 = 6;

/// How far from a stream's end a read may start: readers go back for a header, or a block.
const SLACK: u64 = 128 * KIB;
const MOST_STREAMS: usize = 64;

/// A stream is over once this many reads have passed it by.
const PATIENCE: u64 = 256;

struct Block {
    end: u64,
    content: Content,
    /// Whether its last byte has been read, so that it is not likely to be wanted again.
    is_spent: bool,
    used: u64,
}

enum Content {
    Coming(Pending<Bytes>),
    Here(Bytes),
}

struct Stream {
    file: u64,
    next: u64,
    /// How much it has read.
    read: u64,
    /// Where it ends, if its reader has said so.
    end: Option<u64>,
    used: u64,
}

/// The blocks that one rank has requested, and the streams that it follows.
#[derive(Default)]
pub struct ReadAhead {
    allowance: Allowance,
    /// By file and start. They do not overlap.
    blocks: BTreeMap<(u64, u64), Block>,
    bytes: u64,
    streams: Vec<Stream>,
    clock: u64,
}

fn request_size(window: u64) -> u64 {
    1 << (window / REQUESTS_A_STREAM).clamp(4 * LEAST_REQUEST, LARGEST_REQUEST).ilog2()
}

impl ReadAhead {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, ..Self::default() }
    }

    /// Changes its memory, and drops what no longer fits.
    pub fn allow(&mut self, allowance: Allowance) {
        self.allowance = allowance;
        self.streams.clear();
        self.make_room(0);
    }

    /// Takes note that the bytes will be read in order, and soon.
    pub fn expect(&mut self, file: &RemoteFile, bytes: Range<u64>) {
        let start = bytes.start;
        let end = bytes.end.min(file.bytes);
        if end > start + LEAST_REQUEST {
            self.add(Stream { file: file.id, next: start, read: 0, end: Some(end), used: 0 });
        }
        let window = self.fair_window();
        self.request(file, start..end.min(start + window), request_size(window));
    }

    /// Takes the first bytes of a file that has just been opened.
    pub fn keep_start(&mut self, file: &RemoteFile, bytes: Bytes) {
        let end = bytes.len() as u64;
        if end > 0 {
            self.make_room(end);
            let content = Content::Here(bytes);
            self.blocks
                .insert((file.id, 0), Block { end, content, is_spent: false, used: self.clock });
            self.bytes += end;
        }
    }

    /// Requests bytes that will be read soon. It may request more, up to `limit`.
    pub fn prefetch(&mut self, file: &RemoteFile, bytes: Range<u64>, limit: u64) {
        let size = request_size(self.prefetch_room().max(bytes.end - bytes.start));
        let end = bytes.end.next_multiple_of(size).min(limit).min(file.bytes);
        self.request(file, bytes.start..end, size);
    }

    /// Returns how much to prefetch for one of several readers.
    pub fn prefetch_room(&self) -> u64 {
        self.allowance.for_reading() / 8
    }

    /// Likewise for a reader that is alone. Its stream's window leaves room for two such prefetches.
    pub fn lone_prefetch_room(&self) -> u64 {
        (self.allowance.for_reading() - self.window_of(1)) * 2 / 5
    }

    /// Passes the wanted bytes to `take`, in order. Nothing beyond `limit` is read ahead.
    pub fn read(
        &mut self,
        file: &RemoteFile,
        wanted: Range<u64>,
        limit: u64,
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        if wanted.end > file.bytes {
            return Err(ends_early(file.bytes));
        }
        let (window, end) = self.follow(file, &wanted);
        let end = end.unwrap_or(limit).clamp(wanted.end, file.bytes);
        let size = request_size(window);
        let mut at = wanted.start;
        while at < wanted.end {
            if self.block_at(file, at).is_none() {
                // Footers are read from their ends backwards.
                let start = at.min(file.bytes.saturating_sub(LEAST_REQUEST));
                let stop = wanted.end.min(at + self.fair_window()).max(at + LEAST_REQUEST);
                self.request(file, start..stop.min(file.bytes), size);
            }
            // In whole requests, not a little more with every read.
            let horizon = if at + window >= end { end } else { (at + window) / size * size };
            self.request(file, at..horizon.max(at + 1), size);
            // Those ahead may have pushed it out.
            self.request(file, at..at + 1, size);
            let start = self.block_at(file, at).expect("it was just asked for");
            let bytes = self.wait_for(file, start)?;
            let block = self.blocks.get_mut(&(file.id, start)).expect("it has just come");
            let stop = wanted.end.min(block.end);
            take(&bytes[(at - start) as usize..(stop - start) as usize]);
            block.is_spent = stop == block.end;
            at = stop;
        }
        Ok(())
    }

    /// How far to read ahead of this read, and where its stream ends.
    fn follow(&mut self, file: &RemoteFile, wanted: &Range<u64>) -> (u64, Option<u64>) {
        self.clock += 1;
        let distance = |stream: &Stream| stream.next.abs_diff(wanted.start);
        let near = (0..self.streams.len())
            .filter(|&at| self.streams[at].file == file.id && distance(&self.streams[at]) <= SLACK)
            .min_by_key(|&at| distance(&self.streams[at]));
        let mut stream = match near {
            Some(at) => self.streams.swap_remove(at),
            None => Stream { file: file.id, next: 0, read: 0, end: None, used: 0 },
        };
        stream.next = wanted.end;
        stream.read += wanted.end - wanted.start;
        let end = stream.end;
        let window = if end.is_some() { u64::MAX } else { 4 * stream.read };
        if stream.next < end.unwrap_or(file.bytes) {
            self.add(stream);
        }
        (window.min(self.fair_window()), end)
    }

    fn add(&mut self, stream: Stream) {
        self.streams.retain(|other| other.used + PATIENCE > self.clock);
        if self.streams.len() == MOST_STREAMS {
            self.streams.sort_by_key(|other| other.used);
            self.streams.remove(0);
        }
        self.streams.push(Stream { used: self.clock, ..stream });
    }

    /// The streams that have gone on for a while, or will, share most of the allowance.
    fn fair_window(&self) -> u64 {
        let counts = |stream: &&Stream| stream.end.is_some() || stream.read > 2 * LEAST_REQUEST;
        self.window_of(self.streams.iter().filter(counts).count().max(1) as u64)
    }

    /// How far each of so many streams may read ahead.
    fn window_of(&self, streams: u64) -> u64 {
        let fair = self.allowance.for_reading() * 2 / 3 / streams;
        fair.clamp(LEAST_REQUEST, REQUESTS_A_STREAM * LARGEST_REQUEST)
    }

    /// The start of the block that holds this byte.
    fn block_at(&self, file: &RemoteFile, offset: u64) -> Option<u64> {
        let ((_, start), block) =
            self.blocks.range((file.id, 0)..=(file.id, offset)).next_back()?;
        (block.end > offset).then_some(*start)
    }

    /// Asks for those of the bytes that no block has.
    fn request(&mut self, file: &RemoteFile, bytes: Range<u64>, size: u64) {
        let mut at = bytes.start;
        while at < bytes.end {
            if let Some(start) = self.block_at(file, at) {
                let block = self.blocks.get_mut(&(file.id, start)).expect("it was found");
                block.used = self.clock;
                block.is_spent = false;
                at = block.end;
                continue;
            }
            let next = self.blocks.range((file.id, at)..(file.id, bytes.end)).next();
            let end = next.map_or(bytes.end, |((_, start), _)| *start).min(at + size);
            self.make_room(end - at);
            let content = Content::Coming(file.origin.fetch(at..end));
            let block = Block { end, content, is_spent: false, used: self.clock };
            self.blocks.insert((file.id, at), block);
            self.bytes += end - at;
            at = end;
        }
    }

    fn make_room(&mut self, bytes: u64) {
        while self.bytes + bytes > self.allowance.for_reading() {
            let oldest = self.blocks.iter().min_by_key(|((_, start), block)| {
                (!block.is_spent, block.used, std::cmp::Reverse(*start))
            });
            let Some((&key, _)) = oldest else { return };
            // Its memory is free only once it has come.
            if let Content::Coming(pending) = self.remove(key).content {
                let _ = pending.wait();
            }
        }
    }

    fn remove(&mut self, key: (u64, u64)) -> Block {
        let block = self.blocks.remove(&key).expect("it was found");
        self.bytes -= block.end - key.1;
        block
    }

    fn wait_for(&mut self, file: &RemoteFile, start: u64) -> io::Result<Bytes> {
        let block = self.remove((file.id, start));
        let bytes = match block.content {
            Content::Coming(pending) => pending.wait()?,
            Content::Here(bytes) => bytes,
        };
        if (bytes.len() as u64) < block.end - start {
            return Err(ends_early(start + bytes.len() as u64));
        }
        self.bytes += block.end - start;
        self.blocks
            .insert((file.id, start), Block { content: Content::Here(bytes.clone()), ..block });
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;
    use crate::disk::remote::Origin;

    /// Counts the requests, and their bytes.
    struct Counting(Bytes, Arc<[AtomicU64; 2]>);

    impl Origin for Counting {
        fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes> {
            self.1[0].fetch_add(1, Relaxed);
            self.1[1].fetch_add(bytes.end - bytes.start, Relaxed);
            Pending::ready(Ok(self.0.slice(bytes.start as usize..bytes.end as usize)))
        }
    }

    #[test]
    fn any_reads_get_the_files_bytes_within_the_allowance_and_a_scan_takes_few_requests() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut contents = vec![0; 20 * MIB as usize];
        rng.fill(&mut contents);
        let bytes = contents.len() as u64;
        let counts = Arc::<[AtomicU64; 2]>::default();
        let file = RemoteFile::new(bytes, Counting(contents.clone().into(), counts.clone()));
        let check = |cache: &mut ReadAhead, wanted: Range<u64>| {
            let mut found = Vec::new();
            let take = |more: &[u8]| found.extend_from_slice(more);
            cache.read(&file, wanted.clone(), u64::MAX, take).unwrap();
            assert!(found == contents[wanted.start as usize..wanted.end as usize]);
            assert!(cache.bytes <= cache.allowance.for_reading());
        };
        let mut cache = ReadAhead::default();
        for at in (0..bytes).step_by(8192) {
            check(&mut cache, at..at + 8192);
        }
        assert!(counts[0].load(Relaxed) < 60, "{counts:?}");
        assert_eq!(counts[1].load(Relaxed), bytes);

        let mut cursors = [0; 5].map(|_| rng.u64(..bytes));
        for _ in 0..400 {
            let cursor = &mut cursors[rng.usize(..5)];
            if rng.u8(..20) == 0 {
                *cursor = rng.u64(..bytes);
                cache.expect(&file, *cursor..rng.u64(*cursor..2 * bytes));
            }
            let end = bytes.min(*cursor + (1 << rng.u32(..24)) - 1);
            check(&mut cache, *cursor..end);
            *cursor = end % bytes;
        }
        assert!(cache.read(&file, bytes - 1..bytes + 1, u64::MAX, |_| {}).is_err());
    }
}
