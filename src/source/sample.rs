//! Some rows from all over a table, for guesses that a user will check.

use super::table::{Reading, Source};
use super::want::Want;
use crate::budget::{Budget, MIB};
use crate::error::Result;
use crate::formats::reader::Evidence;
use crate::store::read_batch;
use crate::table::{Batch, Table};

const MOST_PIECES: usize = 16;
const MOST_ROWS: usize = 1 << 17;
const MOST_BYTES: usize = 64 << 20;

/// The first rows of some pieces of a table's files.
pub struct Sample {
    /// The columns that all files have, in the types that these rows show, and about how many rows.
    pub table: Table,
    pub rows: Batch,
    /// Whether they are all of its rows.
    pub is_whole: bool,
}

impl Source {
    /// One rank draws it alone.
    pub fn sample(&self) -> Result<Sample> {
        let columns = (0..self.whole_columns()).filter(|&at| self.require(at, false).is_ok());
        let wanted = Vec::from_iter(columns.map(|at| (at, Want::Any)));
        let untyped = self.as_evidence(&wanted);
        let mut evidence = vec![Evidence::default(); untyped.len()];
        if !untyped.is_empty() {
            for batch in self.some_batches(&untyped)?.0 {
                for (evidence, column) in evidence.iter_mut().zip(&batch.0) {
                    evidence.observe(column, 0, 0);
                }
            }
        }
        let typed = self.type_columns(&wanted, &evidence)?.into_iter();
        let (schema, readings): (Vec<_>, Vec<_>) =
            typed.map(|one| (one.column, one.reading)).unzip();
        let table = Table::new(self.rows, schema);
        let (mut batches, is_whole) = self.some_batches(&readings)?;
        batches.push(read_batch(&table, 0..0)?);
        Ok(Sample { table, rows: Batch::concat(&batches)?, is_whole })
    }

    /// Also says whether they have all rows.
    fn some_batches(&self, readings: &[Reading]) -> Result<(Vec<Batch>, bool)> {
        let mut pieces = Vec::new();
        for file in &self.files {
            pieces.extend(file.pieces(16 * MIB).into_iter().map(|piece| (file, piece)));
        }
        let count = pieces.len().min(MOST_PIECES);
        let mut is_whole = count == pieces.len();
        let mut batches = Vec::new();
        for turn in 0..count {
            let (file, piece) = &pieces[turn * (pieces.len() - 1) / (count - 1).max(1)];
            let [mut rows, mut bytes] = [0, 0];
            self.read(file, piece, readings, &Budget::new(u64::MAX), |_, batch| {
                let has_room = rows < MOST_ROWS / count && bytes < MOST_BYTES / count;
                if has_room {
                    rows += batch.rows();
                    bytes += batch.bytes();
                    batches.push(batch);
                }
                is_whole &= has_room;
                Ok(has_room)
            })?;
        }
        Ok((batches, is_whole))
    }
}
