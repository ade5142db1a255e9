//! The data model: tables, their columns, and the shards that hold them.
//!
//! These types only describe where rows lie. They are small, every rank has them, and a manifest
//! stores them. Rows themselves travel as [`Batch`]es.

mod backing;
mod batch;
mod bounds;
mod dataset;
mod fields;
pub mod graph;
pub mod ids;
mod origin;
pub mod scattered;
mod shard;
mod size;
mod spelling;
pub mod tensor;
mod text;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, error, suggest};
pub use backing::{Access, FileColumn, FileScan, Mark, Query};
pub use batch::{Batch, concat, copy_rows, take};
pub use bounds::Bounds;
pub use dataset::{Backing, Dataset, Files, Selected, runs_a_part};
pub use fields::{field_of, fields_below};
pub use graph::{Assignment, Graph};
pub use origin::{Chunk, FileRows, Origin, Survey};
pub use shard::{IpcBlock, RawArray, RowGroups, Shard, Storage, files_of, shared_path};
pub use size::{RowSizes, array_bytes};
use tensor::TensorType;
pub use text::{UTC, floats_as_text, uuids_as_text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub rows: u64,
    pub columns: Vec<Column>,
    /// For a table that is cut into partitions: the row at which each starts, then the row count.
    pub cuts: Option<Vec<u64>>,
}

/// The columns of one table may be sharded at different rows.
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

impl Table {
    pub fn new(rows: u64, columns: Vec<Column>) -> Self {
        Self { rows, columns, cuts: None }
    }

    /// An estimate for a table of id columns, each given with the bound on its ids.
    pub fn planned_ids(rows: u64, columns: &[(&str, u64)]) -> Self {
        let column = |(name, bound): &(&str, u64)| {
            let bytes = rows.saturating_mul(ids::element_below(*bound).bytes() as u64);
            Column::planned(name, DataType::Int64, rows, bytes)
        };
        Self::new(rows, columns.iter().map(column).collect())
    }

    /// An estimate for the same rows, written again.
    pub fn planned_copy(&self) -> Self {
        let copy = |column: &Column| column.planned_as(&column.name, self.rows, column.bytes());
        Self { columns: self.columns.iter().map(copy).collect(), ..self.clone() }
    }

    /// An estimate for this many rows like these.
    pub fn planned_with_rows(&self, rows: u64) -> Self {
        let scaled = |column: &Column| {
            let bytes =
                u128::from(column.bytes()) * u128::from(rows) / u128::from(self.rows.max(1));
            column.planned_as(&column.name, rows, bytes as u64)
        };
        Self::new(rows, self.columns.iter().map(scaled).collect())
    }

    /// Some rows of a checkpoint whose spellings are apart. They stay in their shards.
    pub fn slice(&self, rows: Range<u64>) -> Self {
        let mut slice = Self::new(length(&rows), self.schema());
        for (column, whole) in slice.columns.iter_mut().zip(&self.columns) {
            let width = whole.tensor().map_or(0, |tensor| tensor.width());
            column.append(whole.shards_in(&rows).map(|shard| shard.slice(&rows, width)));
        }
        slice
    }

