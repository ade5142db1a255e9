//! One pass of all ranks over some input, whose units hold rows and notes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dataflow::{TableOutput, UnitOutput, UnitWriter, Worker};
use crate::error::Result;
use crate::store::{Folder, Plain, Segment};
use crate::table::{Column, Table};

/// What a pass notes of each unit beside its rows, such as counts.
pub trait Notes: Clone + Default + Serialize + DeserializeOwned {}
impl<T: Clone + Default + Serialize + DeserializeOwned> Notes for T {}

/// The open unit of a pass.
pub struct Noted<'a, N> {
    pub rows: TableOutput<'a>,
    pub notes: N,
}

impl<N: Notes> UnitOutput for Noted<'_, N> {
    type Value = (Segment, Plain<N>);

    fn end_unit(&mut self) -> Result<Self::Value> {
        Ok((self.rows.end_unit()?, Plain(std::mem::take(&mut self.notes))))
    }

    fn seal(&mut self) -> Result<()> {
        self.rows.seal()
    }
}

/// This rank's part in a pass.
pub type Pass<'a, N> = UnitWriter<'a, Noted<'a, N>>;

/// This rank's rows of a finished pass, each segment after the start of its range.
pub struct OwnRows(Vec<(u64, Segment)>);

/// Begins a pass over `0..total` whose rows go into `folder`. All ranks call it.
pub fn begin<'a, N: Notes>(
    worker: &'a Worker,
    name: &str,
    folder: &Folder,
    total: u64,
) -> Result<Pass<'a, N>> {
    let output = Noted { rows: TableOutput::new(worker, folder), notes: N::default() };
    Ok(UnitWriter::new(worker.units(name, total)?, output))
}

/// The rows and the notes of this rank's units, those that it has taken over included.
pub fn finish<N: Notes>(pass: Pass<N>) -> Result<(OwnRows, Vec<N>)> {
    let mut segments = Vec::new();
    let mut all_notes = Vec::new();
    for unit in pass.into_units()?.finish_own() {
        let (segment, Plain(notes)) = unit.value;
        segments.push((unit.range.start, segment));
        all_notes.push(notes);
    }
    Ok((OwnRows(segments), all_notes))
}

impl OwnRows {
    /// Puts the rows of all ranks in order. All ranks call it.
    pub fn into_table(self, worker: &Worker, schema: Vec<Column>) -> Result<Table> {
        let mut segments = worker.comm.all_concat(self.0)?;
        segments.sort_by_key(|(start, _)| *start);
        let mut table = Table::new(0, schema);
        for (_, segment) in segments {
            segment.append_to(&mut table);
        }
        Ok(table)
    }
}
