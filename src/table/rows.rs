//! A table: columns of equal length.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::column::Column;
use super::ids;
use super::ranges::{length, share};
use super::shard::Shard;
use crate::error::{Result, bail, error, suggest};

/// The description of some rows, and of where they lie.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub rows: u64,
    pub columns: Vec<Column>,
    /// For a table that is cut into partitions: the row at which each starts, then the row count.
    pub cuts: Option<Vec<u64>>,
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

    /// Cuts `rows` into ranges of about `bytes` each, or fewer. A larger row stands alone.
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
