//! Going through a level's nodes with the labels of their neighbours, a batch at a time.

use std::ops::Range;

use super::committees::round_nodes;
use super::lists::{Block, ENTRIES_A_NODE, Entries, Lists, Window};
use super::ratings::Ratings;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::table::length;

/// This rank's blocks in each round of a sweep. Neighbouring blocks go to different rounds, in an
/// order that `draws` picks, so that each round has an even part of every rank's stretch.
pub fn rounds(lists: &Lists, least: u64, draws: Draws) -> Vec<Vec<u64>> {
    let level = lists.level;
    let most_blocks = (round_nodes(level.nodes) >> level.block_bits).max(1);
    let count = level.blocks().div_ceil(most_blocks).max(least);
    let mut rounds = vec![Vec::new(); count as usize];
    for block in lists.own_blocks.clone() {
        rounds[((block + draws.below(block / count, count)) % count) as usize].push(block);
    }
    rounds
}

const LONGEST_GIVEN: u64 = 1024;

/// A node that is being rated.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub id: u64,
    pub label: u64,
    pub degree: u64,
    /// Each entry that is rated stands for this many.
    pub step: u64,
    pub weights: &'a [u64],
    /// Its entries from earlier chunks, and those from the current one.
    entries: [Ties<'a>; 2],
}

/// Some neighbours, with the weights of the edges to them unless all weigh 1.
#[derive(Clone, Copy)]
struct Ties<'a> {
    neighbours: &'a [u64],
    weights: &'a [u64],
}

impl Node<'_> {
    /// Its neighbours, each with the weight of the edge. A node with more than `LONGEST_GIVEN` gives none.
    pub fn ties(&self) -> impl Iterator<Item = (u64, u64)> {
        self.entries.into_iter().flat_map(|Ties { neighbours, weights }| {
            let weights = weights.iter().copied().chain(std::iter::repeat(1));
            neighbours.iter().copied().zip(weights)
        })
    }
}

/// Some of a node's entries. Only a list that runs past the end of a chunk comes in several.
pub struct Piece {
    pub node: u64,
    degree: u64,
    step: u64,
    /// The positions of its entries among those of the chunk.
    pub entries: Range<usize>,
    is_first: bool,
    pub is_last: bool,
}

/// A batch of consecutive pieces, whose labels are looked up together.
#[derive(Default)]
pub struct Chunk {
    pub pieces: Vec<Piece>,
    pub entries: Entries,
    /// The weights of each piece's node, end to end.
    node_weights: Vec<u64>,
}

impl Chunk {
    fn size(&self) -> u64 {
        self.entries.neighbours.len() as u64 + ENTRIES_A_NODE * self.pieces.len() as u64
    }

    fn clear(&mut self) {
        self.pieces.clear();
        self.entries.neighbours.clear();
        self.entries.weights.clear();
        self.node_weights.clear();
    }

    #[inline]
    pub fn weight(&self, entry: usize) -> u64 {
        self.entries.weights.get(entry).copied().unwrap_or(1)
    }
}

/// Adds to the list those of a block's nodes that are to be visited, by their places in it.
pub trait Pick: FnMut(&Block, &mut Vec<usize>) {}
impl<T: FnMut(&Block, &mut Vec<usize>)> Pick for T {}

/// Picks all nodes of a block.
pub fn everyone(block: &Block, picked: &mut Vec<usize>) {
    picked.extend(0..length(&block.nodes) as usize);
}

/// Passes on the entries of the picked nodes, about `most` at a time.
pub fn walk(
    lists: &Lists,
    blocks: impl IntoIterator<Item = u64>,
    mut pick: impl Pick,
    most: u64,
    mut visit: impl FnMut(&mut Chunk) -> Result<()>,
) -> Result<()> {
    let width = lists.level.width();
    // Nodes with very many weights come in smaller chunks.
    let most = most.div_ceil(width.div_ceil(32) as u64);
    let mut chunk = Chunk::default();
    let mut window = Window::default();
    let mut picked = Vec::new();
    for block in blocks {
        let block = lists.block(block)?;
        pick(&block, &mut picked);
        for &at in &picked {
            lists.prefetch(block.starts[at]);
        }
        let end = picked.last().map_or(0, |last| block.starts[last + 1]);
        for at in picked.drain(..) {
            let all = block.starts[at]..block.starts[at + 1];
            let (first_taken, step) = lists.sample.of(&all);
            let mut next = first_taken;
            loop {
                let rows = next..all.end.min(next + most - chunk.size());
                let first = chunk.entries.neighbours.len();
                let ahead = end.min(next + most);
                lists.copy((rows, step), ahead, &mut window, &mut chunk.entries)?;
                let entries = first..chunk.entries.neighbours.len();
                let is_first = next == first_taken;
                next += entries.len() as u64 * step;
                chunk.node_weights.extend(block.weights[at * width..][..width].iter().copied());
                chunk.pieces.push(Piece {
                    node: block.nodes.start + at as u64,
                    degree: length(&all),
                    step,
                    entries,
                    is_first,
                    is_last: next >= all.end,
                });
                if chunk.size() >= most {
                    visit(&mut chunk)?;
                    chunk.clear();
                }
                if next >= all.end {
                    break;
                }
            }
        }
    }
    if chunk.pieces.is_empty() { Ok(()) } else { visit(&mut chunk) }
}

