//! Working out how delimited text is to be read. Where its start does not settle that, it is
//! refused with the line that raises the doubt, and the setting that ends it.

use std::collections::HashSet;

use super::delimiter::{Delimiter, sniff};
use super::file::NOT_UTF8;
use super::ids::{IdRule, holds_separator};
use super::layout;
use super::lines::{Line, Lines, STEP};
use super::records::{Hashes, Record, Records, Syntax};
use super::rulers::{is_row_count, is_ruler};
use super::table::TextTable;
use crate::error::{Error, Result, quoted};
use crate::formats::reader::cell::Cell;
use crate::formats::reader::{Claims, Options, Role, ShortRows, ends_by_name};

const SAMPLED_ROWS: usize = 1000;
const SAMPLED_BYTES: u64 = 1 << 20;

impl TextTable {
    /// Settles the syntax, the header and the ids of delimited text, and names its columns.
    pub(super) fn inspect(
        &mut self,
        lines: &[Line],
        options: &Options,
        claims: &mut Claims,
    ) -> Result<Vec<String>> {
        let Options { dialect, role, .. } = options;
        let rivals = self.find_delimiter(lines, options);
        self.syntax.multiline = !role.is_numeric() && dialect.quotes != Some(false);
        let mut sample = self.sample()?;
        let mut header = dialect.header;
        if !role.is_numeric() {
            self.find_table(&mut sample, options, claims)?;
            if let Some(commented) = self.commented_header(&sample, options)? {
                sample.insert(0, commented);
                header = Some(true);
            }
        }
        let Some(first) = sample.first().cloned() else {
            if dialect.comments.is_none() && matches!(role, Role::Graph { .. }) {
                self.syntax.hashes = Hashes::Doubtful;
            }
            return Ok(Vec::new());
        };
        self.width = first.len();
        self.columns = first.len();
        let usual = layout::usual_width(&sample);
        let ends_with_delimiter =
            |row: &Record| row.len() < usual || row.word(usual - 1).is_empty();
        if header == Some(false) && self.short_rows != ShortRows::Error {
            self.width = usual.max(first.len());
            self.columns = self.width;
        } else if first.len() + 1 == usual && sample.iter().all(ends_with_delimiter) {
            self.width = usual;
        } else {
            self.check_first(&sample, role)?;
        }

        let words: Vec<String> = (0..first.len()).map(|at| first.word(at).to_owned()).collect();
        let has_header = match header {
            Some(given) => given,
            None => self.guess_header(&sample, &words, options)?,
        };
        let mut names: Vec<_> = (0..self.columns).map(|at| at.to_string()).collect();
        if has_header {
            self.header = words.into();
            self.start = sample.remove(0).end;
            if sample.first().is_some_and(|row| is_ruler(row.line())) {
                self.start = sample.remove(0).end;
            }
            sample.retain(|row| !self.is_header(row));
            names = self.name_columns(&first, &sample, role)?;
            self.nulls.has_bare_na = (0..self.columns).all(|at| first.is_quoted(at));
        }
        // A lone null is written as two quotes, since an empty line is no row.
        let is_all_quoted = |row: &Record| (0..self.columns).all(|at| row.is_quoted(at));
        let has_lone_null = self.columns == 1 && sample.iter().any(|row| row.word(0).is_empty());
        self.nulls.quotes_count =
            !has_lone_null && !sample.iter().chain([&first]).all(is_all_quoted);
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
        // Where one end has codes with fractions, the other's 2.0 is such a code too.
        if self.ids.iter().any(|rule| rule.has_fractions) {
            self.ids.iter_mut().for_each(|rule| rule.whole = false);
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
            given = given.or(Some(Delimiter::of(delimiter)));
        }
        let is_row = |line: &[u8]| !is_ruler(line) && !is_row_count(line);
        let rows = lines.iter().filter(|line| !line.is_filler() && is_row(&line.bytes));
        let rows: Vec<_> = rows.map(|line| line.bytes.trim_ascii_end()).collect();
        let sniffed = sniff(&rows, if options.role == Role::Table { b"\t,;|" } else { b"\t,;| " });
        self.syntax.delimiter = given.unwrap_or(sniffed.delimiter);
        if given.is_some() { Vec::new() } else { sniffed.rivals }
    }

    /// The first records.
    fn sample(&self) -> Result<Vec<Record>> {
        let mut records = self.records(self.start..u64::MAX, STEP)?;
        let mut sample: Vec<Record> = Vec::new();
        while sample.len() < SAMPLED_ROWS && records.advance()? {
            if !is_row_count(records.record.line()) {
                sample.push(records.record.clone());
            }
            if sample.first().is_some_and(|first| records.record.end - first.end > SAMPLED_BYTES) {
                break;
            }
        }
        Ok(sample)
    }

