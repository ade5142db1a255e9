//! Text files that hold only numbers: edges, assignments and features.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array};
use serde::{Deserialize, Serialize};

use super::fields::Splitter;
use super::lines::{Chunks, is_filler, line_end, lines};
use super::{BYTE_ORDER_MARK, Text, plain};
use crate::error::{Result, quoted};
use crate::formats::Piece;
use crate::formats::numeric::{IdColumn, TOO_LARGE_FOR_FLOATS};
use crate::table::tensor::Element;

/// What the start of a file reveals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NumericText {
    text: Text,
    delimiter: u8,
    /// The offset of the first line of data, if there is one.
    start: Option<u64>,
    /// How many the first line of data has.
    pub fields: usize,
    /// The narrowest type of the first line of data. Later lines may need floats.
    pub element: Element,
    pub estimated_rows: u64,
}

/// A field of a feature.
#[derive(Clone, Copy)]
enum Number {
    Null,
    Flag(bool),
    Whole(i64),
    Real(f64),
}

fn number(field: &[u8]) -> Option<Number> {
    match str::from_utf8(field).ok()? {
        "" => Some(Number::Null),
        "True" | "true" | "TRUE" => Some(Number::Flag(true)),
        "False" | "false" | "FALSE" => Some(Number::Flag(false)),
        text => text.parse().map(Number::Whole).or_else(|_| text.parse().map(Number::Real)).ok(),
    }
}

/// A float that stands for a whole number, such as `1.000000000000000000e+00`.
pub fn whole_number(value: f64, exact_below: f64) -> Result<i64, &'static str> {
    match value {
        _ if value.fract() != 0.0 => Err("is not a whole number"),
        _ if value.abs() >= exact_below => Err("is too large"),
        _ => Ok(value as i64),
    }
}

impl NumericText {
    pub fn inspect(path: &Path, delimiter: u8) -> Result<Self> {
        let text = Text::open(path)?;
        let mut file = Self {
            text: text.clone(),
            delimiter,
            start: None,
            fields: 0,
            element: Element::Int64,
            estimated_rows: 0,
        };
        let (mut chunks, mut splitter) =
            (Chunks::new(&text, 0..u64::MAX, 1 << 16)?, Splitter::new(delimiter));
        let mut first = true;
        while let Some((offset, chunk)) = chunks.next()? {
            for (at, line) in lines(chunk).filter(|(_, line)| !is_filler(line)) {
                let offset = offset + at as u64;
                let fields = splitter.split(line).map_err(|cause| text.fault(offset, cause))?;
                if line.contains(&0) {
                    return Err(text.fault(offset, "this is not UTF-8 text"));
                }
                if std::mem::take(&mut first) && is_header(&fields, line) {
                    if fields[0].is_empty() {
                        let cause = "the first column has no name, as if it were a row index; \
                                     save the file without it";
                        return Err(text.fault(offset, cause));
                    }
                    continue;
                }
                let flags =
                    fields.iter().any(|field| matches!(number(field), Some(Number::Flag(_))));
                let marked = offset == BYTE_ORDER_MARK.len() as u64 && at == 0;
                let rows = lines(&chunk[at..]).filter(|(_, line)| !is_filler(line)).count() as u64;
                file.start = Some(if marked { 0 } else { offset });
                file.fields = fields.len();
                file.element = if flags { Element::Bool } else { Element::Int64 };
                file.estimated_rows =
                    (text.length() as f64 / (chunk.len() - at) as f64 * rows as f64) as u64;
                return Ok(file);
            }
        }
        Ok(file)
    }

    pub fn is_empty(&self) -> bool {
        self.start.is_none()
    }

