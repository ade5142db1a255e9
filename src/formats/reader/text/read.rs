//! Rows of text into arrays.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, Int64Array};

use super::file::NOT_UTF8;
use super::plain;
use super::records::Record;
use super::table::TextTable;
use crate::error::Result;
use crate::formats::reader::cell::trim;
use crate::formats::reader::piece::Emit;
use crate::formats::reader::{As, Passed, Piece, values};

/// What a field takes in a batch beside its text.
const FIELD_BYTES: usize = 12;

impl TextTable {
    /// A field without its padding; none for a null. With `takes_all`, no word marks one. `line` is
    /// the record's, or empty if that is not all UTF-8.
    #[inline]
    fn field<'a>(
        &self,
        (record, line): (&'a Record, &'a str),
        at: usize,
        takes_all: bool,
    ) -> Result<Option<&'a str>> {
        let Some(place) = record.place(at) else { return Ok(None) };
        let alone = || str::from_utf8(&record.line()[place.clone()]).ok();
        let Some(text) = line.get(place.clone()).or_else(alone) else {
            return Err(self.text.fault(record.offset, NOT_UTF8));
        };
        if let Some(encoding) = &self.text.encoding
            && text.contains(char::REPLACEMENT_CHARACTER)
        {
            let cause = format!("this is not {encoding} text; is `encoding` right?");
            return Err(self.text.fault(record.offset, cause));
        }
        if record.is_quoted(at) && self.nulls.quotes_count {
            return Ok(Some(if self.trims_quoted { trim(text) } else { text }));
        }
        let text = trim(text);
        let is_null = text.is_empty() || !takes_all && self.nulls.marks(text);
        Ok((!is_null).then_some(text))
    }

    pub(in crate::formats::reader) fn read(
        &self,
        piece: &Piece,
        wanted: &[(usize, As)],
        batch_bytes: usize,
        emit: Emit,
    ) -> Result<Passed> {
        match wanted {
            [(0, As::Index)] => self.read_indices::<1>(piece, batch_bytes, emit),
            [(0, As::Index), (1, As::Index)] => self.read_indices::<2>(piece, batch_bytes, emit),
            _ => self.read_strings(piece, wanted, batch_bytes, emit),
        }
    }

    fn read_strings(
        &self,
        piece: &Piece,
        wanted: &[(usize, As)],
        batch_bytes: usize,
        emit: Emit,
    ) -> Result<Passed> {
        let column = |(at, _): &(usize, As)| {
            let rule = self.ids.iter().find(|rule| rule.column == *at);
            (*at, rule, StringBuilder::with_capacity(0, 0))
        };
        let mut columns: Vec<_> = wanted.iter().map(column).collect();
        let mut flush = |columns: &mut [(_, _, StringBuilder)], rows: usize| {
            let arrays = columns.iter_mut().map(|(.., built)| Arc::new(built.finish()) as ArrayRef);
            emit(rows, arrays.collect())
        };
        let evidence = wanted.iter().any(|(_, how)| *how == As::Evidence);
        let mut rows = 0;
        let mut bytes = 0;
        let passed = self.visit(piece.span.clone(), evidence, |record| {
            let fault = |cause: String| self.text.fault(record.offset, cause);
            let line = str::from_utf8(record.line()).unwrap_or_default();
            for (at, rule, builder) in &mut columns {
                let field =
                    self.field((record, line), *at, rule.is_some_and(|rule| rule.takes_all))?;
                match rule.zip(field) {
                    Some((rule, id)) => builder.append_option(rule.check(id).map_err(fault)?),
                    None => builder.append_option(field),
                }
                bytes += field.map_or(0, str::len) + FIELD_BYTES;
            }
            rows += 1;
            if bytes.max(FIELD_BYTES * rows) < batch_bytes {
                return Ok(true);
            }
            bytes = 0;
            flush(&mut columns, std::mem::take(&mut rows))
        })?;
        if rows > 0 {
            flush(&mut columns, rows)?;
        }
        Ok(passed)
    }

    /// The quick path: plain lines go straight to integers, and only the others are split.
    fn read_indices<const N: usize>(
        &self,
        piece: &Piece,
        batch_bytes: usize,
        emit: Emit,
    ) -> Result<Passed> {
        let mut records = self.records(piece.span.clone(), batch_bytes.div_ceil(4))?;
        let mut rows = Vec::<[u64; N]>::new();
        let mut count = 0;
        loop {
            if let (true, &[delimiter]) = (self.width == N, self.syntax.delimiter.bytes()) {
                let taken = plain::lines(records.lines.ahead()?, delimiter, &mut rows);
                records.lines.skip(taken);
            }
            let more = self.next_row(&mut records)?;
            if more {
                let record = &records.record;
                let mut row = [0; N];
                for (at, id) in row.iter_mut().enumerate() {
                    let index = values::index(record.get(at).unwrap_or_default().trim_ascii());
                    *id = index.map_err(|cause| self.text.fault(record.offset, cause))? as u64;
                }
                rows.push(row);
            }
            if !more || size_of_val(&rows[..]) >= batch_bytes / 8 {
                let column = |at: usize| {
                    let ids: Vec<i64> = rows.iter().map(|row| row[at] as i64).collect();
                    Arc::new(Int64Array::from(ids)) as ArrayRef
                };
                count += rows.len() as u64;
                if !emit(rows.len(), (0..N).map(column).collect())? || !more {
                    return Ok(Passed { records: count, last_row: None });
                }
                rows.clear();
            }
        }
    }
}