    /// Moves the start, and the sample, past what stands above the table and beside it.
    fn find_table(
        &mut self,
        sample: &mut Vec<Record>,
        options: &Options,
        claims: &mut Claims,
    ) -> Result<()> {
        if options.dialect.skip.is_none() && sample.len() > 1 {
            let is_count = sample[0].len() == 1 && layout::usual_width(&sample[1..]) > 1;
            let count = sample[0].word(0).parse().ok().filter(|_| is_count);
            // A count that is wrong is refused once the rows have been read.
            claims.records = claims.records.or(count);
            let above = if count.is_some() { 1 } else { layout::title_lines(sample) };
            if above > 0 {
                self.title = count.is_none().then(|| quoted(sample[0].line()));
                self.start = sample[above - 1].end;
                sample.drain(..above);
            }
        }
        self.syntax.margin = layout::margin(sample);
        if self.syntax.margin > 0 {
            *sample = self.sample()?;
        }
        Ok(())
    }

    /// The comment just above the first record, if it is the header, as NumPy writes one.
    fn commented_header(&self, sample: &[Record], options: &Options) -> Result<Option<Record>> {
        let Options { dialect, role, .. } = options;
        let is_open = dialect.comments.is_none() && dialect.header != Some(false);
        let Some(first) = sample.first().filter(|first| is_open && first.len() > 1) else {
            return Ok(None);
        };
        let lines = Lines::new(&self.text, self.start..first.offset, STEP)?;
        let syntax = Syntax { hashes: Hashes::Data, quotes: Some(false), ..self.syntax };
        let mut records = Records::new(lines, syntax);
        let mut last = None;
        while records.advance()? {
            last = Some(records.record.clone());
        }
        let Some(mut comment) = last else { return Ok(None) };
        comment.uncomment(self.syntax.delimiter);
        let words = |record: &Record| {
            Vec::from_iter((0..record.len()).map(|at| record.word(at).to_owned()))
        };
        let is_header_below =
            layout::names_values(first, &sample[1..]) || role.named_ids(&words(first)).is_some();
        // An edge list needs no header, so a comment is one only if it says which columns are the ends.
        let is_needed = *role == Role::Table
            || dialect.header == Some(true)
            || first.len() > 2 && ends_by_name(&words(&comment)).is_some();
        if comment.len() != first.len()
            || layout::has_values(&comment)
            || is_header_below
            || !is_needed
        {
            return Ok(None);
        }
        if !layout::has_values(first) {
            let line = quoted(comment.line());
            let cause =
                format!("{line} may be a comment or the header; set `comments` to true or false");
            return Err(self.text.fault(comment.offset, cause));
        }
        Ok(Some(comment))
    }

    /// Refuses a first record that cannot be the start of the table.
    fn check_first(&self, sample: &[Record], role: &Role) -> Result<()> {
        let first = &sample[0];
        let fault = |cause: String| Err(self.text.fault(first.offset, cause));
        if str::from_utf8(first.line()).is_err() {
            return fault(NOT_UTF8.to_owned());
        }
        let usual = layout::usual_width(sample);
        if first.len() < usual {
            let cause = self.wrong_width(first, usual);
            let advice = match role.is_numeric() {
                true => "remove any title above the table",
                false if first.len() + 1 == usual => {
                    "if that is the header, name the first column too, which may hold R's row names"
                }
                false => {
                    "if that is a title, set `skip`; if it is a header that names too few columns, \
                     also set `header` to false"
                }
            };
            return fault(format!("{cause}; {advice}, or set `delimiter`"));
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
                let cause =
                    format!("{line} has no id; if it is a title above the table, set `skip`");
                return Err(self.text.fault(first.offset, cause));
            }
            _ if sample.get(1).is_some_and(|second| is_ruler(second.line())) => {
                return Ok(true);
            }
            _ if !ids.iter().all(|&at| is_name(at)) => return Ok(false),
            _ if layout::names_values(first, &sample[1..]) => return Ok(true),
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
                    _ => format!(
                        "column {at} has values but no name; if this line is a title, set `skip`"
                    ),
                }));
            }
            names.push(match name.as_str() {
                // pandas numbers its columns from 0 too.
                "" if at == 0 && self.header.iter().any(|other| other == "0") => "index".to_owned(),
                "" => at.to_string(),
                _ => name.clone(),
            });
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
            let used = String::from(self.syntax.delimiter);
            let rival = char::from(rival);
            let cause = format!(
                "split at {used:?}, the id {} holds {rival:?}, as every line does; set `delimiter`",
                quoted(id)
            );
            Err(self.text.fault(row.offset, cause))
        })
    }
}
