//! Scans that count as they go. A resumed scan skips rows, so each unit commits its counts too.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scan::Scan;
use super::unit_writer::{TableOutput, UnitOutput, UnitWriter};
use super::worker::Worker;
use crate::error::Result;
use crate::store::{Folder, Plain, Segment, Unit};
use crate::table::{Batch, Column, Table};

/// What a scan finds in some rows, such as counts or extremes. The default is that of no rows.
pub trait Tally: Default + Clone + Serialize + DeserializeOwned {
    /// Adds the tally of other rows. The result must not depend on the order of the rows.
    fn merge(&mut self, other: Self);
}

impl Tally for () {
    fn merge(&mut self, (): Self) {}
}

impl Tally for u64 {
    fn merge(&mut self, other: Self) {
        *self += other;
    }
}

impl<A: Tally, B: Tally> Tally for (A, B) {
    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
        self.1.merge(other.1);
    }
}

/// A tally for each of some columns. It is empty until a row has been seen.
impl<T: Tally> Tally for Vec<T> {
    fn merge(&mut self, other: Self) {
        self.resize(self.len().max(other.len()), T::default());
        for (own, more) in self.iter_mut().zip(other) {
            own.merge(more);
        }
    }
}

/// The least of some values, such as the first row that has a flaw.
#[derive(Clone, Serialize, serde::Deserialize)]
pub struct Least<T>(pub Option<T>);

impl<T> Default for Least<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Ord + Clone + Serialize + DeserializeOwned> Tally for Least<T> {
    fn merge(&mut self, other: Self) {
        self.0 = self.0.take().into_iter().chain(other.0).min();
    }
}

/// The tally of the open unit, and its rows if the scan makes any.
struct Tallied<'a, T> {
    tally: T,
    rows: TableOutput<'a>,
}

impl<T: Tally> UnitOutput for Tallied<'_, T> {
    type Value = (Segment, Plain<T>);

    fn end_unit(&mut self) -> Result<Self::Value> {
        Ok((self.rows.end_unit()?, Plain(std::mem::take(&mut self.tally))))
    }

    fn seal(&mut self) -> Result<()> {
        self.rows.seal()
    }
}

impl Worker<'_> {
    /// The tally of all rows of a scan. `visit` gets each batch with the number of its first row. It
    /// is a resumable operation.
    pub fn tally<T: Tally>(
        &self,
        phase: &str,
        scan: &dyn Scan,
        visit: impl Fn(&mut T, u64, Batch) -> Result<()>,
    ) -> Result<T> {
        let visit = |tally: &mut T, _: &mut TableOutput, first, batch| visit(tally, first, batch);
        Ok(self.map_and_tally(phase, scan, &self.scratch, Vec::new(), visit)?.1)
    }

    /// Like `tally`, where `visit` also makes the rows of a table.
    pub fn map_and_tally<T: Tally>(
        &self,
        phase: &str,
        scan: &dyn Scan,
        folder: &Folder,
        schema: Vec<Column>,
        visit: impl Fn(&mut T, &mut TableOutput, u64, Batch) -> Result<()>,
    ) -> Result<(Table, T)> {
        let units = self.operation("tally", || self.units("rows", scan.positions()))?;
        let output = Tallied { tally: T::default(), rows: TableOutput::new(self, folder) };
        let mut writer = UnitWriter::new(units, output);
        let own = scan.ranges(self, writer.missing());
        writer.output.rows.expect(self.begin_rows(phase, &own));
        for range in own {
            writer.write(range.clone(), |Tallied { tally, rows }| {
                scan.scan_range(self, range, &mut |first, batch| visit(tally, rows, first, batch))
            })?;
        }

        let mut tally = T::default();
        let mut segments = Vec::new();
        for Unit { range, value: (segment, Plain(more)) } in writer.into_units()?.finish_own() {
            tally.merge(more);
            segments.push((range.start, segment));
        }
        let mut table = Table::new(0, schema);
        if !table.columns.is_empty() {
            let mut segments = self.comm.all_concat(segments)?;
            segments.sort_by_key(|(start, _)| *start);
            for (_, segment) in segments {
                segment.append_to(&mut table);
            }
        }
        let tally = self.comm.all_reduce(tally, |mut all, more| {
            all.merge(more);
            all
        })?;
        Ok((table, tally))
    }
}
