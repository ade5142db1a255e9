//! The one splitter: lines into records of fields, without blank lines and comments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::delimiter::Delimiter;
use super::lines::{Lines, content};
use super::rulers::{is_row_count, is_ruler};
use crate::error::{Error, Result, quoted};
use crate::formats::LARGEST_ROW;
use crate::formats::reader::cell::{Cell, is_spreadsheet_error};

/// What a line that starts with `#` or `%` is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Hashes {
    Comment,
    Data,
    /// A comment if a blank follows. Otherwise it might be an id.
    Doubtful,
}

/// The rules by which a text's lines are split into records and fields.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Syntax {
    pub delimiter: Delimiter,
    /// How many empty fields start each line, and are no part of the table.
    pub margin: usize,
    pub hashes: Hashes,
    /// Whether quotes enclose fields. If not said, they do, unless they seem to swallow rows.
    pub quotes: Option<bool>,
    /// Whether a quoted field may span lines.
    pub multiline: bool,
    /// Whether a line of nothing but delimiters, as spreadsheets leave them, is a record.
    pub empty_records: bool,
    pub most_fields: usize,
}

/// The fields of one row of text, and the row's position in the text.
#[derive(Clone, Default)]
pub struct Record {
    pub offset: u64,
    /// The offset that follows it.
    pub end: u64,
    bytes: Vec<u8>,
    /// None for a null.
    fields: Vec<Option<Field>>,
}

#[derive(Clone)]
struct Field {
    bytes: Range<usize>,
    is_quoted: bool,
}

impl Record {
    pub fn restart(&mut self, offset: u64) {
        self.offset = offset;
        self.bytes.clear();
        self.fields.clear();
    }

    /// Adds a field that is to be taken as it stands.
    pub fn push(&mut self, field: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(field.unwrap_or_default());
        self.fields.push(field.map(|_| Field { bytes: start..self.bytes.len(), is_quoted: true }));
    }

    /// Takes the `#` off a header that is written as a comment, unless it is a column's whole name.
    pub fn uncomment(&mut self, delimiter: Delimiter) {
        let first = self.word(0);
        let rest = first.strip_prefix('#').unwrap_or(first).trim_ascii_start();
        let blanks_after =
            self.get(0).map_or(0, |field| field.len() - field.trim_ascii_end().len());
        let kept = rest.len() + blanks_after;
        if delimiter == Delimiter::BLANKS && ["#", "%"].contains(&first) {
            self.fields.remove(0);
        } else if !rest.is_empty()
            && let Some(Some(field)) = self.fields.first_mut()
        {
            field.bytes.start = field.bytes.end - kept;
        }
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn get(&self, at: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.place(at)?])
    }

    /// Where a field lies in its line; none for a null.
    pub fn place(&self, at: usize) -> Option<Range<usize>> {
        Some(self.fields.get(at)?.as_ref()?.bytes.clone())
    }

    pub fn is_quoted(&self, at: usize) -> bool {
        matches!(self.fields.get(at), Some(Some(Field { is_quoted: true, .. })))
    }

    /// Without the blanks around it; empty if it is missing, or not UTF-8.
    pub fn word(&self, at: usize) -> &str {
        str::from_utf8(self.get(at).unwrap_or_default()).unwrap_or_default().trim_ascii()
    }

    pub fn cell(&self, at: usize) -> Cell {
        Cell::of(self.word(at))
    }

    pub fn line(&self) -> &[u8] {
        &self.bytes
    }
}

impl Syntax {
    fn is_record(&self, line: &[u8]) -> Result<bool, String> {
        match (self.hashes, line.trim_ascii()) {
            (_, []) => Ok(self.empty_records && self.delimiter.is(b'\t') && line.contains(&b'\t')),
            (_, line @ [b'(', ..]) if is_row_count(line) => Ok(false),
            (_, line @ [b'+', b'-' | b'=', ..]) if is_ruler(line) => Ok(false),
            (_, line @ [b'#', ..]) if is_spreadsheet_error(line) => Ok(true),
            (Hashes::Comment, [b'#' | b'%', ..])
            | (Hashes::Doubtful, [b'#' | b'%'] | [b'#' | b'%', b' ' | b'#' | b'%', ..]) => {
                Ok(false)
            }
            (Hashes::Doubtful, line @ [b'#', ..]) => Err(format!(
                "{} may be a comment or a row; set `comments` to true or false",
                quoted(line)
            )),
            (_, line) => {
                let is_bare = line.iter().all(|byte| self.delimiter.bytes().contains(byte));
                Ok(self.empty_records || !is_bare)
            }
        }
    }
}

/// A reader that splits lines into records, and skips blank lines and comments.
pub struct Records<'a> {
    pub lines: Lines<'a>,
    syntax: Syntax,
    pub record: Record,
    /// What ended the last line.
    terminator: Option<u8>,
    /// Whether a quote has stayed open at the end of a line.
    pub spanned_lines: bool,
}

impl<'a> Records<'a> {
    pub fn new(lines: Lines<'a>, syntax: Syntax) -> Self {
        Self { lines, syntax, record: Record::default(), terminator: None, spanned_lines: false }
    }

