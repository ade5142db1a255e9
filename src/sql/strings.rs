//! The functions on strings. Positions count characters, from 1.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, Int64Array, StringArray, UInt64Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::coerce::{integers, strings};
use super::value::Value;
use crate::error::{Result, ensure};

type Test = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn text(value: &Value, row: usize) -> &str {
    value.array.as_string::<i32>().value(if value.is_constant { 0 } else { row })
}

fn number(value: &Value, row: usize) -> i64 {
    value.array.as_primitive::<Int64Type>().value(if value.is_constant { 0 } else { row })
}

fn rows_of(arguments: &[Value]) -> usize {
    arguments.iter().find(|value| !value.is_constant).map_or(1, |value| value.array.len())
}

/// Null in each row where an argument is.
fn by_row<S: AsRef<str>>(arguments: &[Value], compute: impl Fn(usize) -> S) -> ArrayRef {
    let rows = rows_of(arguments);
    let nulls_of = |value: &Value| match value.is_constant {
        true => value.array.is_null(0).then(|| NullBuffer::new_null(rows)),
        false => value.array.nulls().cloned(),
    };
    let union =
        |a: Option<NullBuffer>, b: Option<NullBuffer>| NullBuffer::union(a.as_ref(), b.as_ref());
    let nulls = arguments.iter().map(nulls_of).fold(None, union);
    let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    Arc::new(StringArray::from_iter((0..rows).map(|row| is_valid(row).then(|| compute(row)))))
}

pub fn each(value: &Value, compute: fn(&str) -> String) -> Result<ArrayRef> {
    let all = [strings(value)?];
    Ok(by_row(&all, |row| compute(text(&all[0], row))))
}

/// Each letter by itself becomes one letter, as in DuckDB, so a string keeps its length.
pub fn upper(text: &str) -> String {
    let upper = |letter: char| match letter {
        'ß' => 'ẞ',
        // These Greek letters have a capital of their own, which Rust spells as two.
        '\u{1f80}'..='\u{1faf}' => char::from_u32(u32::from(letter) | 8).unwrap_or(letter),
        'ᾳ' | 'ῃ' | 'ῳ' => char::from_u32(u32::from(letter) + 9).unwrap_or(letter),
        _ if letter.to_uppercase().len() > 1 => letter,
        _ => letter.to_uppercase().next().unwrap_or(letter),
    };
    text.chars().map(upper).collect()
}

pub fn lower(text: &str) -> String {
    text.chars().map(|letter| letter.to_lowercase().next().unwrap_or(letter)).collect()
}

/// Unicode's spaces, without tabs and line ends.
fn is_space(letter: char) -> bool {
    letter.is_whitespace() && !letter.is_control() && !matches!(letter, '\u{2028}' | '\u{2029}')
}

pub fn length(arguments: &[Value]) -> Result<ArrayRef> {
    let texts = strings(&arguments[0])?.array;
    let lengths = texts.as_string::<i32>().iter().map(|text| Some(text?.chars().count() as i64));
    Ok(Arc::new(Int64Array::from_iter(lengths)))
}

pub fn trim(arguments: &[Value], [start, end]: [bool; 2]) -> Result<ArrayRef> {
    let all = arguments.iter().map(strings).collect::<Result<Vec<_>>>()?;
    Ok(by_row(&all, |row| {
        let goes = |letter: char| match all.get(1) {
            Some(letters) => text(letters, row).contains(letter),
            None => is_space(letter),
        };
        let whole = text(&all[0], row);
        let rest = if start { whole.trim_start_matches(goes) } else { whole };
        if end { rest.trim_end_matches(goes) } else { rest }
    }))
}

/// A negative start counts from the end, and a negative length goes backwards.
pub fn substring(arguments: &[Value]) -> Result<ArrayRef> {
    let numbers = arguments[1..].iter().map(integers);
    let all = [strings(&arguments[0])].into_iter().chain(numbers).collect::<Result<Vec<_>>>()?;
    Ok(by_row(&all, |row| {
        let whole = text(&all[0], row);
        let from = match number(&all[1], row) {
            start @ ..0 => start.saturating_add(whole.chars().count() as i64),
            start => start - 1,
        };
        let to = from.saturating_add(all.get(2).map_or(i64::MAX, |length| number(length, row)));
        let offset = |at: i64| {
            whole.char_indices().nth(at.max(0) as usize).map_or(whole.len(), |(at, _)| at)
        };
        &whole[offset(from.min(to))..offset(from.max(to))]
    }))
}

