//! Route by key: a stable counting sort across ranks, in which no row is sent.
//!
//! Each rank sorts its own ranges of the input by bucket, into its own pack. A bucket is the runs
//! of all ranges in their order, so only the index of those runs travels. A range's runs are a unit
//! of progress.

use std::collections::BTreeMap;
use std::ops::Range;

use super::runs::{Keyed, RunWriter, Runs, routing_bytes};
use super::takers::Takers;
use super::unit_writer::UnitWriter;
use super::units::Units;
use super::worker::Worker;
use crate::error::Result;
use crate::store::Segment;
use crate::table::{Column, Table, length};

/// Routes ranges of some input into scratch buckets.
pub type RangeRouting<'a> = UnitWriter<'a, RunWriter<'a>>;

impl<'a> RangeRouting<'a> {
    /// Begins to route as many rows and columns as `like` has, from `0..total` of something.
    /// The scope's name must hold whatever decides a row's bucket. All ranks call it.
    pub fn begin(worker: &'a Worker, buckets: usize, like: &Table, total: u64) -> Result<Self> {
        /// The index of the runs may take this part of the free memory.
        const PART_FOR_INDEX: u64 = 16;
        let units = worker.operation("route", || worker.units("runs", total))?;
        let unit_bytes = routing_bytes(buckets, like.columns.len()).max(1);
        let most_units = (worker.budget.free() / PART_FOR_INDEX / unit_bytes).clamp(2, 64);
        let runs = RunWriter::new(worker, &worker.scratch, buckets, like.rows);
        Ok(Self::new(units, runs).at_most(most_units))
    }

    /// Hands each bucket to its taker. All ranks call it.
    pub fn deliver(self, takers: &Takers) -> Result<Routed> {
        self.deliver_as(takers, |part, _| part)
    }

    /// Like `deliver`. `bucket_of` gives a run's bucket, from its partition and its range's start.
    pub fn deliver_as(
        self,
        takers: &Takers,
        bucket_of: impl Fn(usize, u64) -> usize,
    ) -> Result<Routed> {
        let worker = self.output.worker;
        let mut written = Vec::new();
        let mut parcels = BTreeMap::<usize, Vec<(u64, Runs)>>::new();
        for unit in self.into_units()?.finish_own() {
            let start = unit.range.start;
            let mut by_taker = BTreeMap::<usize, Vec<_>>::new();
            for (part, run) in unit.value.by_part {
                let bucket = bucket_of(part, start);
                if let Some(taker) = takers.of(bucket) {
                    by_taker.entry(taker).or_default().push((bucket, run.clone()));
                }
                written.push(run);
            }
            for (taker, by_part) in by_taker {
                let runs = Runs { types: unit.value.types.clone(), by_part };
                parcels.entry(taker).or_default().push((start, runs));
            }
        }
        let received = worker.comm.deliver(parcels)?.into_iter().flat_map(|(_, runs)| runs);
        let mut received = Vec::from_iter(received);
        received.sort_by_key(|(start, _)| *start);
        let mut buckets = BTreeMap::new();
        for (_, Runs { types, by_part }) in received {
            let schema = Vec::from_iter(types.into_iter().map(|of| Column::new("", of)));
            for (bucket, run) in by_part {
                let table = buckets.entry(bucket).or_insert_with(|| Table::new(0, schema.clone()));
                run.append_to(table);
            }
        }
        Ok(Routed { buckets, written })
    }
}

/// Routes the rows that `keyed` gives for each range of those of `like`. All ranks call it.
pub fn route_ranges(
    worker: &Worker,
    phase: &str,
    like: &Table,
    buckets: usize,
    takers: &Takers,
    keyed: impl Fn(Range<u64>) -> Result<Keyed>,
) -> Result<Routed> {
    let mut routing = RangeRouting::begin(worker, buckets, like, like.rows)?;
    let share = routing.share();
    worker.begin_rows(phase, &share);
    for rows in worker.blocks_of_ranges(like, share) {
        worker.advance(length(&rows))?;
        routing.write(rows.clone(), |runs| runs.push(&keyed(rows)?))?;
    }
    routing.deliver(takers)
}

/// Routes whatever each rank pushes, and commits no progress. A bucket has its rows in rank order.
#[must_use = "all ranks must finish it"]
pub struct Routing<'a> {
    routing: RangeRouting<'a>,
    buckets: usize,
}

impl<'a> Routing<'a> {
    /// `rows` is about how many all ranks will push.
    pub fn new(worker: &'a Worker, buckets: usize, rows: u64) -> Self {
        let units = Units::unrecorded(worker, worker.comm.size() as u64);
        let runs = RunWriter::new(worker, &worker.scratch, buckets, rows);
        Self { routing: UnitWriter::new(units, runs), buckets }
    }

    pub fn push(&mut self, keyed: &Keyed) -> Result<()> {
        self.routing.output.push(keyed)
    }

    /// Deals the buckets to the ranks in turn.
    pub fn finish(mut self) -> Result<Routed> {
        let comm = self.routing.output.worker.comm;
        // All that this rank has pushed is one unit, which has the rank's number.
        self.routing.write(comm.rank() as u64..comm.rank() as u64 + 1, |_| Ok(()))?;
        self.routing.deliver(&Takers::of_all(comm, self.buckets))
    }
}

/// Scratch rows in buckets, each of which only the rank that takes it knows of.
#[must_use = "all ranks must discard it"]
pub struct Routed {
    /// This rank's buckets that have rows, ascending.
    pub buckets: BTreeMap<usize, Table>,
    /// The runs that this rank must release.
    written: Vec<Segment>,
}

impl Routed {
    /// The rows in this rank's buckets.
    pub fn rows(&self) -> u64 {
        self.buckets.values().map(|table| table.rows).sum()
    }

    pub fn discard(self, worker: &Worker) -> Result<()> {
        worker.release(self.written.iter().flat_map(Segment::shards))
    }
}