    /// Puts the next record into `record`, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let text = self.lines.text;
        while let Some((offset, line)) = self.lines.next()? {
            if self.syntax.is_record(content(line)).map_err(|cause| text.fault(offset, cause))? {
                self.terminator = line.last().copied();
                self.record.restart(offset);
                self.record.bytes.extend_from_slice(content(line));
                self.split()?;
                self.record.end = self.lines.position();
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fault(&self, cause: &str) -> Error {
        self.lines.text.fault(self.record.offset, cause)
    }

    fn split(&mut self) -> Result<()> {
        let syntax = self.syntax;
        let first_line = self.record.bytes.len();
        let blanks = syntax.delimiter.is(b' ');
        let mut at = 0;
        while at <= self.record.bytes.len() {
            let rest = &self.record.bytes[at..];
            let is_padding = |byte: &&u8| **byte == b' ' || blanks && **byte == b'\t';
            let padding = rest.iter().take_while(is_padding).count();
            let start = if blanks { at + padding } else { at };
            let is_quoted = rest.get(padding) == Some(&b'"') && syntax.quotes != Some(false);
            let (bytes, end) = match &rest[padding..] {
                [] if blanks => break,
                _ if is_quoted => self.quoted(start, at + padding)?,
                // NetworkX ends a line with the edge's attributes, blanks and all.
                [b'{', .., b'}'] if blanks => (start..at + rest.len(), at + rest.len()),
                _ => {
                    let end = self.field_end(start);
                    (start..end, end)
                }
            };
            if self.record.len() == syntax.most_fields {
                let most = syntax.most_fields;
                return Err(self.fault(&format!("the columns are above the limit of {most}")));
            }
            self.record.fields.push(Some(Field { bytes, is_quoted }));
            at = end + syntax.delimiter.bytes().len();
        }
        let margin = 0..syntax.margin.min(self.record.len());
        if !margin.is_empty() && margin.clone().all(|at| self.record.word(at).is_empty()) {
            self.record.fields.drain(margin);
        }
        if self.record.bytes.len() > first_line && syntax.quotes.is_none() && self.swallows_rows() {
            return Err(self.fault(
                "a quote opens here, and the lines up to where it closes look like rows of their \
                 own; set `quotes` to false if they are, or to true if they are one field",
            ));
        }
        Ok(())
    }

    #[inline(always)]
    fn field_end(&self, from: usize) -> usize {
        let rest = &self.record.bytes[from..];
        from + self.syntax.delimiter.find(rest).unwrap_or(rest.len())
    }

    /// The text of a field that has a quote at `opening`, and where the field ends.
    fn quoted(&mut self, start: usize, opening: usize) -> Result<(Range<usize>, usize)> {
        const UNCLOSED: &str = "a quote is not closed; set `quotes` to false if it is just text";
        const BACKSLASH: &str = "a quote is escaped with a backslash, but must be doubled; in Spark, \
                                 save with `escape='\"'`, or as Parquet";
        let mut from = opening + 1;
        let line_length = self.record.bytes.len();
        let closing = loop {
            let bytes = &mut self.record.bytes;
            match memchr::memchr(b'"', &bytes[from..]).map(|at| from + at) {
                Some(at) if bytes.get(at + 1) == Some(&b'"') => from = at + 2,
                Some(at) => break at,
                None => {
                    self.spanned_lines = true;
                    let may_go_on = self.syntax.multiline && bytes.len() < LARGEST_ROW;
                    let Some((_, line)) = self.lines.next()?.filter(|_| may_go_on) else {
                        return Err(self.fault(UNCLOSED));
                    };
                    from = bytes.len();
                    bytes.extend(std::mem::replace(&mut self.terminator, line.last().copied()));
                    bytes.extend_from_slice(content(line));
                }
            }
        };
        let end = self.field_end(closing + 1);
        let bytes = &mut self.record.bytes;
        if !bytes[closing + 1..end].trim_ascii().is_empty() {
            // Quotes around a part of a field, as in `"Weird Al" Yankovic`, belong to it.
            return match bytes[closing - 1] {
                b'\\' => Err(self.fault(BACKSLASH)),
                _ if closing < line_length => Ok((start..end, end)),
                _ => Err(self.fault(UNCLOSED)),
            };
        }
        let mut read = opening + 1;
        let mut written = opening + 1;
        while read < closing {
            bytes[written] = bytes[read];
            read += 1 + usize::from(bytes[read] == b'"');
            written += 1;
        }
        Ok((opening + 1..written, end))
    }

    /// Whether each line of the record has all fields by itself, with numbers in the same ones.
    /// Commas are common in prose, so there it takes at least one number to raise a doubt.
    fn swallows_rows(&self) -> bool {
        let delimiter = String::from(self.syntax.delimiter);
        let numbers = |line: &[u8]| -> Vec<bool> {
            let line = String::from_utf8_lossy(line);
            let fields = line.split(delimiter.as_str());
            fields.map(|field| Cell::of(field.trim()).is_finite_number()).collect()
        };
        let lines = self.record.bytes.split(|byte| b"\r\n".contains(byte));
        let mut lines = lines.filter(|line| !line.is_empty()).map(numbers);
        let first = lines.next().unwrap_or_default();
        first.len() == self.record.len().max(2)
            && (first.contains(&true) || ![",", " "].contains(&delimiter.as_str()))
            && lines.all(|other| other == first)
    }
}
