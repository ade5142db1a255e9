//! Reading a source on all ranks: into a checkpoint, or just far enough for a later stage to scan it.

use std::sync::Arc;

use super::ends::Ends;
use super::pieces::Pieces;
use super::reuse::Reuse;
use super::table::{Reading, Source, Wanted};
use super::typing::Typed;
use crate::dataset::{Access, Backing, Chunk, Dataset, FileRows, Origin, Survey};
use crate::error::Result;
use crate::formats::reader::{As, TableFile};
use crate::operator::Context;
use crate::store::{Folder, digest_of, key_of};
use crate::table::{Batch, Column, starts};

/// A source whose types are settled.
struct Settled {
    /// The name of this reading among the stage's work.
    name: String,
    /// The columns, and then their spellings.
    schema: Vec<Column>,
    readings: Vec<Reading>,
    /// Whether a value needs more than a cast to get its column's type.
    needs_parsing: bool,
    /// By file: the key of its rows.
    keys: Vec<u64>,
    /// They are absent if no first pass was needed.
    survey: Option<(Survey, Ends)>,
}

impl Source {
    /// Reads one table into a checkpoint.
    pub fn ingest(&self, context: &Context, folder: &Folder, wanted: &[Wanted]) -> Result<Dataset> {
        self.give(context, folder, wanted, Access::Random, None)
    }

    /// Makes one table for readers with some access. The rows stay in their files if those can read
    /// them there. Files that `previous` has rows of are not read again. All ranks call it.
    pub fn give(
        &self,
        context: &Context,
        folder: &Folder,
        wanted: &[Wanted],
        access: Access,
        previous: Option<&Dataset>,
    ) -> Result<Dataset> {
        let may_stay = self.may_stay(access);
        if !may_stay || !self.is_parquet() {
            self.require_all(wanted)?;
        }
        let settled = self.settle_types(context, wanted, may_stay, previous)?;
        if let Some(table) = self.in_place(&settled.schema) {
            let origin = self.origin(wanted, self.files.iter().map(|file| file.rows), None);
            return Ok(Dataset { origin, ..Dataset::lone(table) });
        }
        self.check_end_of_parquet(&context.worker)?;
        if may_stay && (!settled.needs_parsing || access.covers(Access::Ranges)) {
            return self.leave_in_files(context, wanted, settled);
        }
        self.require_all(wanted)?;
        self.store(context, folder, wanted, settled, previous)
    }

    /// Whether all rows are in Parquet, whose footers count them.
    pub fn is_parquet(&self) -> bool {
        self.files.iter().all(|file| file.is_parquet() || file.rows == 0)
            && self.files.iter().any(TableFile::is_parquet)
    }

    /// Whether readers with this access could read the rows in their files.
    pub fn may_stay(&self, access: Access) -> bool {
        let is_array = self.files.iter().any(|file| file.in_place().is_some());
        !is_array && access.covers(if self.is_parquet() { Access::Scan } else { Access::Ranges })
    }

    fn settle_types(
        &self,
        context: &Context,
        wanted: &[Wanted],
        may_stay: bool,
        previous: Option<&Dataset>,
    ) -> Result<Settled> {
        let name = key_of(&(&self.listed, wanted));
        let mut file_keys = Vec::new();
        for file in &self.listed {
            let stamp = context.source_key(&file.path);
            file_keys.push(digest_of(&(stamp, &file.folders, &self.options)));
        }
        let untyped = self.as_evidence(wanted);
        let mut survey = None;
        if !untyped.is_empty() || may_stay && !self.is_parquet() {
            let origin = previous.and_then(|previous| previous.origin.as_ref());
            let known = origin.and_then(|origin| origin.survey.as_ref());
            survey = Some(self.survey(&context.worker, &name, &untyped, &file_keys, known)?);
        }
        let evidence = survey.as_ref().map_or(&[][..], |(survey, _)| &survey.evidence);
        let mut typed = self.type_columns(wanted, evidence)?;
        self.report_guesses(context, &mut typed)?;

        let mut schema = Vec::from_iter(typed.iter().map(|one| one.column.clone()));
        let mut readings = Vec::from_iter(typed.iter().map(|one| one.reading.clone()));
        let mut needs_parsing = !self.is_parquet();
        for Typed { column, reading: (at, _), guess } in &typed {
            let Some(guess) = guess else { continue };
            needs_parsing |= !guess.is_plain();
            if guess.is_spelt {
                schema.push(column.for_spelling());
                readings.push((*at, As::Stored));
            }
        }
        let how = digest_of(&self.describe_readings(&readings));
        let keys = file_keys.iter().map(|key| digest_of(&(key, how))).collect();
        Ok(Settled { name, schema, readings, needs_parsing, keys, survey })
    }

