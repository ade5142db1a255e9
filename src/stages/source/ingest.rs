//! Reading a source into a checkpoint, on all ranks.

use super::{Pieces, Source, Want, Wanted};
use crate::dataflow::{Collector, Worker};
use crate::error::{Error, quoted};
use crate::formats::reader::{As, Example, Guess};
use crate::stages::prelude::*;
use crate::store::Folder;

/// A source that has been read, and where each row came from.
pub struct Ingested<'a> {
    pub table: Table,
    source: &'a Source,
    pieces: Pieces,
    /// The first row of each piece.
    firsts: Vec<u64>,
}

impl Source {
    fn guess_types(
        &self,
        worker: &Worker,
        pieces: &Pieces,
        wanted: &[Wanted],
    ) -> Result<Vec<Guess>> {
        let untyped = self.untyped(wanted);
        let mut guesses = vec![Guess::default(); untyped.len()];
        if untyped.is_empty() {
            return Ok(guesses);
        }
        for place in pieces.own(worker, &self.files, "finding types") {
            let (at, piece) = pieces.get(place);
            self.files[at].read(piece, &untyped, &worker.budget, |first, batch| {
                for (guess, column) in guesses.iter_mut().zip(&batch.0) {
                    guess.observe(column, place, first, self.files[at].decimal_comma);
                }
                Pieces::advance(worker, &self.files[at], batch.rows()).map(|()| true)
            })?;
        }
        let merge = |a: Vec<Guess>, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        worker.comm.all_reduce(guesses, merge)
    }

    /// Says where a column that has numbers holds something else. Finding the line reads the file
    /// up to it, so only the first few are named.
    fn explain(&self, pieces: &Pieces, name: &str, example: &Example, earlier: usize) -> String {
        const LOCATED: usize = 3;
        let (at, piece) = pieces.get(example.piece);
        let value = quoted(&example.value);
        let cause =
            format!("column `{name}` is read as text, because among its numbers it holds {value}");
        match earlier < LOCATED {
            true => self.files[at].fault(piece, example.row, cause).to_string(),
            false => cause,
        }
    }

    pub fn ingest(
        &self,
        context: &Context,
        folder: &Folder,
        wanted: &[Wanted],
    ) -> Result<Ingested<'_>> {
        let (worker, comm) = (&context.worker, context.worker.comm);
        let pieces = Pieces::cut(worker, &self.files)?;
        let guesses = self.guess_types(worker, &pieces, wanted)?;
        let (mut schema, mut how) = self.settle(wanted, &guesses)?;
        if let Some(table) = self.in_place(&schema) {
            return Ok(Ingested { table, source: self, pieces, firsts: Vec::new() });
        }
        let untyped = wanted.iter().enumerate().filter(|(_, one)| self.is_untyped(one));
        let mut spoilt = 0;
        for ((position, (at, want)), guess) in untyped.zip(&guesses) {
            if *want == Want::Any && guess.has_spelling() {
                schema.push(schema[position].for_spelling());
                how.push((*at, As::Stored));
            } else if let Some(example) = guess.spoiler().filter(|_| *want == Want::Any) {
                let name = &schema[position].name;
                let warning = comm.on_root(|| Ok(self.explain(&pieces, name, example, spoilt)))?;
                schema[position].doubt = guess.looks_numeric().then(|| warning.clone());
                context.warn(warning);
                spoilt += 1;
            }
        }
        if let Some(total) = guesses.first().and_then(Guess::total) {
            let (at, piece) = pieces.get(total.piece);
            let cause = "this may be a row of totals, and is read like any other";
            context.warn(
                comm.on_root(|| Ok(self.files[at].fault(piece, total.row, cause).to_string()))?,
            );
        }

        let mut collector = Collector::new(worker, folder);
        let mut records = vec![0; self.files.len()];
        for place in pieces.own(worker, &self.files, "reading") {
            let (at, piece) = pieces.get(place);
            collector.expect(self.files[at].expected_rows(piece));
            records[at] += self.files[at].read(piece, &how, &worker.budget, |_, batch| {
                collector.push(place, &batch)?;
                Pieces::advance(worker, &self.files[at], batch.rows()).map(|()| true)
            })?;
        }
        for (file, found) in self.files.iter().zip(comm.sum_each(records)?) {
            let (path, stated) = (file.path.display(), file.claims.records.unwrap_or(found));
            ensure!(
                found == stated,
                Input,
                "{path}: its header promises {stated} entries, but it has {found}"
            );
        }
        let mut table = collector.finish_cut(schema, pieces.count())?.with_spellings_joined();
        Ok(Ingested { firsts: table.cuts.take().unwrap_or_default(), table, source: self, pieces })
    }
}

impl Ingested<'_> {
    /// An error about one row, which names its file and its line or row there.
    pub fn fault(&self, row: u64, cause: &str) -> Error {
        let Some(place) = self.firsts.partition_point(|first| *first <= row).checked_sub(1) else {
            return error!(Input, "{}, row {row}: {cause}", self.source.name());
        };
        let (at, piece) = self.pieces.get(place);
        self.source.files[at].fault(piece, row - self.firsts[place], cause)
    }
}