    /// An estimate for the same rows in equal partitions.
    pub fn cut_evenly(self, parts: usize) -> Self {
        let starts = (0..parts).map(|part| share(self.rows, part, parts).start);
        Self { cuts: Some(starts.chain([self.rows]).collect()), ..self }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let names = self.columns.iter().map(|column| &column.name);
        let missing = || error!(Plan, "no column `{name}`; {}", suggest(name, names.clone()));
        find_name(names.clone(), name).ok_or_else(missing)
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.columns[self.position(name)?])
    }

    /// Like `position`, at a cost that is linear however many names there are.
    pub fn positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let columns = self.columns.iter().enumerate().rev();
        let known: HashMap<_, _> = columns.map(|(at, column)| (column.name.as_str(), at)).collect();
        let find = |name: &str| known.get(name).map_or_else(|| self.position(name), |at| Ok(*at));
        names.iter().map(|name| find(name.as_ref())).collect()
    }

    pub fn select(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        let columns = self.positions(names)?.into_iter().map(|at| self.columns[at].clone());
        Ok(Self { rows: self.rows, columns: columns.collect(), cuts: self.cuts.clone() })
    }

    /// Puts more columns beside these.
    pub fn with_columns(mut self, columns: impl IntoIterator<Item = Column>) -> Result<Self> {
        let earlier = self.columns.len();
        self.columns.extend(columns);
        let mut names = self.columns.iter().map(|column| column.name.as_str());
        let mut taken: HashSet<_> = names.by_ref().take(earlier).collect();
        if let Some(name) = names.find(|name| !taken.insert(name)) {
            bail!(Plan, "there would be two columns named `{name}`");
        }
        Ok(self)
    }

    /// The columns without their rows.
    pub fn schema(&self) -> Vec<Column> {
        self.columns.iter().map(|column| column.emptied(&column.name)).collect()
    }

    /// Puts the rows of a table with the same columns after this one's.
    pub fn append(&mut self, other: &Table) {
        for (column, more) in self.columns.iter_mut().zip(&other.columns) {
            column.append(more.shards.iter().cloned());
        }
        self.rows += other.rows;
    }

    pub fn parts(&self) -> usize {
        self.cuts.as_ref().map_or(1, |cuts| cuts.len() - 1)
    }

    /// The rows of a partition. An uncut table is its own only partition.
    pub fn part(&self, part: usize) -> Range<u64> {
        self.cuts.as_ref().map_or(0..self.rows, |cuts| cuts[part]..cuts[part + 1])
    }

    pub fn part_rows(&self, part: usize) -> u64 {
        length(&self.part(part))
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.columns.iter().flat_map(|c| c.shards.iter().chain(c.spelling.iter().flatten()))
    }

    /// One partition as a table of its own. Its shards must not reach into other partitions.
    pub fn only_part(&self, part: usize) -> Self {
        let mut only = Self::new(self.part_rows(part), self.schema());
        let Range { start, end } = self.part(part);
        for (column, whole) in only.columns.iter_mut().zip(&self.columns) {
            column.append(
                whole.shards_from(start).iter().take_while(|shard| shard.rows.start < end).cloned(),
            );
        }
        only
    }

    /// Its size in memory.
    pub fn bytes(&self) -> u64 {
        self.columns.iter().map(Column::bytes).fold(0, u64::saturating_add)
    }

    /// The size of an average row in memory.
    pub fn row_bytes(&self) -> u64 {
        self.bytes().div_ceil(self.rows.max(1)).max(1)
    }

    /// About the size of these rows in memory.
    pub fn bytes_in(&self, rows: &Range<u64>) -> u64 {
        self.columns.iter().map(|column| column.bytes_in(rows)).fold(0, u64::saturating_add)
    }

    /// Cuts `rows` into stretches of about `bytes` each, or fewer. A larger row stands alone.
    pub fn blocks(&self, rows: Range<u64>, bytes: usize) -> impl Iterator<Item = Range<u64>> {
        let bytes = bytes as u64;
        let typical = (bytes / self.row_bytes()).max(1);
        let varies = self.columns.iter().any(|column| column.tensor().is_none());
        let mut start = rows.start;
        std::iter::from_fn(move || {
            let mut end = rows.end.min(start + typical);
            while varies && end > start + 1 && self.bytes_in(&(start..end)) > bytes + bytes / 4 {
                end = start.midpoint(end);
            }
            (start < end).then(|| std::mem::replace(&mut start, end)..end)
        })
    }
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
        let shards = vec![Shard::in_place(Path::new(""), rows, bytes, Storage::Planned)];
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
        self.shards.iter().filter_map(|shard| match &shard.storage {
            Storage::Parquet(groups) => Some(groups),
            _ => None,
        })
    }

    /// The nearest row at which reading can begin without decoding earlier ones.
    pub fn nearest_start(&self, row: u64) -> u64 {
        let Some(Shard { storage: Storage::Parquet(groups), rows, .. }) =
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

    fn bytes_in(&self, rows: &Range<u64>) -> u64 {
        let of_shard =
            |shard: &Shard| shard.bytes_before(rows.end) - shard.bytes_before(rows.start);
        match self.tensor() {
            Some(tensor) => length(rows).saturating_mul(tensor.row_bytes() as u64),
            None => self.shards_in(rows).map(of_shard).sum(),
        }
    }
}

/// The position of this name, or else of the only one that differs from it in capitals.
pub fn find_name<'a>(
    names: impl IntoIterator<Item = &'a String, IntoIter: Clone>,
    name: &str,
) -> Option<usize> {
    let mut names = names.into_iter();
    let mut alike = names.clone().enumerate().filter(|(_, other)| other.eq_ignore_ascii_case(name));
    let exact = names.position(|other| other == name);
    exact.or_else(|| alike.next().filter(|_| alike.next().is_none()).map(|(at, _)| at))
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// Share `index` of `count` nearly equal, consecutive shares of `0..total`.
pub fn share(total: u64, index: usize, count: usize) -> Range<u64> {
    let bound = |index: usize| (u128::from(total) * index as u128 / count as u128) as u64;
    bound(index)..bound(index + 1)
}

/// Share `index` of `count` nearly equal, consecutive shares of some ascending ranges.
pub fn share_of_ranges(ranges: &[Range<u64>], index: usize, count: usize) -> Vec<Range<u64>> {
    let own = share(ranges.iter().map(length).sum(), index, count);
    let mut parts = Vec::new();
    let mut before = 0;
    for range in ranges {
        let start = own.start.max(before);
        let end = own.end.min(before + length(range));
        if start < end {
            parts.push(range.start + (start - before)..range.start + (end - before));
        }
        before += length(range);
    }
    parts
}

/// Cuts `range` into stretches of `step`.
pub fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let step = step.max(1);
    range.step_by(step as usize).map(move |start| start..end.min(start.saturating_add(step)))
}

/// Zero, then the running totals of `counts`.
pub fn starts(counts: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let totals = counts.into_iter().scan(0, |total, count| {
        *total += count;
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}
