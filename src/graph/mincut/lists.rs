//! A level's lists of neighbours, as one rank reads them. Each rank has a range of the blocks for
//! as long as the level is worked on, and keeps it in memory if the budget has room.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_schema::DataType;

use super::level::Level;
use crate::budget::Reservation;
use crate::dataflow::Worker;
use crate::disk;
use crate::error::Result;
use crate::random::scale;
use crate::store::{read, read_ids};
use crate::table::{Column, length, scattered, share, starts};

/// Rating a node takes about as long as this many of its entries do.
pub const ENTRIES_A_NODE: u64 = 4;

/// So few of a rank's entries are held at once, since its blocks are short.
const FEW_ENTRIES: u64 = 1 << 22;

/// One rank's access to a level's adjacency lists.
pub struct Lists<'a> {
    pub level: &'a Level,
    /// Each rank's first block, then the count of all.
    first_blocks: Vec<u64>,
    pub own_blocks: Range<u64>,
    /// Which of each list's entries a sweep goes through.
    pub sample: Sample,
    nodes: Option<HeldNodes>,
    entries: Option<HeldEntries>,
}

/// Evenly spaced entries of a list, which stand for all.
#[derive(Clone, Copy)]
pub enum Sample {
    All,
    /// Every entry whose position in the level is a multiple of this.
    Every(u64),
    /// No more than so many of each list. Each salt gives others.
    AtMost {
        count: u64,
        salt: u64,
    },
}

impl Sample {
    /// The first entry that is taken of a list, or else its end; and the step to each next one.
    #[inline]
    pub fn of(self, list: &Range<u64>) -> (u64, u64) {
        match self {
            Self::Every(step) => (list.start.next_multiple_of(step).min(list.end), step),
            Self::AtMost { count, salt } if length(list) > count => {
                let step = length(list).div_ceil(count);
                (list.start + scale(salt, step), step)
            }
            _ => (list.start, 1),
        }
    }
}

/// The nodes of this rank's blocks, in memory.
struct HeldNodes {
    nodes: Range<u64>,
    starts: Vec<u64>,
    node_weights: Vec<u64>,
    _memory: Reservation,
}

/// Likewise their entries.
struct HeldEntries {
    entries: Range<u64>,
    neighbours: Vec<u32>,
    edge_weights: Vec<u32>,
    _memory: Reservation,
}

/// Some consecutive nodes, which are always in the same round and on the same rank.
pub struct Block<'a> {
    pub nodes: Range<u64>,
    /// Where each node's entries start, then where the last one's end.
    pub starts: Cow<'a, [u64]>,
    /// Each node's weights, end to end.
    pub weights: Cow<'a, [u64]>,
}

/// Some neighbours, with the weights of the edges to them.
#[derive(Default)]
pub struct Entries {
    pub neighbours: Vec<u64>,
    /// This is empty where every edge weighs 1.
    pub weights: Vec<u64>,
}

/// The entries that were last read from disk.
#[derive(Default)]
pub struct Window {
    rows: Range<u64>,
    entries: Entries,
}

/// Cuts the blocks into a range for each rank, all about as much work. Returns where they start.
fn deal(level: &Level, ranks: usize) -> Vec<u64> {
    let work = |block| length(&level.block_entries(block)) + (ENTRIES_A_NODE << level.block_bits);
    // With no block below half the mean, no rank gets more than three times its share of nodes.
    let least = (0..level.blocks()).map(work).sum::<u64>().div_ceil(2 * level.blocks().max(1));
    let starts = starts((0..level.blocks()).map(|block| work(block).max(least)));
    let middles = Vec::from_iter(starts.windows(2).map(|pair| pair[0].midpoint(pair[1])));
    let first_block = |rank: usize| {
        let start = share(starts[middles.len()], rank, ranks).start;
        middles.partition_point(|middle| *middle < start) as u64
    };
    (0..ranks).map(first_block).chain([level.blocks()]).collect()
}

impl<'a> Lists<'a> {
    pub fn on_disk(worker: &Worker, level: &'a Level) -> Self {
        let first_blocks = deal(level, worker.comm.size());
        let rank = worker.comm.rank();
        let own_blocks = first_blocks[rank]..first_blocks[rank + 1];
        Self { level, first_blocks, own_blocks, sample: Sample::All, nodes: None, entries: None }
    }

    /// Reads this rank's nodes into memory, if that leaves `spare` bytes of the budget. Sweeps over whole
    /// blocks read a local disk's cache about as fast as memory, so the entries come along only if they
    /// are few, or may lie in a bucket or on another host.
    pub fn hold(&mut self, worker: &Worker, spare: u64) -> Result<()> {
        let level = self.level;
        let nodes = self.own_nodes();
        let bytes = 8 * length(&nodes) * (1 + level.width() as u64);
        let Some(_memory) = worker.reserve_for_speed(bytes, spare) else { return Ok(()) };
        let mut starts = Vec::with_capacity(length(&nodes) as usize + 1);
        let mut node_weights = Vec::with_capacity(length(&nodes) as usize * level.width());
        scattered::prefer_huge_pages(&mut starts);
        scattered::prefer_huge_pages(&mut node_weights);
        starts.push(self.own_entries().start);
        for rows in worker.id_blocks(nodes.clone()) {
            let block = read_block(level, rows, starts[starts.len() - 1])?;
            starts.extend(&block.starts[1..]);
            node_weights.extend(&block.weights[..]);
        }
        self.nodes = Some(HeldNodes { nodes, starts, node_weights, _memory });
        let is_remote = level.entries.shards().any(|shard| disk::properties(&shard.path).is_remote);
        let is_small = length(&self.own_entries()) < FEW_ENTRIES;
        if is_remote || is_small || worker.placement.disks.are_several() {
            self.hold_entries(worker, spare)?;
        }
        Ok(())
    }

