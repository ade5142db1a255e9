//! Working out how a text is to be read. Where its start does not settle that, it is refused with
//! the line that raises the doubt, and the setting that ends it.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use super::delimiter::sniff;
use super::file::Text;
use super::ids::{IdRule, holds_separator};
use super::lines::{Lines, content};
use super::records::{Hashes, Record, Syntax};
use super::{Grammar, STEP, TextTable, json, published};
use crate::error::{Error, InFile, Result, quoted};
use crate::formats::reader::cell::Cell;
use crate::formats::reader::{Body, Claims, Heading, Options, Role, TableFile, recognise};

const SAMPLED_ROWS: usize = 1000;
const SAMPLED_BYTES: u64 = 1 << 20;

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
    let (mut lines, mut found, mut bytes) = (Lines::new(text, 0..u64::MAX, STEP)?, Vec::new(), 0);
    while found.len() < WANTED
        && bytes < STEP
        && let Some((offset, line)) = lines.next()?
    {
        if line.contains(&0) {
            return Err(text.fault(offset, "this is not UTF-8 text"));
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
    let (text, mut signature) = (Text::open(path)?, Vec::new());
    text.reader(0)?.take(512).read_to_end(&mut signature).reading(path)?;
    recognise::refuse_others(path, &signature)?;
    let (lines, Options { dialect, role, .. }) = (first_lines(&text)?, options);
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
        width: 0,
        columns: 0,
        header: Vec::new(),
        trim: *role != Role::Table,
        ids: Vec::new(),
        has_numbers: false,
        starts_with_flag: false,
        repeats_header: false,
    };
    let mut claims = Claims::default();
    let names = match options.format {
        Some(_) => None,
        None if json::is_json(&lines) => Some(json::adopt(&mut table, role)?),
        None => published::adopt(&mut table, &lines, &mut claims)?,
    };
    let names = match names {
        Some(names) => names,
        None => table.inspect(&lines, options)?,
    };
    if let Role::Graph { text_ids: true, .. } = role {
        table.ids.iter_mut().for_each(|rule| rule.numeric = false);
    }

    let (mut rows, mut end) = (0, table.start);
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

impl TextTable {
    /// Settles the syntax, the header and the ids of delimited text, and names its columns.
    fn inspect(&mut self, lines: &[Line], options: &Options) -> Result<Vec<String>> {
        let Options { dialect, role, .. } = options;
        let rivals = self.find_delimiter(lines, options);
        self.syntax.multiline = !role.is_numeric() && dialect.quotes != Some(false);
        let (mut sample, after_first) = self.sample()?;
        let Some(first) = sample.first().cloned() else {
            if dialect.comments.is_none() && matches!(role, Role::Graph { .. }) {
                self.syntax.hashes = Hashes::Doubtful;
            }
            return Ok(Vec::new());
        };
        self.width = first.len();
        self.columns = first.len();
        self.check_first(&sample, role)?;

        let words: Vec<String> = (0..first.len()).map(|at| first.word(at).to_owned()).collect();
        let has_header = match dialect.header {
            Some(given) => given,
            None => self.guess_header(&sample, &words, options)?,
        };
        let mut names: Vec<_> = (0..self.width).map(|at| at.to_string()).collect();
        if has_header {
            self.start = after_first;
            self.header = words;
            sample.remove(0);
            self.repeats_header = sample.extract_if(.., |row| self.is_header(row)).count() > 0;
            names = self.name_columns(&first, &sample, role)?;
            // With a space after each delimiter of the header, spaces are part of the layout.
            let is_padded = |at| first.get(at).is_some_and(|name| name.starts_with(b" "));
            self.trim |= self.columns > 1 && (1..self.columns).all(is_padded);
        }
        let is_numeric = |at| sample.iter().all(|row| row.cell(at).is_finite_number());
        self.has_numbers = role.is_numeric() || (0..self.columns).any(is_numeric);
        let is_flag = |row: &Record, at| matches!(row.cell(at), Cell::Flag(_));
        self.starts_with_flag =
            sample.first().is_some_and(|row| (0..row.len()).any(|at| is_flag(row, at)));

        for column in role.id_columns(&self.header).into_iter().flatten() {
            let guessed_header = has_header && dialect.header.is_none();
            self.ids.push(IdRule { guessed_header, ..IdRule::of(column, &sample) });
            let cause = "the first column has no name, as if it were a row index; \
                         name the columns of the ids";
            if column == 0 && self.columns > 1 && self.header.first().is_some_and(String::is_empty)
            {
                return Err(self.text.fault(first.offset, cause));
            }
            sample.iter().take(1).try_for_each(|row| self.check_rivals(row, column, &rivals))?;
        }
        self.syntax.hashes = match (dialect.comments, role) {
            (None, Role::Table) if has_header => Hashes::Data,
            (None, Role::Table) => Hashes::Doubtful,
            (None, Role::Graph { .. }) if !self.has_numeric_ids() => Hashes::Doubtful,
            _ => self.syntax.hashes,
        };
        Ok(names)
    }

    /// Returns the other delimiters that might be meant.
    fn find_delimiter(&mut self, lines: &[Line], options: &Options) -> Vec<u8> {
        let mut given = options.dialect.delimiter;
        if let Some(Line { bytes, end, .. }) = lines.first()
            && let [b's', b'e', b'p', b'=', delimiter] = bytes[..]
        {
            self.start = *end;
            given = given.or(Some(delimiter));
        }
        let rows = lines.iter().filter(|line| !line.is_filler());
        let rows: Vec<_> = rows.map(|line| line.bytes.trim_ascii_end()).collect();
        let sniffed = sniff(&rows, if options.role == Role::Table { b"\t,;|" } else { b"\t,;| " });
        self.syntax.delimiter = given.unwrap_or(sniffed.delimiter);
        if given.is_some() { Vec::new() } else { sniffed.rivals }
    }

    /// The first records, and where the very first ends.
    fn sample(&self) -> Result<(Vec<Record>, u64)> {
        let mut records = self.records(self.start..u64::MAX, STEP)?;
        let (mut sample, mut after_first) = (Vec::new(), None);
        while sample.len() < SAMPLED_ROWS && records.advance()? {
            sample.push(records.record.clone());
            let position = records.lines.position();
            if position - *after_first.get_or_insert(position) > SAMPLED_BYTES {
                break;
            }
        }
        Ok((sample, after_first.unwrap_or_default()))
    }

    /// Refuses a first record that cannot be the start of the table.
    fn check_first(&self, sample: &[Record], role: &Role) -> Result<()> {
        let (first, last) = (&sample[0], &sample[sample.len() - 1]);
        let fault = |cause: String| Err(self.text.fault(first.offset, cause));
        if str::from_utf8(first.line()).is_err() {
            return fault("this is not UTF-8 text".to_owned());
        }
        let like_last = sample.iter().filter(|record| record.len() == last.len()).count();
        if first.len() != last.len() && 2 * like_last > sample.len() {
            let width = self.wrong_width(first, last.len());
            return fault(format!("{width}; remove any title above the table, or set `delimiter`"));
        }
        match role {
            Role::Indices(count) if first.len() < *count => fault(self.wrong_width(first, *count)),
            _ => Ok(()),
        }
    }

    fn guess_header(&self, sample: &[Record], words: &[String], options: &Options) -> Result<bool> {
        let (first, role) = (&sample[0], &options.role);
        let is_number = |at: usize| first.cell(at).is_finite_number();
        let is_name = |at: usize| matches!(first.cell(at), Cell::Word | Cell::Code);
        let ids: Vec<usize> = role.id_columns(&[]).into_iter().flatten().collect();
        let numbers_below = |&at: &usize| sample.len() > 1 && IdRule::of(at, &sample[1..]).numeric;
        let doubt = match role {
            _ if words == options.known_header => return Ok(true),
            Role::Feature | Role::Indices(_) => {
                let fits = |at| is_name(at) || words[at].is_empty();
                let has_letter = words.iter().any(|word| word.contains(char::is_alphabetic));
                return Ok(has_letter && (0..words.len()).all(fits));
            }
            Role::Table if !(0..words.len()).any(is_number) => return Ok(true),
            Role::Table => "should name the columns, but it holds numbers",
            _ if role.named_ids(words).is_some() || words[0].is_empty() && ids.contains(&0) => {
                return Ok(words[0].is_empty() || !ids.iter().any(|&at| is_number(at)));
            }
            _ if !ids.iter().all(|&at| is_name(at)) => return Ok(false),
            _ if ids.iter().any(numbers_below) => return Ok(true),
            _ => "may be a header or a row, since the ids are words too",
        };
        let line = quoted(first.line());
        Err(self.text.fault(first.offset, format!("{line} {doubt}; set `header` to true or false")))
    }

    fn name_columns(
        &mut self,
        header: &Record,
        rows: &[Record],
        role: &Role,
    ) -> Result<Vec<String>> {
        let fault = |cause: String| -> Error { self.text.fault(header.offset, cause) };
        let has_values = |at: usize| rows.iter().any(|row| !row.word(at).is_empty());
        let (mut names, mut taken) = (Vec::new(), HashSet::new());
        for (at, name) in self.header.iter().enumerate() {
            if name.is_empty() && has_values(at) && (at > 0 || role.is_numeric()) {
                return Err(fault(match at {
                    0 => "the first column has no name, as if it were a row index; save the file \
                          without it"
                        .to_owned(),
                    _ => format!("column {at} has values but no name; is this line a title?"),
                }));
            }
            names.push(if name.is_empty() { at.to_string() } else { name.clone() });
            if !taken.insert(names[at].clone()) && !role.is_numeric() {
                return Err(fault(format!("two columns are named `{name}`")));
            }
        }
        // A delimiter at the end of each line makes no column.
        self.columns = self.header.iter().rposition(|name| !name.is_empty()).unwrap_or(0) + 1;
        names.truncate(self.columns);
        Ok(names)
    }

    fn check_rivals(&self, row: &Record, column: usize, rivals: &[u8]) -> Result<()> {
        let id = row.word(column);
        let is_inside = |rival: &&u8| match rival {
            b' ' => holds_separator(id),
            _ => id.as_bytes().contains(rival),
        };
        rivals.iter().find(is_inside).map_or(Ok(()), |&rival| {
            let (used, rival) = (char::from(self.syntax.delimiter), char::from(rival));
            let cause = format!(
                "split at {used:?}, the id {} holds {rival:?}, as every line does; set `delimiter`",
                quoted(id)
            );
            Err(self.text.fault(row.offset, cause))
        })
    }
}
