//! The delimiter of a text, and finding it from the first lines.

use serde::{Deserialize, Serialize};

use crate::formats::reader::cell::Cell;

const LONGEST: usize = 8;

/// What stands between two fields. A space stands for any run of blanks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Delimiter {
    bytes: [u8; LONGEST],
    length: u8,
}

impl Delimiter {
    pub const BLANKS: Self = Self::of(b' ');

    pub const fn of(byte: u8) -> Self {
        Self { bytes: [byte; LONGEST], length: 1 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub fn is(&self, byte: u8) -> bool {
        self.length == 1 && self.bytes[0] == byte
    }

    /// Where it first stands in `text`.
    #[inline(always)]
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        match (self.length, self.bytes[0]) {
            (1, b' ') => text.iter().position(|byte| matches!(byte, b' ' | b'\t')),
            (1, only) => text.iter().position(|byte| *byte == only),
            _ => memchr::memmem::find(text, self.bytes()),
        }
    }
}

impl TryFrom<String> for Delimiter {
    type Error = String;

    fn try_from(spelling: String) -> Result<Self, String> {
        let text = spelling.replace("\\t", "\t");
        let is_data = |letter: char| letter.is_alphanumeric() || "\"\r\n".contains(letter);
        if !(1..=LONGEST).contains(&text.len()) || text.contains(is_data) || "#.+-".contains(&text)
        {
            return Err(format!(
                "{spelling:?} cannot be a delimiter; give up to {LONGEST} signs, such as \",\", \" \" \
                 or \"::\""
            ));
        }
        let mut delimiter = Self { length: text.len() as u8, ..Self::of(text.as_bytes()[0]) };
        delimiter.bytes[..text.len()].copy_from_slice(text.as_bytes());
        Ok(delimiter)
    }
}

impl From<Delimiter> for String {
    fn from(delimiter: Delimiter) -> Self {
        String::from_utf8_lossy(delimiter.bytes()).into_owned()
    }
}

/// The delimiter that a text's first lines suggest, and the others that would fit too.
pub struct Sniffed {
    pub delimiter: Delimiter,
    /// Others that every line has equally often.
    pub rivals: Vec<u8>,
}

/// Without quoted text, or the attributes that NetworkX appends.
fn bare(line: &[u8]) -> Vec<u8> {
    let attributes = memchr::memmem::find(line, b" {").filter(|_| line.ends_with(b"}"));
    let line = &line[..attributes.unwrap_or(line.len())];
    line.split(|byte| *byte == b'"').step_by(2).collect::<Vec<_>>().join(&b'"')
}

/// `candidates` are in the order of preference.
pub fn sniff(lines: &[&[u8]], candidates: &[u8]) -> Sniffed {
    let lines: Vec<_> = lines.iter().map(|line| bare(line)).collect();
    let count = |line: &[u8], delimiter: u8| memchr::memchr_iter(delimiter, line).count();
    let present = |line: &Vec<u8>| {
        candidates.iter().copied().filter(|&delimiter| count(line, delimiter) > 0).collect()
    };
    let steady = |lines: &[Vec<u8>]| {
        let mut found: Vec<u8> = lines.first().map(present).unwrap_or_default();
        found.retain(|&d| lines.iter().all(|line| count(line, d) == count(&lines[0], d)));
        found
    };
    // A good delimiter leaves fields that are numbers, or free of the other candidates.
    let fitness = |delimiter: &u8| {
        let is_clean = |field: &&[u8]| {
            let cell = Cell::of(str::from_utf8(field).unwrap_or_default().trim());
            cell.is_finite_number()
                || cell == Cell::Grouped
                || !field.iter().any(|byte| b",;|".contains(byte))
        };
        let clean = lines[0].split(|byte| byte == delimiter).filter(is_clean).count();
        (*delimiter == b'\t', *delimiter != b' ', clean)
    };
    let mut rivals = steady(&lines);
    let best = rivals.iter().copied().rev().max_by_key(fitness);
    // The lines of a title, and the last line, may have other delimiters than the table.
    let middle = lines.get(lines.len() / 2..lines.len().saturating_sub(1)).unwrap_or_default();
    let below_title = || steady(middle).into_iter().find(|delimiter| *delimiter != b' ');
    let in_first = || lines.first().map(present).and_then(|found: Vec<u8>| found.first().copied());
    let below_count = || steady(middle).first().copied();
    let single = best.or_else(below_title).or_else(in_first).or_else(below_count);
    // MovieLens has `::` between its fields, and some exports have `||`.
    let doubled = match single {
        None | Some(b' ') => b':',
        Some(other) => other,
    };
    let is_doubled = |line: &Vec<u8>| {
        let pairs = |line: &[u8]| memchr::memmem::find_iter(line, &[doubled; 2]).count();
        let has_no_single = doubled == b':' || count(line, doubled) == 2 * pairs(line);
        pairs(line) > 0 && pairs(line) == pairs(&lines[0]) && has_no_single
    };
    let mut delimiter = Delimiter::of(single.unwrap_or(b','));
    if best != Some(b' ')
        && b":|".contains(&doubled)
        && !lines.is_empty()
        && lines.iter().all(is_doubled)
    {
        delimiter = Delimiter { length: 2, ..Delimiter::of(doubled) };
    }
    rivals.retain(|rival| Some(*rival) != single && (*rival == b' ' || !delimiter.is(b'\t')));
    Sniffed { delimiter, rivals }
}
