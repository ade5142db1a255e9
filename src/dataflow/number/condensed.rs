//! Mentions of strings, less those that a rank remembers having seen.
//!
//! A rank remembers them in an index, which it starts anew when that is full. The index outlives
//! commits, so a unit is of use only together with the earlier units of its index.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dataflow::hashed::Hashed;
use crate::dataflow::key_index::KeyIndex;
use crate::dataflow::unit_writer::TableOutput;
use crate::dataflow::{TableWriter, UnitOutput, UnitWriter, Worker};
use crate::error::Result;
use crate::store::{Segment, Stored, read_batch, read_ids};
use crate::table::{Batch, Column, Shard, Table, ids, length, take};

/// A column of mentions, as fewer strings and a position among them for each mention.
pub struct Condensed {
    /// Every first mention is among them, in the same order.
    pub strings: Table,
    /// For each mention, its string's position among those of its window.
    pub positions: Table,
    windows: Vec<Window>,
}

/// The mentions that one index has seen, and the strings that were new to it.
struct Window {
    mentions: Range<u64>,
    strings: Range<u64>,
}

/// What a range of mentions gave.
#[derive(Clone, Serialize, Deserialize)]
struct CondensedRange {
    /// The first mention that its index has seen.
    window_start: u64,
    strings: Segment,
    positions: Segment,
}

impl Stored for CondensedRange {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.strings.each_shard(visit);
        self.positions.each_shard(visit);
    }
}

struct Condenser<'a> {
    index: KeyIndex,
    /// The mentions that the index has seen.
    seen: Range<u64>,
    strings: TableOutput<'a>,
    positions: TableOutput<'a>,
}

impl Condenser<'_> {
    fn push(&mut self, mentions: &Batch) -> Result<()> {
        const POSITIONS: u64 = 1 << 32;
        let mut next = self.index.count() as u32;
        let found = self.index.insert(&Hashed::of(&mentions.0)?);
        let mut new_rows = Vec::new();
        for (row, &position) in found.iter().enumerate() {
            if position == next {
                new_rows.push(row);
                next += 1;
            }
        }
        self.seen.end += found.len() as u64;
        self.strings.push(&mentions.take(&new_rows)?)?;
        self.positions.push(&Batch(vec![ids::narrow(found.into_iter().map(u64::from), POSITIONS)]))
    }
}

impl UnitOutput for Condenser<'_> {
    type Value = CondensedRange;

    fn end_unit(&mut self) -> Result<CondensedRange> {
        Ok(CondensedRange {
            window_start: self.seen.start,
            strings: self.strings.end_unit()?,
            positions: self.positions.end_unit()?,
        })
    }

    fn seal(&mut self) -> Result<()> {
        self.strings.seal()?;
        self.positions.seal()
    }
}

/// Accepts the units of earlier runs that continue a window, while `expand` can hold that in `room`.
fn whole_windows(room: u64) -> impl FnMut(&Range<u64>, [u64; 2]) -> bool {
    const BYTES_A_STRING: u64 = 16;
    let mut window = 0..0;
    let mut window_strings = 0;
    move |range, [window_start, mut strings]| {
        if window_start != range.start {
            if window != (window_start..range.start) {
                return false;
            }
            strings += window_strings;
        }
        if strings * BYTES_A_STRING > room {
            return false;
        }
        (window, window_strings) = (window_start..range.end, strings);
        true
    }
}

impl Condensed {
    /// All ranks call it.
    pub fn of(worker: &Worker, mentions: &Table) -> Result<Self> {
        let memory = worker.reserve_for_keys("numbering ids")?;
        let units = worker.units_that_fit(
            "condensed",
            mentions.rows,
            |unit: &CondensedRange| [unit.window_start, unit.strings.rows],
            whole_windows(worker.comm.all_reduce(memory.bytes(), u64::min)?),
        )?;
        let [strings, positions] = [(); 2].map(|()| TableOutput::new(worker, &worker.scratch));
        let condenser = Condenser { index: KeyIndex::new(), seen: 0..0, strings, positions };
        let mut writer = UnitWriter::new(units, condenser);
        let share = writer.share();
        writer.output.positions.expect(worker.begin_rows("condensing", &share));
        for rows in worker.blocks_of_ranges(mentions, share) {
            worker.advance(length(&rows))?;
            let Condenser { index, seen, .. } = &writer.output;
            if seen.end != rows.start || index.bytes() as u64 > memory.bytes() {
                writer.end_unit()?;
                writer.output.index = KeyIndex::new();
                writer.output.seen = rows.start..rows.start;
            }
            writer.write(rows.clone(), |condenser| condenser.push(&read_batch(mentions, rows)?))?;
        }

        let mut strings = Table::new(0, mentions.schema());
        let mut positions = Table::new(0, Column::ids(&[""]));
        let mut windows = Vec::<Window>::new();
        for unit in writer.into_units()?.finish()? {
            let first_string = strings.rows;
            unit.value.strings.append_to(&mut strings);
            unit.value.positions.append_to(&mut positions);
            match windows.last_mut() {
                Some(window) if window.mentions.start == unit.value.window_start => {
                    window.mentions.end = unit.range.end;
                    window.strings.end = strings.rows;
                }
                _ => windows
                    .push(Window { mentions: unit.range, strings: first_string..strings.rows }),
            }
        }
        Ok(Self { strings, positions, windows })
    }

    /// From a number below `bound` for each of the `strings`, to one for each mention.
    pub fn expand(&self, worker: &Worker, numbers: &Column, bound: u64) -> Result<Table> {
        let _memory = worker.reserve_for_keys("numbering ids")?;
        let mut all = TableWriter::begin(worker, &worker.scratch, self.positions.rows)?;
        let share = all.share();
        all.output.expect(worker.begin_rows("expanding", &share));
        for own in share {
            for Window { mentions, strings } in &self.windows {
                let mentions = mentions.start.max(own.start)..mentions.end.min(own.end);
                if mentions.is_empty() {
                    continue;
                }
                let known = ids::narrow(read_ids(numbers, strings.clone())?, bound);
                for rows in worker.id_blocks(mentions) {
                    worker.advance(length(&rows))?;
                    let positions = read_ids(&self.positions.columns[0], rows.clone())?;
                    let batch = Batch(vec![take(&known, &positions)?]);
                    all.write(rows, |output| output.push(&batch))?;
                }
            }
        }
        all.finish(Column::ids(&[""]))
    }
}
