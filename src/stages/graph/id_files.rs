//! Reading a group of files of ids into a table, for edges and assignments alike.

use std::borrow::Cow;
use std::collections::VecDeque;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use crate::disk;
use crate::formats::file_group::FileGroup;
use crate::formats::reader::{As, Heading, Role, TableFile, names_row_ids};
use crate::formats::tensors::RowFault;
use crate::source::Pieces;
use crate::stages::prelude::*;
use crate::table::ids;

/// What a column of ids stands for, and the bound on them.
pub struct IdColumn {
    pub name: &'static str,
    pub bound: u64,
    /// Where the bound comes from.
    pub because: String,
}

impl IdColumn {
    fn narrowed(&self, array: &ArrayRef) -> Result<ArrayRef, RowFault> {
        let wide: Cow<[u64]> = match array.as_primitive_opt::<Int64Type>() {
            Some(ids) => bytemuck::cast_slice(ids.values()).into(),
            None => ids::widen(array).into(),
        };
        let Some(row) = ids::first_outside(&wide, self.bound) else {
            return Ok(ids::narrow(wide.iter().copied(), self.bound));
        };
        Err(match wide[row] as i64 {
            id @ ..0 if array.data_type().is_signed_integer() => {
                (row, format!("{} {id} is negative", self.name))
            }
            _ => (row, format!("{} {} is out of range: {}", self.name, wide[row], self.because)),
        })
    }
}

/// Files of ids whose headers have been read.
pub struct IdFiles<const N: usize> {
    pub group: FileGroup,
    /// The names of the table's columns.
    names: [&'static str; N],
    columns: [IdColumn; N],
    files: Vec<TableFile>,
}

/// Refuses edges whose header shows that their first two columns are not the ends. The order of
/// those two is not judged: GSProcessing writes reverse edges as `dst_int_id,src_int_id`.
fn check_ends(file: &TableFile) -> Result<()> {
    let names = Vec::from_iter(file.columns.iter().map(|column| column.name.replace("_int_", "_")));
    let role = Role::Graph { keys: vec![String::new(); 2], text_ids: false };
    if names.len() == 2 || role.named_ids(&names[..2]).is_some() {
        return Ok(());
    }
    let name = |at: usize| &file.columns[at].name;
    let doubt = match role.named_ids(&names) {
        Some(ends) => format!("its header names `{}` and `{}`", name(ends[0]), name(ends[1])),
        None if names_row_ids(&names[0]) => "the first of them numbers the rows".to_owned(),
        None => return Ok(()),
    };
    bail!(
        Input,
        "{}: a chunked graph's edges are the first two columns, here `{}` and `{}`, but {doubt}; \
         save the ends first, as `src` and `dst`",
        file.path.display(),
        name(0),
        name(1)
    )
}

impl<const N: usize> IdFiles<N> {
    pub fn open(
        comm: &Comm,
        group: FileGroup,
        names: [&'static str; N],
        columns: [IdColumn; N],
    ) -> Result<Self> {
        let (files, _) = group.open(comm, Role::Indices(N), |_| ())?;
        for file in files.iter().filter(|file| file.rows > 0) {
            let path = file.path.display();
            let found = file.columns.len();
            ensure!(found >= N, Input, "{path}: expected {N} columns of ids, not {found}");
            // Edges may carry weights. A second column in an assignment may well be the partition.
            let id = columns[0].name;
            ensure!(
                N > 1 || found == 1,
                Input,
                "{path}: expected one {id} a line, not {found} columns"
            );
            if N == 2 {
                check_ends(file)?;
            }
            for Heading { name, stored } in &file.columns[..N] {
                if let Some(stored) =
                    stored.as_ref().filter(|t| !t.is_integer() && !t.is_floating())
                {
                    bail!(Input, "{path}: column `{name}` is {stored}, but ids are numbers");
                }
            }
        }
        Ok(Self { group, names, columns, files })
    }

    /// What reading takes beside the batches.
    pub fn memory(&self) -> u64 {
        let of_file = |file: &TableFile| (0..N).map(|at| file.reader_bytes(at)).sum();
        self.files.iter().map(of_file).max().unwrap_or(0)
    }

    fn describe(&self) -> Table {
        let found = self.files.iter().map(|file| file.rows).sum();
        let bounds = self.names.into_iter().zip(self.columns.iter().map(|column| column.bound));
        Table::planned_ids(self.group.rows.unwrap_or(found), &Vec::from_iter(bounds))
    }

    /// Reads each type's files into a table of its name.
    pub fn read_each(context: &Context, types: &[(String, Self)]) -> Result<Dataset> {
        /// The files of so many types are requested while one is read.
        const TYPES_AHEAD: usize = 3;
        let worker = &context.worker;
        let mut uncut = types.iter();
        let mut coming = VecDeque::new();
        let mut tables = Vec::new();
        for (name, files) in types {
            for (name, later) in uncut.by_ref().take(1 + TYPES_AHEAD - coming.len()) {
                coming.push_back(Pieces::cut(worker, name, &later.files)?);
            }
            let pieces = coming.pop_front().expect("it has been cut");
            pieces.prefetch(worker, &mut disk::lone_prefetch_room());
            let mut room = disk::lone_prefetch_room();
            for later in &coming {
                later.prefetch(worker, &mut room);
            }
            tables.push((name.clone(), files.read(context, &pieces)?));
        }
        Ok(Dataset::of(tables))
    }

    pub fn describe_each(types: &[(String, Self)]) -> Dataset {
        Dataset::of(types.iter().map(|(name, files)| (name.clone(), files.describe())))
    }

    fn read(&self, context: &Context, pieces: &Pieces) -> Result<Table> {
        let worker = &context.worker;
        let files = &self.files;
        if let Some(file) = files.iter().find(|file| file.rows > 0 && file.columns.len() > N) {
            let path = file.path.display();
            let found = file.columns.len();
            context.warn(format!("{path} has {found} columns; only the first {N} are read"));
        }
        let wanted: Vec<_> = (0..N).map(|at| (at, As::Index)).collect();
        let read = pieces.read::<()>(worker, &self.group.what, &context.outputs[0], |turn| {
            let (file, piece) = (&files[turn.file], turn.piece);
            file.read(piece, &wanted, &worker.budget, |first, batch| {
                let narrowed =
                    self.columns.iter().zip(&batch.0).map(|(c, array)| c.narrowed(array));
                let narrowed = narrowed.collect::<Result<_, _>>();
                let fault = |(row, cause)| file.fault(piece, first + row as u64, cause);
                turn.push(&Batch(narrowed.map_err(fault)?)).map(|()| true)
            })?;
            Ok(())
        })?;
        self.group.check_rows(&read.rows_by_file())?;
        read.rows.into_table(worker, Column::ids(&self.names))
    }
}
