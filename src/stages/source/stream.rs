//! Some columns of an input, from its checkpoint or straight from the Parquet files that `read` left
//! unread. Of those, just the row groups are read in which a condition may hold.

use std::collections::HashMap;

use super::{Provenance, Reading, Source};
use crate::budget::Reservation;
use crate::dataflow::{Collector, Scan, Visit, Worker};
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
    own: Vec<Stretch>,
    _memory: Reservation,
}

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
        let own = own_share(worker, stretches);
        Ok(Self { table, unread: Some(Unread { source, how, own, _memory }) })
    }
}

fn own_share(worker: &Worker, stretches: Vec<Stretch>) -> Vec<Stretch> {
    let teams =
        worker.placement.teams(stretches.iter().map(|stretch| stretch.piece.bytes), |_| false);
    let own = Vec::from_iter(teams.own().map(|member| member.part));
    let stretches =
        stretches.into_iter().enumerate().filter(|(at, _)| own.binary_search(at).is_ok());
    let mut own = Vec::from_iter(stretches.map(|(_, stretch)| stretch));
    // Each stretch reads its file's footer again.
    own.dedup_by(|next, last| {
        let joins = next.file == last.file && last.piece.precedes(&next.piece);
        if joins {
            last.piece.extend(&next.piece);
            last.rows += next.rows;
        }
        joins
    });
    own
}

impl Stream {
    /// As `scan`, for as long as `visit` returns true.
    pub fn scan_while(
        &self,
        worker: &Worker,
        phase: &str,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<()> {
        let mut visit = |first: u64, batch: Batch| {
            worker.advance(batch.rows() as u64).and_then(|()| visit(first, batch))
        };
        let Some(Unread { source, how, own, .. }) = &self.unread else {
            let own = worker.share(self.table.rows);
            worker.begin(phase, length(&own), "rows");
            for rows in worker.blocks(&self.table, own) {
                if !visit(rows.start, read_batch(&self.table, rows)?)? {
                    break;
                }
            }
            return Ok(());
        };
        worker.begin(phase, own.iter().map(|stretch| stretch.rows).sum(), "rows");
        for (at, stretch) in own.iter().enumerate() {
            own.get(at + 1).inspect(|next| source.files[next.file].expect(&next.piece));
            let mut goes_on = true;
            source.read(
                &source.files[stretch.file],
                &stretch.piece,
                how,
                &worker.budget,
                |first, batch| {
                    goes_on = visit(stretch.first_row + first, batch)?;
                    Ok(goes_on)
                },
            )?;
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}

impl Scan for Stream {
    fn like(&self) -> &Table {
        &self.table
    }

    fn scan(&self, worker: &Worker, phase: &str, visit: Visit) -> Result<()> {
        self.scan_while(worker, phase, &mut |first, batch| visit(first, batch).map(|()| true))
    }

    fn stored(&self, worker: &Worker) -> Result<Table> {
        let Some(unread) = &self.unread else { return Ok(self.table.clone()) };
        let mut collector = Collector::new(worker, &worker.scratch);
        collector.expect(unread.own.iter().map(|stretch| stretch.rows).sum());
        self.scan(worker, "reading", &mut |_, batch| collector.push(worker.comm.rank(), &batch))?;
        collector.finish(self.table.schema())
    }
}