pub fn split_part(arguments: &[Value]) -> Result<ArrayRef> {
    let all = [strings(&arguments[0])?, strings(&arguments[1])?, integers(&arguments[2])?];
    Ok(by_row(&all, |row| {
        let separator = text(&all[1], row);
        let parts = text(&all[0], row).split(separator);
        let parts = Vec::from_iter(parts.filter(|part| !separator.is_empty() || !part.is_empty()));
        let at = match number(&all[2], row) {
            position @ ..0 => position.saturating_add(parts.len() as i64),
            position => position - 1,
        };
        usize::try_from(at).ok().and_then(|at| parts.get(at).copied()).unwrap_or_default()
    }))
}

pub fn replace(arguments: &[Value]) -> Result<ArrayRef> {
    let all = arguments.iter().map(strings).collect::<Result<Vec<_>>>()?;
    Ok(by_row(&all, |row| match [0, 1, 2].map(|at| text(&all[at], row)) {
        [whole, "", _] => whole.to_owned(),
        [whole, old, new] => whole.replace(old, new),
    }))
}

pub fn growth_by_replace(arguments: &[Value]) -> u64 {
    let Ok(arguments) = &arguments.iter().map(strings).collect::<Result<Vec<_>>>() else {
        return 0;
    };
    let of_row = |row: usize| match [0, 1, 2].map(|at| text(&arguments[at], row)) {
        [whole, old, new] if !old.is_empty() && new.len() > old.len() => {
            whole.matches(old).count() as u64 * (new.len() - old.len()) as u64
        }
        _ => 0,
    };
    (0..rows_of(arguments)).map(of_row).fold(0, u64::saturating_add)
}

pub fn join(arguments: &[Value], skips_nulls: bool) -> Result<ArrayRef> {
    let all = arguments
        .iter()
        .map(|value| value.convert(&DataType::Utf8, false))
        .collect::<Result<Vec<_>>>()?;
    let joined = |row: usize| -> String {
        let is_valid =
            |value: &&Value| value.array.is_valid(if value.is_constant { 0 } else { row });
        all.iter().filter(is_valid).map(|value| text(value, row)).collect()
    };
    Ok(match skips_nulls {
        true => Arc::new(StringArray::from_iter_values((0..rows_of(&all)).map(joined))),
        false => by_row(&all, joined),
    })
}

/// A hash of the values as text, so that `7` in a Parquet file is `7` in a text file. Users split
/// their data by it, so it must never change.
pub fn hash(arguments: &[Value]) -> Result<ArrayRef> {
    /// No text has this byte.
    const NULL: &[u8] = &[0xff];
    let mut hashes = vec![0; rows_of(arguments)];
    for value in arguments {
        let texts = value.convert(&DataType::Utf8, false)?.for_rows(hashes.len())?;
        for (hash, text) in hashes.iter_mut().zip(texts.as_string::<i32>()) {
            *hash = xxh3_64_with_seed(text.map_or(NULL, str::as_bytes), *hash);
        }
    }
    Ok(Arc::new(UInt64Array::from(hashes)))
}

pub fn test(arguments: &[Value], test: Test) -> Result<ArrayRef> {
    Ok(Arc::new(test(&strings(&arguments[0])?, &strings(&arguments[1])?)?))
}

/// Arrow's patterns escape with a backslash, and SQL's with nothing unless they say so.
pub fn like(arguments: &[Value], kernel: Test) -> Result<ArrayRef> {
    let mut escape = None;
    if let Some(given) = arguments.get(2).map(strings).transpose()? {
        let is_one = given.is_constant && text(&given, 0).chars().count() == 1;
        ensure!(is_one, Plan, "ESCAPE takes one character");
        escape = text(&given, 0).chars().next();
    }
    let patterns = [strings(&arguments[1])?];
    let for_arrow = by_row(&patterns, |row| {
        let mut letters = text(&patterns[0], row).chars();
        let mut pattern = String::new();
        while let Some(letter) = letters.next() {
            let escaped = (Some(letter) == escape).then(|| letters.next()).flatten();
            pattern.extend((escaped.is_some() || letter == '\\').then_some('\\'));
            pattern.push(escaped.unwrap_or(letter));
        }
        pattern
    });
    test(&[arguments[0].clone(), Value::from(&patterns, for_arrow)], kernel)
}
