//! A table in text, and the walk over its rows.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::Text;
use super::ids::IdRule;
use super::lines::{BYTE_ORDER_MARK, Lines, STEP};
use super::nulls::Nulls;
use super::records::{Record, Records, Syntax};
use super::rulers::is_row_count;
use super::{json, published};
use crate::error::{Error, Result, quoted};
use crate::formats::reader::{DecimalMark, JUDGED_COLUMNS, Passed, Piece, ShortRows};
use crate::table::{length, steps};

/// The format of a text table, with the state that is needed to parse it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Grammar {
    Delimited,
    Json(json::Objects),
    MatrixMarket(published::Matrix),
    Metis(published::Adjacency),
}

/// An open text file, with all that its first lines have shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct TextTable {
    pub(super) text: Text,
    pub(super) grammar: Grammar,
    pub(super) syntax: Syntax,
    /// The offset from which rows may come.
    pub(super) start: u64,
    /// The offset at which rows end: that of a row of totals, or else `u64::MAX`.
    pub(super) end: u64,
    /// The fields of a record, of which the last may be empty and belong to no column.
    pub(super) width: usize,
    pub(super) columns: usize,
    /// The header, if there is one.
    pub header: Arc<Vec<String>>,
    /// The first line of the title above the table, if one was found and skipped.
    pub title: Option<String>,
    /// Whether fields in quotes lose the blanks around them, as all others do.
    pub(super) trims_quoted: bool,
    pub(super) nulls: Nulls,
    pub(super) short_rows: ShortRows,
    pub(super) ids: Vec<IdRule>,
    /// What the first rows show.
    pub has_numbers: bool,
    pub starts_with_flag: bool,
}

impl TextTable {
    pub fn prefetch(&self, piece: &Piece, room: &mut u64) {
        self.text.prefetch(&piece.span, room);
    }

    /// Lets it refer to an earlier file's lists of names, where they are the same.
    pub fn share_with(&mut self, earlier: &Self) {
        if self.header == earlier.header {
            self.header = earlier.header.clone();
        }
        if let (Grammar::Json(own), Grammar::Json(earlier)) = (&mut self.grammar, &earlier.grammar)
        {
            own.share_with(earlier);
        }
    }

    /// Semicolons stand between fields where commas stand within numbers.
    pub fn usual_mark(&self) -> DecimalMark {
        if self.syntax.delimiter.is(b';') { DecimalMark::Comma } else { DecimalMark::Point }
    }

    /// Whether its columns have no names but their positions.
    pub fn is_headless(&self) -> bool {
        matches!(self.grammar, Grammar::Delimited) && self.header.is_empty()
    }

    /// Whether a reader must start at its beginning. In METIS's format, a line's number is its node.
    fn is_one_piece(&self) -> bool {
        match &self.grammar {
            Grammar::Metis(_) => true,
            Grammar::Json(objects) if objects.is_array => true,
            _ => !self.text.is_seekable(),
        }
    }

