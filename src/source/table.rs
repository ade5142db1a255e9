//! A table that lies in users' files, as far as their headers tell.

use std::collections::HashMap;

use arrow_schema::DataType;

use super::matching::{Conflict, Matched, NameIndex, goes_by_position};
use super::want::Want;
use crate::budget::Budget;
use crate::comm::Comm;
use crate::dataset::{Access, Chunk, FileColumn, FileScan};
use crate::error::{Result, bail, ensure, error, suggest};
use crate::formats::listing::{self, Listed};
use crate::formats::reader::{
    As, DecimalMark, Dialect, Heading, Options, Passed, Piece, Role, TableFile,
};
use crate::sql::name_of;
use crate::table::{Batch, Column, Table, find_name};
use serde::Serialize;

/// The files of one table, whose headers have been read.
pub struct Source {
    pub(super) files: Vec<TableFile>,
    /// What it takes to open them again.
    pub(super) listed: Vec<Listed>,
    pub(super) options: Options,
    /// The file that the others are held against.
    pub(super) model: usize,
    /// The files' columns, and then the fields of those that are structs.
    pub columns: Vec<Heading>,
    /// For each field: its column, and the names that lead to it.
    fields: Vec<(usize, Vec<String>)>,
    /// By column: why the files cannot give it, and the type that the user has given it.
    pub(super) conflicts: HashMap<usize, Conflict>,
    pub(super) given: HashMap<usize, DataType>,
    /// The decimal mark that the delimiters of its texts suggest; none if they disagree.
    pub(super) usual_mark: Option<DecimalMark>,
    /// Exact, unless the files are text.
    pub rows: u64,
}

/// A column's position, and what it is read for.
pub type Wanted = (usize, Want);

