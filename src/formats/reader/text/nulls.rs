//! The words that stand for null.

use serde::{Deserialize, Serialize};

use crate::formats::reader::cell::is_null_mark;

/// Which fields are null, beside the empty ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct Nulls {
    /// The user's own marks, in place of the usual ones.
    pub marks: Option<Vec<String>>,
    /// Whether quotes make a field text. They say nothing where every field has them.
    pub quotes_count: bool,
    /// Whether the file quotes its words, as R does, so that `NA` without quotes is none.
    pub has_bare_na: bool,
}

impl Nulls {
    #[inline]
    pub fn marks(&self, field: &str) -> bool {
        match &self.marks {
            Some(marks) => marks.iter().any(|mark| mark == field),
            None => is_null_mark(field) || self.has_bare_na && field == "NA",
        }
    }
}