    fn store(
        &self,
        context: &Context,
        folder: &Folder,
        wanted: &[Wanted],
        Settled { name, schema, readings, keys, survey, .. }: Settled,
        previous: Option<&Dataset>,
    ) -> Result<Dataset> {
        let worker = &context.worker;
        let reuse = Reuse::find(previous, keys);
        let pieces = Pieces::cut_some(worker, &name, &self.files, &reuse.new_files())?;
        let read = pieces.read::<Ends>(worker, "reading", folder, |turn| {
            let (file, piece, place) = (turn.file, turn.piece, turn.place);
            let keep = |_, batch: Batch| turn.push(&batch).map(|()| true);
            let passed = self.read(&self.files[file], piece, &readings, &worker.budget, keep)?;
            turn.notes().add(file, place, piece, passed);
            Ok(())
        })?;
        let new_rows = read.rows_by_file();
        let mut ends = Ends::default();
        for more in read.notes {
            ends.extend(more);
        }
        let survey = survey.map(|(survey, _)| survey);
        self.check_ends(worker, &ends, survey.as_ref())?;
        let (table, by_file) = reuse.merge(read.rows.into_table(worker, schema)?, &new_rows);
        let origin = self.origin(wanted, by_file.iter().map(|file| file.rows), survey);
        Ok(Dataset { origin, by_file, ..Dataset::lone(table.with_spellings_joined()) })
    }

    fn leave_in_files(
        &self,
        context: &Context,
        wanted: &[Wanted],
        Settled { schema, readings, needs_parsing, keys, survey, .. }: Settled,
    ) -> Result<Dataset> {
        if let Some((survey, ends)) = &survey {
            self.check_ends(&context.worker, ends, Some(survey))?;
        }
        let survey = survey.map(|(survey, _)| survey);
        let mut chunks = Vec::new();
        for (at, file) in self.files.iter().enumerate() {
            chunks.push(match &survey {
                Some(survey) if !file.is_parquet() => survey.chunks[at].clone(),
                _ => Vec::from_iter(
                    file.row_groups().into_iter().map(|(piece, rows)| Chunk { piece, rows }),
                ),
            });
        }
        let rows = Vec::from_iter(chunks.iter().map(|own| own.iter().map(|c| c.rows).sum::<u64>()));
        let by_file = keys.iter().zip(&rows).map(|(&key, &rows)| FileRows { key, rows }).collect();
        let table = self.planned_table(&schema, rows.iter().sum()).with_spellings_joined();
        let scan = self.file_scan(wanted, &readings, needs_parsing, chunks);
        Ok(Dataset {
            origin: self.origin(wanted, rows, survey),
            backing: Backing::Files(Arc::new(scan)),
            by_file,
            ..Dataset::lone(table)
        })
    }

    /// An estimate of what `give` makes.
    pub fn planned(&self, wanted: &[Wanted], access: Access) -> Result<Dataset> {
        let mut dataset = Dataset::default();
        if self.may_stay(access) {
            if !self.is_parquet() {
                self.require_all(wanted)?;
            }
            dataset = Dataset::lone(self.estimate(wanted)?);
            let readings = Vec::from_iter(wanted.iter().map(|(at, _)| (*at, As::Stored)));
            let scan = self.file_scan(wanted, &readings, !self.is_parquet(), Vec::new());
            dataset.backing = Backing::Files(Arc::new(scan));
        } else {
            dataset.tables.insert(String::new(), self.describe(wanted)?);
        }
        dataset.origin = self.origin(wanted, self.files.iter().map(|file| file.rows), None);
        dataset.estimated = self.files.iter().any(|file| file.text().is_some());
        Ok(dataset)
    }

    /// `rows` are by file.
    fn origin(
        &self,
        wanted: &[Wanted],
        rows: impl IntoIterator<Item = u64>,
        survey: Option<Survey>,
    ) -> Option<Arc<Origin>> {
        let claims = self.files.iter().filter_map(|file| file.claims.nodes);
        let counted = [0, 1].map(|end| claims.clone().map(|nodes| nodes[end]).max().unwrap_or(0));
        Some(Arc::new(Origin {
            files: self.listed.clone(),
            firsts: starts(rows),
            options: self.options.clone(),
            counted_nodes: wanted.iter().map(|(at, _)| counted.get(*at).copied()).collect(),
            survey,
        }))
    }
}
