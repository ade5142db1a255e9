//! Going through a level's nodes with the labels of their neighbours, a batch at a time.

use std::ops::Range;

use super::level::Level;
use super::ratings::Ratings;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::{length, steps};

/// The most nodes that decide on one snapshot. Every rank holds all their proposals.
pub const ROUND_NODES: u64 = 1 << 16;

/// With fewer rounds in a sweep, too many neighbours would move at once, against each other.
const LEAST_ROUNDS: u64 = 16;

/// The memory of a round, for nodes with `width` weights, and of the lists of all blocks.
pub fn round_bytes(nodes: u64, width: usize) -> u64 {
    nodes.min(ROUND_NODES) * (256 + 24 * width as u64) + Ratings::BYTES.min(32 * nodes) + nodes / 8
}

/// The blocks of each round of a sweep, in an order that `draws` picks.
pub fn rounds(level: &Level, draws: Draws) -> impl Iterator<Item = Vec<u64>> + use<> {
    let mut blocks: Vec<u64> = (0..level.blocks()).collect();
    blocks.sort_by_cached_key(|&block| draws.bits(block));
    let size =
        level.blocks().div_ceil(LEAST_ROUNDS).clamp(1, ROUND_NODES >> level.block_bits) as usize;
    (0..blocks.len())
        .step_by(size)
        .map(move |first| blocks[first..blocks.len().min(first + size)].to_vec())
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub id: u64,
    pub label: u64,
    pub degree: u64,
    pub weights: &'a [u64],
}

/// Some of a node's entries. Only a list that runs past the end of a batch comes in several.
pub struct Stretch<'a> {
    pub labels: &'a [u64],
    /// Empty where all are 1.
    pub weights: &'a [u64],
    pub first: bool,
    pub last: bool,
}

/// A walk over this rank's share of some blocks. If the labels are sharded, all ranks take the same
/// number of steps.
pub struct Walk<'a> {
    worker: &'a Worker<'a>,
    level: &'a Level,
    labels: &'a IdLookup,
    /// Entries, each with the block that they start, if they do. The next one is last.
    steps: Vec<(Option<u64>, Range<u64>)>,
    block: Block,
}

#[derive(Default)]
struct Block {
    nodes: Range<u64>,
    labels: Vec<u64>,
    degrees: Vec<u64>,
    /// Node by node.
    weights: Vec<u64>,
    /// The next node's position, and how many of its entries have been seen.
    next: usize,
    seen: u64,
}

impl<'a> Walk<'a> {
    pub fn new(
        worker: &'a Worker,
        level: &'a Level,
        labels: &'a IdLookup,
        blocks: &[u64],
    ) -> Result<Self> {
        let of_block = |block: u64| {
            let entries = level.block_entries(block);
            let batches = steps(entries.clone(), worker.batch_rows(16))
                .chain(entries.is_empty().then_some(0..0));
            batches.enumerate().map(move |(at, batch)| ((at == 0).then_some(block), batch))
        };
        let mut steps: Vec<_> =
            worker.comm.dealt(blocks.len()).flat_map(|at| of_block(blocks[at])).collect();
        if labels.is_sharded() {
            steps.resize(worker.comm.all_reduce(steps.len().max(1), usize::max)?, (None, 0..0));
        }
        steps.reverse();
        Ok(Self { worker, level, labels, steps, block: Block::default() })
    }

    pub fn steps_left(&self) -> usize {
        self.steps.len()
    }

    pub fn step(&mut self, mut visit: impl FnMut(Node, Stretch)) -> Result<()> {
        let (level, Some((starts_block, entries))) = (self.level, self.steps.pop()) else {
            return Ok(());
        };
        self.worker.advance(length(&entries))?;
        let mut ids = read_ids(&level.entries.columns[0], entries.clone())?;
        let weights = level
            .entries
            .columns
            .get(1)
            .map_or(Ok(Vec::new()), |column| read_ids(column, entries.clone()))?;
        ids.extend(starts_block.map(|block| level.block_nodes(block)).unwrap_or_default());
        let mut labels = self.labels.get(self.worker, &ids)?;
        if let Some(nodes) = starts_block.map(|block| level.block_nodes(block)) {
            let columns: Vec<_> = level
                .weights
                .columns
                .iter()
                .map(|column| read_ids(column, nodes.clone()))
                .collect::<Result<_>>()?;
            let weights = (0..length(&nodes) as usize)
                .flat_map(|node| columns.iter().map(move |column| column[node]))
                .collect();
            let (labels, degrees) = (
                labels.split_off(length(&entries) as usize),
                read_ids(&level.degrees, nodes.clone())?,
            );
            self.block = Block { nodes, labels, degrees, weights, next: 0, seen: 0 };
        }

        let (block, width, mut at) = (&mut self.block, level.width(), 0);
        while let Some(&degree) = block.degrees.get(block.next) {
            let taken = (labels.len() - at).min((degree - block.seen) as usize);
            let (first, last) = (block.seen == 0, block.seen + taken as u64 == degree);
            let node = Node {
                id: block.nodes.start + block.next as u64,
                label: block.labels[block.next],
                degree,
                weights: &block.weights[block.next * width..][..width],
            };
            visit(
                node,
                Stretch {
                    labels: &labels[at..at + taken],
                    weights: weights.get(at..at + taken).unwrap_or_default(),
                    first,
                    last,
                },
            );
            at += taken;
            if !last {
                block.seen += taken as u64;
                break;
            }
            (block.next, block.seen) = (block.next + 1, 0);
        }
        Ok(())
    }
}

/// Calls `decide` for each node of this rank's share of `blocks`.
pub fn rate(
    worker: &Worker,
    level: &Level,
    labels: &IdLookup,
    blocks: &[u64],
    mut decide: impl FnMut(Node, &Ratings),
) -> Result<()> {
    let (mut walk, mut ratings) =
        (Walk::new(worker, level, labels, blocks)?, Ratings::new(labels.bound()));
    while walk.steps_left() > 0 {
        walk.step(|node, stretch| {
            if stretch.first {
                ratings.reset(node.degree);
            }
            match stretch.weights {
                [] => stretch.labels.iter().for_each(|&label| ratings.add(label, 1)),
                weights => stretch
                    .labels
                    .iter()
                    .zip(weights)
                    .for_each(|(&label, &weight)| ratings.add(label, weight)),
            }
            if stretch.last {
                decide(node, &ratings);
            }
        })?;
    }
    Ok(())
}
