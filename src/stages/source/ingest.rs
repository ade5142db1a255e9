//! Reading a source into a checkpoint, on all ranks.

use std::collections::BTreeMap;

use super::{Pieces, Source, Want, Wanted, spoilt_by};
use crate::dataflow::{Collector, Worker};
use crate::formats::reader::{As, Example, Guess};
use crate::stages::prelude::*;
use crate::store::Folder;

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
        let cause = spoilt_by(name, example);
        match earlier < LOCATED {
            true => self.files[at].fault(piece, example.row, cause).to_string(),
            false => cause,
        }
    }

    /// One table, which knows its origin.
    pub fn ingest(&self, context: &Context, folder: &Folder, wanted: &[Wanted]) -> Result<Dataset> {
        let worker = &context.worker;
        let comm = context.worker.comm;
        let pieces = Pieces::cut(worker, &self.files)?;
        let guesses = self.guess_types(worker, &pieces, wanted)?;
        let (mut schema, mut how) = self.settle(wanted, &guesses)?;
        if let Some(table) = self.in_place(&schema) {
            return Ok(self.dataset(
                table,
                wanted,
                self.files.iter().map(|file| file.rows).collect(),
                false,
            ));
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

        self.check_end_of_parquet(worker)?;
        let mut collector = Collector::new(worker, folder);
        let mut records = vec![0; self.files.len()];
        let mut rows = vec![0; self.files.len()];
        // By file: the last row that this rank has read, with its piece and its number there.
        let mut last_rows = BTreeMap::new();
        // Consecutive pieces share a segment, so that many small files do not make many shards.
        let mut segment = 0..0;
        for place in pieces.own(worker, &self.files, "reading") {
            if !segment.contains(&place) {
                segment = pieces.run_from(place);
                let expected = segment.clone().map(|place| pieces.get(place));
                collector.expect(expected.map(|(at, one)| self.files[at].expected_rows(one)).sum());
            }
            let (at, piece) = pieces.get(place);
            let passed = self.files[at].read(piece, &how, &worker.budget, |_, batch| {
                collector.push(segment.start, &batch)?;
                rows[at] += batch.rows() as u64;
                Pieces::advance(worker, &self.files[at], batch.rows()).map(|()| true)
            })?;
            records[at] += passed.records;
            if let Some(row) = passed.last_row {
                last_rows.insert(at, (place, passed.records - 1, row));
            }
        }
        if self.is_text() && self.options.dialect.totals.is_none() {
            self.check_text_for_totals(worker, &pieces, &guesses, last_rows)?;
        }
        for (file, found) in self.files.iter().zip(comm.sum_each(records)?) {
            let path = file.path.display();
            let stated = file.claims.records.unwrap_or(found);
            ensure!(
                found == stated,
                Input,
                "{path}: its header promises {stated} entries, but it has {found}"
            );
        }
        let table = collector.finish(schema)?.with_spellings_joined();
        Ok(self.dataset(table, wanted, comm.sum_each(rows)?, false))
    }

    /// Whether later stages could read the rows where they lie.
    pub fn may_stay_unread(&self) -> bool {
        self.files.iter().all(|file| file.is_parquet() || file.rows == 0)
            && self.files.iter().any(|file| file.is_parquet())
    }

    /// An estimate of what `ingest` gives, or `leave_unread`.
    pub fn planned(&self, wanted: &[Wanted], is_unread: bool) -> Result<Dataset> {
        let rows = self.files.iter().map(|file| file.rows).collect();
        let dataset = self.dataset(self.describe(wanted)?, wanted, rows, is_unread);
        Ok(Dataset { estimated: self.is_text(), ..dataset })
    }

    /// Settles just the types. Gives nothing if a folder's name needs more care than that.
    pub fn leave_unread(&self, worker: &Worker, wanted: &[Wanted]) -> Result<Option<Dataset>> {
        let guesses = self.guess_types(worker, &Pieces::cut(worker, &self.files)?, wanted)?;
        if guesses.iter().any(|guess| guess.has_spelling() || guess.spoiler().is_some()) {
            return Ok(None);
        }
        self.check_end_of_parquet(worker)?;
        let mut dataset = self.planned(wanted, true)?;
        for (column, settled) in
            dataset.tables[0].columns.iter_mut().zip(self.settle(wanted, &guesses)?.0)
        {
            column.data_type = settled.data_type;
        }
        Ok(Some(dataset))
    }
}
