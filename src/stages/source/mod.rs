//! A table that lies in users' files, as far as their headers tell.

mod ingest;

use std::io::Read;
use std::path::Path;

use arrow_schema::DataType;

use super::prelude::*;
use crate::dataflow::piece_bytes;
use crate::disk;
use crate::error::{InFile, suggest};
use crate::formats::parquet::{Parquet, plain_type};
use crate::formats::text::{Dialect, Guess, Purpose, TextTable};
use crate::formats::{Piece, npy};
use crate::table::tensor::type_name;
use crate::table::{Shard, length};
pub use ingest::Ingested;

/// Files with the same columns, whose headers have been read.
#[derive(Serialize, Deserialize)]
pub struct Source {
    files: Vec<File>,
    pub columns: Vec<Heading>,
    /// Exact, unless the files are text.
    pub rows: u64,
    /// What reading each column of Parquet takes beside the batches.
    reader_bytes: Vec<u64>,
    row_bytes: u64,
    piece_bytes: u64,
}

#[derive(Serialize, Deserialize)]
enum File {
    Text(TextTable),
    Parquet(PathBuf, Vec<Piece>),
    Numpy(Shard),
}

/// A column's name and type. In text it has none until its values have been seen.
type Heading = (String, Option<DataType>);

/// A column to read: its position, and for text the type to read it as, if that is known.
pub type Wanted = (usize, Option<DataType>);

/// The name of a NumPy file's only column.
pub const VALUES: &str = "values";

impl Source {
    pub fn open(
        paths: &[PathBuf],
        dialect: Dialect,
        purpose: &Purpose,
        ranks: usize,
    ) -> Result<Self> {
        let piece_bytes = piece_bytes(paths.iter().map(|path| disk::size(path)).sum(), ranks);
        let mut source = Self {
            files: Vec::new(),
            columns: Vec::new(),
            rows: 0,
            reader_bytes: Vec::new(),
            row_bytes: 1,
            piece_bytes,
        };
        let mut model: Option<&Path> = None;
        for path in paths {
            let (file, columns, rows) = source.open_file(path, dialect, purpose)?;
            match model {
                Some(model) if rows > 0 && columns != source.columns => {
                    let (these, those) = (list(&columns), list(&source.columns));
                    bail!(
                        Input,
                        "{}: its columns are {these}, but those of {} are {those}",
                        path.display(),
                        model.display()
                    )
                }
                // A file without rows has a say only until one with rows comes.
                None if !columns.is_empty() => {
                    (source.columns, model) = (columns, (rows > 0).then_some(path.as_path()))
                }
                _ => {}
            }
            source.files.extend((rows > 0).then_some(file));
            source.rows = source.rows.saturating_add(rows);
        }
        ensure!(!source.columns.is_empty(), Input, "{}: the file is empty", paths[0].display());
        Ok(source)
    }

    fn open_file(
        &mut self,
        path: &Path,
        dialect: Dialect,
        purpose: &Purpose,
    ) -> Result<(File, Vec<Heading>, u64)> {
        let ((file, bytes), mut magic) = (disk::open(path)?, Vec::new());
        file.take(4).read_to_end(&mut magic).reading(path)?;
        if magic == b"\x93NUM" || path.extension().is_some_and(|ending| ending == "npy") {
            let (tensor, shard) = npy::inspect(path)?;
            return Ok((
                File::Numpy(shard.clone()),
                vec![(VALUES.to_owned(), Some(tensor.data_type()))],
                length(&shard.rows),
            ));
        }
        if magic == b"PAR1"
            || path.extension().is_some_and(|ending| ending == "parquet") && bytes > 0
        {
            let file = Parquet::open(path)?;
            let columns = file
                .columns()
                .into_iter()
                .map(|(_, field)| (field.name().clone(), Some(plain_type(field.data_type()))));
            self.row_bytes = self.row_bytes.max(file.row_bytes());
            self.reader_bytes.resize(self.reader_bytes.len().max(file.columns().len()), 0);
            for (most, bytes) in self.reader_bytes.iter_mut().zip(file.reader_bytes()) {
                *most = bytes.max(*most);
            }
            return Ok((
                File::Parquet(path.to_owned(), file.pieces(self.piece_bytes)),
                columns.collect(),
                file.rows(),
            ));
        }
        let text = TextTable::inspect(path, dialect, purpose)?;
        let rows =
            if text.pieces(u64::MAX, true).is_empty() { 0 } else { text.estimated_rows.max(1) };
        self.row_bytes = self.row_bytes.max(bytes / rows.max(1) + 4 * text.names.len() as u64);
        let columns = text.names.iter().map(|name| (name.clone(), None)).collect();
        Ok((File::Text(text), columns, rows))
    }

