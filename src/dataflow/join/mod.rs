//! The join: the left rows in their order, each with its matches in the order of the right rows.
//!
//! A right side that fits in memory is held by every rank, and no left row moves. If only the left
//! keys fit, they first sift the right side. Where both are large, both are spread by hash.

mod held;
mod pairs;
mod spreading;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hashed::Hashed;
use super::sorter::Emit;
use super::{Collector, Scan, Worker};
use crate::budget::Reservation;
use crate::error::Result;
use crate::sql;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table};
use held::Held;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum How {
    #[default]
    Inner,
    Left,
    Semi,
    Anti,
}

impl How {
    pub fn fetches(self) -> bool {
        matches!(self, Self::Inner | Self::Left)
    }
}

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub rows: &'a dyn Scan,
    pub keys: &'a [usize],
}

#[derive(Clone, Copy)]
pub struct Join<'a> {
    pub left: Side<'a>,
    pub right: Side<'a>,
    /// In which the keys of both sides are compared.
    pub key_types: &'a [DataType],
    /// The right columns that go beside the left ones.
    pub fetched: &'a [usize],
    pub how: How,
}

/// Takes the next rows at a place of this rank's. The result is in the order of the places.
pub type Output<'o> = &'o mut dyn FnMut(usize, Batch) -> Result<()>;

impl Join<'_> {
    pub fn run(&self, worker: &Worker, output: Output) -> Result<()> {
        const FEW: u64 = 4;
        let left_rows = self.left.rows.like().rows;
        if FEW * left_rows >= self.right.rows.like().rows {
            return self.with_right_stored(worker, output);
        }
        let stored = self.left.rows.stored(worker)?;
        let join = Join { left: Side { rows: &stored, ..self.left }, ..*self };
        match join.sift_right(worker, &stored)? {
            None => join.with_right_stored(worker, output),
            Some(sifted) => Join { right: Side { rows: &sifted, ..self.right }, ..join }
                .with_right_stored(worker, output),
        }
    }

    fn with_right_stored(&self, worker: &Worker, output: Output) -> Result<()> {
        let Some(right) =
            self.may_fit(worker).then(|| self.right.rows.stored(worker)).transpose()?
        else {
            return spreading::join(self, worker, output);
        };
        let Some((held, _memory)) =
            self.hold(worker, &right, self.right.keys, self.fetched, self.how)?
        else {
            return spreading::join(
                &Join { right: Side { rows: &right, ..self.right }, ..*self },
                worker,
                output,
            );
        };
        let rank = worker.comm.rank();
        self.left.rows.scan(worker, "joining", &mut |_, batch| {
            let keys = Hashed::of(&self.keys_of(&batch, self.left.keys)?)?;
            held.join(worker, self.how, &keys, &batch, &mut |batch| output(rank, batch))
        })
    }

    /// Without values only distinct keys are held, which may be few.
    fn may_fit(&self, worker: &Worker) -> bool {
        !self.how.fetches() || self.right.rows.like().bytes() <= worker.budget.free()
    }

    /// The right rows that have a match, if the left keys fit in memory.
    fn sift_right(&self, worker: &Worker, left: &Table) -> Result<Option<Table>> {
        let Some((held, _memory)) = self.hold(worker, left, self.left.keys, &[], How::Semi)? else {
            return Ok(None);
        };
        let mut collector = Collector::new(worker, &worker.scratch);
        let emit: Emit = &mut |batch| collector.push(worker.comm.rank(), &batch);
        self.right.rows.scan(worker, "sifting", &mut |_, batch| {
            held.join(
                worker,
                How::Semi,
                &Hashed::of(&self.keys_of(&batch, self.right.keys)?)?,
                &batch,
                emit,
            )
        })?;
        collector.finish(self.right.rows.like().schema()).map(Some)
    }

    /// All rows of a table, on every rank, if they fit.
    fn hold(
        &self,
        worker: &Worker,
        table: &Table,
        keys: &[usize],
        values: &[usize],
        how: How,
    ) -> Result<Option<(Held, Reservation)>> {
        // The rest is for the pages and buffers of the other side.
        let room = worker.room_for_keys().min(worker.budget.free() / 8 * 7);
        let mut memory = worker.budget.reserve(room, "a join")?;
        let needed: Vec<Column> =
            keys.iter().chain(values).map(|&at| table.columns[at].clone()).collect();
        let needed = Table::new(table.rows, needed);
        let positions = Vec::from_iter(0..needed.columns.len());
        let (keys, values) = positions.split_at(keys.len());
        let read = |rows| {
            worker
                .comm
                .check()
                .and_then(|()| self.matchable(&read_batch(&needed, rows)?, keys, values))
        };
        let mut blocks = worker.blocks(&needed, 0..needed.rows).peekable();
        let batches = std::iter::once(0..0).chain(blocks.by_ref()).map(read);
        let held = Held::load(batches, keys.len(), how, room)?;
        memory.shrink_to(held.bytes);
        let fits = !worker.comm.any(blocks.peek().is_some())?;
        Ok(fits.then_some((held, memory)))
    }

    fn keys_of(&self, batch: &Batch, keys: &[usize]) -> Result<Vec<ArrayRef>> {
        keys.iter()
            .zip(self.key_types)
            .map(|(&at, to)| sql::cast(&batch.0[at], to, false))
            .collect()
    }

    /// The keys and then the values, of the rows whose key has no null.
    fn matchable(&self, batch: &Batch, keys: &[usize], values: &[usize]) -> Result<Batch> {
        let mut all = Batch(self.keys_of(batch, keys)?);
        let union = |all: Option<NullBuffer>, key: &ArrayRef| {
            NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref())
        };
        let nulls = all.0.iter().fold(None, union);
        all.0.extend(values.iter().map(|&at| batch.0[at].clone()));
        nulls.map_or(Ok(all.clone()), |nulls| {
            all.filter(&BooleanArray::new(nulls.into_inner(), None))
        })
    }
}