    /// Likewise for the entries, unless they are held already. That pays for many sweeps over few nodes.
    pub fn hold_entries(&mut self, worker: &Worker, spare: u64) -> Result<()> {
        let level = self.level;
        if self.entries.is_some() || level.nodes.max(level.total_weight) > u32::MAX.into() {
            return Ok(());
        }
        let entries = self.own_entries();
        let bytes = 4 * length(&entries) * level.entries.columns.len() as u64;
        let Some(_memory) = worker.reserve_for_speed(bytes, spare) else { return Ok(()) };
        let mut columns = [Vec::new(), Vec::new()];
        for (values, column) in columns.iter_mut().zip(&level.entries.columns) {
            values.reserve_exact(length(&entries) as usize);
            scattered::prefer_huge_pages(values);
            // A large level is stored in this type, so it is copied without conversion.
            let column = Column { data_type: DataType::UInt32, ..column.clone() };
            for rows in worker.id_blocks(entries.clone()) {
                worker.comm.check()?;
                values
                    .extend_from_slice(read(&column, rows)?.as_primitive::<UInt32Type>().values());
            }
        }
        let [neighbours, edge_weights] = columns;
        self.entries = Some(HeldEntries { entries, neighbours, edge_weights, _memory });
        Ok(())
    }

    fn own_entries(&self) -> Range<u64> {
        let start_of = |block: u64| self.level.block_starts[block as usize];
        start_of(self.own_blocks.start)..start_of(self.own_blocks.end)
    }

    pub fn own_nodes(&self) -> Range<u64> {
        let first_node = |block: u64| self.level.nodes.min(block << self.level.block_bits);
        first_node(self.own_blocks.start)..first_node(self.own_blocks.end)
    }

    /// The rank whose blocks contain a node.
    pub fn rank_of(&self, node: u64) -> usize {
        self.first_blocks.partition_point(|first| *first <= node >> self.level.block_bits) - 1
    }

    pub fn block(&self, block: u64) -> Result<Block<'_>> {
        let nodes = self.level.block_nodes(block);
        let Some(held) = self.nodes.as_ref().filter(|held| held.nodes.contains(&nodes.start))
        else {
            return read_block(self.level, nodes, self.level.block_entries(block).start);
        };
        let [first, end] = [nodes.start, nodes.end].map(|node| (node - held.nodes.start) as usize);
        let width = self.level.width();
        Ok(Block {
            nodes,
            starts: held.starts[first..=end].into(),
            weights: held.node_weights[first * width..end * width].into(),
        })
    }

    /// Hints that the entries from this one on will be copied soon.
    #[inline]
    pub fn prefetch(&self, entry: u64) {
        if let Some(held) = &self.entries {
            let at = entry.wrapping_sub(held.entries.start) as usize;
            scattered::prefetch(&held.neighbours, at);
            if !held.edge_weights.is_empty() {
                scattered::prefetch(&held.edge_weights, at);
            }
        }
    }

    /// Appends every `step`th of some entries. From disk, those up to `ahead` are read with them.
    #[inline(always)]
    pub fn copy(
        &self,
        (rows, step): (Range<u64>, u64),
        ahead: u64,
        window: &mut Window,
        into: &mut Entries,
    ) -> Result<()> {
        let within = |all: &Range<u64>| {
            let has_them = all.start <= rows.start && rows.end <= all.end;
            has_them.then(|| (rows.start - all.start) as usize..(rows.end - all.start) as usize)
        };
        if let Some(held) = &self.entries
            && let Some(at) = within(&held.entries)
        {
            append(&mut into.weights, held.edge_weights.get(at.clone()).unwrap_or(&[]), step);
            append(&mut into.neighbours, &held.neighbours[at], step);
            return Ok(());
        }
        let at = match within(&window.rows) {
            Some(at) => at,
            None => {
                *window = read_window(self.level, rows.start..ahead)?;
                0..length(&rows) as usize
            }
        };
        append(&mut into.weights, window.entries.weights.get(at.clone()).unwrap_or(&[]), step);
        append(&mut into.neighbours, &window.entries.neighbours[at], step);
        Ok(())
    }
}

#[inline(always)]
fn append<T: Copy + Into<u64>>(into: &mut Vec<u64>, values: &[T], step: u64) {
    if step == 1 {
        into.extend(values.iter().map(|value| (*value).into()));
    } else {
        into.extend(values.iter().step_by(step as usize).map(|value| (*value).into()));
    }
}

fn read_block(level: &Level, nodes: Range<u64>, first_entry: u64) -> Result<Block<'static>> {
    let mut starts = starts(read_ids(&level.degrees, nodes.clone())?);
    for start in &mut starts {
        *start += first_entry;
    }
    let mut weights = vec![0; length(&nodes) as usize * level.width()];
    for (at, column) in level.weights.columns.iter().enumerate() {
        let cells = weights.iter_mut().skip(at).step_by(level.width());
        for (cell, weight) in cells.zip(read_ids(column, nodes.clone())?) {
            *cell = weight;
        }
    }
    Ok(Block { nodes, starts: starts.into(), weights: weights.into() })
}

#[cold]
fn read_window(level: &Level, rows: Range<u64>) -> Result<Window> {
    let columns = &level.entries.columns;
    let neighbours = read_ids(&columns[0], rows.clone())?;
    let weights = match columns.get(1) {
        Some(column) => read_ids(column, rows.clone())?,
        None => Vec::new(),
    };
    Ok(Window { rows, entries: Entries { neighbours, weights } })
}
