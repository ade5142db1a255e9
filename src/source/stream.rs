//! Some columns of an input, wherever its rows are: in a checkpoint, in users' files, or yet to be
//! selected from those.

use std::ops::Range;

use super::chain::Chain;
use super::file_rows::FileRowsScan;
use crate::budget::Reservation;
use crate::dataflow::{Scan, TableWriter, Visit, Worker};
use crate::dataset::{Backing, Dataset, Mark};
use crate::error::{Result, error};
use crate::sql::Expr;
use crate::store::read_batch;
use crate::table::{Batch, Table, length, share_of_ranges};

/// The scan of an input. An operator cannot tell where the rows come from.
pub struct Stream {
    table: Table,
    rows: Rows,
    _memory: Option<Reservation>,
}

enum Rows {
    Stored,
    Files(FileRowsScan),
    Selected(Box<SelectedRows>),
}

struct SelectedRows {
    input: Stream,
    chain: Chain,
    /// The positions, in the chain's result, of the columns that are wanted.
    columns: Vec<usize>,
    /// They are absent if no row is dropped.
    marks: Option<Vec<Mark>>,
}

impl Stream {
    /// The memory that reading these columns takes beside the batches.
    pub fn memory(input: &Dataset, columns: &[usize]) -> u64 {
        match &input.backing {
            Backing::Stored => 0,
            Backing::Files(scan) => {
                columns.iter().filter_map(|&at| scan.columns.get(at)).map(|one| one.memory).sum()
            }
            Backing::Selected(selected) => Chain::new(&selected.input, &selected.queries)
                .map_or(0, |chain| Self::memory(&selected.input, &chain.needed())),
        }
    }

    /// `whole` is the table of `input`, with its spellings apart or not.
    pub fn open(
        worker: &Worker,
        input: &Dataset,
        whole: &Table,
        columns: &[usize],
    ) -> Result<Self> {
        let table =
            Table::new(whole.rows, columns.iter().map(|&at| whole.columns[at].clone()).collect());
        let mut memory = None;
        let rows = match &input.backing {
            Backing::Stored => Rows::Stored,
            Backing::Files(scan) => {
                let origin = input.origin.clone();
                let origin = origin.ok_or_else(|| error!(Bug, "its input has lost its files"))?;
                let rows = FileRowsScan::new(origin, scan.clone(), whole, columns)?;
                memory =
                    Some(worker.budget.reserve(Self::memory(input, columns), "reading files")?);
                Rows::Files(rows)
            }
            Backing::Selected(selected) => {
                let chain = Chain::new(&selected.input, &selected.queries)?;
                let input = Self::open(worker, &selected.input, chain.input(), &chain.needed())?;
                let (columns, marks) = (columns.to_vec(), selected.marks.clone());
                Rows::Selected(Box::new(SelectedRows { input, chain, columns, marks }))
            }
        };
        Ok(Self { table, rows, _memory: memory })
    }

    /// Lets later scans of these rows leave out some for which a condition on `whole` does not hold.
    /// All ranks call it.
    pub fn prune(
        &mut self,
        worker: &Worker,
        whole: &Table,
        condition: &Expr,
        rows: &[Range<u64>],
    ) -> Result<()> {
        match &mut self.rows {
            Rows::Files(files) => files.prune(worker, whole, condition, rows),
            Rows::Stored | Rows::Selected(_) => Ok(()),
        }
    }

    /// How many rows are made in vain by a scan that begins at this one.
    pub fn rows_to_skip(&self, row: u64) -> u64 {
        match &self.rows {
            Rows::Stored => 0,
            Rows::Files(files) => files.rows_to_skip(row),
            Rows::Selected(selected) => {
                let mark = selected.marks_around(&(row..row + 1)).next();
                let start = mark.map_or(Mark::default(), |[start, _]| start);
                row - start.row + selected.input.rows_to_skip(start.input_row)
            }
        }
    }

