//! The lines that start within a range of a text's bytes. Adjacent ranges share no line and miss
//! none.

use std::io::Read;
use std::ops::Range;

use super::{BYTE_ORDER_MARK, Text};
use crate::disk;
use crate::error::{InFile, Result};
use crate::formats::LARGEST_ROW;

pub struct Chunks<'a> {
    text: &'a Text,
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    /// The offset of the buffer's first byte.
    offset: u64,
    /// The bytes of the buffer that the last chunk took.
    taken: usize,
    span: Range<u64>,
    step: usize,
}

/// Where the first line of `bytes` ends, without its terminator.
pub fn line_end(bytes: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len())
}

/// The lines of a chunk with their positions in it. CRLF yields an empty line between the two.
pub fn lines(chunk: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (next, chunk.get(next..).filter(|rest| !rest.is_empty())?);
        let line = &rest[..line_end(rest)];
        next += line.len() + 1;
        Some((start, line))
    })
}

/// What spreadsheets put in a cell whose formula failed. It only looks like a comment.
pub fn is_cell_error(line: &[u8]) -> bool {
    ["#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"]
        .iter()
        .any(|error| line.starts_with(error.as_bytes()))
}

/// Whether a line is blank or a comment.
pub fn is_filler(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.is_empty() || line[0] == b'#' && !is_cell_error(line)
}

impl<'a> Chunks<'a> {
    pub fn new(text: &'a Text, span: Range<u64>, step: usize) -> Result<Self> {
        // The byte before the span tells whether a line starts with it.
        let offset = span.start.saturating_sub(1);
        Ok(Self {
            text,
            reader: text.reader(offset)?,
            buffer: Vec::new(),
            offset,
            taken: 0,
            span,
            step,
        })
    }

    /// Some whole lines, about `step` bytes of them, with the offset of the first.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        self.buffer.drain(..self.taken);
        self.offset += self.taken as u64;
        if self.offset >= self.span.end {
            return Ok(None);
        }
        let whole = self.fill()?;
        if whole == 0 {
            return Ok(None);
        }
        let last_owned = (self.span.end - 1 - self.offset).min(whole as u64 - 1) as usize;
        self.taken = whole.min(last_owned + line_end(&self.buffer[last_owned..whole]) + 1);
        let chunk = &self.buffer[..self.taken];
        let skipped = match self.offset {
            offset if offset < self.span.start => chunk.len().min(line_end(chunk) + 1),
            0 if chunk.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
            _ => 0,
        };
        Ok(Some((self.offset + skipped as u64, &chunk[skipped..])))
    }

    /// Reads on until the buffer holds a whole line, and tells where its last whole line ends.
    fn fill(&mut self) -> Result<usize> {
        loop {
            let before = self.buffer.len();
            self.buffer.reserve(self.step);
            let mut step = self.reader.by_ref().take(self.step as u64);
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
