//! Reading a source into a checkpoint, on all ranks.

use std::collections::BTreeMap;

use super::typing::Typed;
use super::{Pieces, Source, Wanted};
use crate::dataflow::{Collector, Worker};
use crate::formats::reader::As;
use crate::stages::prelude::*;
use crate::store::Folder;

impl Source {
    /// One table, which knows its origin.
    pub fn ingest(&self, context: &Context, folder: &Folder, wanted: &[Wanted]) -> Result<Dataset> {
        let worker = &context.worker;
        let comm = context.worker.comm;
        self.require_all(wanted)?;
        let pieces = Pieces::cut(worker, &self.files)?;
        let evidence = self.gather_evidence(worker, &pieces, wanted)?;
        let mut typed = self.type_columns(wanted, &evidence)?;
        self.report_guesses(context, &pieces, &mut typed)?;
        let mut schema = Vec::from_iter(typed.iter().map(|one| one.column.clone()));
        let mut how = Vec::from_iter(typed.iter().map(|one| one.reading.clone()));
        if let Some(table) = self.in_place(&schema) {
            return Ok(self.dataset(
                table,
                wanted,
                self.files.iter().map(|file| file.rows).collect(),
                false,
            ));
        }
        for Typed { column, reading: (at, _), guess } in &typed {
            if guess.as_ref().is_some_and(|guess| guess.is_spelt) {
                schema.push(column.for_spelling());
                how.push((*at, As::Stored));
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
            let passed = self.read(&self.files[at], piece, &how, &worker.budget, |_, batch| {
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
            self.check_text_for_totals(worker, &pieces, &evidence, last_rows)?;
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
        let table = if is_unread { self.estimate(wanted)? } else { self.describe(wanted)? };
        let dataset = self.dataset(table, wanted, rows, is_unread);
        Ok(Dataset { estimated: self.files.iter().any(|file| file.text().is_some()), ..dataset })
    }

    /// Settles just the types. Gives nothing if a folder's name needs more care than that.
    pub fn leave_unread(&self, worker: &Worker, wanted: &[Wanted]) -> Result<Option<Dataset>> {
        let evidence = self.gather_evidence(worker, &Pieces::cut(worker, &self.files)?, wanted)?;
        let typed = self.type_columns(wanted, &evidence)?;
        if typed.iter().flat_map(|one| &one.guess).any(|guess| !guess.is_plain()) {
            return Ok(None);
        }
        self.check_end_of_parquet(worker)?;
        let mut dataset = self.planned(wanted, true)?;
        for (column, settled) in dataset.tables[0].columns.iter_mut().zip(typed) {
            *column = Column { shards: std::mem::take(&mut column.shards), ..settled.column };
        }
        Ok(Some(dataset))
    }
}
