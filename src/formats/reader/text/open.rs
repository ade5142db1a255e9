//! Opening a text: which grammar it has, and about how many rows.

use std::io::Read;
use std::path::Path;

use super::file::Text;
use super::lines::{Lines, content};
use super::records::{Hashes, Syntax};
use super::{Grammar, STEP, TextTable, json, published};
use crate::error::{InFile, Result};
use crate::formats::reader::{Body, Claims, Heading, Options, Role, TableFile, recognise};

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

/// The first line, and the first that are neither blank nor comments.
fn first_lines(text: &Text) -> Result<Vec<Line>> {
    const WANTED: usize = 100;
    let mut lines = Lines::new(text, 0..u64::MAX, STEP)?;
    let mut found = Vec::new();
    let mut bytes = 0;
    while found.len() < WANTED
        && bytes < STEP
        && let Some((offset, line)) = lines.next()?
    {
        if line.contains(&0) {
            return Err(text.fault(offset, "this is not UTF-8 text: it holds a NUL byte"));
        }
        let line = Line {
            bytes: content(line).to_vec(),
            end: offset + line.len() as u64,
            ends_in_return: line.ends_with(b"\r"),
        };
        if found.is_empty() || !line.is_filler() {
            bytes += line.bytes.len();
            found.push(line);
        }
    }
    Ok(found)
}

pub fn open(path: &Path, options: &Options) -> Result<TableFile> {
    let text = Text::open(path)?;
    let mut signature = Vec::new();
    text.reader(0..512)?.take(512).read_to_end(&mut signature).reading(path)?;
    recognise::refuse_others(path, &signature)?;
    let lines = first_lines(&text)?;
    let Options { dialect, role, .. } = options;
    let mut table = TextTable {
        text,
        grammar: Grammar::Delimited,
        syntax: Syntax {
            delimiter: b' ',
            hashes: if dialect.comments == Some(false) { Hashes::Data } else { Hashes::Comment },
            quotes: dialect.quotes,
            multiline: false,
            empty_records: *role == Role::Feature,
            most_fields: role.most_columns(),
        },
        start: 0,
        end: u64::MAX,
        width: 0,
        columns: 0,
        header: Default::default(),
        trim: *role != Role::Table,
        ids: Vec::new(),
        has_numbers: false,
        starts_with_flag: false,
    };
    let mut claims = Claims::default();
    let names = match options.format {
        Some(_) => None,
        None if json::has_bare_ids(path, &lines, role) => {
            Some(json::adopt_bare_ids(&mut table, role))
        }
        None if json::is_json(&lines) => Some(json::adopt(&mut table, options)?),
        None => published::adopt(&mut table, &lines, &mut claims)?,
    };
    let names = match names {
        Some(names) => names,
        None => table.inspect(&lines, options)?,
    };
    if let Role::Graph { text_ids: true, .. } = role {
        table.ids.iter_mut().for_each(|rule| rule.takes_all = true);
    }
    if dialect.totals == Some(true)
        && matches!(table.grammar, Grammar::Delimited | Grammar::Json(_))
    {
        table.omit_last_row()?;
    }

    let mut rows = 0;
    let mut end = table.start;
    table.visit(table.start..u64::MAX, false, |record| {
        end = record.offset + record.line().len() as u64 + 1;
        rows += 1;
        Ok(rows < 16)
    })?;
    let bytes_a_row = (end - table.start) as f64 / rows.max(1) as f64;
    if rows == 16 {
        rows = rows.max((table.text.length() as f64 / bytes_a_row) as u64);
    }
    let row_bytes = bytes_a_row as u64 + 4 * names.len() as u64 + 1;
    let columns = names.into_iter().map(|name| Heading { name, stored: None }).collect();
    Ok(TableFile { claims, ..TableFile::new(path, columns, rows, row_bytes, Body::Text(table)) })
}
