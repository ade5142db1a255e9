//! Reading a source into a checkpoint, on all ranks.

use arrow_schema::DataType;

use super::{File, Source, Wanted};
use crate::dataflow::{Collector, Worker, share_pieces};
use crate::error::{Error, quoted};
use crate::formats::Piece;
use crate::formats::parquet::Parquet;
use crate::formats::text::Guess;
use crate::stages::prelude::*;
use crate::store::Folder;
use crate::table::{length, starts};

/// A source that has been read, and where each row came from.
pub struct Ingested<'a> {
    pub table: Table,
    pieces: Vec<(&'a File, Piece)>,
    firsts: Vec<u64>,
}

impl Source {
    /// A text file is split only if it has no quotes, which takes a look at all of it.
    fn pieces(&self, worker: &Worker) -> Result<Vec<(&File, Piece)>> {
        let mut pieces = Vec::new();
        for file in &self.files {
            let of_file = match file {
                File::Text(text) => {
                    let (split, mut quotes) = (text.pieces(self.piece_bytes, false), false);
                    for at in worker.comm.dealt(split.len()).filter(|_| split.len() > 1) {
                        quotes = quotes || text.has_quotes(&split[at])?;
                    }
                    if split.len() > 1 && worker.comm.any(quotes)? {
                        text.pieces(0, true)
                    } else {
                        split
                    }
                }
                File::Parquet(_, pieces) => pieces.clone(),
                File::Numpy(shard) => vec![Piece { span: shard.rows.clone(), bytes: 0 }],
            };
            pieces.extend(of_file.into_iter().map(|piece| (file, piece)));
        }
        Ok(pieces)
    }

    fn guess_types(
        &self,
        context: &Context,
        pieces: &[(&File, Piece)],
        untyped: &[(usize, DataType)],
    ) -> Result<Vec<Guess>> {
        let (worker, mut guesses) = (&context.worker, vec![Guess::default(); untyped.len()]);
        for place in share_pieces(
            worker,
            "finding types",
            pieces.iter().map(|(_, piece)| piece.bytes).collect(),
        ) {
            if let ((File::Text(text), piece), false) = (&pieces[place], untyped.is_empty()) {
                text.read(piece, untyped, worker.budget.batch(), |batch| {
                    guesses
                        .iter_mut()
                        .zip(&batch.0)
                        .for_each(|(guess, column)| guess.observe(column));
                    worker.comm.check().map(|()| true)
                })?;
                worker.advance(piece.bytes)?;
            }
        }
        let guesses = worker
            .comm
            .all_reduce(guesses, |a, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect())?;
        for ((at, _), word) in untyped
            .iter()
            .zip(&guesses)
            .filter_map(|(column, guess)| Some((column, guess.spoiler()?)))
        {
            context.warn(format!(
                "column `{}` is read as text, because among its numbers it holds {}",
                self.columns[*at].0,
                quoted(word)
            ));
        }
        Ok(guesses)
    }

    pub fn ingest(
        &self,
        context: &Context,
        folder: &Folder,
        wanted: &[Wanted],
    ) -> Result<Ingested<'_>> {
        let (worker, pieces) = (&context.worker, self.pieces(&context.worker)?);
        let schema =
            self.schema(wanted, &self.guess_types(context, &pieces, &self.untyped(wanted))?);
        if let Some(table) = self.in_place(schema.clone()) {
            return Ok(Ingested {
                table,
                firsts: starts(pieces.iter().map(|(_, piece)| length(&piece.span))),
                pieces,
            });
        }
        let typed: Vec<_> = wanted
            .iter()
            .zip(&schema)
            .map(|((at, _), column)| (*at, column.data_type.clone()))
            .collect();
        let mut collector = Collector::new(worker, folder);
        for place in
            share_pieces(worker, "reading", pieces.iter().map(|(_, piece)| piece.bytes).collect())
        {
            let mut push = |batch: Batch| {
                collector.push(place, &batch).and_then(|()| worker.comm.check()).map(|()| true)
            };
            match &pieces[place] {
                (File::Text(text), piece) => {
                    text.read(piece, &typed, worker.budget.batch(), push)?
                }
                (File::Parquet(path, _), piece) => {
                    let file = Parquet::open(path)?;
                    let positions: Vec<_> =
                        wanted.iter().map(|(at, _)| file.columns()[*at].0).collect();
                    file.read(
                        piece,
                        &positions,
                        worker.batch_rows(file.row_bytes().max(32) as usize) as usize,
                        |_, batch| push(batch),
                    )?;
                }
                (File::Numpy(shard), _) => bail!(
                    Input,
                    "{}: NumPy files cannot be read together with others",
                    shard.path.display()
                ),
            }
            worker.advance(pieces[place].1.bytes)?;
        }
        let mut table = collector.finish_cut(schema, pieces.len())?;
        Ok(Ingested { firsts: table.cuts.take().unwrap_or_default(), table, pieces })
    }
}

impl Ingested<'_> {
    /// An error about one row, which names its file and its line or row there.
    pub fn fault(&self, row: u64, cause: &str) -> Error {
        let place = self.firsts.partition_point(|first| *first <= row) - 1;
        let ((file, piece), within) = (&self.pieces[place], row - self.firsts[place]);
        let (path, before) = match file {
            File::Text(text) => return text.fault_in_row(piece, within, cause),
            File::Parquet(path, _) => {
                (path, Parquet::open(path).map_or(0, |file| file.rows_before(piece.span.start)))
            }
            File::Numpy(shard) => (&shard.path.to_path_buf(), 0),
        };
        error!(Input, "{}, row {}: {cause}", path.display(), before + within)
    }
}
