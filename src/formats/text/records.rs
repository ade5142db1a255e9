//! The records of a text table, whose quoted fields may span lines.

use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};

use super::Text;
use super::lines::{Chunks, line_end};
use crate::error::Result;
use crate::formats::LARGEST_ROW;

/// What to do with a line that is not blank, before it is split.
pub type Screen<'s> = &'s dyn Fn(&[u8]) -> Result<bool, String>;

/// Calls `visit` with the offset and fields of each record that `keep` lets through, for as long
/// as it returns true. With a space as the delimiter, any run of blanks separates two fields.
pub fn visit(
    text: &Text,
    span: Range<u64>,
    delimiter: u8,
    keep: Screen,
    mut visit: impl FnMut(u64, &[&[u8]]) -> Result<bool>,
) -> Result<()> {
    let (mut chunks, mut quoted) = (Chunks::new(text, span, 1 << 16)?, Quoted::new(delimiter));
    let splits = |byte: &u8| *byte == delimiter || delimiter == b' ' && *byte == b'\t';
    while let Some((offset, chunk)) = chunks.next()? {
        let (mut at, mut fields) = (0, Vec::new());
        while at < chunk.len() {
            let (start, line) = (offset + at as u64, &chunk[at..at + line_end(&chunk[at..])]);
            let skipped = quoted.start.is_none()
                && (line.trim_ascii().is_empty()
                    || !keep(line).map_err(|cause| text.fault(start, cause))?);
            let go_on = if skipped {
                true
            } else if quoted.start.is_none() && !line.contains(&b'"') {
                fields.clear();
                fields.extend(
                    line.split(splits).filter(|field| delimiter != b' ' || !field.is_empty()),
                );
                visit(start, &fields)?
            } else {
                let start = *quoted.start.get_or_insert(start);
                match quoted.feed(line, chunk.get(at + line.len()).copied().unwrap_or(b'\n')) {
                    Some(fields) => visit(start, &fields)?,
                    None if offset + at as u64 - start > LARGEST_ROW as u64 => {
                        return Err(text.fault(start, "a quote is not closed"));
                    }
                    None => true,
                }
            };
            if !go_on {
                return Ok(());
            }
            at += line.len() + 1;
        }
    }
    quoted.start.map_or(Ok(()), |start| Err(text.fault(start, "a quote is not closed")))
}

/// A record with quotes, on its way through the CSV parser.
struct Quoted {
    parser: csv_core::Reader,
    delimiter: u8,
    /// Its offset, while it is not complete.
    start: Option<u64>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    filled: (usize, usize),
}

impl Quoted {
    fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, delimiter, start: None, bytes: Vec::new(), ends: Vec::new(), filled: (0, 0) }
    }

    /// The fields, if this line ends the record.
    fn feed(&mut self, line: &[u8], terminator: u8) -> Option<Vec<&[u8]>> {
        self.bytes.resize(self.filled.0 + line.len() + 2, 0);
        self.ends.resize(self.filled.1 + memchr::memchr_iter(self.delimiter, line).count() + 2, 0);
        let mut result = ReadRecordResult::InputEmpty;
        for input in [line, &[terminator]].into_iter().filter(|input| !input.is_empty()) {
            let (bytes, ends);
            (result, _, bytes, ends) = self.parser.read_record(
                input,
                &mut self.bytes[self.filled.0..],
                &mut self.ends[self.filled.1..],
            );
            self.filled = (self.filled.0 + bytes, self.filled.1 + ends);
        }
        (result == ReadRecordResult::Record).then(|| {
            let (count, mut start) = (std::mem::take(&mut self.filled).1, 0);
            self.start = None;
            let fields = self.ends[..count]
                .iter()
                .map(|end| &self.bytes[std::mem::replace(&mut start, *end)..*end]);
            fields.filter(|field| self.delimiter != b' ' || !field.is_empty()).collect()
        })
    }
}
