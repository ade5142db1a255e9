//! Text tables whose columns may hold anything.

mod inspect;

use arrow_array::builder::StringBuilder;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::lines::{Chunks, is_cell_error};
use super::types::parse;
use super::{Text, records, whole_number};
use crate::error::{Result, quoted};
use crate::formats::Piece;
use crate::table::Batch;
pub use inspect::{Dialect, Purpose};

/// What a line that starts with `#` is.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
enum Hashes {
    Comment,
    Data,
    /// A comment if a blank follows. Otherwise it might be an id.
    Doubtful,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextTable {
    text: Text,
    delimiter: u8,
    hashes: Hashes,
    trim: bool,
    /// The offset of the first row.
    start: Option<u64>,
    /// From the header, or else the positions. An empty file has none.
    pub names: Vec<String>,
    pub estimated_rows: u64,
    /// For each column of a graph's table, whether its first rows are whole numbers.
    whole: Vec<bool>,
    /// The columns that hold ids, once the caller has said.
    pub ids: Vec<usize>,
    /// Whether the ids in the first rows are numbers.
    pub numeric_ids: bool,
}

/// The integer in a field such as `7.0` or `7.000e+00`.
fn written_as_float(field: &str) -> Option<i64> {
    let is_float = field.bytes().any(|byte| matches!(byte, b'.' | b'+'));
    is_float.then(|| whole_number(field.parse().ok()?, 2f64.powi(53)).ok())?
}

impl TextTable {
    /// A file with quotes must stay `whole`, because a quoted field may span lines.
    pub fn pieces(&self, bytes: u64, whole: bool) -> Vec<Piece> {
        self.start.map_or(Vec::new(), |start| self.text.pieces(start, bytes, whole))
    }

    pub fn has_quotes(&self, piece: &Piece) -> Result<bool> {
        let mut chunks = Chunks::new(&self.text, piece.span.clone(), 1 << 18)?;
        while let Some((_, chunk)) = chunks.next()? {
            if memchr::memchr(b'"', chunk).is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits the rows. One of nothing but delimiters, as spreadsheets leave them, is no row.
    fn visit(
        &self,
        span: std::ops::Range<u64>,
        mut visit: impl FnMut(u64, &[&[u8]]) -> Result<bool>,
    ) -> Result<()> {
        let keep = |line: &[u8]| match (self.hashes, line) {
            (Hashes::Comment, _) if is_cell_error(line) => {
                Err(format!("{} starts with a spreadsheet's error", quoted(line)))
            }
            (Hashes::Comment, [b'#' | b'%', ..])
            | (Hashes::Doubtful, [b'#' | b'%'] | [b'#' | b'%', b' ' | b'#' | b'%', ..]) => {
                Ok(false)
            }
            (Hashes::Doubtful, [b'#', ..]) => Err(format!(
                "{} may be a comment or a row; set `comments` to true or false",
                quoted(line)
            )),
            _ => Ok(line.iter().any(|byte| *byte != self.delimiter)),
        };
        records::visit(&self.text, span, self.delimiter, &keep, |offset, fields| {
            visit(offset, fields)
        })
    }

    /// Reads the columns at these positions, each as a type. `emit` says whether to go on.
    pub fn read(
        &self,
        piece: &Piece,
        columns: &[(usize, DataType)],
        batch_bytes: usize,
        mut emit: impl FnMut(Batch) -> Result<bool>,
    ) -> Result<()> {
        let mut builders: Vec<_> =
            columns.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        let (mut offsets, mut bytes) = (Vec::new(), 0);
        let mut flush = |builders: &mut [StringBuilder], offsets: &mut Vec<u64>| {
            let parse = |(builder, (at, data_type)): (&mut StringBuilder, &(usize, DataType))| {
                let fault = |(row, cause): (usize, String)| {
                    self.text.fault(offsets[row], format!("column `{}`: {cause}", self.names[*at]))
                };
                parse(builder.finish(), data_type).map_err(fault)
            };
            let batch = Batch(builders.iter_mut().zip(columns).map(parse).collect::<Result<_>>()?);
            offsets.clear();
            emit(batch)
        };
        self.visit(piece.span.clone(), |offset, fields| {
            if fields.len() != self.names.len() {
                let (found, expected, delimiter) =
                    (fields.len(), self.names.len(), char::from(self.delimiter));
                let line = quoted(fields.join(&self.delimiter));
                let cause = format!(
                    "expected {expected} fields separated by {delimiter:?}, \
                     as on the first line, but {line} has {found}"
                );
                return Err(self.text.fault(offset, cause));
            }
            for (builder, (at, _)) in builders.iter_mut().zip(columns) {
                let field = if self.trim { fields[*at].trim_ascii() } else { fields[*at] };
                let field = str::from_utf8(field)
                    .map_err(|_| self.text.fault(offset, "this is not UTF-8 text"))?;
                let is_id = self.whole[*at] && self.ids.contains(at);
                match is_id.then(|| written_as_float(field)).flatten() {
                    Some(id) => builder.append_value(id.to_string()),
                    None => builder.append_value(field),
                }
                bytes += field.len() + 12;
            }
            offsets.push(offset);
            if bytes < batch_bytes {
                return Ok(true);
            }
            bytes = 0;
            flush(&mut builders, &mut offsets)
        })?;
        if offsets.is_empty() { Ok(()) } else { flush(&mut builders, &mut offsets).map(drop) }
    }

    /// An error about the row that is this far into a piece.
    pub fn fault_in_row(&self, piece: &Piece, row: u64, cause: &str) -> crate::Error {
        let (mut found, mut seen) = (piece.span.start, 0);
        let searched = self.visit(piece.span.clone(), |offset, _| {
            (found, seen) = (offset, seen + 1);
            Ok(seen <= row)
        });
        searched.err().unwrap_or_else(|| self.text.fault(found, cause))
    }
}
