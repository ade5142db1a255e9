//! Route by key: a stable counting sort across ranks, in which no row is sent.
//!
//! Each rank sorts its own share of the input by partition, into its own pack. The shares ascend
//! with the ranks, so a partition is the ranks' runs of it in rank order, and only the index of
//! those runs travels.

use std::collections::BTreeMap;

use super::{Collector, Worker};
use crate::budget::{KIB, MIB, Reservation};
use crate::disk::Buffering;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::{Folder, Segment, SegmentWriter, read_batch};
use crate::table::{Batch, Column, Table, runs_a_part};

/// What routing takes to keep track of its runs: their writers, and the copies of their index.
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
        self.parts.iter().for_each(|&part| cursors[part as usize] += 1);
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

/// This rank's batches of the rows to route, in order. There is at least one, which may be empty.
pub trait Share: Iterator<Item = Result<Keyed>> {}
impl<T: Iterator<Item = Result<Keyed>>> Share for T {}

/// Each with its partition.
type Runs = Vec<(usize, Segment)>;

/// Writes this rank's run of each partition.
struct RunWriter<'a> {
    worker: &'a Worker<'a>,
    collector: Collector<'a>,
    parts: usize,
    /// The batches' columns, without names.
    schema: Vec<Column>,
    writers: Vec<SegmentWriter>,
    memory: Option<Reservation>,
}

impl<'a> RunWriter<'a> {
    /// `rows` is about how many all ranks have.
    fn new(worker: &'a Worker, folder: &Folder, parts: usize, rows: u64) -> Self {
        let mean = rows / (parts * worker.comm.size()) as u64;
        let mut collector = Collector::new(worker, folder);
        collector.expect(mean + mean / 4);
        Self { worker, collector, parts, schema: Vec::new(), writers: Vec::new(), memory: None }
    }

    fn open(&mut self, first: &Batch) {
        // Larger buffers would save few system calls, and leave the cache.
        const ALL_BUFFERS: u64 = 32 * MIB;
        const LEAST_BUFFER: u64 = 16 * KIB;
        self.schema.extend(first.0.iter().map(|array| Column::new("", array.data_type().clone())));
        let sinks = self.parts * self.schema.len();
        let most = ALL_BUFFERS.max(sinks as u64 * LEAST_BUFFER);
        let reserved = self.worker.budget.reserve_some(Buffering::wanted_by(sinks).min(most));
        let buffering = Buffering::shared(self.memory.insert(reserved).bytes(), sinks);
        self.writers.resize_with(self.parts, || self.collector.writer(buffering));
    }

    fn push(&mut self, keyed: &Keyed) -> Result<()> {
        if self.memory.is_none() {
            self.open(&keyed.batch);
        }
        let (batch, counts) = keyed.grouped(self.parts)?;
        let mut start = 0;
        for (part, count) in counts {
            self.writers[part].push(&batch.slice(start, count))?;
            start += count;
        }
        self.worker.comm.check()
    }

    /// Those that have rows.
    fn take_runs(&mut self) -> Result<Runs> {
        let writers = std::mem::take(&mut self.writers).into_iter();
        let runs = writers.map(SegmentWriter::finish).collect::<Result<Vec<_>>>()?;
        self.memory = None;
        Ok(runs.into_iter().enumerate().filter(|(_, run)| run.rows > 0).collect())
    }
}

/// Rows on their way into scratch buckets. Each rank pushes at least one batch, which may be empty.
#[must_use = "all ranks must finish it"]
pub struct Routing<'a>(RunWriter<'a>);

impl<'a> Routing<'a> {
    /// For about this many rows, over all ranks.
    pub fn new(worker: &'a Worker, buckets: usize, rows: u64) -> Self {
        Self(RunWriter::new(worker, &worker.scratch, buckets, rows))
    }

    pub fn push(&mut self, keyed: &Keyed) -> Result<()> {
        self.0.push(keyed)
    }

    pub fn finish(self) -> Result<Routed> {
        self.finish_as(|bucket| bucket)
    }

    /// `bucket_of` gives the bucket of this rank's run of a partition.
    fn finish_as(mut self, bucket_of: impl Fn(usize) -> usize) -> Result<Routed> {
        let runs = self.0.take_runs()?;
        let RunWriter { worker, collector, schema, .. } = self.0;
        collector.seal(runs.iter().map(|(_, run)| run))?;
        let mut by_taker = BTreeMap::<usize, Vec<_>>::new();
        for (part, run) in &runs {
            let bucket = bucket_of(*part);
            by_taker
                .entry(worker.placement.taker_of(bucket))
                .or_default()
                .push((bucket, run.clone()));
        }
        let mut buckets = BTreeMap::new();
        for (bucket, run) in worker.comm.deliver(by_taker)?.into_iter().flat_map(|(_, runs)| runs) {
            run.append_to(buckets.entry(bucket).or_insert_with(|| Table::new(0, schema.clone())));
        }
        Ok(Routed { buckets, written: runs.into_iter().map(|(_, run)| run).collect() })
    }
}

/// Scratch rows in buckets, each of which only the rank that takes it knows of.
#[must_use = "all ranks must discard it"]
pub struct Routed {
    /// This rank's buckets that have rows, ascending.
    pub buckets: BTreeMap<usize, Table>,
    /// What this rank wrote.
    written: Vec<Segment>,
}

impl Routed {
    pub fn rows(&self) -> u64 {
        self.buckets.values().map(|table| table.rows).sum()
    }

    pub fn discard(self, worker: &Worker) -> Result<()> {
        worker.comm.barrier()?;
        worker.scratch.release(self.written.iter().flat_map(Segment::shards))
    }
}

/// Routes about this many rows, over all ranks, into buckets.
pub fn route(worker: &Worker, buckets: usize, rows: u64, mut share: impl Share) -> Result<Routed> {
    let mut routing = Routing::new(worker, buckets, rows);
    share.try_for_each(|keyed| routing.push(&keyed?))?;
    routing.finish()
}

/// Routes about as many rows as `like` has into a table with its columns, cut into partitions.
pub fn route_to_table(
    worker: &Worker,
    folder: &Folder,
    like: &Table,
    parts: usize,
    mut share: impl Share,
) -> Result<Table> {
    let rank = worker.comm.rank();
    let ranks = worker.comm.size();
    let runs_a_part = if HOOKS.sharded { 1 } else { runs_a_part(like.rows, parts, ranks) };
    let joined = ranks.div_ceil(runs_a_part);
    let _index = worker.budget.reserve_some(routing_bytes(parts, like.columns.len()));
    let place = |part: usize| part * runs_a_part + rank / joined;
    let collector = if joined == 1 {
        let mut writer = RunWriter::new(worker, folder, parts, like.rows);
        share.try_for_each(|keyed| writer.push(&keyed?))?;
        for (part, run) in writer.take_runs()? {
            writer.collector.add(place(part), run);
        }
        writer.collector
    } else {
        let mut routing = Routing::new(worker, parts, like.rows);
        share.try_for_each(|keyed| routing.push(&keyed?))?;
        let routed = routing.finish_as(place)?;
        let mut collector = Collector::new(worker, folder);
        for (&place, runs) in &routed.buckets {
            collector.expect(runs.rows);
            for rows in worker.blocks(runs, 0..runs.rows) {
                collector.push(place, &read_batch(runs, rows)?)?;
                worker.comm.check()?;
            }
        }
        routed.discard(worker)?;
        collector
    };
    collector.finish_cut_by(like.schema(), parts, |place| place / runs_a_part)
}
