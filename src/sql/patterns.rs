//! The functions on regular expressions, in the syntax of RE2. Matching takes linear time.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BooleanArray, StringArray};
use regex::{Regex, RegexBuilder};

use super::coerce::{constant_text, integers, strings};
use super::value::Value;
use crate::error::{Result, bail, ensure, error, quoted};

/// In RE2 these classes hold only ASCII, where the `regex` crate takes all of Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            translated.push(letter);
            continue;
        }
        match letters.next() {
            Some('d') => translated.push_str("[[:digit:]]"),
            Some('D') => translated.push_str("[[:^digit:]]"),
            Some('w') => translated.push_str("[[:word:]]"),
            Some('W') => translated.push_str("[[:^word:]]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some(sign @ ('<' | '>')) => translated.push(sign),
            escaped => translated.extend(std::iter::once('\\').chain(escaped)),
        }
    }
    translated
}

fn compile(pattern: &Value, options: Option<&Value>) -> Result<Regex> {
    let pattern = constant_text(pattern, "the pattern")?;
    let mut builder = RegexBuilder::new(&with_ascii_classes(&pattern));
    if let Some(options) = options {
        for option in constant_text(options, "the options")?.chars() {
            match option {
                'i' | 'c' => builder.case_insensitive(option == 'i'),
                's' => builder.dot_matches_new_line(true),
                _ => bail!(Plan, "unknown option {option:?}; expected `i`, `c` or `s`"),
            };
        }
    }
    builder.build().map_err(|cause| {
        let cause = cause.to_string();
        let last_line = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(Plan, "{} is no regular expression: {last_line}", quoted(&pattern))
    })
}

pub fn matches(arguments: &[Value]) -> Result<ArrayRef> {
    let regex = compile(&arguments[1], arguments.get(2))?;
    let texts = strings(&arguments[0])?.array;
    Ok(Arc::new(BooleanArray::from_unary(texts.as_string::<i32>(), |text| regex.is_match(text))))
}

/// Text without a match gives the empty string.
pub fn extract(arguments: &[Value]) -> Result<ArrayRef> {
    let regex = compile(&arguments[1], arguments.get(3))?;
    let mut group = 0;
    if let Some(given) = arguments.get(2) {
        let given = integers(given)?;
        ensure!(given.is_constant, Plan, "the group must be a constant");
        let number = given.array.as_primitive::<Int64Type>().iter().next().flatten();
        group = number.and_then(|number| usize::try_from(number).ok()).unwrap_or(usize::MAX);
    }
    let groups = regex.captures_len() - 1;
    ensure!(group <= groups, Plan, "expected a group from 0 to {groups}");
    let texts = strings(&arguments[0])?.array;
    let mut places = regex.capture_locations();
    let found = texts.as_string::<i32>().iter().map(|text| {
        let text = text?;
        let place = regex.captures_read(&mut places, text).and_then(|_| places.get(group));
        Some(place.map_or("", |(start, end)| &text[start..end]))
    });
    Ok(Arc::new(StringArray::from_iter(found)))
}
