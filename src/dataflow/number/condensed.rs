//! Mentions of strings, less those that a rank remembers having seen.

use std::ops::Range;

use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::{Collector, Scan, Worker};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids, length, take};

pub struct Condensed {
    /// Every first mention is among them, in the same order.
    pub strings: Table,
    /// For each mention, its string's position among those of its stretch.
    positions: Table,
    own: Vec<Stretch>,
}

/// Mentions that one index has seen, before it was full.
struct Stretch {
    mentions: Range<u64>,
    strings: u64,
}

const POSITIONS: u64 = 1 << 32;

impl Condensed {
    pub fn of(worker: &Worker, mentions: &Table) -> Result<Self> {
        let memory = worker.reserve_for_keys("numbering ids")?;
        let rank = worker.comm.rank();
        let mut strings = Collector::new(worker, &worker.scratch);
        let mut positions = Collector::new(worker, &worker.scratch);
        positions.expect(length(&worker.share(mentions.rows)));
        let mut index = KeyIndex::new();
        let mut own = Vec::<Stretch>::new();
        mentions.scan(worker, "condensing", &mut |start, batch| {
            if own.is_empty() || index.bytes() as u64 > memory.bytes() {
                index = KeyIndex::new();
                own.push(Stretch { mentions: start..start, strings: 0 });
            }
            let stretch = own.last_mut().expect("one was begun");
            let found = index.insert(&Hashed::of(&batch.0)?);
            let mut new_rows = Vec::new();
            for (row, &position) in found.iter().enumerate() {
                if u64::from(position) == stretch.strings {
                    new_rows.push(row);
                    stretch.strings += 1;
                }
            }
            stretch.mentions.end += found.len() as u64;
            strings.push(rank, &batch.take(&new_rows)?)?;
            let found = ids::narrow(found.into_iter().map(u64::from), POSITIONS);
            positions.push(rank, &Batch(vec![found]))
        })?;
        Ok(Self {
            strings: strings.finish(mentions.schema())?,
            positions: positions.finish(Column::ids(&[""]))?,
            own,
        })
    }

    /// From a number below `bound` for each of the `strings`, to one for each mention.
    pub fn expand(self, worker: &Worker, numbers: &Column, bound: u64) -> Result<Table> {
        let _memory = worker.reserve_for_keys("numbering ids")?;
        let own_strings: u64 = self.own.iter().map(|stretch| stretch.strings).sum();
        let mut first = worker.comm.scan(own_strings, |a, b| a + b)?.unwrap_or(0);
        let own_mentions = length(&worker.share(self.positions.rows));
        let mut all = Collector::new(worker, &worker.scratch);
        all.expect(own_mentions);
        worker.begin("expanding", own_mentions, "rows");
        for Stretch { mentions, strings } in self.own {
            let known = ids::narrow(read_ids(numbers, first..first + strings)?, bound);
            first += strings;
            for rows in worker.id_blocks(mentions) {
                worker.advance(length(&rows))?;
                let positions = read_ids(&self.positions.columns[0], rows)?;
                all.push(worker.comm.rank(), &Batch(vec![take(&known, &positions)?]))?;
            }
        }
        let all = all.finish(Column::ids(&[""]))?;
        [self.strings, self.positions].iter().try_for_each(|table| worker.discard(table))?;
        Ok(all)
    }
}
