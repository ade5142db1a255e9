//! Refusing a table that has a row of totals, which would become a node or double a sum.

use std::collections::BTreeMap;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::ends::Ends;
use super::matching::NameIndex;
use super::table::Source;
use crate::dataflow::Worker;
use crate::dataset::Survey;
use crate::error::Result;
use crate::formats::reader::{As, Evidence, Fields, JUDGED_COLUMNS, Piece, TableFile, Tally};
use crate::plan::Revision;

/// For the operators that read tables.
pub const TOTALS_ARE_REFUSED: Revision = Revision {
    why: "a row of totals is refused unless `totals` is set",
    may_change: |stored| stored.recipe.reads_more_than(&["npy", "h5", "hdf5"]),
};

/// Gives `visit` these columns of each row as text, for as long as it returns true. Returns whether
/// it always did.
fn each_row(
    worker: &Worker,
    file: &TableFile,
    piece: &Piece,
    columns: &[usize],
    mut visit: impl FnMut(&[&str]) -> bool,
) -> Result<bool> {
    let mut goes_on = true;
    if let Some(text) = file.text() {
        text.peek(piece, columns, |fields| {
            goes_on = visit(fields);
            worker.advance(0).map(|()| goes_on)
        })?;
        return Ok(goes_on);
    }
    let wanted = Vec::from_iter(columns.iter().map(|&at| (at, As::Stored)));
    file.read(piece, &wanted, &worker.budget, |_, batch| {
        const STEP: usize = 256;
        for start in (0..batch.rows()).step_by(STEP) {
            let rows = batch.slice(start, STEP.min(batch.rows() - start));
            let texts = rows.0.iter().map(|array| arrow_cast::cast(array, &DataType::Utf8));
            let texts = texts.collect::<Result<Vec<_>, _>>()?;
            for row in 0..rows.rows() {
                let fields = texts.iter().map(|text| match text.is_valid(row) {
                    true => text.as_string::<i32>().value(row).trim(),
                    false => "",
                });
                goes_on = visit(&Vec::from_iter(fields));
                if !goes_on {
                    return Ok(false);
                }
            }
        }
        worker.advance(0).map(|()| true)
    })?;
    Ok(goes_on)
}

impl Source {
    /// `row` is one of `file`, and so are the positions of the tally's columns.
    fn tally(&self, file: &TableFile, row: &Fields) -> Option<Tally> {
        let ids = Vec::from_iter(self.options.role.id_columns(&self.names()).into_iter().flatten());
        let ids = Vec::from_iter(ids.into_iter().filter(|&at| at < self.columns.len()));
        let ids = Vec::from_iter(self.positions_in(file, &ids).into_iter().flatten());
        let mark = self.options.dialect.notation.mark.unwrap_or(self.model().usual_mark());
        Tally::of(row, &ids, mark)
    }

    /// The column in which the tally's row is the sum of the others in `files`, if there is one.
    /// The row is one of the last file.
    fn summed_column(
        worker: &Worker,
        files: &[TableFile],
        mut tally: Tally,
    ) -> Result<Option<usize>> {
        let own = &files[files.len() - 1].columns;
        let positions = tally.columns();
        for file in files {
            let names = NameIndex::of(&file.columns);
            let find = |at: &usize| names.find(&own[*at].name);
            let Some(columns) = positions.iter().map(find).collect::<Option<Vec<_>>>() else {
                continue;
            };
            if let Some(whole) = file.pieces(u64::MAX).first()
                && !each_row(worker, file, whole, &columns, |fields| tally.add(fields))?
            {
                break;
            }
        }
        Ok(tally.verdict())
    }

    fn refusal(file: &TableFile, column: usize, remedy: &str) -> String {
        format!(
            "this looks like a row of totals: its `{}` is the sum of the other rows'; {remedy}, or \
             set `totals` to false if it is a row like any other",
            file.columns[column].name
        )
    }

    /// The last file that has rows.
    fn last_file(&self) -> Option<usize> {
        self.files.iter().rposition(|file| file.rows > 0)
    }

