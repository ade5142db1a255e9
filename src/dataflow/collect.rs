//! Putting a table together from the segments that the ranks wrote.

use super::Worker;
use crate::budget::{KIB, Reservation};
use crate::disk::Buffering;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::{Folder, Pack, Segment, SegmentWriter};
use crate::table::{Batch, Column, Table, starts};

/// Writes a table. Each segment has a place, and the table has them in the order of their places.
pub struct Collector<'a> {
    worker: &'a Worker<'a>,
    folder: Folder,
    pack: Pack,
    expected_rows: u64,
    /// For the buffers of a wide table, which outgrow the share of batches.
    memory: Option<Reservation>,
    open: Option<(usize, SegmentWriter)>,
    finished: Vec<(usize, Segment)>,
}

impl<'a> Collector<'a> {
    pub fn new(worker: &'a Worker, folder: &Folder) -> Self {
        Self {
            worker,
            folder: folder.clone(),
            pack: folder.pack(),
            expected_rows: 0,
            memory: None,
            open: None,
            finished: Vec::new(),
        }
    }

    /// A hint of the most rows that each segment from the next on will have, which saves shards.
    pub fn expect(&mut self, rows: u64) {
        self.expected_rows = rows;
    }

    /// Appends to the segment at `place`, which must be this rank's alone.
    pub fn push(&mut self, place: usize, batch: &Batch) -> Result<()> {
        if self.open.as_ref().is_some_and(|(open, _)| *open != place) {
            self.close()?;
        }
        let (_, writer) = match self.open.take() {
            Some(open) => self.open.insert(open),
            None => {
                let buffering = self.buffering(batch.0.len());
                let writer = SegmentWriter::new(&self.pack, buffering);
                self.open.insert((place, writer.expecting(self.expected_rows)))
            }
        };
        writer.push(batch)
    }

    fn buffering(&mut self, columns: usize) -> Buffering {
        const WORTHWHILE_WRITE: u64 = 4 * KIB;
        let budget = &self.worker.budget;
        let usual = 2 * budget.batch() as u64;
        let lacking = (columns as u64 * WORTHWHILE_WRITE).saturating_sub(usual);
        let wanted = if HOOKS.batch.is_some() { 0 } else { lacking };
        let more = self.memory.get_or_insert_with(|| budget.reserve_some(wanted));
        Buffering::shared(usual + more.bytes(), columns)
    }

    /// Ends the open segment and hands it over. No other rank may read it before `seal`.
    pub(super) fn end_segment(&mut self) -> Result<Segment> {
        let Some((_, writer)) = self.open.take() else { return Ok(Segment::default()) };
        let segment = writer.finish()?;
        self.folder.adopt(segment.shards());
        Ok(segment)
    }

    fn close(&mut self) -> Result<()> {
        if let Some((place, writer)) = self.open.take() {
            self.finished.push((place, writer.finish()?));
        }
        Ok(())
    }

    pub fn finish(self, schema: Vec<Column>) -> Result<Table> {
        Ok(self.gather(schema)?.0)
    }

    /// A table whose partitions are the places.
    pub fn finish_cut(self, schema: Vec<Column>, places: usize) -> Result<Table> {
        self.finish_cut_by(schema, places, |place| place)
    }

    /// A table of `parts` partitions, each of which is some consecutive places.
    pub fn finish_cut_by(
        self,
        schema: Vec<Column>,
        parts: usize,
        part_of: impl Fn(usize) -> usize,
    ) -> Result<Table> {
        let (table, sizes) = self.gather(schema)?;
        let mut rows = vec![0; parts];
        for (place, count) in sizes {
            rows[part_of(place)] += count;
        }
        Ok(Table { cuts: Some(starts(rows)), ..table })
    }

    /// Lets other ranks read the segments that have been handed over.
    pub(super) fn seal(&self) -> Result<()> {
        self.folder.seal(&self.pack, std::iter::empty())
    }

    fn gather(mut self, schema: Vec<Column>) -> Result<(Table, Vec<(usize, u64)>)> {
        self.close()?;
        self.folder.seal(&self.pack, self.finished.iter().flat_map(|(_, own)| own.shards()))?;
        let mut segments = self.worker.comm.all_concat(self.finished)?;
        segments.sort_by_key(|(place, _)| *place);
        let sizes = segments.iter().map(|(place, segment)| (*place, segment.rows)).collect();
        let mut table = Table::new(0, schema);
        for (_, segment) in segments {
            segment.append_to(&mut table);
        }
        Ok((table, sizes))
    }
}
