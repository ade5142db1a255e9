//! Values that came from text and keep it, so that `1.10` is not written back as `1.1`.
//!
//! Operators do not see a spelling, and so drop it. Those that only move rows set it apart as a
//! column first, and join it again after.

use std::collections::HashMap;

use arrow_schema::DataType;

use super::{Column, Table};

/// Ends the name of a spelling that is apart. No file's column is named so.
const SUFFIX: &str = "\0spelling";

impl Column {
    /// An empty column for this one's text.
    pub fn for_spelling(&self) -> Self {
        Self::new(&format!("{}{SUFFIX}", self.name), DataType::Utf8)
    }

    /// Its text in place of its values, if it has one.
    pub fn into_spelt(mut self) -> Self {
        match self.spelling.take() {
            Some(shards) => Self { shards, ..Self::new(&self.name, DataType::Utf8) },
            None => self,
        }
    }
}

impl Table {
    /// The column that holds another one's spelling, while that is apart.
    pub fn spelling_of(&self, column: usize) -> Option<usize> {
        let spellings = self.columns.iter().rev().take_while(|c| c.name.ends_with(SUFFIX));
        let name = Some(self.columns[column].name.as_str());
        let from_end = spellings.map(|c| c.name.strip_suffix(SUFFIX)).position(|of| of == name)?;
        Some(self.columns.len() - 1 - from_end)
    }

    /// With each spelling as a further column.
    pub fn with_spellings_apart(&self) -> Self {
        let mut table = self.clone();
        let set_apart = |column: &mut Column| {
            Some(Column { shards: column.spelling.take()?, ..column.for_spelling() })
        };
        let spellings: Vec<_> = table.columns.iter_mut().filter_map(set_apart).collect();
        table.columns.extend(spellings);
        table
    }

    pub fn with_spellings_joined(mut self) -> Self {
        let spellings = self.columns.extract_if(.., |column| column.name.ends_with(SUFFIX));
        let mut spellings: HashMap<_, _> = spellings.map(|c| (c.name, c.shards)).collect();
        for column in &mut self.columns {
            column.spelling = spellings.remove(&column.for_spelling().name);
        }
        self
    }

    /// With the text in place of the values that have one.
    pub fn into_spelt(self) -> Self {
        Self { columns: self.columns.into_iter().map(Column::into_spelt).collect(), ..self }
    }
}
