//! Going through a level's nodes with the labels of their neighbours, a batch at a time.

use std::collections::VecDeque;
use std::ops::Range;

use super::committees::round_nodes;
use super::level::Level;
use super::ratings::Ratings;
use crate::dataflow::{IdLookup, Pace, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::{length, starts, steps};

/// With fewer rounds in a sweep, too many neighbours would move at once, against each other.
const LEAST_ROUNDS: u64 = 16;

/// Rating a node takes about as long as this many of its entries do.
const ENTRIES_A_NODE: u64 = 4;

/// The blocks of each round of a sweep, which `draws` picks. Those of a round ascend.
pub fn rounds(level: &Level, draws: Draws) -> impl Iterator<Item = Vec<u64>> + use<> {
    let mut blocks: Vec<u64> = (0..level.blocks()).collect();
    blocks.sort_by_cached_key(|&block| draws.bits(block));
    let most = round_nodes(level.nodes) >> level.block_bits;
    let size = level.blocks().div_ceil(LEAST_ROUNDS).min(most).max(1) as usize;
    blocks.chunks_mut(size).for_each(<[u64]>::sort_unstable);
    (0..blocks.len())
        .step_by(size)
        .map(move |first| blocks[first..blocks.len().min(first + size)].to_vec())
}

/// This rank's stretch of some blocks. The stretches ascend with the ranks, and are about as much
/// work each.
pub fn deal<'b>(worker: &Worker, level: &Level, blocks: &'b [u64]) -> &'b [u64] {
    let work =
        |block: &u64| length(&level.block_entries(*block)) + (ENTRIES_A_NODE << level.block_bits);
    // With no block below half the mean, no rank gets more than three times its share of nodes.
    let least = blocks.iter().map(work).sum::<u64>().div_ceil(2 * blocks.len().max(1) as u64);
    let starts = starts(blocks.iter().map(|block| work(block).max(least)));
    let own = worker.share(starts[blocks.len()]);
    let middles = Vec::from_iter(starts.windows(2).map(|pair| pair[0].midpoint(pair[1])));
    let [from, to] = [own.start, own.end].map(|end| middles.partition_point(|at| *at < end));
    &blocks[from..to]
}

/// This rank's stretch of the whole level.
pub fn own_blocks(worker: &Worker, level: &Level) -> Vec<u64> {
    deal(worker, level, &Vec::from_iter(0..level.blocks())).to_vec()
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

/// A walk over some blocks, which are this rank's own. If the labels are sharded, all ranks take the same
/// number of steps.
pub struct Walk<'a> {
    worker: &'a Worker<'a>,
    level: &'a Level,
    labels: &'a IdLookup,
    /// Entries, each with the block that they start, if they do. The next one is last.
    steps: Vec<(Option<u64>, Range<u64>)>,
    /// The labels for the next steps: of their entries, then of the nodes of a block that starts.
    ready: VecDeque<Vec<u64>>,
    pace: Pace,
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
        let mut steps: Vec<_> = blocks.iter().copied().flat_map(of_block).collect();
        let asked = steps.iter().map(|(_, entries)| length(entries) + (1 << level.block_bits));
        let pace = labels.pace(worker, asked)?;
        steps.resize(pace.steps, (None, 0..0));
        steps.reverse();
        let ready = VecDeque::new();
        Ok(Self { worker, level, labels, steps, ready, pace, block: Block::default() })
    }

    fn look_ahead(&mut self) -> Result<()> {
        let nodes_of = |(starts_block, entries): &(Option<u64>, Range<u64>)| {
            let mut ids = read_ids(&self.level.entries.columns[0], entries.clone())?;
            ids.extend(starts_block.map(|block| self.level.block_nodes(block)).unwrap_or_default());
            Ok(ids)
        };
        let lists = self.steps.iter().rev().take(self.pace.together).map(nodes_of);
        self.ready = self.labels.get_lists(self.worker, lists.collect::<Result<_>>()?)?.into();
        Ok(())
    }

    pub fn steps_left(&self) -> usize {
        self.steps.len()
    }

    pub fn step(&mut self, mut visit: impl FnMut(Node, Stretch)) -> Result<()> {
        if self.ready.is_empty() && !self.steps.is_empty() {
            self.look_ahead()?;
        }
        let level = self.level;
        let Some(((starts_block, entries), mut labels)) =
            self.steps.pop().zip(self.ready.pop_front())
        else {
            return Ok(());
        };
        self.worker.advance(length(&entries))?;
        let weights = level
            .entries
            .columns
            .get(1)
            .map_or(Ok(Vec::new()), |column| read_ids(column, entries.clone()))?;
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

/// Calls `decide` for each node of `blocks`, which are this rank's own.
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
