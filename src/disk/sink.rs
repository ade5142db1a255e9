//! A buffered cursor that writes one range of a file from front to back.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::checksum::Checksum;
use super::durability::Durability;
use super::file::File;
use super::rank;
use crate::error::Result;

/// An output is written back behind the cursor in steps.
const LARGEST_STEP: u64 = 4 << 20;
/// The more ranks share a file, the shorter their ranges, and the less each may hold back.
const STEPS_A_RANGE: u64 = 32;

/// Larger buffers save no more system calls worth the cache that they take.
const LARGEST_BUFFER: u64 = 256 << 10;

/// With more sinks than this at a time, each opens its file anew for every write, so that no number
/// of partitions exhausts the process's descriptors.
const MOST_OPEN: usize = 32;

/// The size of a writer's buffer, and whether its file stays open between two writes.
#[derive(Clone, Copy)]
pub struct Buffering {
    bytes: usize,
    keep_open: bool,
}

impl Buffering {
    /// For one of a few sinks.
    pub const AMPLE: Self = Self { bytes: LARGEST_BUFFER as usize, keep_open: true };

    /// The memory that this many sinks can put to use.
    pub fn wanted_by(sinks: usize) -> u64 {
        sinks as u64 * LARGEST_BUFFER
    }

    /// For one of `sinks` sinks that have `bytes` between them.
    pub fn shared(bytes: u64, sinks: usize) -> Self {
        let share = (bytes / sinks.max(1) as u64).clamp(1, LARGEST_BUFFER);
        Self { bytes: 1 << share.ilog2(), keep_open: sinks <= MOST_OPEN }
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }
}

/// A buffered writer of one range of a file, which also sums its CRC-32.
pub struct Sink {
    path: PathBuf,
    file: Option<File>,
    buffering: Buffering,
    buffer: Vec<u8>,
    /// Where the cursor began.
    start: u64,
    /// Where the buffer's first byte belongs.
    offset: u64,
    /// Up to where the bytes have been passed on to be written back.
    written_back: u64,
    step: u64,
    crc: crc32fast::Hasher,
}

impl Sink {
    /// A cursor that will write no more than this range of an existing file for users.
    pub fn at(path: &Path, range: Range<u64>, buffering: Buffering) -> Self {
        let largest = if buffering.keep_open { LARGEST_STEP } else { LARGEST_BUFFER };
        let step = ((range.end - range.start) / STEPS_A_RANGE).clamp(LARGEST_BUFFER, largest);
        let offset = range.start;
        Self {
            path: path.to_owned(),
            file: None,
            buffering,
            buffer: Vec::new(),
            start: offset,
            offset,
            written_back: offset,
            step: 1 << step.ilog2(),
            crc: crc32fast::Hasher::new(),
        }
    }

    pub fn create(path: &Path, buffering: Buffering) -> Result<Self> {
        File::create(path)?.close()?;
        Ok(Self::at(path, 0..u64::MAX, buffering))
    }

    pub fn position(&self) -> u64 {
        self.offset + self.buffer.len() as u64
    }

    /// Writes end at multiples of the buffer size, which lets the page cache use large pages.
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        let size = self.buffering.bytes;
        while !bytes.is_empty() {
            let room = size - (self.position() % size as u64) as usize;
            let taken = if self.buffer.is_empty() && bytes.len() >= room {
                let whole = room + (bytes.len() - room) / size * size;
                self.write_out(&bytes[..whole])?;
                whole
            } else {
                let taken = room.min(bytes.len());
                self.buffer.reserve_exact(size - self.buffer.len());
                self.buffer.extend_from_slice(&bytes[..taken]);
                if taken == room {
                    self.empty_buffer()?;
                }
                taken
            };
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    /// Writes what is buffered, closes the file, and returns what the range adds to its checksum.
    pub fn finish(mut self, durability: Durability) -> Result<Checksum> {
        self.empty_buffer()?;
        self.file.take().map_or(Ok(()), File::close)?;
        if durability == Durability::Synced {
            self.write_back(self.offset)?;
        }
        Ok(Checksum::piece(self.start, self.offset - self.start, self.crc.finalize()))
    }

    fn empty_buffer(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            let mut buffer = std::mem::take(&mut self.buffer);
            self.write_out(&buffer)?;
            buffer.clear();
            self.buffer = buffer;
        }
        Ok(())
    }

    fn write_out(&mut self, bytes: &[u8]) -> Result<()> {
        let file = self.file.take().map_or_else(|| File::reopen(&self.path), Ok)?;
        self.crc.update(bytes);
        file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        self.write_back(self.offset / self.step * self.step)?;
        if !self.buffering.keep_open || !file.may_stay_open() {
            return file.close();
        }
        self.file = Some(file);
        Ok(())
    }

    fn write_back(&mut self, end: u64) -> Result<()> {
        if end <= self.written_back {
            return Ok(());
        }
        let start = std::mem::replace(&mut self.written_back, end);
        rank::with(|rank| rank.write_back.borrow_mut().add(&self.path, start..end))
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    /// Encoders flush after every message. Only `finish` empties the buffer.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_keeps_its_bytes_and_checksum_across_evictions() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut expected = vec![0; 5 * LARGEST_STEP as usize];
        File::create(file.path()).unwrap().allocate(expected.len() as u64).unwrap();
        let mut sink = Sink::at(file.path(), 0..u64::MAX, Buffering::AMPLE);
        for (at, range) in expected.chunks_mut(700_001).enumerate() {
            range.fill(at as u8 + 1);
            sink.put(range).unwrap();
        }
        let checksum = sink.finish(Durability::Synced).unwrap();
        assert_eq!(checksum.crc(expected.len() as u64), Some(crc32fast::hash(&expected)));
        assert!(std::fs::read(file.path()).unwrap() == expected);
    }

    #[test]
    fn the_sinks_of_many_ranks_keep_few_files_open_between_them() {
        let folder = tempfile::tempdir().unwrap();
        let sink = |number: usize| {
            let path = folder.path().join(number.to_string());
            let mut sink = Sink::create(&path, Buffering::shared(1, 1))?;
            sink.put(b"ab").map(|()| sink)
        };
        let sinks: Vec<_> = (0..600).map(sink).collect::<Result<_>>().unwrap();
        assert!((1..=256).contains(&sinks.iter().filter(|sink| sink.file.is_some()).count()));
    }
}
