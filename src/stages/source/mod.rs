//! A table that lies in users' files, as far as their headers tell.

mod feature_files;
mod ingest;
mod origin;
mod pieces;
mod stream;
mod totals;
mod unread_features;

use std::collections::HashMap;

use arrow_schema::DataType;

use super::prelude::*;
use crate::error::{quoted, suggest};
use crate::formats::listing::{self, Listed};
use crate::formats::reader::{As, Dialect, Example, Guess, Heading, Options, Role, TableFile};
use crate::formats::tensors::common_element;
use crate::table::find_name;
use crate::table::tensor::{Element, type_name};
pub use feature_files::FeatureFiles;
pub use origin::{Provenance, fault_in_row, fault_in_table};
pub use pieces::Pieces;
pub use stream::Stream;
pub use totals::TOTALS_ARE_REFUSED;
pub use unread_features::decode_feature;

/// Files with the same columns, whose headers have been read.
pub struct Source {
    files: Vec<TableFile>,
    /// What it takes to open them again.
    listed: Vec<Listed>,
    options: Options,
    /// The file that the others are held against.
    model: usize,
    pub columns: Vec<Heading>,
    /// Exact, unless the files are text.
    pub rows: u64,
}

/// What a column is read for.
#[derive(Clone, PartialEq)]
pub enum Want {
    /// In the type that it has, or that its values show.
    Any,
    /// In the type that it has, or as text.
    Text,
    Type(DataType),
    /// As integers or strings.
    Id,
    /// As numbers, or lists of them.
    Feature,
}

impl Want {
    /// For a column that has a type of its own.
    pub fn data_type(&self, name: &str, stored: DataType) -> Result<DataType> {
        Ok(match (stored, self) {
            (DataType::Utf8 | DataType::Decimal128(_, 0), Self::Id) => DataType::Utf8,
            (DataType::Utf8, Self::Feature) => DataType::new_list(DataType::Float64, true),
            (stored, Self::Id) if stored.is_floating() => DataType::Int64,
            (stored, Self::Id) if !stored.is_integer() => {
                bail!(
                    Input,
                    "column `{name}` holds ids, so it must be integers or strings, not {stored}"
                )
            }
            (stored, _) => stored,
        })
    }

    pub fn how(&self, data_type: DataType) -> As {
        if *self == Self::Feature { As::Exactly(data_type) } else { As::Type(data_type) }
    }
}

/// A column's position, and what it is read for.
pub type Wanted = (usize, Want);

/// A column's position, and how it is read.
type Reading = (usize, As);

/// A column of two files, if one type holds the values of both.
fn unite(a: &Heading, b: &Heading) -> Option<Heading> {
    let number = |stored| Element::of(stored).filter(|element| *element != Element::Bool);
    let stored = match (&a.stored, &b.stored) {
        (one, other) if one == other => one.clone(),
        (Some(DataType::Null), typed @ Some(_)) | (typed @ Some(_), Some(DataType::Null)) => {
            typed.clone()
        }
        (Some(a), Some(b)) => Some(common_element(&[number(a)?, number(b)?]).data_type()),
        _ => return None,
    };
    (a.name == b.name).then(|| Heading { name: a.name.clone(), stored })
}

fn list(columns: &[Heading]) -> String {
    const LISTED: usize = 30;
    let describe = |Heading { name, stored }: &Heading| match stored {
        Some(data_type) => format!("`{name}` ({})", type_name(data_type)),
        None => format!("`{name}`"),
    };
    let more = (columns.len() > LISTED).then(|| "...".to_owned());
    Vec::from_iter(columns.iter().take(LISTED).map(describe).chain(more)).join(", ")
}

fn spoilt_by(column: &str, example: &Example) -> String {
    let value = quoted(&example.value);
    format!("column `{column}` is read as text, because among its numbers it holds {value}")
}

impl Source {
    pub fn open(comm: &Comm, listed: &[Listed], dialect: Dialect, role: Role) -> Result<Self> {
        let mut options = Options { dialect, role, ..Options::default() };
        let largest = comm.once(|| TableFile::open(listing::largest(listed), &options))?;
        options.known_header = largest.text().map(|text| text.header.to_vec()).unwrap_or_default();
        let is_largest = |file: &Listed| file.path == largest.path;
        let others = Vec::from_iter(listed.iter().filter(|file| !is_largest(file)));
        let expect = |file: &&Listed| crate::disk::expect_header(&file.path);
        let open = |file: &&Listed| Ok((TableFile::open(file, &options)?, ()));
        let (others, _) = TableFile::open_each(comm, &others, expect, open)?;
        let mut others = others.into_iter();
        let opened = |file| if is_largest(file) { Some(largest.clone()) } else { others.next() };
        Self::of(listed.iter().filter_map(opened).collect(), listed, options)
    }

    fn of(files: Vec<TableFile>, listed: &[Listed], options: Options) -> Result<Self> {
        // A file without rows has a say only if none has any.
        let model = files.iter().position(|file| file.rows > 0);
        let model = model.or_else(|| files.iter().position(|file| !file.columns.is_empty()));
        let empty = || error!(Input, "{}: the file is empty", files[0].path.display());
        let model = model.ok_or_else(empty)?;
        let mut columns = files[model].columns.to_vec();
        for file in files.iter().filter(|file| file.rows > 0) {
            let united = columns.iter().zip(file.columns.iter()).map(|(a, b)| unite(a, b));
            let united =
                united.collect::<Option<_>>().filter(|_| columns.len() == file.columns.len());
            columns = united.ok_or_else(|| {
                let these = list(&file.columns);
                let those = list(&files[model].columns);
                let path = file.path.display();
                let model = files[model].path.display();
                error!(Input, "{path}: its columns are {these}, but those of {model} are {those}")
            })?;
        }
        let rows = files.iter().map(|file| file.rows).fold(0, u64::saturating_add);
        Ok(Self { files, listed: listed.to_vec(), options, model, columns, rows })
    }

