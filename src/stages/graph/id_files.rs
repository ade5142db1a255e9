//! Reading a group of files of ids into a table, for edges and assignments alike.

use super::pieces::{OwnPiece, own_pieces};
use crate::dataflow::{Collector, piece_bytes};
use crate::disk;
use crate::error::{Result, bail};
use crate::formats::file_group::FileGroup;
use crate::formats::numeric::{IdColumn, NumericFile};
use crate::stages::Context;
use crate::table::{Batch, Column, Table, ids};

pub struct IdFiles<'a, const N: usize> {
    pub group: &'a FileGroup,
    /// The names of the table's columns.
    pub names: [&'static str; N],
    pub columns: [IdColumn; N],
}

impl<const N: usize> IdFiles<'_, N> {
    /// Each file, with the number of columns that it has.
    fn inspect(&self, ranks: usize) -> Result<Vec<(NumericFile, usize)>> {
        let piece = piece_bytes(self.group.paths().map(|path| disk::size(&path)).sum(), ranks);
        let files = self
            .group
            .paths()
            .map(|path| NumericFile::inspect_ids(&path, self.group.format, N, piece));
        let files: Vec<_> = files.collect::<Result<_>>()?;
        // Edges may carry weights. A second column in an assignment may well be the partition.
        if let (1, Some((file, found))) = (N, files.iter().find(|(_, found)| *found > N)) {
            bail!(
                Input,
                "{}: expected one {} a line, but there are {found} columns",
                file.path.display(),
                self.columns[0].name
            );
        }
        if files.iter().all(|(file, _)| file.rows_are_exact()) {
            self.group.check_rows(&files.iter().map(|(file, _)| file.rows).collect::<Vec<_>>())?;
        }
        Ok(files)
    }

    pub fn describe(&self) -> Result<Table> {
        let files = self.inspect(1)?;
        let rows = self.group.rows.unwrap_or_else(|| files.iter().map(|(file, _)| file.rows).sum());
        let bounds: Vec<_> = self
            .names
            .iter()
            .zip(&self.columns)
            .map(|(name, column)| (*name, column.bound))
            .collect();
        Ok(Table::planned_ids(rows, &bounds))
    }

    pub fn read(&self, context: &Context) -> Result<Table> {
        let (worker, comm) = (&context.worker, context.worker.comm);
        let files = comm.on_root(|| self.inspect(comm.size()))?;
        if let Some((file, found)) = files.iter().find(|(_, found)| *found > N) {
            context.warn(format!(
                "{} has {found} columns; only the first {N} are read",
                file.path.display()
            ));
        }
        let own = own_pieces(worker, &self.group.what, files.iter().map(|(file, _)| file));
        let (mut collector, mut rows) =
            (Collector::new(worker, &context.outputs[0]), vec![0; files.len()]);
        for OwnPiece { place, file, piece } in own {
            files[file].0.read_ids(piece, &self.columns, worker.budget.batch(), |batch| {
                rows[file] += batch.len() as u64;
                let column = |field: usize| {
                    ids::narrow(batch.iter().map(|row| row[field]), self.columns[field].bound)
                };
                collector.push(place, &Batch((0..N).map(column).collect()))?;
                comm.check()
            })?;
            worker.advance(piece.bytes)?;
        }
        self.group.check_rows(&comm.sum_each(rows)?)?;
        collector.finish(Column::ids(&self.names))
    }
}