    pub fn has_numeric_ids(&self) -> bool {
        self.ids.iter().all(|rule| rule.numeric)
    }

    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        if self.is_one_piece() {
            return vec![Piece { span: self.start..u64::MAX, bytes: self.text.length() }];
        }
        let spans = steps(self.start..self.text.length(), bytes);
        spans.map(|span| Piece { bytes: length(&span), span }).collect()
    }

    pub fn may_span_lines(&self) -> bool {
        self.syntax.multiline
    }

    /// Whether a quoted field goes on beyond a line. The file must then be read as one piece.
    pub fn spans_lines(&self, piece: &Piece) -> Result<bool> {
        let lines = Lines::new(&self.text, piece.span.clone(), STEP)?;
        let mut records = Records::new(lines, Syntax { multiline: false, ..self.syntax });
        loop {
            let ahead = records.lines.ahead()?;
            match (ahead.len(), memchr::memchr(b'"', ahead)) {
                (0, _) => return Ok(false),
                (bytes, None) => records.lines.skip(bytes),
                // Any other fault shows when the piece is read.
                _ if records.advance().is_err() => return Ok(records.spanned_lines),
                _ => {}
            }
        }
    }

    pub(super) fn records(&self, span: Range<u64>, step: usize) -> Result<Records<'_>> {
        let span = span.start..span.end.min(self.end).max(span.start);
        Ok(Records::new(Lines::new(&self.text, span, step)?, self.syntax))
    }

    /// Makes the rows end before the last one.
    pub(super) fn omit_last_row(&mut self) -> Result<()> {
        const TAIL: u64 = 1 << 20;
        let last_from = |start: u64| {
            let mut last = None;
            self.visit(start..u64::MAX, false, |record| {
                last = Some(record.offset);
                Ok(true)
            })
            .map(|_| last)
        };
        // The tail alone will do, unless it may start within a quoted field.
        let end = self.text.length();
        let tail = Piece { span: end.saturating_sub(TAIL).max(self.start)..end, bytes: TAIL };
        let mut last = None;
        if !(self.is_one_piece() || self.may_span_lines() && self.spans_lines(&tail)?) {
            last = last_from(tail.span.start).unwrap_or_default();
        }
        if last.is_none() {
            last = last_from(self.start)?;
        }
        self.end = last.unwrap_or(u64::MAX);
        Ok(())
    }

    fn passed(&self, records: u64, last: &Record) -> Passed {
        let is_table = matches!(self.grammar, Grammar::Delimited | Grammar::Json(_));
        let columns = 0..last.len().min(JUDGED_COLUMNS);
        let fields = || columns.map(|at| (at, last.word(at).trim().to_owned())).collect();
        Passed { records, last_row: (is_table && records > 0).then(fields) }
    }

    #[inline]
    pub(super) fn is_header(&self, record: &Record) -> bool {
        // Most rows differ from it in their first letter.
        let initials =
            (record.line().first(), self.header.first().and_then(|name| name.as_bytes().first()));
        if let (Some(own), Some(named)) = initials
            && own.is_ascii_alphanumeric()
            && !own.eq_ignore_ascii_case(named)
        {
            return false;
        }
        let is_name = |(at, name): (usize, &String)| {
            let field = record.get(at).unwrap_or_default();
            let field = field.strip_prefix(BYTE_ORDER_MARK).unwrap_or(field);
            field.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        !self.header.is_empty() && self.header.iter().enumerate().all(is_name)
    }

    fn swaps_ends(&self, record: &Record) -> bool {
        let has_name_of = |one: &IdRule, other: &IdRule| {
            let name = self.header.get(other.column).filter(|name| name.parse::<u64>().is_err());
            name.is_some_and(|name| record.get(one.column) == Some(name.as_bytes()))
        };
        matches!(&self.ids[..], [a, b] if has_name_of(a, b) && has_name_of(b, a))
    }

    /// Moves on to the next record that is a row.
    pub(super) fn next_row(&self, records: &mut Records) -> Result<bool> {
        while records.advance()? {
            let record = &records.record;
            let fault = |cause: String| Err(self.text.fault(record.offset, cause));
            if record.len() > self.width {
                return fault(self.wrong_width(record, self.width));
            } else if record.len() < self.columns {
                match self.short_rows {
                    _ if is_row_count(record.line()) => continue,
                    ShortRows::Skip => continue,
                    ShortRows::Pad => {}
                    ShortRows::Error => return fault(self.too_short(record)),
                }
            }
            if let Some(at) = (self.columns..self.width).find(|&at| !record.word(at).is_empty()) {
                return fault(format!("column {at} has no name, but {}", quoted(record.word(at))));
            }
            if self.swaps_ends(record) {
                return fault("the header stands here again, in another order".to_owned());
            }
            // Files that were joined end to end repeat their header. Words may only look like it.
            let is_named = |name: &String| name.parse::<f64>().is_err();
            match self.is_header(record) && self.header.iter().any(is_named) {
                true if self.has_numbers => {}
                true if self.columns > 1 => {
                    return fault("the header stands here again; remove it".to_owned());
                }
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    pub(super) fn wrong_width(&self, record: &Record, expected: usize) -> String {
        format!(
            "expected {expected} fields separated by {:?}, but {} has {}",
            String::from(self.syntax.delimiter),
            quoted(record.line()),
            record.len()
        )
    }

    fn too_short(&self, record: &Record) -> String {
        let cause = self.wrong_width(record, self.columns);
        if record.line().starts_with(b"only showing top") {
            return format!(
                "{} says that the table is cut off; save all of it",
                quoted(record.line())
            );
        }
        // The files of a chunked graph, and the published formats, have no settings.
        match self.syntax.multiline {
            true => format!("{cause}; mend the line, or set `short_rows` to \"pad\" or \"skip\""),
            false => cause,
        }
    }

    /// Calls `visit` with each row, for as long as it returns true. `evidence` keeps the quotes
    /// of strings in JSON.
    pub(super) fn visit(
        &self,
        span: Range<u64>,
        evidence: bool,
        mut visit: impl FnMut(&Record) -> Result<bool>,
    ) -> Result<Passed> {
        let mut records = self.records(span, STEP)?;
        let mut count = 0;
        let mirror = match &self.grammar {
            Grammar::Json(objects) => {
                let (count, last) = objects.visit(records.lines, self.end, evidence, visit)?;
                return Ok(self.passed(count, &last));
            }
            Grammar::Metis(adjacency) => {
                let records = adjacency.visit(records.lines, visit)?;
                return Ok(Passed { records, last_row: None });
            }
            Grammar::MatrixMarket(matrix) => Some(matrix),
            Grammar::Delimited => None,
        };
        while self.next_row(&mut records)? {
            let record = &records.record;
            let mirrored = mirror.map(|matrix| matrix.mirrored(record)).transpose();
            let mirrored = mirrored.map_err(|cause| self.text.fault(record.offset, cause))?;
            count += 1;
            if !(visit(record)? && mirrored.flatten().map_or(Ok(true), |other| visit(&other))?) {
                break;
            }
        }
        Ok(self.passed(count, &records.record))
    }

    /// Gives `visit` some fields of each row from a piece's first on, for as long as it returns true.
    /// A field that is not UTF-8 counts as empty.
    pub fn peek(
        &self,
        piece: &Piece,
        columns: &[usize],
        mut visit: impl FnMut(&[&str]) -> Result<bool>,
    ) -> Result<()> {
        let fields = |record: &Record| {
            visit(&Vec::from_iter(columns.iter().map(|&at| record.word(at).trim())))
        };
        self.visit(piece.span.start..u64::MAX, false, fields).map(drop)
    }

    /// An error about the row that is this far into a piece.
    pub fn fault_in_row(&self, piece: &Piece, row: u64, cause: impl Display) -> Error {
        let mut found = piece.span.start;
        let mut seen = 0;
        let searched = self.visit(piece.span.clone(), false, |record| {
            found = record.offset;
            seen += 1;
            Ok(seen <= row)
        });
        searched.err().unwrap_or_else(|| self.text.fault(found, cause))
    }
}
