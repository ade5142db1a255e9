//! Some columns of an input, from its checkpoint or straight from the Parquet files that `read` left
//! unread. Of those, just the row groups are read in which a condition may hold.

use std::collections::HashMap;
use std::ops::Range;

use super::{Provenance, Reading, Source};
use crate::budget::Reservation;
use crate::dataflow::{Scan, TableWriter, Visit, Worker};
use crate::formats::reader::{As, Piece};
use crate::sql::Expr;
use crate::stages::prelude::*;
use crate::store::read_batch;
use crate::table::length;

pub struct Stream {
    table: Table,
    unread: Option<Unread>,
}

struct Unread {
    source: Source,
    how: Vec<Reading>,
    /// The row groups that are needed.
    groups: Vec<Stretch>,
    _memory: Reservation,
}

#[derive(Clone)]
struct Stretch {
    file: usize,
    piece: Piece,
    first_row: u64,
    rows: u64,
}

impl Stream {
    /// What reading these columns takes beside the batches.
    pub fn memory(input: &Dataset, columns: &[usize]) -> u64 {
        let provenance = input.is_unread().then(|| Provenance::of(input)).flatten();
        provenance.map_or(0, |provenance| columns.iter().map(|&at| provenance.columns[at].1).sum())
    }

    /// `whole` is the table of `input`, with its spellings apart or not. All ranks call it. Rows
    /// for which the `condition` does not hold may be left out.
    pub fn open(
        worker: &Worker,
        input: &Dataset,
        whole: &Table,
        columns: &[usize],
        condition: Option<&Expr>,
    ) -> Result<Self> {
        let table =
            Table::new(whole.rows, columns.iter().map(|&at| whole.columns[at].clone()).collect());
        if !input.is_unread() {
            return Ok(Self { table, unread: None });
        }
        let provenance =
            Provenance::of(input).ok_or_else(|| error!(Bug, "its input has lost its files"))?;
        let options = &provenance.options;
        let source = Source::open(
            worker.comm,
            &provenance.files,
            options.dialect.clone(),
            options.role.clone(),
        )?;
        let typed = |at: usize| (provenance.columns[at].0, whole.columns[at].data_type.clone());
        for &at in columns {
            let position = provenance.columns[at].0;
            source.require(position, provenance.ids.contains(&position))?;
        }
        // A struct's fields have no bounds here.
        let mut names = condition.map(Expr::columns).unwrap_or_default();
        names.retain(|name| {
            whole.position(name).is_ok_and(|at| provenance.columns[at].0 < source.whole_columns())
        });
        let tested = Vec::from_iter(whole.positions(&names)?.into_iter().map(typed));
        let judged = condition.map(|condition| {
            worker.comm.in_turn(&source.files, |file| {
                // It may lack the columns too.
                if file.rows == 0 {
                    return Ok(Vec::new());
                }
                let positions = Vec::from_iter(tested.iter().map(|(at, _)| *at));
                let positions = source.positions_in(file, &positions).into_iter().flatten();
                let own = Vec::from_iter(positions.zip(tested.iter().map(|(_, to)| to.clone())));
                let bounds = names.iter().zip(file.bounds(&own)?);
                let bounds =
                    HashMap::from_iter(bounds.filter_map(|(name, known)| Some((*name, known?))));
                Ok(condition.may_hold(file.row_groups().len(), &bounds))
            })
        });
        let needed = judged.transpose()?;

        let mut stretches = Vec::new();
        let mut first_row = 0;
        for (file, opened) in source.files.iter().enumerate() {
            for (group, (piece, rows)) in opened.row_groups().into_iter().enumerate() {
                if rows > 0 && needed.as_ref().is_none_or(|needed| needed[file][group]) {
                    stretches.push(Stretch { file, piece, first_row, rows });
                }
                first_row += rows;
            }
        }
        let how = columns.iter().map(|&at| typed(at)).map(|(at, to)| (at, As::plain(to))).collect();
        let _memory = worker.budget.reserve(Self::memory(input, columns), "reading Parquet")?;
        Ok(Self { table, unread: Some(Unread { source, how, groups: stretches, _memory }) })
    }

