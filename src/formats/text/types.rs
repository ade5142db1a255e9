//! The types of text columns: guessing them, and parsing the text as them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::table::tensor::type_name;

/// Text as another type, in which an empty field is a null. The error has the first unfit row.
pub fn parse(text: StringArray, data_type: &DataType) -> Result<ArrayRef, (usize, String)> {
    if *data_type == DataType::Utf8 {
        return Ok(Arc::new(text));
    }
    let trimmed: StringArray =
        text.iter().map(|field| field.map(str::trim).filter(|field| !field.is_empty())).collect();
    let parsed = arrow_cast::cast(&trimmed, data_type).map_err(|cause| (0, cause.to_string()))?;
    match (parsed.null_count() > trimmed.null_count())
        .then(|| (0..text.len()).find(|&row| parsed.is_null(row) && trimmed.is_valid(row)))
    {
        Some(Some(row)) => Err((
            row,
            format!("{} is not of type {}", quoted(text.value(row)), type_name(data_type)),
        )),
        _ => Ok(parsed),
    }
}

/// The kinds of value that a column of text has shown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guess {
    flags: bool,
    integers: bool,
    floats: bool,
    /// The least value that is none of these.
    word: Option<String>,
}

impl Guess {
    pub fn observe(&mut self, column: &ArrayRef) {
        for field in column
            .as_string::<i32>()
            .iter()
            .flatten()
            .map(str::trim)
            .filter(|field| !field.is_empty())
        {
            let digits = field.strip_prefix(['-', '+']).unwrap_or(field);
            let whole = digits.bytes().all(|byte| byte.is_ascii_digit());
            // A number would not keep the zeros of `007`, or all digits of a very long code.
            if whole
                && (digits.len() == 1 || !digits.starts_with('0'))
                && field.parse::<i64>().is_ok()
            {
                self.integers = true;
            } else if !whole && field.parse::<f64>().is_ok() {
                self.floats = true;
            } else if field.eq_ignore_ascii_case("true") || field.eq_ignore_ascii_case("false") {
                self.flags = true;
            } else if self.word.as_deref().is_none_or(|word| field < word) {
                self.word = Some(field.to_owned());
            }
        }
    }

    pub fn merge(self, other: Self) -> Self {
        let word = self.word.into_iter().chain(other.word).min();
        Self {
            flags: self.flags | other.flags,
            integers: self.integers | other.integers,
            floats: self.floats | other.floats,
            word,
        }
    }

    /// For an estimate: a column that is empty so far may yet hold what later stages need.
    pub fn or_numbers(self) -> Self {
        Self { integers: self.integers || !self.flags, ..self }
    }

    pub fn data_type(&self) -> DataType {
        match (&self.word, self.flags, self.integers, self.floats) {
            (None, true, false, false) => DataType::Boolean,
            (None, false, _, true) => DataType::Float64,
            (None, false, true, false) => DataType::Int64,
            _ => DataType::Utf8,
        }
    }

    /// The value that makes text of a column that also has numbers.
    pub fn spoiler(&self) -> Option<&str> {
        self.word.as_deref().filter(|_| self.integers || self.floats)
    }
}