    pub fn model(&self) -> &TableFile {
        &self.files[self.model]
    }

    pub fn name(&self) -> std::path::Display<'_> {
        self.model().path.display()
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn is_text(&self) -> bool {
        self.model().text().is_some()
    }

    pub fn positions(&self, wanted: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<usize>> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        let known: HashMap<_, _> = names.clone().enumerate().rev().map(|(at, n)| (n, at)).collect();
        let find = |name: &str| {
            let advice = || suggest(name, names.clone());
            let unknown = || error!(Input, "{}: no column `{name}`; {}", self.name(), advice());
            known.get(name).copied().or_else(|| find_name(&self.names(), name)).ok_or_else(unknown)
        };
        wanted.into_iter().map(|name| find(name.as_ref())).collect()
    }

    /// The memory that reading these columns takes beside the batches.
    pub fn memory(&self, wanted: &[Wanted]) -> u64 {
        let of_file = |file: &TableFile| wanted.iter().map(|(at, _)| file.reader_bytes(*at)).sum();
        self.files.iter().map(of_file).max().unwrap_or(0)
    }

    /// Whether only its values can tell its type.
    fn is_untyped(&self, (at, want): &Wanted) -> bool {
        self.columns[*at].stored.is_none() && matches!(want, Want::Any | Want::Feature)
    }

    fn untyped(&self, wanted: &[Wanted]) -> Vec<Reading> {
        wanted
            .iter()
            .filter(|one| self.is_untyped(one))
            .map(|(at, _)| (*at, As::Evidence))
            .collect()
    }

    /// The wanted columns, and how to read them. `guesses` are those of the `untyped` ones.
    fn settle(&self, wanted: &[Wanted], guesses: &[Guess]) -> Result<(Vec<Column>, Vec<Reading>)> {
        let mut guesses = guesses.iter();
        let settle = |(at, want): &Wanted| {
            let Heading { name, stored } = &self.columns[*at];
            let mut guess = || guesses.next().expect("each untyped column has a guess");
            let data_type = match (stored.clone(), want) {
                (None, Want::Any) => guess().data_type(),
                (None, Want::Feature) => guess().feature_type(),
                (None, Want::Type(given)) => given.clone(),
                (None, Want::Id | Want::Text) => DataType::Utf8,
                (Some(stored), _) => {
                    want.data_type(name, stored).map_err(|e| e.within(self.name()))?
                }
            };
            Ok((Column::new(name, data_type.clone()), (*at, want.how(data_type))))
        };
        wanted.iter().map(settle).collect()
    }

    fn in_place(&self, schema: &[Column]) -> Option<Table> {
        let files = self.files.iter().filter(|file| !file.columns.is_empty());
        let shards: Vec<_> = files.map(|file| file.in_place().cloned()).collect::<Option<_>>()?;
        let mut table = Table::new(self.rows, schema.to_vec());
        table.columns.iter_mut().for_each(|column| column.append(shards.iter().cloned()));
        (self.columns.len() == 1).then_some(table)
    }

    /// What the first rows show of the `untyped` columns.
    fn first_guesses(&self, wanted: &[Wanted]) -> Result<Vec<Guess>> {
        let untyped = self.untyped(wanted);
        let model = self.model();
        let mut guesses = vec![Guess::default(); untyped.len()];
        if !untyped.is_empty() {
            let columns = model.first_rows(&untyped)?.into_iter().flat_map(|batch| batch.0);
            for (guess, column) in guesses.iter_mut().zip(columns) {
                guess.observe(&column, 0, 0, model.decimal_comma);
            }
        }
        Ok(guesses)
    }

    /// Why the type that the first rows give a column may surprise.
    fn first_doubt(&self, name: &str, guess: &Guess) -> Option<String> {
        let file = self.name();
        match guess.spoiler().filter(|_| guess.looks_numeric()) {
            Some(example) => Some(format!("{file}: {}", spoilt_by(name, example))),
            None => (guess.is_blank() && self.is_text()).then(|| {
                format!("{file}: column `{name}` starts without values; set its entry in `types`")
            }),
        }
    }

    /// An estimate, in which the first rows of a text decide its types, and must fit them.
    pub fn describe(&self, wanted: &[Wanted]) -> Result<Table> {
        let guesses = self.first_guesses(wanted)?;
        let hopeful = Vec::from_iter(guesses.iter().cloned().map(Guess::or_numbers));
        let (mut schema, how) = self.settle(wanted, &hopeful)?;
        let untyped = schema.iter_mut().zip(wanted).filter(|(_, one)| self.is_untyped(one));
        for ((column, _), guess) in untyped.zip(&guesses).filter(|((_, one), _)| one.1 == Want::Any)
        {
            column.doubt = self.first_doubt(&column.name, guess);
        }
        if self.is_text() {
            self.model().first_rows(&how)?;
        }
        let row_bytes = self.files.iter().map(|file| file.row_bytes).max().unwrap_or(1);
        let planned = |column: &Column| {
            let mean = row_bytes / self.columns.len() as u64;
            let bytes = column.tensor().map_or(mean, |tensor| tensor.row_bytes() as u64);
            let data_type = column.data_type.clone();
            let planned = Column::planned(
                &column.name,
                data_type,
                self.rows,
                self.rows.saturating_mul(bytes),
            );
            Column { doubt: column.doubt.clone(), ..planned }
        };
        let planned = || Table::new(self.rows, schema.iter().map(planned).collect());
        Ok(self.in_place(&schema).unwrap_or_else(planned))
    }
}