    /// Fails if `row`, which ends file `at` and is row `number` of `piece`, sums that file or the table.
    fn check_last_row(
        &self,
        worker: &Worker,
        at: usize,
        (piece, number): (&Piece, u64),
        row: &Fields,
    ) -> Result<()> {
        let ends_table = self.last_file() == Some(at);
        let mut scopes =
            vec![(at..at + 1, "set `totals` to true to leave out each file's last row")];
        if ends_table && at > 0 {
            scopes.push((0..at + 1, "remove it"));
        }
        for (files, remedy) in scopes {
            // Among thousands of small files, some would add up by chance.
            let Some(tally) =
                self.tally(&self.files[at], row).filter(|tally| ends_table || tally.is_marked())
            else {
                break;
            };
            if let Some(column) = Self::summed_column(worker, &self.files[files], tally)? {
                return Err(self.files[at].fault(
                    piece,
                    number,
                    Self::refusal(&self.files[at], column, remedy),
                ));
            }
        }
        Ok(())
    }

    /// Fails if row `number` of a piece of text is called a total, and sums the rows of its file
    /// that are above it, or that are below it if it is the first.
    fn check_named_row(
        &self,
        worker: &Worker,
        at: usize,
        (piece, number): (&Piece, u64),
    ) -> Result<()> {
        let file = &self.files[at];
        let columns = Vec::from_iter(0..file.own_columns().min(JUDGED_COLUMNS));
        let mut row = Fields::new();
        let mut passed = 0;
        each_row(worker, file, piece, &columns, |fields| {
            if passed == number {
                row = fields.iter().map(|field| (*field).to_owned()).enumerate().collect();
            }
            passed += 1;
            passed <= number
        })?;
        let Some(tally) = self.tally(file, &row).filter(Tally::is_named) else { return Ok(()) };
        match Self::summed_column(worker, std::slice::from_ref(file), tally)? {
            Some(column) => {
                Err(file.fault(piece, number, Self::refusal(file, column, "remove it")))
            }
            None => Ok(()),
        }
    }

    /// Refuses texts that end in totals, or have other counts than they state. All ranks call it.
    pub(super) fn check_ends(
        &self,
        worker: &Worker,
        ends: &Ends,
        survey: Option<&Survey>,
    ) -> Result<()> {
        if self.is_text() && self.options.dialect.totals.is_none() {
            let evidence = survey.map_or(&[][..], |survey| &survey.evidence);
            self.check_text_for_totals(worker, ends, evidence)?;
        }
        ends.check_counts(worker.comm, &self.files)
    }

    /// Checks the last row of each file that was read, the table's first row, and the first that is
    /// called a total.
    fn check_text_for_totals(
        &self,
        worker: &Worker,
        ends: &Ends,
        evidence: &[Evidence],
    ) -> Result<()> {
        let comm = worker.comm;
        let own = Vec::from_iter(ends.last_rows.iter().map(|(at, last)| (*at, last.place)));
        let mut all = comm.all_concat(own)?;
        all.sort_unstable();
        // Of a file's entries, the last one stays.
        let last_places = BTreeMap::from_iter(all);
        for (at, last) in &ends.last_rows {
            if last_places[at] == last.place {
                self.check_last_row(worker, *at, (&last.piece, last.number), &last.fields)?;
            }
        }
        // A last row has a better remedy, so it is refused first.
        comm.barrier()?;
        let mut suspects = Vec::new();
        if !last_places.is_empty() {
            suspects.push((self.model, 0));
        }
        let named = evidence.iter().filter_map(Evidence::total).min();
        suspects.extend(named.map(|word| (word.piece, word.row)));
        comm.in_turn(suspects, |(at, number)| {
            self.check_named_row(worker, at, (&self.files[at].pieces(u64::MAX)[0], number))
        })?;
        Ok(())
    }

    /// Checks the last row of a table in Parquet. All ranks call it.
    pub(super) fn check_end_of_parquet(&self, worker: &Worker) -> Result<()> {
        let Some(at) = self.last_file() else { return Ok(()) };
        let file = &self.files[at];
        if self.options.dialect.totals.is_some() || !file.is_parquet() {
            return Ok(());
        }
        worker.comm.once(|| match file.possible_totals()? {
            Some(row) => {
                self.check_last_row(worker, at, (&file.pieces(u64::MAX)[0], file.rows - 1), &row)
            }
            None => Ok(()),
        })
    }
}