    /// Quotes are no reason to keep the file whole: one that a line leaves open is refused.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        self.start.map_or(Vec::new(), |start| self.text.pieces(start, bytes, false))
    }

    /// Refuses a file whose first line of data has too few fields.
    pub fn require_fields(&self, least: usize) -> Result<()> {
        let Some(start) = self.start.filter(|_| self.fields < least) else { return Ok(()) };
        let mut chunks = Chunks::new(&self.text, start..start + 1, 1 << 12)?;
        let line = chunks.next()?.map_or(&[][..], |(_, chunk)| &chunk[..line_end(chunk)]);
        Err(self.text.fault(start, self.wrong_count(line, self.fields, least)))
    }

    fn wrong_count(&self, line: &[u8], found: usize, expected: usize) -> String {
        let delimiter = char::from(self.delimiter);
        format!(
            "expected {expected} fields separated by {delimiter:?}, but {} has {found}",
            quoted(line)
        )
    }

    fn fields<'a>(&self, splitter: &'a mut Splitter, line: &[u8]) -> Result<Vec<&'a [u8]>, String> {
        let fields = splitter.split(line)?;
        if fields.len() != self.fields {
            return Err(self.wrong_count(line, fields.len(), self.fields));
        }
        Ok(fields)
    }

    /// Reads the first `N` fields of each line as ids.
    pub fn read_ids<const N: usize>(
        &self,
        piece: &Piece,
        columns: &[IdColumn; N],
        batch_bytes: usize,
        mut emit: impl FnMut(&[[u64; N]]) -> Result<()>,
    ) -> Result<()> {
        let mut chunks = Chunks::new(&self.text, piece.span.clone(), batch_bytes.div_ceil(4))?;
        let (mut splitter, mut rows) = (Splitter::new(self.delimiter), Vec::new());
        let bounds = columns.each_ref().map(|column| column.bound);
        while let Some((offset, chunk)) = chunks.next()? {
            let mut at = 0;
            while at < chunk.len() {
                if self.fields == N {
                    at = plain::lines(chunk, at, self.delimiter, bounds, &mut rows);
                }
                let line = &chunk[at..at + line_end(&chunk[at..])];
                let ids = self.any_line(&mut splitter, line, columns);
                rows.extend(ids.map_err(|cause| self.text.fault(offset + at as u64, cause))?);
                at += line.len() + 1;
            }
            emit(&rows)?;
            rows.clear();
        }
        Ok(())
    }

    fn any_line<const N: usize>(
        &self,
        splitter: &mut Splitter,
        line: &[u8],
        columns: &[IdColumn; N],
    ) -> Result<Option<[u64; N]>, String> {
        // Spreadsheets save an empty row as its delimiters.
        if is_filler(line) || line.iter().all(|byte| *byte == self.delimiter) {
            return Ok(None);
        }
        let mut ids = [0; N];
        for ((id, field), column) in ids.iter_mut().zip(self.fields(splitter, line)?).zip(columns) {
            let value = match number(field) {
                Some(Number::Whole(value)) => Ok(value),
                Some(Number::Real(value)) => whole_number(value, 2f64.powi(53)),
                _ => Err("is not a number"),
            };
            let value =
                value.map_err(|cause| format!("{} {} {cause}", column.name, quoted(field)))?;
            *id = column.check(value.into())?;
        }
        Ok(Some(ids))
    }

    /// Reads all fields as `element`s, end to end; an empty field is a null. Returns false, at
    /// once, on a fraction that an integer type cannot hold.
    pub fn read_values(
        &self,
        piece: &Piece,
        element: Element,
        batch_bytes: usize,
        mut emit: impl FnMut(ArrayRef) -> Result<bool>,
    ) -> Result<bool> {
        let mut chunks = Chunks::new(&self.text, piece.span.clone(), batch_bytes.div_ceil(8))?;
        let mut splitter = Splitter::new(self.delimiter);
        while let Some((offset, chunk)) = chunks.next()? {
            let (mut flags, mut wholes, mut reals) = (Vec::new(), Vec::new(), Vec::new());
            for (at, line) in lines(chunk).filter(|(_, line)| !is_filler(line)) {
                let fault = |cause: String| self.text.fault(offset + at as u64, cause);
                for field in self.fields(&mut splitter, line).map_err(fault)? {
                    match (self.element, element, number(field)) {
                        (Element::Bool, _, Some(Number::Flag(flag))) => flags.push(Some(flag)),
                        (Element::Bool, _, Some(Number::Null)) => flags.push(None),
                        (Element::Bool, _, _) => {
                            return Err(fault(format!("{} is not true or false", quoted(field))));
                        }
                        (_, Element::Int64, Some(Number::Whole(value))) => wholes.push(Some(value)),
                        (_, Element::Int64, Some(Number::Null)) => wholes.push(None),
                        (_, Element::Int64, Some(Number::Real(_))) => return Ok(false),
                        (_, _, Some(Number::Whole(value))) if value.unsigned_abs() >= 1 << 53 => {
                            return Err(fault(format!("{value} {TOO_LARGE_FOR_FLOATS}")));
                        }
                        (_, _, Some(Number::Whole(value))) => reals.push(Some(value as f64)),
                        (_, _, Some(Number::Real(value))) => reals.push(Some(value)),
                        (_, _, Some(Number::Null)) => reals.push(None),
                        _ => return Err(fault(format!("{} is not a number", quoted(field)))),
                    }
                }
            }
            let values: ArrayRef = match (self.element, element) {
                (Element::Bool, _) => Arc::new(BooleanArray::from(flags)),
                (_, Element::Int64) => Arc::new(Int64Array::from(wholes)),
                _ => Arc::new(Float64Array::from(reals)),
            };
            if !emit(values)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A header has words and no number, even if its delimiter is not the declared one.
fn is_header(fields: &[&[u8]], line: &[u8]) -> bool {
    let is_word = |field: &[u8]| number(field).is_none();
    let loosely = line.split(|byte| b",;|\t ".contains(byte)).filter(|word| !word.is_empty());
    fields.iter().any(|field| is_word(field))
        && fields.iter().all(|field| field.is_empty() || is_word(field))
        && loosely.into_iter().any(is_word)
        && line.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii())
}