/// As `walk`, with the labels of each chunk's entries and of its pieces' nodes. All ranks call it.
pub fn walk_labelled(
    worker: &Worker,
    lists: &Lists,
    labels: &IdLookup,
    blocks: impl IntoIterator<Item = u64>,
    pick: impl Pick,
    mut visit: impl FnMut(&Chunk, &[u64], &[u64]) -> Result<()>,
) -> Result<()> {
    let asking = labels.asking(worker);
    walk(lists, blocks, pick, asking.most_rows, |chunk| {
        let count = chunk.entries.neighbours.len();
        chunk.entries.neighbours.extend(chunk.pieces.iter().map(|piece| piece.node));
        let found = asking.get(&chunk.entries.neighbours)?;
        worker.advance(count as u64)?;
        visit(chunk, &found[..count], &found[count..])
    })?;
    asking.finish()
}

/// Calls `decide` for each picked node. All ranks call it.
pub fn rate(
    worker: &Worker,
    lists: &Lists,
    labels: &IdLookup,
    blocks: impl IntoIterator<Item = u64>,
    pick: impl Pick,
    mut decide: impl FnMut(Node, &Ratings),
) -> Result<()> {
    let width = lists.level.width();
    let mut ratings = Ratings::new(labels.bound());
    let mut earlier = Entries::default();
    walk_labelled(worker, lists, labels, blocks, pick, |chunk, of_entries, of_nodes| {
        let nodes = chunk.pieces.iter().zip(of_nodes).zip(chunk.node_weights.chunks_exact(width));
        for ((piece, &label), weights) in nodes {
            if piece.is_first {
                ratings.reset(if piece.is_last {
                    piece.entries.len() as u64
                } else {
                    piece.degree
                });
                earlier.neighbours.clear();
                earlier.weights.clear();
            }
            let labels = of_entries[piece.entries.clone()].iter().copied();
            match chunk.entries.weights.get(piece.entries.clone()) {
                Some(weights) => ratings.add(labels.zip(weights.iter().copied())),
                None => ratings.add(labels.map(|label| (label, 1))),
            }
            let given = if piece.degree <= LONGEST_GIVEN { piece.entries.clone() } else { 0..0 };
            let neighbours = &chunk.entries.neighbours[given.clone()];
            let edge_weights = chunk.entries.weights.get(given).unwrap_or_default();
            if piece.is_last {
                let entries = [
                    Ties { neighbours: &earlier.neighbours, weights: &earlier.weights },
                    Ties { neighbours, weights: edge_weights },
                ];
                let &Piece { node: id, degree, step, .. } = piece;
                decide(Node { id, label, degree, step, weights, entries }, &ratings);
            } else {
                earlier.neighbours.extend_from_slice(neighbours);
                earlier.weights.extend_from_slice(edge_weights);
            }
        }
        Ok(())
    })
}

/// The weight of the edges whose ends are in different partitions. All ranks call it.
pub fn measure_cut(worker: &Worker, lists: &Lists, assignment: &IdLookup) -> Result<u64> {
    cut_of_every(1, worker, lists, assignment)
}

/// Likewise, from a sample of a large level's blocks.
pub fn estimate_cut(worker: &Worker, lists: &Lists, assignment: &IdLookup) -> Result<u64> {
    const SAMPLED_BLOCKS: u64 = 256;
    cut_of_every(lists.level.blocks().div_ceil(SAMPLED_BLOCKS).max(1), worker, lists, assignment)
}

fn cut_of_every(step: u64, worker: &Worker, lists: &Lists, assignment: &IdLookup) -> Result<u64> {
    let blocks = lists.own_blocks.clone().filter(|block| block.is_multiple_of(step));
    let mut crossing = 0;
    rate(worker, lists, assignment, blocks, everyone, |node, ratings| {
        crossing += ratings.items().map(|(_, weight)| weight).sum::<u64>() - ratings.of(node.label);
    })?;
    Ok(step * worker.comm.sum(crossing)? / 2)
}
