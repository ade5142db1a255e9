//! Text that a spreadsheet would run as a formula when it opens a CSV file.

use std::borrow::Cow;

use crate::error::{Result, bail, quoted};

/// The rule for cells of one file that look like formulas: escape, refuse or keep them.
pub struct Formulas<'a> {
    /// Whether they get a `'` in front, which keeps them text. If that is not said, they are refused.
    pub escape: Option<bool>,
    pub file: &'a str,
}

impl Formulas<'_> {
    /// What to write for a cell.
    pub(super) fn cell<'a>(
        &self,
        text: &'a str,
        place: impl Fn() -> String,
    ) -> Result<Cow<'a, str>> {
        match self.escape {
            Some(true) if starts_like_formula(text) => Ok(format!("'{text}").into()),
            None if would_run(text) => bail!(
                Input,
                "a spreadsheet would run {} in {} of {} as a formula; set `escape_formulas` to true \
                 to put ' before such cells, or to false to write them as they are",
                quoted(text),
                place(),
                self.file
            ),
            _ => Ok(text.into()),
        }
    }
}

/// Escaping errs on the safe side, since it was asked for.
fn starts_like_formula(text: &str) -> bool {
    match text.as_bytes() {
        [b'=' | b'@' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-', b'0'..=b'9' | b'.', ..] => text.parse::<f64>().is_err(),
        [b'+' | b'-', _, ..] => true,
        _ => false,
    }
}

/// Handles, telephone numbers, options and dashes start like formulas too, but compute nothing.
fn would_run(text: &str) -> bool {
    let text = text.trim_start_matches(['\t', '\r']);
    match text.as_bytes().first() {
        Some(b'=') => text.contains(|letter: char| letter.is_alphanumeric() || letter == '"'),
        Some(b'@') => reaches_out(text),
        Some(b'+' | b'-') => reaches_out(text) || is_arithmetic(text),
        _ => false,
    }
}

/// Whether it calls a function, starts a program by DDE, or reads another sheet.
fn reaches_out(text: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "._$".contains(letter);
    let calls = text.match_indices('(').any(|(at, _)| {
        let name = text[..at].rsplit(|letter| !is_in_name(letter)).next();
        name.is_some_and(|name| name.contains(char::is_alphabetic))
    });
    let starts_program = text.split_once('|').is_some_and(|(_, topic)| {
        topic.split_once('!').is_some_and(|(_, item)| !item.trim_matches(['!', ' ']).is_empty())
    });
    let mut targets =
        text.split('!').skip(1).flat_map(|rest| rest.split(|l| !is_in_name(l)).next());
    calls || starts_program || targets.any(is_reference)
}

/// As `A1` or `$AB$12`.
fn is_reference(word: &str) -> bool {
    let word = word.trim_start_matches('$');
    let row = word.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    (1..=3).contains(&(word.len() - row.len()))
        && row.trim_start_matches('$').parse::<u32>().is_ok()
}

/// As `-1+2` or `+A1`. Dashes and slashes also divide telephone numbers, and `-O2` is an option.
fn is_arithmetic(text: &str) -> bool {
    let rest = &text[1..];
    let operands = rest.split(['+', '-', '*', '/', '^', '&', '(', ')']).map(str::trim);
    let mut operands = operands.filter(|operand| !operand.is_empty()).peekable();
    let computes =
        rest.contains(['+', '*', '^', '&']) || text.starts_with('+') && is_reference(rest);
    computes
        && text.parse::<f64>().is_err()
        && operands.peek().is_some()
        && operands.all(|operand| is_reference(operand) || operand.parse::<f64>().is_ok())
}
