//! Rows of any width in scratch buckets, each of which one rank goes on with.

use super::route::{Push, route_pushed};
use super::wide::Folding;
use super::{Keyed, Routed, Worker};
use crate::error::Result;
use crate::store::read_batch;
use crate::table::Batch;

#[must_use = "all ranks must discard it"]
pub struct Spread {
    routed: Routed,
    folding: Option<Folding>,
}

impl Spread {
    /// Of about this many rows over all ranks, with the columns of `no_rows`. A bucket has its rows
    /// in the order of the ranks that pushed them.
    pub fn new(
        worker: &Worker,
        buckets: usize,
        rows: u64,
        no_rows: Batch,
        produce: impl FnOnce(Push) -> Result<()>,
    ) -> Result<Self> {
        let folding = Folding::of(&no_rows)?;
        let routed = route_pushed(worker, buckets, rows, |push| {
            let mut fold = |Keyed { batch, parts }| match &folding {
                Some(folding) => push(Keyed { batch: folding.fold(batch)?, parts }),
                None => push(Keyed { batch, parts }),
            };
            fold(Keyed { batch: no_rows, parts: Vec::new() })?;
            produce(&mut fold)
        })?;
        Ok(Self { routed, folding })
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
        let table = self.routed.buckets.get(&bucket);
        table.into_iter().flat_map(move |table| {
            let blocks: Vec<_> = match &self.folding {
                Some(folding) => table.blocks(0..table.rows, folding.batch_bytes(worker)).collect(),
                None => worker.blocks(table, 0..table.rows).collect(),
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