    /// The memory that reading these columns takes beside the batches.
    pub fn memory(&self, wanted: &[Wanted]) -> u64 {
        wanted.iter().filter_map(|(at, _)| self.reader_bytes.get(*at)).sum()
    }

    pub fn is_text(&self) -> bool {
        self.columns[0].1.is_none()
    }

    /// Among whole numbers in these columns of text, `7.0` is then the id `7`.
    pub fn mark_ids(&mut self, columns: &[usize]) {
        for file in &mut self.files {
            if let File::Text(text) = file {
                text.ids = columns.to_vec();
            }
        }
    }

    /// Whether the first two columns hold numbers.
    pub fn starts_with_numbers(&self) -> bool {
        let typed = self
            .columns
            .iter()
            .take(2)
            .all(|(_, stored)| stored.as_ref().is_none_or(DataType::is_integer));
        typed
            && self.files.iter().all(|file| !matches!(file, File::Text(text) if !text.numeric_ids))
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let names = self.columns.iter().map(|(name, _)| name);
        names
            .clone()
            .position(|found| found == name)
            .ok_or_else(|| error!(Input, "no column `{name}`; {}", suggest(name, names)))
    }

    /// The wanted columns of text, as text, where their type is open.
    fn untyped(&self, wanted: &[Wanted]) -> Vec<(usize, DataType)> {
        wanted
            .iter()
            .filter(|(_, given)| self.is_text() && given.is_none())
            .map(|(at, _)| (*at, DataType::Utf8))
            .collect()
    }

    fn schema(&self, wanted: &[Wanted], guesses: &[Guess]) -> Vec<Column> {
        let mut guesses = guesses.iter().map(Guess::data_type);
        let column = |(at, given): &Wanted| {
            let (name, stored) = &self.columns[*at];
            Column::new(
                name,
                stored
                    .clone()
                    .or(given.clone())
                    .or_else(|| guesses.next())
                    .unwrap_or(DataType::Utf8),
            )
        };
        wanted.iter().map(column).collect()
    }

    fn in_place(&self, mut schema: Vec<Column>) -> Option<Table> {
        let shard =
            |file: &File| if let File::Numpy(shard) = file { Some(shard.clone()) } else { None };
        let shards: Vec<Shard> = self.files.iter().map(shard).collect::<Option<_>>()?;
        schema.iter_mut().for_each(|column| column.append(shards.iter().cloned()));
        Some(Table::new(self.rows, schema))
    }

    /// An estimate, in which the first rows of a text decide its types.
    pub fn describe(&self, wanted: &[Wanted]) -> Result<Table> {
        let untyped = self.untyped(wanted);
        let mut guesses = vec![Guess::default(); untyped.len()];
        if let (Some(File::Text(text)), false) = (self.files.first(), untyped.is_empty()) {
            text.read(&text.pieces(u64::MAX, true)[0], &untyped, 1 << 20, |batch| {
                guesses.iter_mut().zip(&batch.0).for_each(|(guess, column)| guess.observe(column));
                Ok(false)
            })?;
        }
        let schema =
            self.schema(wanted, &Vec::from_iter(guesses.into_iter().map(Guess::or_numbers)));
        let planned = |column: &Column| {
            let row_bytes =
                column.tensor().map_or(self.row_bytes / self.columns.len() as u64, |tensor| {
                    tensor.row_bytes() as u64
                });
            Column::planned(
                &column.name,
                column.data_type.clone(),
                self.rows,
                self.rows.saturating_mul(row_bytes),
            )
        };
        Ok(self
            .in_place(schema.clone())
            .unwrap_or_else(|| Table::new(self.rows, schema.iter().map(planned).collect())))
    }
}

fn list(columns: &[Heading]) -> String {
    let describe = |(name, data_type): &Heading| match data_type {
        Some(data_type) => format!("`{name}` ({})", type_name(data_type)),
        None => format!("`{name}`"),
    };
    columns.iter().map(describe).collect::<Vec<_>>().join(", ")
}