    /// As `scan`, for as long as `visit` returns true.
    pub fn scan_while(
        &self,
        worker: &Worker,
        phase: &str,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<()> {
        let own = self.ranges(worker, std::slice::from_ref(&(0..self.table.rows)));
        worker.begin_rows(phase, &own);
        for rows in own {
            if !self.scan_range_while(worker, rows, visit)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether `visit` always returned true.
    fn scan_range_while(
        &self,
        worker: &Worker,
        rows: Range<u64>,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<bool> {
        let mut visit = |first: u64, batch: Batch| {
            worker.advance(batch.rows() as u64).and_then(|()| visit(first, batch))
        };
        let Some(unread @ Unread { source, how, .. }) = &self.unread else {
            for rows in worker.blocks(&self.table, rows) {
                if !visit(rows.start, read_batch(&self.table, rows)?)? {
                    return Ok(false);
                }
            }
            return Ok(true);
        };
        let mut stretches = unread.groups_with(&rows).to_vec();
        // Each stretch reads its file's footer again.
        stretches.dedup_by(|next, last| {
            let joins = next.file == last.file && last.piece.precedes(&next.piece);
            if joins {
                last.piece.extend(&next.piece);
                last.rows += next.rows;
            }
            joins
        });
        let mut goes_on = true;
        for stretch in stretches {
            let file = &source.files[stretch.file];
            source.read(file, &stretch.piece, how, &worker.budget, |first, batch| {
                let first = stretch.first_row + first;
                let own = first.max(rows.start)..rows.end.min(first + batch.rows() as u64);
                if !own.is_empty() {
                    let batch = batch.slice((own.start - first) as usize, length(&own) as usize);
                    goes_on = visit(own.start, batch)?;
                }
                Ok(goes_on)
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(goes_on)
    }
}

impl Unread {
    fn groups_with(&self, rows: &Range<u64>) -> &[Stretch] {
        let first = self.groups.partition_point(|group| group.first_row + group.rows <= rows.start);
        let end = self.groups.partition_point(|group| group.first_row < rows.end);
        &self.groups[first..end]
    }
}

impl Scan for Stream {
    fn like(&self) -> &Table {
        &self.table
    }

    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        /// Smaller row groups of one file are read together.
        const RANGE_BYTES: u64 = 16 << 20;
        let Some(unread) = &self.unread else { return self.table.ranges(worker, missing) };
        let mut parts = Vec::new();
        for rows in missing {
            for group in unread.groups_with(rows) {
                let end = rows.end.min(group.first_row + group.rows);
                parts.push((group.file, group.first_row.max(rows.start)..end, group.piece.bytes));
            }
        }
        let teams = worker.placement.teams(parts.iter().map(|(.., bytes)| *bytes), |_| false);
        let largest = if crate::hooks::HOOKS.piece.is_some() { 0 } else { RANGE_BYTES };
        let mut own: Vec<(usize, Range<u64>, u64)> = Vec::new();
        for (file, rows, bytes) in teams.own().map(|member| parts[member.part].clone()) {
            match own.last_mut() {
                Some(last) if last.0 == file && last.1.end == rows.start && last.2 < largest => {
                    last.1.end = rows.end;
                    last.2 += bytes;
                }
                _ => own.push((file, rows, bytes)),
            }
        }
        own.into_iter().map(|(_, rows, _)| rows).collect()
    }

    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()> {
        self.scan_range_while(worker, rows, &mut |first, batch| {
            visit(first, batch).map(|()| true)
        })?;
        Ok(())
    }

    fn stored(&self, worker: &Worker) -> Result<Table> {
        if self.unread.is_none() {
            return Ok(self.table.clone());
        }
        let mut stored = TableWriter::begin(worker, &worker.scratch, self.table.rows)?;
        stored.write_scan("reading", self, |output, _, batch| output.push(&batch))?;
        stored.finish(self.table.schema())
    }
}