/// A column's position, and how it is read.
pub(super) type Reading = (usize, As);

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
        let Matched { columns, fields, conflicts } = Matched::of(&files, &files[model]);
        let rows = files.iter().map(|file| file.rows).fold(0, u64::saturating_add);
        let mut texts = files.iter().filter(|file| file.rows > 0 && file.text().is_some());
        let first_mark = texts.next().unwrap_or(&files[model]).usual_mark();
        let usual_mark = texts.all(|file| file.usual_mark() == first_mark).then_some(first_mark);
        let (listed, given) = (listed.to_vec(), HashMap::new());
        let mut source = Self {
            files,
            listed,
            options,
            model,
            columns,
            fields,
            conflicts,
            given,
            usual_mark,
            rows,
        };
        source.given = source.given_types()?;
        Ok(source)
    }

    fn given_types(&self) -> Result<HashMap<usize, DataType>> {
        let types = &self.options.dialect.types;
        let positions = self.positions(types.iter().map(|(name, _)| name))?;
        let mut given = HashMap::new();
        for (at, (name, data_type)) in positions.into_iter().zip(types) {
            match &self.columns[at].stored {
                None | Some(DataType::Null) => drop(given.insert(at, data_type.clone())),
                Some(stored) => ensure!(
                    name_of(stored) == name_of(data_type),
                    Plan,
                    "`types` is for text, and {} gives `{name}` its own, {}",
                    self.name(),
                    name_of(stored)
                ),
            }
        }
        Ok(given)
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

    /// How many of the columns are no fields of others.
    pub fn whole_columns(&self) -> usize {
        self.columns.len() - self.fields.len()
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

    /// The whole column that one is, or is a field of; and the names that lead to the field.
    fn root(&self, at: usize) -> (usize, &[String]) {
        match at.checked_sub(self.whole_columns()) {
            Some(field) => (self.fields[field].0, &self.fields[field].1),
            None => (at, &[]),
        }
    }

    /// Where one file has these columns, or those that they are fields of.
    pub(super) fn positions_in(&self, file: &TableFile, columns: &[usize]) -> Vec<Option<usize>> {
        let roots = columns.iter().map(|&at| self.root(at).0);
        if goes_by_position(file, self.model()) {
            return roots.map(|at| (at < file.columns.len()).then_some(at)).collect();
        }
        let names = NameIndex::of(&file.columns);
        roots.map(|at| names.find(&self.columns[at].name)).collect()
    }

    /// Fails unless all files can give a column. As ids, it may be stored in any way.
    pub(super) fn require(&self, at: usize, as_ids: bool) -> Result<()> {
        let (root, path) = self.root(at);
        match self.conflicts.get(&root) {
            Some(conflict) if conflict.is_of_types && (as_ids || !path.is_empty()) => Ok(()),
            Some(conflict) => bail!(Input, "{}", conflict.cause),
            None => Ok(()),
        }
    }

    /// Reads a piece of one of its files, as `TableFile::read` does.
    pub(super) fn read(
        &self,
        file: &TableFile,
        piece: &Piece,
        wanted: &[Reading],
        budget: &Budget,
        emit: impl FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<Passed> {
        let positions = self.positions_in(file, &Vec::from_iter(wanted.iter().map(|one| one.0)));
        let mut own = Vec::new();
        for ((at, how), position) in wanted.iter().zip(positions) {
            let name = &self.columns[*at].name;
            let lacks = || error!(Input, "{}: there is no column `{name}`", file.path.display());
            own.push(match self.root(*at).1 {
                [] => (position.ok_or_else(lacks)?, how.clone()),
                path => (position.ok_or_else(lacks)?, As::Field(path.to_vec(), how.clone().into())),
            });
        }
        file.read(piece, &own, budget, emit)
    }

    /// The first batch of the first file that has rows.
    pub(super) fn first_rows(&self, wanted: &[Reading]) -> Result<Option<(Piece, Batch)>> {
        let Some(whole) = self.model().pieces(u64::MAX).pop() else { return Ok(None) };
        let mut found = None;
        self.read(self.model(), &whole, wanted, &Budget::new(u64::MAX), |_, batch| {
            found = Some(batch);
            Ok(false)
        })?;
        Ok(found.map(|batch| (whole, batch)))
    }

    /// The memory that reading these columns takes beside the batches.
    pub fn memory(&self, wanted: &[Wanted]) -> u64 {
        let columns = Vec::from_iter(wanted.iter().map(|(at, _)| *at));
        let mut most = 0;
        let mut known: Option<(&TableFile, Vec<Option<usize>>)> = None;
        for file in &self.files {
            // Files that follow each other mostly share their list of columns.
            known.take_if(|(last, _)| !std::sync::Arc::ptr_eq(&last.columns, &file.columns));
            let (_, positions) =
                known.get_or_insert_with(|| (file, self.positions_in(file, &columns)));
            let own = positions.iter().flatten().map(|&at| file.reader_bytes(at)).sum::<u64>();
            most = most.max(own.saturating_add(file.shared_reader_bytes()));
        }
        most
    }

    pub(super) fn in_place(&self, schema: &[Column]) -> Option<Table> {
        let files = self.files.iter().filter(|file| !file.columns.is_empty());
        let shards: Vec<_> = files.map(|file| file.in_place().cloned()).collect::<Option<_>>()?;
        let mut table = Table::new(self.rows, schema.to_vec());
        table.columns.iter_mut().for_each(|column| column.append(shards.iter().cloned()));
        let is_as_stored =
            |column: &Column| self.columns[0].stored.as_ref() == Some(&column.data_type);
        (self.columns.len() == 1 && schema.iter().all(is_as_stored)).then_some(table)
    }

    pub(super) fn require_all(&self, wanted: &[Wanted]) -> Result<()> {
        wanted.iter().try_for_each(|(at, want)| self.require(*at, *want == Want::Id))
    }

    /// The estimate of a table with these columns and rows.
    pub(super) fn planned_table(&self, schema: &[Column], rows: u64) -> Table {
        let row_bytes = self.files.iter().map(|file| file.row_bytes).max().unwrap_or(1);
        let mean = row_bytes / self.whole_columns() as u64;
        let planned = |column: &Column| {
            let bytes = column.tensor().map_or(mean, |tensor| tensor.row_bytes() as u64);
            column.planned_as(&column.name, rows, rows.saturating_mul(bytes))
        };
        Table::new(rows, schema.iter().map(planned).collect())
    }

    /// All that decides, beside a file itself, what some readings make of it.
    pub(super) fn describe_readings<'a>(&'a self, readings: &'a [Reading]) -> impl Serialize {
        let named = readings.iter().map(|(at, how)| (self.root(*at).0, &self.columns[*at], how));
        (self.is_text(), self.model().columns.len(), Vec::from_iter(named))
    }

    /// How a later stage reads the files itself. `readings` are those of `wanted`, then of spellings.
    pub(super) fn file_scan(
        &self,
        wanted: &[Wanted],
        readings: &[Reading],
        needs_parsing: bool,
        chunks: Vec<Vec<Chunk>>,
    ) -> FileScan {
        let mut columns = Vec::new();
        for (position, (at, how)) in readings.iter().enumerate() {
            let want = wanted.get(position).map_or(Want::Any, |(_, want)| want.clone());
            let (root, path) = self.root(*at);
            columns.push(FileColumn {
                name: self.columns[root].name.clone(),
                position: root,
                path: path.to_vec(),
                how: needs_parsing.then(|| how.clone()),
                conflict: self.require(*at, want == Want::Id).err().map(|cause| cause.to_string()),
                memory: self.memory(&[(*at, want)]),
            });
        }
        FileScan {
            columns,
            chunks,
            text_width: self.is_text().then(|| self.model().columns.len()),
            needs: if needs_parsing { Access::Ranges } else { Access::Scan },
        }
    }
}
