//! Reading a file wherever it is: on this host, in a bucket, or on another host.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::file::is_spare;
use super::read_ahead::ReadAhead;
use super::remote::RemoteFile;
use super::{local, rank};
use crate::meter::count_read;

/// A file that is open for reading.
#[derive(Clone)]
pub struct Input {
    place: Place,
    /// Nothing beyond this is read ahead.
    limit: u64,
}

#[derive(Clone)]
enum Place {
    Local(Arc<fs::File>),
    Remote(Arc<RemoteFile>),
}

fn read_ahead<T>(work: impl FnOnce(&mut ReadAhead) -> T) -> T {
    rank::with(|rank| work(&mut rank.read_ahead.borrow_mut()))
}

impl Input {
    pub(super) fn local(file: impl Into<Arc<fs::File>>) -> Self {
        Self { place: Place::Local(file.into()), limit: u64::MAX }
    }

    pub(super) fn remote(file: Arc<RemoteFile>) -> Self {
        Self { place: Place::Remote(file), limit: u64::MAX }
    }

    /// Calls `open`, unless the file has stayed open: see `keeping_inputs_open`.
    pub fn kept_or(path: &Arc<Path>, open: impl FnOnce() -> io::Result<Self>) -> io::Result<Self> {
        const MOST_KEPT: usize = 16;
        rank::with(|rank| {
            let Some(kept) = &mut *rank.open_inputs.borrow_mut() else { return open() };
            let found = kept.files.iter().find(|(at, _)| at.as_os_str() == path.as_os_str());
            if let Some((_, file)) = found {
                return Ok(Self::local(file.clone()));
            }
            let input = open()?;
            if let Place::Local(file) = &input.place
                && is_spare(file)
                && !path.starts_with(&kept.own_folder)
            {
                kept.files.insert(0, (path.clone(), file.clone()));
                kept.files.truncate(MOST_KEPT);
            }
            Ok(input)
        })
    }

    /// Promises that the reader will want nothing beyond `limit`.
    pub fn up_to(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Hints that these bytes will be read in order, and soon.
    pub fn expect(&self, bytes: Range<u64>) {
        if let Place::Remote(file) = &self.place {
            read_ahead(|ahead| ahead.expect(file, bytes));
        }
    }

    /// Whether each read is a request, so that hints pay.
    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(_))
    }

    /// Hints for a reader that is not here yet: the start of these bytes will be read soon, as far
    /// as `room` goes, which shrinks by that.
    pub fn prefetch(&self, bytes: Range<u64>, room: &mut u64) {
        let taken = bytes.end.saturating_sub(bytes.start).min(*room);
        *room -= taken;
        if let Place::Remote(file) = &self.place {
            read_ahead(|ahead| ahead.prefetch(file, bytes.start..bytes.start + taken, bytes.end));
        }
    }

    /// Reads exactly `bytes` bytes from `offset`.
    pub fn read_at(&self, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
        count_read(bytes as u64);
        self.read_uncounted(offset, bytes)
    }

    pub fn read_uncounted(&self, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
        match &self.place {
            Place::Local(file) => local::read_at(file, offset, bytes),
            Place::Remote(file) => {
                let mut read = Vec::with_capacity(bytes.min(file.bytes as usize));
                let wanted = offset..offset.saturating_add(bytes as u64);
                let take = |more: &[u8]| read.extend_from_slice(more);
                read_ahead(|ahead| ahead.read(file, wanted, self.limit, take))?;
                Ok(read)
            }
        }
    }

    /// Returns a reader that starts at `offset`. What it reads is not counted.
    pub fn reader(&self, offset: u64) -> InputReader {
        InputReader { input: self.clone(), offset }
    }

    /// Returns a reader that can seek, for a file of this length.
    pub fn seekable(&self, file_bytes: u64) -> SeekableInput {
        SeekableInput { reader: self.reader(0), file_bytes }
    }

    /// Returns the CRC-32 of `bytes` bytes from `offset`.
    pub fn checksum(&self, offset: u64, bytes: u64) -> io::Result<u32> {
        if let Place::Remote(file) = &self.place
            && let Some(crc) = file.origin.checksum(offset..offset + bytes)
        {
            return crc;
        }
        self.expect(offset..offset + bytes);
        local::checksum(offset, bytes, |offset, bytes| self.read_at(offset, bytes))
    }
}

/// An `Input` as a `Read`.
pub struct InputReader {
    input: Input,
    offset: u64,
}

impl Read for InputReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = match &self.input.place {
            Place::Local(file) => file.read_at(into, self.offset)?,
            Place::Remote(file) => {
                let start = self.offset.min(file.bytes);
                let wanted = start..file.bytes.min(start + into.len() as u64);
                let mut filled = 0;
                let take = |more: &[u8]| {
                    into[filled..][..more.len()].copy_from_slice(more);
                    filled += more.len();
                };
                read_ahead(|ahead| ahead.read(file, wanted, self.input.limit, take))?;
                filled
            }
        };
        self.offset += read as u64;
        Ok(read)
    }
}

/// An `Input` as a `Read + Seek`.
pub struct SeekableInput {
    reader: InputReader,
    file_bytes: u64,
}

impl Read for SeekableInput {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reader.read(into)
    }
}

impl Seek for SeekableInput {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.reader.offset.checked_add_signed(step),
            SeekFrom::End(step) => self.file_bytes.checked_add_signed(step),
        };
        self.reader.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.reader.offset)
    }
}
