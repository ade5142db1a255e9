//! A table in a file of any format.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::header::{Claims, Heading, Opened};
use super::number::DecimalMark;
use super::options::{Format, Options};
use super::piece::{Fields, Passed, Piece};
use super::values::{self, As, convert};
use super::{arrow, hdf5, numpy, parquet, recognise, text};
use crate::budget::Budget;
use crate::disk;
use crate::error::{Error, Result, ensure, error};
use crate::formats::listing::Listed;
use crate::table::{Batch, Bounds, Shard, length, steps};

/// A file whose header has been read.
#[derive(Clone, Serialize, Deserialize)]
pub struct TableFile {
    pub path: PathBuf,
    /// Its own, then those that its folders name. An empty file has none.
    pub columns: Arc<Vec<Heading>>,
    /// An estimate for text, but 0 only if there are none.
    pub rows: u64,
    /// About how many bytes a row takes in memory.
    pub row_bytes: u64,
    pub claims: Claims,
    /// The values of its folders' columns.
    folders: Vec<Option<String>>,
    pub(super) body: Body,
}

/// The part of an open table file that depends on its format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Body {
    Text(text::TextTable),
    Parquet(parquet::Outline),
    Arrow(arrow::Batches),
    Numpy(numpy::Matrix),
    Hdf5(hdf5::Datasets),
    Empty,
}

impl TableFile {
    fn new<B>(path: &Path, opened: Opened<B>, body_of: fn(B) -> Body) -> Self {
        let Opened { columns, rows, row_bytes, claims, body } = opened;
        let (path, columns) = (path.to_owned(), Arc::new(columns));
        Self { path, columns, rows, row_bytes, claims, folders: vec![], body: body_of(body) }
    }

    pub fn open(Listed { path, folders, .. }: &Listed, options: &Options) -> Result<Self> {
        let mut file = match recognise::format(path, options.format)? {
            None => Self::new(path, Opened::new(Vec::new(), 0, 1, ()), |()| Body::Empty),
            Some(Format::Text) => Self::new(path, text::open(path, options)?, Body::Text),
            Some(Format::Numpy) => Self::new(path, numpy::open(path, &options.role)?, Body::Numpy),
            Some(Format::Arrow) => Self::new(path, arrow::open(path)?, Body::Arrow),
            Some(Format::Hdf5) => Self::new(path, hdf5::open(path)?, Body::Hdf5),
            Some(Format::Parquet) => Self::new(path, parquet::open(path, options)?, Body::Parquet),
        };
        let found = file.columns.len();
        let most = options.role.most_columns();
        let name = path.display();
        ensure!(found <= most, Input, "{name}: {found} columns are above the limit of {most}");
        let is_array = matches!(file.body, Body::Arrow(_) | Body::Numpy(_) | Body::Hdf5(_));
        let omits_totals = options.dialect.totals == Some(true);
        ensure!(!(is_array && omits_totals), Plan, "{name}: `totals` is for text and Parquet");
        for (name, value) in folders.iter().filter(|_| found > 0) {
            if file.columns.iter().all(|column| column.name != *name) {
                Arc::make_mut(&mut file.columns).push(Heading { name: name.clone(), stored: None });
                file.folders.push(value.clone());
            }
        }
        Ok(file)
    }

    /// About how much of a piece's `bytes` a row is.
    pub fn stored_row_bytes(&self) -> u64 {
        self.pieces(u64::MAX).iter().map(|whole| whole.bytes / self.rows).sum()
    }

    /// A little more than the rows that a piece is likely to have.
    pub fn expected_rows(&self, piece: &Piece) -> u64 {
        piece.bytes / self.stored_row_bytes().max(1) / 4 * 5
    }

    /// How many of the columns are not its folders'.
    pub fn own_columns(&self) -> usize {
        self.columns.len() - self.folders.len()
    }

    pub fn text(&self) -> Option<&text::TextTable> {
        if let Body::Text(text) = &self.body { Some(text) } else { None }
    }

    /// The rows as a shard, if they can be read where they lie.
    pub fn in_place(&self) -> Option<&Shard> {
        if let Body::Numpy(matrix) = &self.body { matrix.in_place() } else { None }
    }

    /// The decimal mark that goes with its delimiter.
    pub fn usual_mark(&self) -> DecimalMark {
        self.text().map_or(DecimalMark::Point, text::TextTable::usual_mark)
    }

    /// The memory that reading any of its columns takes, beside that of each.
    pub fn shared_reader_bytes(&self) -> u64 {
        if let Body::Arrow(batches) = &self.body { batches.reader_bytes } else { 0 }
    }

    /// The memory that reading a column takes beside the batches.
    pub fn reader_bytes(&self, column: usize) -> u64 {
        match &self.body {
            Body::Parquet(outline) => outline.reader_bytes(column),
            Body::Hdf5(datasets) => datasets.reader_bytes(column),
            _ => 0,
        }
    }

