//! A rank's half of routing: a counting sort of its rows into one run for each partition.

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::pace::Pace;
use super::unit_writer::UnitOutput;
use super::worker::Worker;
use crate::budget::{KIB, MIB, Reservation};
use crate::disk::Buffering;
use crate::error::Result;
use crate::store::{Folder, Pack, Segment, SegmentWriter, Stored};
use crate::table::{Batch, Shard};

/// What routing takes to keep track of one set of runs: their writers, and the copies of their
/// index.
pub fn routing_bytes(parts: usize, columns: usize) -> u64 {
    const A_COLUMN_OF_A_RUN: u64 = 384;
    (parts * columns) as u64 * A_COLUMN_OF_A_RUN
}

/// Rows with the partition that each goes to.
pub struct Keyed {
    pub batch: Batch,
    pub parts: Vec<u64>,
}

impl Keyed {
    /// The rows in the order of their partitions, and each partition that has any with their count.
    pub fn grouped(&self, parts: usize) -> Result<(Batch, Vec<(usize, usize)>)> {
        if self.parts.iter().all(|part| *part == self.parts[0]) {
            let only = self.parts.first().map(|&part| (part as usize, self.parts.len()));
            return Ok((self.batch.clone(), Vec::from_iter(only)));
        }
        let mut cursors = vec![0u32; parts];
        for &part in &self.parts {
            cursors[part as usize] += 1;
        }
        let counts = cursors.iter().map(|&count| count as usize).enumerate();
        let counts = counts.filter(|(_, count)| *count > 0).collect();
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
        let mut order = vec![0u32; self.parts.len()];
        for (row, &part) in self.parts.iter().enumerate() {
            let cursor = &mut cursors[part as usize];
            order[*cursor as usize] = row as u32;
            *cursor += 1;
        }
        Ok((self.batch.take(&order)?, counts))
    }
}

/// The rows that one range of the input gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Runs {
    /// The types of the columns.
    pub types: Vec<DataType>,
    /// Each partition that got rows, with its run.
    pub by_part: Vec<(usize, Segment)>,
}

impl Stored for Runs {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        for (_, run) in &mut self.by_part {
            run.each_shard(visit);
        }
    }
}

/// Writes a run of each partition, side by side in one pack.
pub struct RunWriter<'a> {
    pub worker: &'a Worker<'a>,
    folder: Folder,
    pack: Pack,
    parts: usize,
    /// A hint of the most rows in a run.
    expected_rows: u64,
    types: Vec<DataType>,
    writers: Vec<SegmentWriter>,
    buffers: Option<Reservation>,
}

impl<'a> RunWriter<'a> {
    /// `rows` is about how many all ranks have.
    pub fn new(worker: &'a Worker, folder: &Folder, parts: usize, rows: u64) -> Self {
        let mean = rows / (parts * worker.comm.size()) as u64;
        Self {
            worker,
            folder: folder.clone(),
            pack: folder.pack(),
            parts,
            expected_rows: mean + mean / 4,
            types: Vec::new(),
            writers: Vec::new(),
            buffers: None,
        }
    }

    /// Reserves the buffers for batches like this one, unless it has done so before.
    pub fn prepare(&mut self, like: &Batch) {
        // Larger buffers would save few system calls, and leave the cache.
        const ALL_BUFFERS: u64 = 32 * MIB;
        const LEAST_BUFFER: u64 = 16 * KIB;
        self.types = like.0.iter().map(|array| array.data_type().clone()).collect();
        let sinks = self.parts * self.types.len();
        let wanted = Buffering::wanted_by(sinks).min(ALL_BUFFERS.max(sinks as u64 * LEAST_BUFFER));
        let buffers = self.buffers.get_or_insert_with(|| self.worker.budget.reserve_some(wanted));
        let buffering = Buffering::shared(buffers.bytes(), sinks);
        let writer = || SegmentWriter::new(&self.pack, buffering).expecting(self.expected_rows);
        self.writers.resize_with(self.parts, writer);
    }

    /// Adds rows to one partition's run.
    pub fn push_to(&mut self, part: usize, batch: &Batch) -> Result<()> {
        if self.writers.is_empty() {
            self.prepare(batch);
        }
        self.writers[part].push(batch)
    }

    pub fn push(&mut self, keyed: &Keyed) -> Result<()> {
        if self.writers.is_empty() {
            self.prepare(&keyed.batch);
        }
        let (batch, counts) = keyed.grouped(self.parts)?;
        let mut start = 0;
        for (part, count) in counts {
            self.writers[part].push(&batch.slice(start, count))?;
            start += count;
        }
        self.worker.comm.check()
    }
}

impl UnitOutput for RunWriter<'_> {
    type Value = Runs;

    fn end_unit(&mut self) -> Result<Runs> {
        let mut by_part = Vec::new();
        for (part, writer) in std::mem::take(&mut self.writers).into_iter().enumerate() {
            let run = writer.finish()?;
            if run.rows > 0 {
                self.folder.adopt(run.shards());
                by_part.push((part, run));
            }
        }
        // What a hint reserves and no row fills stays a hole in the pack.
        let rows: u64 = by_part.iter().map(|(_, run)| run.rows).sum();
        self.expected_rows = self.expected_rows.min(2 * rows / self.parts as u64);
        Ok(Runs { types: self.types.clone(), by_part })
    }

    fn is_due(pace: &Pace) -> bool {
        pace.is_due_in_routing()
    }

    fn seal(&mut self) -> Result<()> {
        self.folder.seal(&self.pack, std::iter::empty())
    }
}
