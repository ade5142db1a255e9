//! Text tables whose columns may hold anything. Where the start of a file does not settle how it
//! is to be read, it is refused with the name of the setting that does.

use std::path::Path;

use arrow_array::builder::StringBuilder;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::lines::{Chunks, is_filler, lines};
use super::types::parse;
use super::{BYTE_ORDER_MARK, Text, records, whole_number};
use crate::error::{Result, quoted};
use crate::formats::Piece;
use crate::table::Batch;

const SAMPLED_RECORDS: usize = 1000;

/// What the user has said of a file. The rest is worked out.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub comments: Option<bool>,
}

#[derive(Clone, PartialEq)]
pub enum Purpose {
    /// Any table. It has a header as a rule, and its text is kept as it is.
    Table,
    /// A graph's table, with ids in the columns at these positions; none if they are named.
    Ids(Vec<usize>),
}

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

fn is_number(field: &[u8]) -> bool {
    let field = field.trim_ascii();
    field.iter().any(u8::is_ascii_digit)
        && str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok())
}

/// The integer in a field such as `7.0` or `7.000e+00`.
fn written_as_float(field: &str) -> Option<i64> {
    let is_float = field.bytes().any(|byte| matches!(byte, b'.' | b'+'));
    is_float.then(|| whole_number(field.parse().ok()?, 2f64.powi(53)).ok())?
}

/// What spreadsheets put in a cell whose formula failed. It only looks like a comment.
fn is_cell_error(line: &[u8]) -> bool {
    ["#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"]
        .iter()
        .any(|error| line.starts_with(error.as_bytes()))
}

/// The first delimiter that every sampled line has equally often, or else the first line at all.
fn sniff_delimiter(text: &Text, purpose: &Purpose) -> Result<u8> {
    let mut chunks = Chunks::new(text, 0..u64::MAX, 1 << 16)?;
    let candidates: &[u8] = if *purpose == Purpose::Table { b"\t,;|" } else { b"\t,;| " };
    while let Some((_, chunk)) = chunks.next()? {
        let sample: Vec<&[u8]> = lines(chunk)
            .map(|(_, line)| line)
            .filter(|line| !is_filler(line) && line[0] != b'%')
            .take(100)
            .collect();
        let Some(first) = sample.first() else { continue };
        let count = |line: &[u8], delimiter: u8| {
            let unquoted = line.split(|byte| *byte == b'"').step_by(2);
            unquoted.map(|part| memchr::memchr_iter(delimiter, part).count()).sum::<usize>()
        };
        let mut present =
            candidates.iter().copied().filter(|&delimiter| count(first, delimiter) > 0);
        let steady = present.clone().find(|&delimiter| {
            sample.iter().all(|line| count(line, delimiter) == count(first, delimiter))
        });
        return Ok(steady.or(present.next()).unwrap_or(b','));
    }
    Ok(b',')
}

