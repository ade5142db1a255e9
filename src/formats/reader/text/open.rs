//! Opening a text: which grammar it has, and about how many rows.

use std::path::Path;

use arrow_schema::DataType;

use super::delimiter::Delimiter;
use super::file::{NOT_UTF8, Text};
use super::lines::{Line, Lines, STEP, content};
use super::nulls::Nulls;
use super::records::{Hashes, Syntax};
use super::table::{Grammar, TextTable};
use super::{adopt, json};
use crate::error::Result;
use crate::formats::reader::header::Opened;
use crate::formats::reader::{Claims, Heading, Options, Role};

/// The offset that follows the first `count` lines.
fn offset_below(text: &Text, count: u64) -> Result<u64> {
    let mut lines = Lines::new(text, 0..u64::MAX, STEP)?;
    let mut passed = 0;
    let mut follows_return = false;
    while passed < count
        && let Some((_, line)) = lines.next()?
    {
        passed += u64::from(!(follows_return && line == b"\n"));
        follows_return = line.ends_with(b"\r");
    }
    Ok(lines.position())
}

/// The first line from `start`, and the first that are neither blank nor comments.
fn first_lines(text: &Text, start: u64) -> Result<Vec<Line>> {
    const WANTED: usize = 100;
    let mut lines = Lines::new(text, start..u64::MAX, STEP)?;
    let mut found = Vec::new();
    let mut bytes = 0;
    while found.len() < WANTED
        && bytes < STEP
        && let Some((offset, line)) = lines.next()?
    {
        if line.contains(&0) {
            return Err(text.fault(offset, format!("it holds a NUL byte, so {NOT_UTF8}")));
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

pub fn open(path: &Path, options: &Options) -> Result<Opened<TextTable>> {
    let Options { dialect, role, .. } = options;
    let text = Text::open(path, dialect.encoding.as_deref())?;
    let is_array = options.format.is_none() && json::starts_array(&text.start()?);
    let start = dialect.skip.map_or(Ok(0), |count| offset_below(&text, count))?;
    // An array of JSON may be one line of any length.
    let lines = if is_array { Vec::new() } else { first_lines(&text, start)? };
    let mut table = TextTable {
        text,
        grammar: Grammar::Delimited,
        syntax: Syntax {
            delimiter: Delimiter::BLANKS,
            margin: 0,
            hashes: if dialect.comments == Some(false) { Hashes::Data } else { Hashes::Comment },
            quotes: dialect.quotes,
            multiline: false,
            empty_records: *role == Role::Feature,
            most_fields: role.most_columns(),
        },
        start,
        end: u64::MAX,
        width: 0,
        columns: 0,
        header: Default::default(),
        title: None,
        trims_quoted: *role != Role::Table,
        nulls: Nulls { marks: dialect.nulls.clone(), quotes_count: true, has_bare_na: false },
        short_rows: dialect.short_rows,
        ids: Vec::new(),
        has_numbers: false,
        starts_with_flag: false,
    };
    let mut claims = Claims::default();
    let names = match options.format {
        Some(_) => None,
        None if json::has_bare_ids(path, &lines, role) => Some(adopt::bare_ids(&mut table, role)),
        None if is_array || json::is_json(&lines) => {
            Some(adopt::json(&mut table, options, is_array, &mut claims)?)
        }
        None => adopt::published(&mut table, &lines, &mut claims)?,
    };
    let names = match names {
        Some(names) => names,
        None => table.inspect(&lines, options, &mut claims)?,
    };
    for rule in &mut table.ids {
        let is_text = |(name, to): &(String, DataType)| {
            *to == DataType::Utf8 && names.get(rule.column).is_some_and(|own| own == name)
        };
        rule.takes_all =
            matches!(role, Role::Graph { text_ids: true, .. }) || dialect.types.iter().any(is_text);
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
    Ok(Opened { claims, ..Opened::new(columns, rows, row_bytes, table) })
}
