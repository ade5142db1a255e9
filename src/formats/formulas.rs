//! Text that a spreadsheet would run as a formula when it opens a CSV file.

use std::borrow::Cow;

use crate::error::quoted;

/// Looks at the text cells of one file.
#[derive(Default)]
pub struct Formulas {
    /// Whether a formula gets a `'` in front, which keeps it text.
    escape: bool,
    /// The first one that was left as it is, and where it stands.
    pub first: Option<String>,
}

impl Formulas {
    pub fn new(escape: bool) -> Self {
        Self { escape, first: None }
    }

    /// What to write for a cell.
    pub(super) fn cell<'a>(&mut self, text: &'a str, place: impl Fn() -> String) -> Cow<'a, str> {
        if self.first.is_some() || !is_formula(text) {
            return text.into();
        }
        if self.escape {
            return format!("'{text}").into();
        }
        self.first = Some(format!("{} in {}", quoted(text), place()));
        text.into()
    }
}

fn is_formula(text: &str) -> bool {
    match text.as_bytes() {
        [b'=' | b'@' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-', b'0'..=b'9' | b'.', ..] => text.parse::<f64>().is_err(),
        [b'+' | b'-', _, ..] => true,
        _ => false,
    }
}
