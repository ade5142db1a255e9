//! The rows of a table whose ids another table lists.

use std::ops::Range;

use arrow_schema::DataType;

use crate::dataflow::{Collector, How, Join, Side, Worker};
use crate::sql::common_type;
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::{ids, length};

pub struct ListedRows {
    /// Their numbers, ascending.
    rows: Column,
    /// The first of them that this rank has not passed.
    next: u64,
}

impl ListedRows {
    /// Both tables start with a node's id, or with those of an edge's ends. All ranks call it.
    pub fn find(worker: &Worker, table: &Table, list: &Table) -> Result<Self> {
        let keys = Vec::from_iter(0..list.columns.len());
        let like = Table::planned_ids(table.rows, &[("", table.rows)]);
        let mut left = worker.compute(&worker.scratch, &like, like.schema(), |rows| {
            Ok(Batch(vec![ids::narrow(rows, table.rows)]))
        })?;
        left.columns.splice(0..0, table.columns[..keys.len()].iter().cloned());
        let key_type = |at: &usize| {
            common_type(&table.columns[*at].data_type, &list.columns[*at].data_type)
                .unwrap_or(DataType::Utf8)
        };
        let join = Join {
            left: Side { rows: &left, keys: &keys },
            right: Side { rows: list, keys: &keys },
            key_types: &Vec::from_iter(keys.iter().map(key_type)),
            fetched: &[],
            how: How::Semi,
        };
        let mut collector = Collector::new(worker, &worker.scratch);
        join.run(worker, &mut |place, Batch(mut found)| {
            collector.push(place, &Batch(found.split_off(keys.len())))
        })?;
        let rows = collector.finish(like.schema())?.columns.remove(0);

        let first = worker.share(table.rows).start;
        let mut candidates = 0..rows.rows();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match read_ids(&rows, middle..middle + 1)?[0] < first {
                true => candidates.start = middle + 1,
                false => candidates.end = middle,
            }
        }
        Ok(Self { rows, next: candidates.start })
    }

    pub fn count(&self) -> u64 {
        self.rows.rows()
    }

    /// Those in the next block of this rank's share of the table.
    pub fn next_within(&mut self, block: &Range<u64>) -> Result<Vec<u64>> {
        let end = self.count().min(self.next + length(block));
        let mut found = read_ids(&self.rows, self.next..end)?;
        found.truncate(found.partition_point(|row| *row < block.end));
        self.next += found.len() as u64;
        Ok(found)
    }
}
