//! Rows of any width in scratch buckets, each of which one rank goes on with.

use std::ops::Range;

use super::route::Routing;
use super::wide::Folding;
use super::{Keyed, Routed, Worker};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::Batch;

/// Takes the next rows of this rank's share.
pub type Push<'p> = &'p mut dyn FnMut(Keyed) -> Result<()>;

/// A `Spread` in the making.
#[must_use = "all ranks must finish it"]
pub struct Spreading<'a> {
    routing: Routing<'a>,
    folding: Option<Folding>,
}

impl<'a> Spreading<'a> {
    /// Of about this many rows over all ranks, with the columns of `no_rows`.
    pub fn new(worker: &'a Worker, buckets: usize, rows: u64, no_rows: Batch) -> Result<Self> {
        let folding = Folding::of(&no_rows)?;
        let mut spreading = Self { routing: Routing::new(worker, buckets, rows), folding };
        spreading.push(Keyed { batch: no_rows, parts: Vec::new() })?;
        Ok(spreading)
    }

    pub fn push(&mut self, mut keyed: Keyed) -> Result<()> {
        if let Some(folding) = &self.folding {
            keyed.batch = folding.fold(keyed.batch)?;
        }
        self.routing.push(&keyed)
    }

    pub fn finish(self) -> Result<Spread> {
        Ok(Spread { routed: self.routing.finish()?, folding: self.folding })
    }
}

/// A bucket has its rows in the order of the ranks that pushed them.
#[must_use = "all ranks must discard it"]
pub struct Spread {
    routed: Routed,
    folding: Option<Folding>,
}

impl Spread {
    /// Of the rows that `produce` pushes into a `Spreading`.
    pub fn new(
        worker: &Worker,
        buckets: usize,
        rows: u64,
        no_rows: Batch,
        produce: impl FnOnce(Push) -> Result<()>,
    ) -> Result<Self> {
        let mut spreading = Spreading::new(worker, buckets, rows, no_rows)?;
        produce(&mut |keyed| spreading.push(keyed))?;
        spreading.finish()
    }

    /// This rank's.
    pub fn rows(&self) -> u64 {
        self.routed.rows()
    }

    pub fn rows_in(&self, bucket: usize) -> u64 {
        self.routed.buckets.get(&bucket).map_or(0, |table| table.rows)
    }

    pub fn bytes_in(&self, bucket: usize) -> u64 {
        self.routed.buckets.get(&bucket).map_or(0, |table| table.bytes())
    }

    pub fn read(&self, worker: &Worker, bucket: usize) -> impl Iterator<Item = Result<Batch>> {
        self.read_rows(worker, bucket, 0..self.rows_in(bucket))
    }

    pub fn read_rows(
        &self,
        worker: &Worker,
        bucket: usize,
        rows: Range<u64>,
    ) -> impl Iterator<Item = Result<Batch>> {
        let table = self.routed.buckets.get(&bucket);
        table.into_iter().flat_map(move |table| {
            let blocks: Vec<_> = match &self.folding {
                Some(folding) => table.blocks(rows.clone(), folding.batch_bytes(worker)).collect(),
                None => worker.blocks(table, rows.clone()).collect(),
            };
            blocks.into_iter().map(move |rows| {
                worker.comm.check()?;
                let batch = read_batch(table, rows)?;
                self.folding
                    .as_ref()
                    .map_or_else(|| Ok(batch.clone()), |folding| folding.unfold(&batch.0))
            })
        })
    }

    pub fn discard(self, worker: &Worker) -> Result<()> {
        self.routed.discard(worker)
    }
}
