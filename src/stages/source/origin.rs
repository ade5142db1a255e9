//! What a table remembers of the files that it was read from.

use std::path::Path;

use super::{Source, Want, Wanted};
use crate::error::Error;
use crate::formats::listing::Listed;
use crate::formats::reader::{Options, TableFile};
use crate::stages::prelude::*;
use crate::table::{Origin, starts};

/// The inside of an [`Origin`].
#[derive(Serialize, Deserialize)]
pub struct Provenance {
    pub(super) files: Vec<Listed>,
    /// The first row of each file, and then the end.
    pub(super) firsts: Vec<u64>,
    pub(super) options: Options,
    /// For each of the table's columns: its position in the files, and what reading it takes.
    pub(super) columns: Vec<(usize, u64)>,
    /// The positions in the files of the columns that are read as ids.
    #[serde(default)]
    pub(super) ids: Vec<usize>,
    /// For the files' first two columns: how many nodes, from 1, the files say they are among.
    nodes: [u64; 2],
}

impl Source {
    /// `rows` are by file.
    pub(super) fn dataset(
        &self,
        table: Table,
        wanted: &[Wanted],
        rows: Vec<u64>,
        is_unread: bool,
    ) -> Dataset {
        let counted =
            |end: usize| self.files.iter().filter_map(|file| Some(file.claims.nodes?[end])).max();
        let column = |one: &Wanted| {
            (one.0, if is_unread { self.memory(std::slice::from_ref(one)) } else { 0 })
        };
        let provenance = Provenance {
            files: self.listed.clone(),
            firsts: starts(rows),
            options: self.options.clone(),
            columns: wanted.iter().map(column).collect(),
            ids: wanted.iter().filter(|(_, want)| *want == Want::Id).map(|(at, _)| *at).collect(),
            nodes: [0, 1].map(|end| counted(end).unwrap_or(0)),
        };
        Dataset { origin: provenance.into_origin(is_unread), ..Dataset::lone(table) }
    }
}

impl Provenance {
    pub fn of(dataset: &Dataset) -> Option<Self> {
        Self::deserialize(&dataset.origin.as_ref()?.files).ok()
    }

    fn into_origin(self, is_unread: bool) -> Option<Origin> {
        // A path that is not UTF-8 has been refused by now.
        serde_json::to_value(self).ok().map(|files| Origin { is_unread, files })
    }

    /// For a checkpoint of just these of the table's columns.
    pub fn of_columns(self, positions: &[usize]) -> Option<Origin> {
        let columns = positions.iter().map(|&at| self.columns[at]).collect();
        Self { columns, ..self }.into_origin(false)
    }

    /// How many nodes, from 1, the files say that a column's ids are among.
    pub fn counted_nodes(&self, column: usize) -> Option<u64> {
        self.nodes.get(self.columns[column].0).copied()
    }

    /// Each file, with the row after its last.
    pub fn file_ends(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.files.iter().map(|file| file.path.as_path()).zip(self.firsts[1..].iter().copied())
    }

    fn fault(&self, row: u64, cause: &str) -> Option<Error> {
        let at = self.firsts.partition_point(|first| *first <= row).checked_sub(1)?;
        let file = TableFile::open(self.files.get(at)?, &self.options).ok()?;
        Some(file.fault(file.pieces(u64::MAX).first()?, row - self.firsts[at], cause))
    }
}

/// An error about one row, which names its file and its line or row there if it has one.
pub fn fault_in_row(dataset: &Dataset, row: u64, cause: &str) -> Error {
    let located = Provenance::of(dataset).and_then(|provenance| provenance.fault(row, cause));
    located.unwrap_or_else(|| error!(Input, "row {row} of its input: {cause}"))
}

/// An error about a whole table, which names its files if it has any.
pub fn fault_in_table(dataset: &Dataset, cause: &str) -> Error {
    match Provenance::of(dataset).map(|provenance| provenance.files).as_deref() {
        Some([only]) => error!(Input, "{}: {cause}", only.path.display()),
        Some([first, others @ ..]) => {
            error!(Input, "{} and {} more: {cause}", first.path.display(), others.len())
        }
        _ => error!(Input, "{cause}"),
    }
}
