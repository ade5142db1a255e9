//! Reading distant files ahead of their readers, so that requests overlap each other and the work.
//!
//! Reads that follow each other in a file form a stream. A stream's requests reach further ahead the
//! longer it has gone on, or at once if its reader has said what it will read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::allowance;
use super::distant::Distant;
use super::local::ends_early;
use super::pending::Pending;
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
    run: u64,
    /// Where it ends, if its reader has said so.
    end: Option<u64>,
    used: u64,
}

#[derive(Default)]
struct Cache {
    /// By file and start. They do not overlap.
    blocks: BTreeMap<(u64, u64), Block>,
    bytes: u64,
    streams: Vec<Stream>,
    clock: u64,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// Nothing beyond `limit` is read ahead.
pub fn read(
    file: &Distant,
    wanted: Range<u64>,
    limit: u64,
    take: impl FnMut(&[u8]),
) -> io::Result<()> {
    CACHE.with_borrow_mut(|cache| cache.read(file, wanted, limit, take))
}

/// The bytes will be read in order, and soon.
pub fn expect(file: &Distant, bytes: Range<u64>) {
    CACHE.with_borrow_mut(|cache| {
        let start = bytes.start;
        let end = bytes.end.min(file.bytes);
        if end > start + LEAST_REQUEST {
            let stream = Stream { file: file.id, next: start, run: 0, end: Some(end), used: 0 };
            cache.add(stream);
        }
        let reach = cache.fair_reach();
        cache.request(file, start..end.min(start + reach), request_size(reach));
    });
}

/// The bytes will be read soon. Those up to `limit` may be too.
pub fn fetch(file: &Distant, bytes: Range<u64>, limit: u64) {
    let size = request_size(window());
    let end = bytes.end.next_multiple_of(size).min(limit).min(file.bytes);
    CACHE.with_borrow_mut(|cache| cache.request(file, bytes.start..end, size));
}

/// How much to `fetch` ahead of one of several readers.
pub fn window() -> u64 {
    allowance::for_reading() / 8
}

/// Frees all that this rank has read ahead.
pub fn clear() {
    CACHE.take();
}

fn request_size(reach: u64) -> u64 {
    1 << (reach / REQUESTS_A_STREAM).clamp(4 * LEAST_REQUEST, LARGEST_REQUEST).ilog2()
}

impl Cache {
    fn read(
        &mut self,
        file: &Distant,
        wanted: Range<u64>,
        limit: u64,
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        if wanted.end > file.bytes {
            return Err(ends_early(file.bytes));
        }
        let (reach, end) = self.follow(file, &wanted);
        let end = end.unwrap_or(limit).clamp(wanted.end, file.bytes);
        let size = request_size(reach);
        let mut at = wanted.start;
        while at < wanted.end {
            if self.block_at(file, at).is_none() {
                // Footers are read from their ends backwards.
                let start = at.min(file.bytes.saturating_sub(LEAST_REQUEST));
                let stop = wanted.end.min(at + self.fair_reach()).max(at + LEAST_REQUEST);
                self.request(file, start..stop.min(file.bytes), size);
            }
            // In whole requests, not a little more with every read.
            let horizon = if at + reach >= end { end } else { (at + reach) / size * size };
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
    fn follow(&mut self, file: &Distant, wanted: &Range<u64>) -> (u64, Option<u64>) {
        self.clock += 1;
        let distance = |stream: &Stream| stream.next.abs_diff(wanted.start);
        let near = (0..self.streams.len())
            .filter(|&at| self.streams[at].file == file.id && distance(&self.streams[at]) <= SLACK)
            .min_by_key(|&at| distance(&self.streams[at]));
        let mut stream = match near {
            Some(at) => self.streams.swap_remove(at),
            None => Stream { file: file.id, next: 0, run: 0, end: None, used: 0 },
        };
        stream.next = wanted.end;
        stream.run += wanted.end - wanted.start;
        let end = stream.end;
        let reach = if end.is_some() { u64::MAX } else { 4 * stream.run };
        if stream.next < end.unwrap_or(file.bytes) {
            self.add(stream);
        }
        (reach.min(self.fair_reach()), end)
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
    fn fair_reach(&self) -> u64 {
        let counts = |stream: &&Stream| stream.end.is_some() || stream.run > 2 * LEAST_REQUEST;
        let streams = self.streams.iter().filter(counts).count().max(1) as u64;
        let fair = allowance::for_reading() * 2 / 3 / streams;
        fair.clamp(LEAST_REQUEST, REQUESTS_A_STREAM * LARGEST_REQUEST)
    }

    /// The start of the block that holds this byte.
    fn block_at(&self, file: &Distant, offset: u64) -> Option<u64> {
        let ((_, start), block) =
            self.blocks.range((file.id, 0)..=(file.id, offset)).next_back()?;
        (block.end > offset).then_some(*start)
    }

    /// Asks for those of the bytes that no block has.
    fn request(&mut self, file: &Distant, bytes: Range<u64>, size: u64) {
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
            let content = Content::Coming(file.fetch(at..end));
            let block = Block { end, content, is_spent: false, used: self.clock };
            self.blocks.insert((file.id, at), block);
            self.bytes += end - at;
            at = end;
        }
    }

    fn make_room(&mut self, bytes: u64) {
        while self.bytes + bytes > allowance::for_reading() {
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

    fn wait_for(&mut self, file: &Distant, start: u64) -> io::Result<Bytes> {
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
    use super::*;
    use crate::disk::distant::Origin;
    use crate::disk::peers::{Peers, Take, answer, with_peers};

    #[test]
    fn any_reads_get_the_files_bytes_within_the_allowance_and_a_scan_takes_few_requests() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut contents = vec![0; 20 * MIB as usize];
        rng.fill(&mut contents);
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(saved.path(), &contents).unwrap();
        let bytes = contents.len() as u64;
        let file = Distant { id: 0, path: saved.path().into(), bytes, origin: Origin::Peer(1) };
        let check = |wanted: Range<u64>| {
            let mut found = Vec::new();
            read(&file, wanted.clone(), u64::MAX, |more| found.extend_from_slice(more)).unwrap();
            assert!(found == contents[wanted.start as usize..wanted.end as usize]);
            assert!(CACHE.with_borrow(|cache| cache.bytes) <= allowance::for_reading());
        };
        let ask = Box::new(|_, question: Vec<u8>, take: Take| take(answer(&question).into()));
        with_peers(Peers { ranks: vec![1], ask }, || {
            (0..bytes).step_by(8192).for_each(|at| check(at..at + 8192));
            let spent = crate::meter::Spent::so_far();
            assert!(spent.messages_sent < 60, "{}", spent.messages_sent);
            assert_eq!(spent.bytes_sent, bytes);

            let mut cursors = [0; 5].map(|_| rng.u64(..bytes));
            for _ in 0..400 {
                let cursor = &mut cursors[rng.usize(..5)];
                if rng.u8(..20) == 0 {
                    *cursor = rng.u64(..bytes);
                    expect(&file, *cursor..rng.u64(*cursor..2 * bytes));
                }
                let end = bytes.min(*cursor + (1 << rng.u32(..24)) - 1);
                check(*cursor..end);
                *cursor = end % bytes;
            }
            assert!(read(&file, bytes - 1..bytes + 1, u64::MAX, |_| {}).is_err());
        });
    }
}