    /// Writes the rows to scratch space, and scans them from there. All ranks call it.
    pub fn into_stored(self, worker: &Worker) -> Result<Self> {
        Ok(Self { table: self.stored(worker)?, rows: Rows::Stored, _memory: None })
    }

    /// As `scan`, for as long as `visit` returns true.
    pub fn scan_while(
        &self,
        worker: &Worker,
        phase: &str,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<()> {
        let own = self.ranges(worker, std::slice::from_ref(&(0..self.table.rows)));
        worker.begin(phase, own.iter().map(length).sum(), "rows");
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
        match &self.rows {
            Rows::Files(files) => files.scan_while(worker, rows, visit),
            Rows::Selected(selected) => selected.scan_while(worker, rows, visit),
            Rows::Stored => {
                for rows in worker.blocks(&self.table, rows) {
                    worker.advance(length(&rows))?;
                    if !visit(rows.start, read_batch(&self.table, rows)?)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }
}

impl SelectedRows {
    /// The pairs of marks between which these rows lie.
    fn marks_around(&self, rows: &Range<u64>) -> impl Iterator<Item = [Mark; 2]> {
        let pairs = match &self.marks {
            None => vec![[rows.start, rows.end].map(|row| Mark { input_row: row, row })],
            Some(marks) => {
                let first = marks.partition_point(|mark| mark.row <= rows.start) - 1;
                let pairs = marks[first..].windows(2).map(|pair| [pair[0], pair[1]]);
                pairs.take_while(|[start, _]| start.row < rows.end).collect()
            }
        };
        pairs.into_iter().filter(|[start, end]| start.row < end.row)
    }

    fn scan_while(
        &self,
        worker: &Worker,
        rows: Range<u64>,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<bool> {
        let mut goes_on = true;
        for [start, end] in self.marks_around(&rows) {
            let mut reached = start.row;
            let input_rows = start.input_row..end.input_row;
            self.input.scan_range_while(worker, input_rows, &mut |first, batch| {
                self.chain.feed(worker, first, &batch, &mut |made| {
                    self.chain.check_memory(worker, self.chain.largest_growth())?;
                    let start = reached;
                    reached += made.rows() as u64;
                    let own = start.max(rows.start)..reached.min(rows.end);
                    if goes_on && !own.is_empty() {
                        let made =
                            Batch(self.columns.iter().map(|&at| made.0[at].clone()).collect());
                        let slice = made.slice((own.start - start) as usize, length(&own) as usize);
                        goes_on = visit(own.start, slice)?;
                    }
                    Ok(())
                })?;
                Ok(goes_on && reached < rows.end)
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(goes_on)
    }
}

impl Scan for Stream {
    fn like(&self) -> &Table {
        &self.table
    }

    fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        match &self.rows {
            Rows::Stored => self.table.ranges(worker, missing),
            Rows::Files(files) => files.ranges(worker, missing),
            Rows::Selected(selected) if selected.marks.is_none() => {
                selected.input.ranges(worker, missing)
            }
            Rows::Selected(selected) => {
                let mut ranges = Vec::new();
                for own in share_of_ranges(missing, worker.comm.rank(), worker.comm.size()) {
                    for [start, end] in selected.marks_around(&own) {
                        ranges.push(start.row.max(own.start)..end.row.min(own.end));
                    }
                }
                ranges
            }
        }
    }

    fn scan_range(&self, worker: &Worker, rows: Range<u64>, visit: Visit) -> Result<()> {
        self.scan_range_while(worker, rows, &mut |first, batch| {
            visit(first, batch).map(|()| true)
        })?;
        Ok(())
    }

    fn stored(&self, worker: &Worker) -> Result<Table> {
        if let Rows::Stored = self.rows {
            return Ok(self.table.clone());
        }
        let mut stored = TableWriter::begin(worker, &worker.scratch, self.table.rows)?;
        stored.write_scan("reading", self, |output, _, batch| output.push(&batch))?;
        stored.finish(self.table.schema())
    }
}
