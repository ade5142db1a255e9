//! A column: a type, and the shards that hold its values.

use std::ops::Range;
use std::path::Path;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::ranges::length;
use super::shard::{Encoding, RowGroups, Shard};
use super::tensor::TensorType;

/// One column of a table. The columns of one table may be sharded at different rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// What readers get. A shard may store the same values in a narrower type.
    pub data_type: DataType,
    pub shards: Vec<Shard>,
    /// The text of values that would be written back otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spelling: Option<Vec<Shard>>,
    /// Whether its type was guessed from text, and gives way to its use: such a column serves as
    /// that text too, and such strings are digits, which serve as numbers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guessed: bool,
    /// For guessed floats: whether the text had `7` where a cast gives `7.0`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_bare_wholes: bool,
    /// Why text that looks like numbers or dates is text. It then has no order that users would expect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
}

impl Column {
    pub fn new(name: &str, data_type: DataType) -> Self {
        let (name, shards) = (name.to_owned(), Vec::new());
        Self {
            name,
            data_type,
            shards,
            spelling: None,
            is_guessed: false,
            has_bare_wholes: false,
            doubt: None,
        }
    }

    /// A column without rows, for values of this one.
    pub fn emptied(&self, name: &str) -> Self {
        let Self { is_guessed, has_bare_wholes, .. } = *self;
        Self {
            is_guessed,
            has_bare_wholes,
            doubt: self.doubt.clone(),
            ..Self::new(name, self.data_type.clone())
        }
    }

    /// An estimate for a column with values of this one.
    pub fn planned_as(&self, name: &str, rows: u64, bytes: u64) -> Self {
        Self {
            shards: Self::planned(name, DataType::Null, rows, bytes).shards,
            ..self.emptied(name)
        }
    }

    /// Columns of ids. They show as 64-bit integers however narrow they are stored.
    pub fn ids(names: &[&str]) -> Vec<Self> {
        names.iter().map(|name| Self::new(name, DataType::Int64)).collect()
    }

    pub fn planned(name: &str, data_type: DataType, rows: u64, bytes: u64) -> Self {
        let shards = vec![Shard::in_place(Path::new(""), rows, bytes, Encoding::Planned)];
        Self { shards, ..Self::new(name, data_type) }
    }

    pub fn rows(&self) -> u64 {
        self.shards.last().map_or(0, |shard| shard.rows.end)
    }

    pub fn tensor(&self) -> Option<TensorType> {
        TensorType::of(&self.data_type)
    }

    /// Its size in memory.
    pub fn bytes(&self) -> u64 {
        match self.tensor() {
            Some(tensor) => self.rows().saturating_mul(tensor.row_bytes() as u64),
            None => self.shards.iter().map(|shard| shard.bytes).sum(),
        }
    }

    pub fn append(&mut self, shards: impl IntoIterator<Item = Shard>) {
        let shards = shards.into_iter();
        // Most columns have a shard or two, and a wide table has many columns.
        if self.shards.len() < 8 {
            self.shards.reserve_exact(shards.size_hint().0);
        }
        for shard in shards.filter(|shard| !shard.rows.is_empty()) {
            let start = self.rows();
            self.shards.push(Shard { rows: start..start + length(&shard.rows), ..shard });
        }
    }

    /// Names the user's file that the column starts with, if there is one.
    pub fn blame(&self, error: crate::Error) -> crate::Error {
        match self.shards.first().filter(|shard| shard.is_users_file()) {
            Some(shard) => error.within(shard.path.display()),
            None => error,
        }
    }

    /// The row groups of each of its Parquet files.
    pub fn row_groups(&self) -> impl Iterator<Item = &RowGroups> {
        self.shards.iter().filter_map(|shard| match &shard.encoding {
            Encoding::Parquet(groups) => Some(groups),
            _ => None,
        })
    }

    /// The nearest row at which reading can begin without decoding earlier ones.
    pub fn nearest_start(&self, row: u64) -> u64 {
        let Some(Shard { encoding: Encoding::Parquet(groups), rows, .. }) =
            self.shards_from(row).first()
        else {
            return row;
        };
        let within = row - rows.start;
        let group = groups.ends.partition_point(|end| *end <= within);
        let start = group.checked_sub(1).map_or(0, |before| groups.ends[before]);
        let end = groups.ends[group];
        rows.start + if within - start <= end - within { start } else { end }
    }

    /// The shards from the one that holds `row` on.
    pub fn shards_from(&self, row: u64) -> &[Shard] {
        &self.shards[self.shards.partition_point(|shard| shard.rows.end <= row)..]
    }

    /// The shards that hold any of these rows.
    pub fn shards_in(&self, rows: &Range<u64>) -> impl Iterator<Item = &Shard> {
        let touched = |shard: &&Shard| shard.rows.start < rows.end && !rows.is_empty();
        self.shards_from(rows.start).iter().take_while(touched)
    }

    pub(super) fn bytes_in(&self, rows: &Range<u64>) -> u64 {
        let of_shard =
            |shard: &Shard| shard.bytes_before(rows.end) - shard.bytes_before(rows.start);
        match self.tensor() {
            Some(tensor) => length(rows).saturating_mul(tensor.row_bytes() as u64),
            None => self.shards_in(rows).map(of_shard).sum(),
        }
    }
}
