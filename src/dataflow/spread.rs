//! Rows of any width in scratch buckets, each of which one rank goes on with.

use std::ops::Range;

use super::hashed::Hashed;
use super::route::{RangeRouting, Routed};
use super::runs::Keyed;
use super::scan::Scan;
use super::takers::Takers;
use super::wide::Folding;
use super::worker::Worker;
use crate::error::Result;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table};

/// Takes the next rows of a range.
pub type Push<'p> = &'p mut dyn FnMut(Keyed) -> Result<()>;

/// Routes ranges of some input into a `Spread`.
#[must_use = "all ranks must deliver it"]
pub struct Spreading<'a> {
    pub routing: RangeRouting<'a>,
    folding: Option<Folding>,
    no_rows: Batch,
}

impl<'a> Spreading<'a> {
    /// Begins to route about this many rows with the columns of `no_rows`, which come from
    /// `0..total` of something. All ranks call it.
    pub fn begin(
        worker: &'a Worker,
        buckets: usize,
        rows: u64,
        mut no_rows: Batch,
        total: u64,
    ) -> Result<Self> {
        let folding = Folding::of(&no_rows)?;
        if let Some(folding) = &folding {
            no_rows = folding.fold(no_rows)?;
        }
        let columns = no_rows.0.iter().map(|array| Column::new("", array.data_type().clone()));
        let like = Table::new(rows, columns.collect());
        let routing = RangeRouting::begin(worker, buckets, &like, total)?;
        Ok(Self { routing, folding, no_rows })
    }

    /// Reserves the buffers now, and not at the first row.
    pub fn reserve_buffers(&mut self) {
        self.routing.output.prepare(&self.no_rows);
    }

    /// Routes the rows that `work` pushes for a missing range.
    pub fn write(
        &mut self,
        range: Range<u64>,
        work: impl FnOnce(Push) -> Result<()>,
    ) -> Result<()> {
        self.routing.write(range, |runs| {
            work(&mut |mut keyed| {
                if let Some(folding) = &self.folding {
                    keyed.batch = folding.fold(keyed.batch)?;
                }
                runs.push(&keyed)
            })
        })
    }

    /// Hands each bucket to its taker. All ranks call it.
    pub fn deliver(self, takers: &Takers) -> Result<Spread> {
        Ok(Spread { routed: self.routing.deliver(takers)?, folding: self.folding })
    }
}

/// Buckets by the hash of a key, in which rows with equal keys meet. Joins, grouping and numbering
/// all use it.
#[derive(Clone, Copy)]
pub struct HashBuckets<'a> {
    pub count: usize,
    pub takers: &'a Takers,
    /// How many of the first columns are the key.
    pub keys: usize,
}

impl HashBuckets<'_> {
    /// Routes the rows that `prepare` makes of each batch and its first row's number. The scope's
    /// name must hold the count of buckets. All ranks call it.
    pub fn spread(
        self,
        worker: &Worker,
        phase: &str,
        scan: &dyn Scan,
        prepare: impl Fn(u64, Batch) -> Result<Batch>,
    ) -> Result<Spread> {
        let no_rows = prepare(0, scan.no_rows()?)?;
        let rows = scan.like().rows;
        let mut spreading = Spreading::begin(worker, self.count, rows, no_rows, scan.positions())?;
        let own = scan.ranges(worker, spreading.routing.missing());
        worker.begin_rows(phase, &own);
        for rows in own {
            spreading.write(rows.clone(), |push| {
                scan.scan_range(worker, rows, &mut |first, batch| {
                    push(self.keyed(prepare(first, batch)?)?)
                })
            })?;
        }
        spreading.deliver(self.takers)
    }

    /// The rows with the bucket of each.
    pub fn keyed(self, batch: Batch) -> Result<Keyed> {
        Ok(Keyed { parts: Hashed::of(&batch.0[..self.keys])?.buckets(self.count), batch })
    }
}

/// This rank's buckets. Each has its rows in the order of the input.
#[must_use = "all ranks must discard it"]
pub struct Spread {
    routed: Routed,
    folding: Option<Folding>,
}

impl From<Routed> for Spread {
    fn from(routed: Routed) -> Self {
        Self { routed, folding: None }
    }
}

impl Spread {
    /// The rows in this rank's buckets.
    pub fn rows(&self) -> u64 {
        self.routed.rows()
    }

    pub fn rows_in(&self, bucket: usize) -> u64 {
        self.routed.buckets.get(&bucket).map_or(0, |table| table.rows)
    }

    pub fn bytes_in(&self, bucket: usize) -> u64 {
        self.routed.buckets.get(&bucket).map_or(0, Table::bytes)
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
                match &self.folding {
                    Some(folding) => folding.unfold(&batch.0),
                    None => Ok(batch),
                }
            })
        })
    }

    pub fn discard(self, worker: &Worker) -> Result<()> {
        self.routed.discard(worker)
    }
}
