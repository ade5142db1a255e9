//! Finding the delimiter of a text from its first lines.

use crate::formats::reader::cell::Cell;

pub struct Sniffed {
    pub delimiter: u8,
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
            let cell = Cell::of(str::from_utf8(field).unwrap_or_default().trim(), true);
            cell.is_finite_number() || !field.iter().any(|byte| b",;|".contains(byte))
        };
        let clean = lines[0].split(|byte| byte == delimiter).filter(is_clean).count();
        (*delimiter == b'\t', *delimiter != b' ', clean)
    };
    let mut rivals = steady(&lines);
    let best = rivals.iter().copied().rev().max_by_key(fitness);
    // The lines above a table have none of its delimiters, and are refused once it is known.
    let below_titles = || steady(&lines[lines.len() / 2..]).into_iter().find(|d| *d != b' ');
    let in_first = || lines.first().map(present).and_then(|found: Vec<u8>| found.first().copied());
    let delimiter = best
        .or_else(|| in_first().filter(|delimiter| *delimiter != b' '))
        .or_else(|| below_titles().filter(|_| lines.len() > 2))
        .or_else(in_first)
        .unwrap_or(b',');
    rivals.retain(|rival| *rival != delimiter && delimiter != b'\t');
    Sniffed { delimiter, rivals }
}