impl TextTable {
    pub fn inspect(path: &Path, dialect: Dialect, purpose: &Purpose) -> Result<Self> {
        let text = Text::open(path)?;
        let delimiter = dialect.delimiter.map_or_else(|| sniff_delimiter(&text, purpose), Ok)?;
        let mut sample: Vec<(u64, Vec<Vec<u8>>)> = Vec::new();
        let keep =
            |line: &[u8]| Ok(dialect.comments == Some(false) || !matches!(line[0], b'#' | b'%'));
        records::visit(&text, 0..u64::MAX, delimiter, &keep, |offset, fields| {
            if fields.iter().any(|field| field.contains(&0) || str::from_utf8(field).is_err()) {
                return Err(text.fault(offset, "this is not UTF-8 text"));
            }
            sample.extend(
                fields
                    .iter()
                    .any(|field| !field.is_empty())
                    .then(|| (offset, fields.iter().map(|f| f.trim_ascii().to_vec()).collect())),
            );
            Ok(sample.len() < SAMPLED_RECORDS
                && offset - sample.first().map_or(offset, |first| first.0) < 1 << 20)
        })?;
        let id_columns = if let Purpose::Ids(positions) = purpose { &positions[..] } else { &[] };
        let numeric_ids = |(_, fields): &(u64, Vec<Vec<u8>>)| {
            id_columns.iter().all(|&at| fields.get(at).is_some_and(|id| is_number(id)))
        };
        let numeric = !id_columns.is_empty()
            && sample.iter().skip(usize::from(sample.len() > 1)).all(numeric_ids);
        let hashes = match dialect.comments {
            Some(true) => Hashes::Comment,
            None if numeric => Hashes::Comment,
            None if *purpose != Purpose::Table => Hashes::Doubtful,
            _ => Hashes::Data,
        };
        let mut table = Self {
            text,
            delimiter,
            hashes,
            trim: *purpose != Purpose::Table,
            start: Some(0),
            names: Vec::new(),
            estimated_rows: 0,
            whole: Vec::new(),
            ids: Vec::new(),
            numeric_ids: numeric,
        };
        let Some((offset, first)) = sample.first() else {
            return table
                .visit(0..u64::MAX, |_, _| Ok(false))
                .map(|()| Self { start: None, ..table });
        };

        let doubt = |why: &str| {
            table.text.fault(
                *offset,
                format!("{} {why}; set `header` to true or false", quoted(first.join(&delimiter))),
            )
        };
        let has_number = |columns: &[usize]| {
            columns.iter().any(|&at| first.get(at).is_some_and(|field| is_number(field)))
        };
        let header = match (dialect.header, id_columns) {
            (Some(header), _) => header,
            (None, []) if has_number(&Vec::from_iter(0..first.len())) => {
                return Err(doubt("should name the columns, but it holds numbers"));
            }
            (None, []) => true,
            (None, _) if has_number(id_columns) => false,
            (None, _) if numeric => true,
            (None, _) => {
                return Err(doubt("may be a header or a row, since the ids are words too"));
            }
        };
        if header && first.len() > 1 && first[0].is_empty() && id_columns.contains(&0) {
            return Err(table.text.fault(*offset, "the first column has no name, as if it were a row index; name the columns of the ids"));
        }
        let rows = &sample[usize::from(header)..];
        for (at, field) in first.iter().enumerate() {
            let mut values = rows
                .iter()
                .filter_map(|(_, fields)| str::from_utf8(fields.get(at)?).ok())
                .filter(|value| !value.is_empty());
            if header && at > 0 && field.is_empty() && values.clone().next().is_some() {
                return Err(table.text.fault(
                    *offset,
                    format!("column {at} has values but no name; is this line a title?"),
                ));
            }
            table.whole.push(
                table.trim
                    && values.all(|value| {
                        value.parse::<i64>().is_ok() || written_as_float(value).is_some()
                    }),
            );
            let name = if header && !field.is_empty() {
                String::from_utf8_lossy(field).into_owned()
            } else {
                at.to_string()
            };
            if table.names.contains(&name) {
                return Err(table.text.fault(*offset, format!("two columns are named `{name}`")));
            }
            table.names.push(name);
        }
        if header {
            // The first row may be one that the sample took for a comment.
            let mut starts = Vec::new();
            let from = if *offset == BYTE_ORDER_MARK.len() as u64 { 0 } else { *offset };
            table.visit(from..u64::MAX, |start, _| {
                starts.extend((start > *offset).then_some(start));
                Ok(starts.is_empty())
            })?;
            table.start = starts.pop();
        } else if hashes == Hashes::Data && dialect.comments.is_none() {
            table.hashes = Hashes::Doubtful;
        }
        let sampled_bytes = sample[sample.len() - 1].0 - offset;
        table.estimated_rows = (table.text.length() as f64 * (sample.len() - 1) as f64
            / sampled_bytes.max(1) as f64) as u64;
        Ok(table)
    }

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
                let (found, expected, delimiter) = (fields.len(), self.names.len(), char::from(self.delimiter));
                let line = quoted(fields.join(&self.delimiter));
                return Err(self.text.fault(offset, format!("expected {expected} fields separated by {delimiter:?}, as on the first line, but {line} has {found}")));
            }
            for (builder, (at, _)) in builders.iter_mut().zip(columns) {
                let field = if self.trim { fields[*at].trim_ascii() } else { fields[*at] };
                let field = str::from_utf8(field).map_err(|_| self.text.fault(offset, "this is not UTF-8 text"))?;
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
