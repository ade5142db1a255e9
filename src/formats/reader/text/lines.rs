//! The lines that start within a range of a text's bytes. Adjacent ranges share no line and miss
//! none.

use std::io::Read;
use std::ops::Range;

use super::file::{OVERHANG, Text};
use crate::disk;
use crate::error::{InFile, Result};
use crate::formats::LARGEST_ROW;

/// The bytes that are read at a time where only a few lines may be needed.
pub const STEP: usize = 1 << 16;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A reader of the lines that start within one range of a text's bytes.
pub struct Lines<'a> {
    pub text: &'a Text,
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    /// The offset of the buffer's first byte.
    offset: u64,
    /// The whole lines in the buffer that are ours, and have not been passed.
    unread: Range<usize>,
    span: Range<u64>,
    step: usize,
}

/// Where the first line of `bytes` ends, with its terminator.
fn line_end(bytes: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', bytes).map_or(bytes.len(), |at| at + 1)
}

/// Without its terminator.
pub fn content(line: &[u8]) -> &[u8] {
    if let [content @ .., b'\n' | b'\r'] = line { content } else { line }
}

impl<'a> Lines<'a> {
    /// It reads about `step` bytes at a time.
    pub fn new(text: &'a Text, span: Range<u64>, step: usize) -> Result<Self> {
        // The byte before the span tells whether a line starts with it.
        let offset = span.start.saturating_sub(1);
        let reader = text.reader(offset..span.end)?;
        Ok(Self { text, reader, buffer: Vec::new(), offset, unread: 0..0, span, step })
    }

    /// The offset of the next line.
    pub fn position(&self) -> u64 {
        self.offset + self.unread.start as u64
    }

    /// The next line with its offset and its terminator. CRLF ends a line, and then an empty one.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let length = line_end(self.ahead()?);
        let offset = self.position();
        let start = self.unread.start;
        self.skip(length);
        Ok((length > 0).then(|| (offset, &self.buffer[start..start + length])))
    }

    /// Some whole lines from the next on; none only at the end.
    pub fn ahead(&mut self) -> Result<&[u8]> {
        while self.unread.is_empty() && self.position() < self.span.end {
            self.buffer.drain(..self.unread.end);
            self.offset += std::mem::take(&mut self.unread).end as u64;
            let whole = self.fill()?;
            if whole == 0 {
                break;
            }
            let last_owned = (self.span.end - 1 - self.offset).min(whole as u64 - 1) as usize;
            self.unread.end = last_owned + line_end(&self.buffer[last_owned..whole]);
            self.unread.start = match self.offset {
                offset if offset < self.span.start => line_end(&self.buffer[..self.unread.end]),
                0 if self.buffer.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                _ => 0,
            };
        }
        Ok(&self.buffer[self.unread.clone()])
    }

    /// Passes whole lines of those `ahead`.
    pub fn skip(&mut self, bytes: usize) {
        self.unread.start += bytes;
    }

    /// Reads on until the buffer holds a whole line, and tells where its last whole line ends.
    fn fill(&mut self) -> Result<usize> {
        loop {
            let before = self.buffer.len();
            let left = self.span.end.saturating_sub(self.offset + before as u64);
            let wanted = left.saturating_add(OVERHANG).max(before as u64).min(self.step as u64);
            self.buffer.reserve(wanted as usize);
            let mut step = self.reader.by_ref().take(wanted);
            let read = step.read_to_end(&mut self.buffer).reading(&self.text.path)?;
            disk::count_read(read as u64);
            if read == 0 {
                return Ok(before);
            }
            if let Some(at) = memchr::memrchr2(b'\n', b'\r', &self.buffer[before..]) {
                return Ok(before + at + 1);
            }
            if self.buffer.len() > LARGEST_ROW {
                let cause = format!("the line is above the limit of {} MiB", LARGEST_ROW >> 20);
                return Err(self.text.fault(self.offset, cause));
            }
        }
    }
}

/// One of the first lines, without its terminator.
pub struct Line {
    pub bytes: Vec<u8>,
    /// The offset of the next.
    pub end: u64,
    pub ends_in_return: bool,
}

impl Line {
    pub fn is_filler(&self) -> bool {
        matches!(self.bytes.trim_ascii_start(), [] | [b'#' | b'%', ..])
    }
}
