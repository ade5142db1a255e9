//! Working out how a text table is to be read. Where the start of the file does not settle it, the
//! file is refused with the name of the setting that does.

use std::path::Path;

use super::{Hashes, TextTable, written_as_float};
use crate::error::{Result, quoted};
use crate::formats::text::lines::{Chunks, is_filler, lines};
use crate::formats::text::{BYTE_ORDER_MARK, Text, records};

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

/// One of the first lines, without the blanks around its fields.
struct Record {
    offset: u64,
    fields: Vec<String>,
}

impl Record {
    fn is_number(&self, column: usize) -> bool {
        self.fields.get(column).is_some_and(|field| {
            field.bytes().any(|byte| byte.is_ascii_digit()) && field.parse::<f64>().is_ok()
        })
    }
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

fn sample(text: &Text, delimiter: u8, comments: Option<bool>) -> Result<Vec<Record>> {
    let mut sample: Vec<Record> = Vec::new();
    let keep = |line: &[u8]| Ok(comments == Some(false) || !matches!(line[0], b'#' | b'%'));
    records::visit(text, 0..u64::MAX, delimiter, &keep, |offset, fields| {
        let decode = |field: &&[u8]| match str::from_utf8(field) {
            Ok(field) if !field.contains('\0') => Ok(field.trim_ascii().to_owned()),
            _ => Err(text.fault(offset, "this is not UTF-8 text")),
        };
        if fields.iter().any(|field| !field.is_empty()) {
            sample
                .push(Record { offset, fields: fields.iter().map(decode).collect::<Result<_>>()? });
        }
        let bytes = offset - sample.first().map_or(offset, |first| first.offset);
        Ok(sample.len() < SAMPLED_RECORDS && bytes < 1 << 20)
    })?;
    Ok(sample)
}

impl TextTable {
    pub fn inspect(path: &Path, dialect: Dialect, purpose: &Purpose) -> Result<Self> {
        let text = Text::open(path)?;
        let delimiter = dialect.delimiter.map_or_else(|| sniff_delimiter(&text, purpose), Ok)?;
        let sample = sample(&text, delimiter, dialect.comments)?;
        let id_columns = if let Purpose::Ids(positions) = purpose { &positions[..] } else { &[] };
        let mut below_first = sample.iter().skip(usize::from(sample.len() > 1));
        let numeric_ids = !id_columns.is_empty()
            && below_first.all(|record| id_columns.iter().all(|&at| record.is_number(at)));
        let hashes = match dialect.comments {
            Some(true) => Hashes::Comment,
            None if numeric_ids => Hashes::Comment,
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
            numeric_ids,
        };
        let Some((first, last)) = sample.first().zip(sample.last()) else {
            table.visit(0..u64::MAX, |_, _| Ok(false))?;
            return Ok(Self { start: None, ..table });
        };

        let header = dialect.header.map_or_else(|| table.is_header(first, id_columns), Ok)?;
        if header && first.fields.len() > 1 && first.fields[0].is_empty() && id_columns.contains(&0)
        {
            let cause = "the first column has no name, as if it were a row index; \
                         name the columns of the ids";
            return Err(table.text.fault(first.offset, cause));
        }
        table.name_columns(&sample, header)?;
        if header {
            table.start = table.row_after(first.offset)?;
        } else if hashes == Hashes::Data && dialect.comments.is_none() {
            table.hashes = Hashes::Doubtful;
        }
        let rows_a_byte = (sample.len() - 1) as f64 / (last.offset - first.offset).max(1) as f64;
        table.estimated_rows = (table.text.length() as f64 * rows_a_byte) as u64;
        Ok(table)
    }

    fn is_header(&self, first: &Record, id_columns: &[usize]) -> Result<bool> {
        let doubt = match id_columns {
            [] if (0..first.fields.len()).any(|at| first.is_number(at)) => {
                "should name the columns, but it holds numbers"
            }
            [] => return Ok(true),
            _ if id_columns.iter().any(|&at| first.is_number(at)) => return Ok(false),
            _ if self.numeric_ids => return Ok(true),
            _ => "may be a header or a row, since the ids are words too",
        };
        let line = quoted(first.fields.join(&char::from(self.delimiter).to_string()));
        Err(self.text.fault(first.offset, format!("{line} {doubt}; set `header` to true or false")))
    }

    fn name_columns(&mut self, sample: &[Record], header: bool) -> Result<()> {
        let (first, rows) = (&sample[0], &sample[usize::from(header)..]);
        let fault = |cause: String| Err(self.text.fault(first.offset, cause));
        let is_whole =
            |value: &String| value.parse::<i64>().is_ok() || written_as_float(value).is_some();
        for (at, field) in first.fields.iter().enumerate() {
            let values = rows.iter().filter_map(|row| row.fields.get(at));
            let mut values = values.filter(|value| !value.is_empty());
            if header && at > 0 && field.is_empty() && values.clone().next().is_some() {
                return fault(format!("column {at} has values but no name; is this line a title?"));
            }
            self.whole.push(self.trim && values.all(is_whole));
            let name = if header && !field.is_empty() { field.clone() } else { at.to_string() };
            if self.names.contains(&name) {
                return fault(format!("two columns are named `{name}`"));
            }
            self.names.push(name);
        }
        Ok(())
    }

    /// The offset of the first row, which may be one that the sample took for a comment.
    fn row_after(&self, header: u64) -> Result<Option<u64>> {
        let from = if header == BYTE_ORDER_MARK.len() as u64 { 0 } else { header };
        let mut found = None;
        self.visit(from..u64::MAX, |start, _| {
            found = (start > header).then_some(start);
            Ok(found.is_none())
        })?;
        Ok(found)
    }
}
