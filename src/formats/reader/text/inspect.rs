//! Working out how delimited text is to be read. Where its start does not settle that, it is
//! refused with the line that raises the doubt, and the setting that ends it.

use std::collections::HashSet;

use super::delimiter::sniff;
use super::ids::{IdRule, holds_separator};
use super::open::Line;
use super::records::{Hashes, Record};
use super::{STEP, TextTable};
use crate::error::{Error, Result, quoted};
use crate::formats::reader::cell::Cell;
use crate::formats::reader::{Options, Role};

const SAMPLED_ROWS: usize = 1000;
const SAMPLED_BYTES: u64 = 1 << 20;

impl TextTable {
    /// Settles the syntax, the header and the ids of delimited text, and names its columns.
    pub(super) fn inspect(&mut self, lines: &[Line], options: &Options) -> Result<Vec<String>> {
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
            self.header = words.into();
            sample.remove(0);
            sample.retain(|row| !self.is_header(row));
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
        let mut sample = Vec::new();
        let mut after_first = None;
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
        let first = &sample[0];
        let last = &sample[sample.len() - 1];
        let fault = |cause: String| Err(self.text.fault(first.offset, cause));
        if str::from_utf8(first.line()).is_err() {
            return fault("this is not UTF-8 text".to_owned());
        }
        let like_last = sample.iter().filter(|record| record.len() == last.len()).count();
        if first.len() != last.len() && 2 * like_last > sample.len() {
            let width = self.wrong_width(first, last.len());
            let rows = if first.len() + 1 == last.len() { " and R's row names" } else { "" };
            return fault(format!(
                "{width}; remove any title above the table{rows}, or set `delimiter`"
            ));
        }
        match role {
            Role::Indices(count) if first.len() < *count => fault(self.wrong_width(first, *count)),
            _ => Ok(()),
        }
    }

    fn guess_header(&self, sample: &[Record], words: &[String], options: &Options) -> Result<bool> {
        let first = &sample[0];
        let role = &options.role;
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
            _ if role.named_ids(words).is_some() && !ids.iter().any(|&at| is_number(at)) => {
                return Ok(true);
            }
            // As pandas writes its index, and columns without names.
            _ if words[0].is_empty() && words.get(1).is_some_and(|w| w == "0" || is_name(1)) => {
                return Ok(true);
            }
            _ if ids.iter().any(|&at| words.get(at).is_some_and(String::is_empty)) => {
                let line = quoted(first.line());
                let cause = format!("{line} has no id; remove it if it is a title above the table");
                return Err(self.text.fault(first.offset, cause));
            }
            _ if !ids.iter().all(|&at| is_name(at)) => return Ok(false),
            // A code may be an id among numbers, as an ISBN that ends in X is.
            _ if ids.iter().all(numbers_below) => return Ok(true),
            _ if ids.iter().any(|at| first.cell(*at) == Cell::Word && numbers_below(at)) => {
                return Ok(true);
            }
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
        let mut names = Vec::new();
        let mut taken = HashSet::new();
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
            let used = char::from(self.syntax.delimiter);
            let rival = char::from(rival);
            let cause = format!(
                "split at {used:?}, the id {} holds {rival:?}, as every line does; set `delimiter`",
                quoted(id)
            );
            Err(self.text.fault(row.offset, cause))
        })
    }
}
