//! Exact quantiles without a sort. Each pass makes a histogram of the interval in which a wanted
//! value lies, and narrows that to one cell. A few passes leave a single value.

use serde::{Deserialize, Serialize};

use crate::dataflow::{Scan, Worker};
use crate::error::Result;
use crate::store::Plain;
use crate::table::{Batch, Table};

/// All histograms of a pass have about this many cells between them.
const ALL_CELLS: usize = 1 << 16;

/// The value that has `rank` smaller ones among those of a column within `low..=high`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub column: usize,
    pub low: u64,
    pub high: u64,
    pub rank: u64,
}

impl Wanted {
    fn interval(&self) -> (usize, u64, u64) {
        (self.column, self.low, self.high)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cell {
    count: u64,
    least: u64,
    most: u64,
}

impl Cell {
    const EMPTY: Self = Self { count: 0, least: u64::MAX, most: 0 };

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
    }
}

/// Finds the wanted values. `words` gives the matrix of a batch, row after row, as words that order as
/// its values do. All ranks call it.
pub fn select(
    worker: &Worker,
    table: &Table,
    words: impl Fn(&Batch) -> Vec<u64>,
    mut wanted: Vec<Wanted>,
) -> Result<Vec<u64>> {
    let mut passes = 0;
    while wanted.iter().any(|one| one.low < one.high) {
        passes += 1;
        let pass = || narrow(worker, table, &words, wanted).map(Plain);
        wanted = worker.step(&format!("pass {passes}"), pass)?.0;
    }
    Ok(wanted.into_iter().map(|one| one.low).collect())
}

fn narrow(
    worker: &Worker,
    table: &Table,
    words: impl Fn(&Batch) -> Vec<u64>,
    mut wanted: Vec<Wanted>,
) -> Result<Vec<Wanted>> {
    let open = wanted.iter().filter(|one| one.low < one.high);
    let mut intervals = Vec::from_iter(open.map(Wanted::interval));
    intervals.sort_unstable();
    intervals.dedup();
    let cells = (ALL_CELLS / intervals.len()).min(table.rows as usize).clamp(16, 4096);
    let cells = cells.next_power_of_two();
    let mut histograms = vec![Cell::EMPTY; intervals.len() * cells];
    table.scan(worker, "measuring", &mut |_, batch| {
        let words = words(&batch);
        let width = words.len() / batch.rows().max(1);
        for (&(column, low, high), histogram) in intervals.iter().zip(histograms.chunks_mut(cells))
        {
            let shift = (u64::BITS - (high - low).leading_zeros()).saturating_sub(cells.ilog2());
            for row in words.chunks_exact(width.max(1)) {
                let word = row[column];
                if word.wrapping_sub(low) <= high - low {
                    let one = Cell { count: 1, least: word, most: word };
                    histogram[((word - low) >> shift) as usize].add(one);
                }
            }
        }
        Ok(())
    })?;
    let histograms = worker.comm.all_reduce(histograms, |mut all, more| {
        for (cell, more) in all.iter_mut().zip(more) {
            cell.add(more);
        }
        all
    })?;

    for one in &mut wanted {
        let Ok(at) = intervals.binary_search(&one.interval()) else { continue };
        for cell in &histograms[at * cells..][..cells] {
            if one.rank < cell.count {
                (one.low, one.high) = (cell.least, cell.most);
                break;
            }
            one.rank -= cell.count;
        }
    }
    Ok(wanted)
}
