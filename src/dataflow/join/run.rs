//! A join's choice of strategy, and the broadcast hash join.
//!
//! If the left side is small, its keys first serve as a semi-join filter for the right side.

use std::ops::Range;

use super::broadcast::load_on_every_rank;
use super::build_side::{BuildSide, Holding};
use super::grace;
use super::sides::{How, Join, Project, Side};
use crate::budget::Reservation;
use crate::dataflow::hashed::Hashed;
use crate::dataflow::{TableWriter, Worker};
use crate::error::Result;
use crate::store::Folder;
use crate::table::{Column, Table};

impl Join<'_> {
    /// Writes the result as a table. It is a resumable operation.
    pub fn run(
        &self,
        worker: &Worker,
        folder: &Folder,
        schema: Vec<Column>,
        project: Project,
    ) -> Result<Table> {
        worker.operation("join", || {
            let mut joined = TableWriter::begin(worker, folder, self.left.rows.like().rows)?;
            if !joined.is_complete() {
                self.filter_and_join(worker, &mut joined, project)?;
            }
            joined.finish(schema)
        })
    }

    fn filter_and_join(
        &self,
        worker: &Worker,
        joined: &mut TableWriter,
        project: Project,
    ) -> Result<()> {
        const FEW: u64 = 4;
        let has_few_left_rows = FEW * self.left.rows.like().rows < self.right.rows.like().rows;
        if !has_few_left_rows {
            return self.hash_join(worker, joined, project);
        }
        let left = worker.within("left", || self.left.rows.stored(worker))?;
        let join = Join { left: Side { rows: &left, ..self.left }, ..*self };
        if !worker.was_chosen(grace::BUCKETS)?
            && let Some(right) = worker.within("filter", || join.filter_right(worker, &left))?
        {
            let join = Join { right: Side { rows: &right, ..self.right }, ..join };
            return worker.within("filtered", || join.hash_join(worker, joined, project));
        }
        join.hash_join(worker, joined, project)
    }

    fn hash_join(&self, worker: &Worker, joined: &mut TableWriter, project: Project) -> Result<()> {
        // Without values only distinct keys are held, which may be few.
        let may_fit = !self.how.fetches() || self.right.rows.like().bytes() <= worker.budget.free();
        if !may_fit || worker.was_chosen(grace::BUCKETS)? {
            return grace::join(self, worker, joined, project);
        }
        let right = worker.within("right", || self.right.rows.stored(worker))?;
        let columns = [self.right.keys, self.fetched].concat();
        let holding = Holding::for_join(self.how);
        let Some((build_side, _memory)) =
            self.load(worker, &right, &columns, holding, joined.missing())?
        else {
            let join = Join { right: Side { rows: &right, ..self.right }, ..*self };
            return grace::join(&join, worker, joined, project);
        };
        joined.write_scan("joining", self.left.rows, |output, _, batch| {
            let keys = Hashed::of(&self.keys_of(&batch, self.left.keys)?)?;
            let mut emit = |rows| output.push(&project(rows));
            build_side.probe(worker, self.how, &keys, &batch, &mut emit)
        })
    }

    /// The right rows that have a match; `None` if the left keys do not fit in memory.
    fn filter_right(&self, worker: &Worker, left: &Table) -> Result<Option<Table>> {
        let right = self.right.rows;
        let mut kept = TableWriter::begin(worker, &worker.scratch, right.positions())?;
        if !kept.is_complete() {
            let Some((filter, _memory)) =
                self.load(worker, left, self.left.keys, Holding::Keys, kept.missing())?
            else {
                return Ok(None);
            };
            kept.write_scan("filtering", right, |output, _, batch| {
                let keys = Hashed::of(&self.keys_of(&batch, self.right.keys)?)?;
                filter.probe(worker, How::Semi, &keys, &batch, &mut |rows| output.push(&rows))
            })?;
        }
        kept.finish(right.like().schema()).map(Some)
    }

    /// Loads some columns of a table on every rank, if they fit. The key's columns come first.
    fn load(
        &self,
        worker: &Worker,
        table: &Table,
        columns: &[usize],
        holding: Holding,
        to_probe: &[Range<u64>],
    ) -> Result<Option<(BuildSide, Reservation)>> {
        // The rest is for the pages and buffers of the other side.
        let room = worker.room_for_keys().min(worker.budget.free() / 8 * 7);
        let mut memory = worker.budget.reserve(room, "a join")?;
        let needed = columns.iter().map(|&at| table.columns[at].clone());
        let needed = Table::new(table.rows, needed.collect());
        let positions = Vec::from_iter(0..columns.len());
        let (keys, values) = positions.split_at(self.key_types.len());
        let loaded = load_on_every_rank(worker, &needed, to_probe, |batches| {
            let batches = batches.map(|batch| self.matchable(&batch?, keys, values));
            BuildSide::load(batches, keys.len(), holding, room)
        })?;
        let Some(build_side) = loaded else { return Ok(None) };
        memory.shrink_to(build_side.bytes);
        Ok(Some((build_side, memory)))
    }
}