    /// Pieces of about `bytes` each. With `u64::MAX`, there is at most one.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        match &self.body {
            _ if self.rows == 0 => Vec::new(),
            Body::Text(text) => text.pieces(bytes),
            Body::Parquet(outline) => outline.pieces(bytes),
            Body::Arrow(batches) => batches.pieces(bytes),
            Body::Numpy(_) | Body::Hdf5(_) | Body::Empty => {
                steps(0..self.rows, bytes / self.row_bytes)
                    .map(|span| Piece { bytes: length(&span) * self.row_bytes, span })
                    .collect()
            }
        }
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self.body, Body::Parquet(_))
    }

    /// A Parquet file's row groups, each with its count of rows.
    pub fn row_groups(&self) -> Vec<(Piece, u64)> {
        if let Body::Parquet(outline) = &self.body { outline.row_groups() } else { Vec::new() }
    }

    /// The row groups that have any of these rows, and the first row of theirs.
    pub fn row_groups_with(&self, rows: Range<u64>) -> Option<(Piece, u64)> {
        let mut found: Option<(Piece, u64)> = None;
        let mut end = 0;
        for (group, count) in self.row_groups() {
            let start = end;
            end += count;
            match &mut found {
                _ if end <= rows.start || start >= rows.end => {}
                Some((piece, _)) => piece.extend(&group),
                None => found = Some((group, start)),
            }
        }
        found
    }

    /// For each of some columns, read as this type, what is known of it in each row group.
    pub fn bounds(&self, wanted: &[(usize, DataType)]) -> Result<Vec<Option<Bounds>>> {
        let Body::Parquet(outline) = &self.body else {
            return Ok(wanted.iter().map(|_| None).collect());
        };
        let mut all = outline.bounds(&self.path, wanted)?;
        let groups = outline.row_groups().len();
        for (bounds, (at, data_type)) in all.iter_mut().zip(wanted) {
            let Some(folder) = at.checked_sub(self.own_columns()) else { continue };
            let text = Arc::new(StringArray::from(vec![self.folders[folder].as_deref(); groups]));
            let values = convert(text, &As::plain(data_type.clone())).ok();
            *bounds = values.map(|values| Bounds {
                may_have_nulls: (0..groups).map(|group| values.is_null(group)).collect(),
                may_have_values: (0..groups).map(|group| values.is_valid(group)).collect(),
                least: values.clone(),
                greatest: values,
                is_constant: true,
            });
        }
        Ok(all)
    }

    /// A hint that the piece will be read soon. It requests about as many bytes as `room` has, which
    /// shrinks by those.
    pub fn prefetch(&self, piece: &Piece, room: &mut u64) {
        match &self.body {
            _ if !disk::properties(&self.path).is_remote => {}
            Body::Text(table) => table.prefetch(piece, room),
            _ => {
                disk::expect_header(&self.path);
                *room = room.saturating_sub(piece.bytes);
            }
        }
    }

    /// Reads some columns of a piece, by position. `emit` also gets the batch's first row in the
    /// piece, and says whether to go on.
    pub fn read(
        &self,
        piece: &Piece,
        wanted: &[(usize, As)],
        budget: &Budget,
        mut emit: impl FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<Passed> {
        let is_own = |(at, _): &&(usize, As)| *at < self.own_columns();
        let own: Vec<_> = wanted.iter().filter(is_own).cloned().collect();
        let mut next = 0;
        let mut convert = |rows: usize, stored: Vec<ArrayRef>| {
            let first = next;
            next += rows as u64;
            let mut stored = stored.into_iter();
            let column = |(at, how): &(usize, As)| {
                let array = match at.checked_sub(self.own_columns()) {
                    None => {
                        stored.next().expect("a format yields the columns that it is asked for")
                    }
                    Some(at) => {
                        Arc::new(StringArray::from(vec![self.folders[at].as_deref(); rows]))
                    }
                };
                values::convert(array, how).map_err(|(row, cause)| {
                    let name = &self.columns[*at].name;
                    self.fault(piece, first + row as u64, format_args!("column `{name}`: {cause}"))
                })
            };
            emit(first, Batch(wanted.iter().map(column).collect::<Result<_>>()?))
        };
        let batch_bytes = budget.batch_for(wanted.len());
        let most_rows = batch_bytes as u64 / self.row_bytes.saturating_mul(2).max(16);
        let blocks = steps(piece.span.clone(), most_rows);
        match &self.body {
            Body::Text(text) => return text.read(piece, &own, batch_bytes, &mut convert),
            Body::Parquet(outline) => {
                outline.read(&self.path, piece, &own, budget, &mut convert)?
            }
            Body::Arrow(batches) => {
                batches.read(&self.path, piece, &own, (budget, most_rows), &mut convert)?
            }
            Body::Numpy(matrix) => matrix.read(blocks, &own, &mut convert)?,
            Body::Hdf5(datasets) => datasets.read(&self.path, blocks, &own, &mut convert)?,
            Body::Empty => {}
        }
        Ok(Passed::default())
    }

    /// The start of a Parquet file's last row, unless the footer shows that it holds no totals.
    pub fn possible_totals(&self) -> Result<Option<Fields>> {
        let Body::Parquet(outline) = &self.body else { return Ok(None) };
        outline.possible_totals(&self.path, &self.columns)
    }

    /// An error about the row that is this far into a piece.
    pub fn fault(&self, piece: &Piece, row: u64, cause: impl Display) -> Error {
        let before = match &self.body {
            Body::Text(text) => return text.fault_in_row(piece, row, cause),
            Body::Parquet(outline) => outline.rows_before(piece.span.start),
            Body::Arrow(batches) => batches.rows_before(piece.span.start),
            Body::Numpy(_) | Body::Hdf5(_) | Body::Empty => piece.span.start,
        };
        error!(Input, "{}, row {}: {cause}", self.path.display(), before + row)
    }
}
