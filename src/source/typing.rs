//! The types in which a source's columns are read. Text gets them here, once.

use arrow_schema::DataType;

use super::table::{Reading, Source, Wanted};
use super::want::Want;
use crate::error::{Error, Result};
use crate::formats::reader::{As, Evidence, Guess, Judge, Piece, Remark};
use crate::operator::Context;
use crate::plan::Revision;
use crate::table::{Column, Table};

/// For the operators that read tables.
pub const TEXT_HAS_TYPES: Revision = Revision {
    why: "text has nulls, dates and local numbers, and files are matched by their columns' names",
    may_change: |stored| stored.recipe.reads_more_than(&["npy", "h5", "hdf5"]),
};

/// A wanted column, once its type is settled.
pub(super) struct Typed {
    pub column: Column,
    pub reading: Reading,
    /// For a column whose values have had a say.
    pub guess: Option<Guess>,
}

impl Source {
    /// Which of the wanted columns only their values can tell the type of. Those with a given type
    /// join them for their notation, but are no reason to read the files twice.
    fn untyped(&self, wanted: &[Wanted]) -> Vec<usize> {
        let is_text =
            |at: usize| self.columns[at].stored.is_none() && self.require(at, false).is_ok();
        let is_open = |(at, want): &Wanted| {
            is_text(*at)
                && !self.given.contains_key(at)
                && matches!(want, Want::Any | Want::Feature)
        };
        let has_notation = |at: usize| {
            is_text(at) && self.given.get(&at).is_some_and(|to| to.is_numeric() || to.is_temporal())
        };
        if !wanted.iter().any(is_open) {
            return Vec::new();
        }
        (0..wanted.len()).filter(|&at| is_open(&wanted[at]) || has_notation(wanted[at].0)).collect()
    }

    /// The readings that gather evidence of the `untyped` columns.
    pub(super) fn as_evidence(&self, wanted: &[Wanted]) -> Vec<Reading> {
        self.untyped(wanted).into_iter().map(|at| (wanted[at].0, As::Evidence)).collect()
    }

    /// Settles the type of each wanted column, from the evidence of the `untyped` ones.
    pub(super) fn type_columns(
        &self,
        wanted: &[Wanted],
        evidence: &[Evidence],
    ) -> Result<Vec<Typed>> {
        let mut by_position = vec![None; wanted.len()];
        for (position, evidence) in self.untyped(wanted).into_iter().zip(evidence) {
            by_position[position] = Some(evidence);
        }
        wanted
            .iter()
            .zip(by_position)
            .map(|(one, evidence)| self.type_column(one, evidence))
            .collect()
    }

    fn type_column(&self, (at, want): &Wanted, evidence: Option<&Evidence>) -> Result<Typed> {
        let name = &self.columns[*at].name;
        let given = self.options.dialect.notation;
        if let Some(evidence) = evidence {
            let judge = Judge { evidence, given, usual_mark: self.usual_mark };
            let guess = match (self.given.get(at), want) {
                (Some(data_type), _) => judge.typed(data_type),
                (None, Want::Feature) => judge.feature(),
                (None, _) => judge.any(),
            };
            let column = Column {
                is_guessed: guess.gives_way,
                has_bare_wholes: guess.data_type.is_floating() && evidence.has_bare_wholes(),
                ..Column::new(name, guess.data_type.clone())
            };
            return Ok(Typed { column, reading: (*at, guess.how.clone()), guess: Some(guess) });
        }
        let is_mixed = self.conflicts.contains_key(at);
        let data_type = match self.given.get(at).or(self.columns[*at].stored.as_ref()) {
            Some(own) if !is_mixed => {
                want.data_type(name, own.clone()).map_err(|error| error.within(self.name()))?
            }
            _ => DataType::Utf8,
        };
        let reading = (*at, want.how(data_type.clone(), given));
        Ok(Typed { column: Column::new(name, data_type), reading, guess: None })
    }

    /// An estimate, in which the first rows of a text decide its types.
    pub fn describe(&self, wanted: &[Wanted]) -> Result<Table> {
        self.require_all(wanted)?;
        self.estimate(wanted)
    }

    /// Like `describe`, where later stages will choose among the columns.
    pub(super) fn estimate(&self, wanted: &[Wanted]) -> Result<Table> {
        let schema = self.first_schema(wanted)?;
        Ok(self.in_place(&schema).unwrap_or_else(|| self.planned_table(&schema, self.rows)))
    }

    /// The columns as the first rows show them. Those rows must fit.
    pub(super) fn first_schema(&self, wanted: &[Wanted]) -> Result<Vec<Column>> {
        let readings = self.as_evidence(wanted);
        let mut evidence = vec![Evidence::default(); readings.len()];
        let first = if readings.is_empty() { None } else { self.first_rows(&readings)? };
        for (evidence, column) in
            evidence.iter_mut().zip(first.iter().flat_map(|(_, rows)| &rows.0))
        {
            evidence.observe(column, 0, 0);
        }
        let mut typed = self.type_columns(wanted, &evidence)?;
        let mut doubts = 0;
        for Typed { column, guess, .. } in &mut typed {
            let doubt = guess.as_ref().and_then(|guess| guess.doubt.as_ref());
            if let Some((doubt, (piece, _))) = doubt.zip(first.as_ref()) {
                column.doubt =
                    Some(self.say((self.model, piece), &column.name, doubt, &mut doubts));
            }
        }
        if self.is_text() {
            self.first_rows(&Vec::from_iter(typed.iter().map(|one| one.reading.clone())))?;
        }
        Ok(typed.into_iter().map(|one| one.column).collect())
    }

    /// A remark with the place of its cell. Finding a line reads the file up to it, so only the
    /// first few are `located`.
    fn say(
        &self,
        (file, piece): (usize, &Piece),
        column: &str,
        remark: &Remark,
        located: &mut usize,
    ) -> String {
        const MOST_LOCATED: usize = 3;
        let words = format!("column `{column}`: {}", remark.words);
        *located += 1;
        match *located <= MOST_LOCATED {
            true => self.files[file].fault(piece, remark.cell.row, words).to_string(),
            false => format!("{}: {words}", self.files[file].path.display()),
        }
    }

    /// Refuses a column that has two readings, and says where a type may surprise. All ranks call it.
    pub(super) fn report_guesses(&self, context: &Context, typed: &mut [Typed]) -> Result<()> {
        let mut located = 0;
        for Typed { column, guess, .. } in typed {
            let Some(guess) = guess else { continue };
            let say = |remark: &Remark, located: &mut usize| {
                let file = remark.cell.piece;
                let whole = self.files[file].pieces(u64::MAX);
                let place = (file, &whole[0]);
                let mut earlier = std::mem::replace(located, *located + 1);
                context
                    .worker
                    .comm
                    .on_root(|| Ok(self.say(place, &column.name, remark, &mut earlier)))
            };
            if let Some(ambiguity) = &guess.ambiguity {
                return Err(Error::new(crate::error::Kind::Input, say(ambiguity, &mut 0)?));
            }
            if let Some(gap) = &guess.gap {
                context.warn(say(gap, &mut located)?);
            }
            if let Some(doubt) = &guess.doubt {
                let doubt = say(doubt, &mut located)?;
                context.warn(doubt.clone());
                column.doubt = Some(doubt);
            }
        }
        let mut titled =
            self.files.iter().filter_map(|file| Some((file, file.text()?.title.as_ref()?)));
        if let Some((file, title)) = titled.next() {
            let path = file.path.display();
            context.warn(format!("{path}: {title} is taken for a title, and skipped"));
        }
        Ok(())
    }
}
