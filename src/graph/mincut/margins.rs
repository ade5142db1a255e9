//! For each of a rank's nodes, a bound on what moving it would lose. Most nodes are far from any
//! move, and need not be rated again until enough of their neighbours have gone.
//!
//! This only saves time: a node that is skipped would have stayed.

use std::cell::Cell;

use arrow_buffer::Buffer;

use super::lists::{Block, Lists};
use super::sweep;
use crate::budget::Reservation;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::table::length;

/// What is known of one node since it was last rated.
#[derive(Clone, Copy)]
pub struct Margin {
    /// A lower bound on the weight of its edges within its partition, less that to the best other.
    pub loss: i32,
    pub part: u32,
}

const UNKNOWN: Margin = Margin { loss: i32::MIN, part: 0 };

/// The margins of this rank's nodes. They are not committed: a resumed run rates every node once.
pub struct Margins {
    first_node: u64,
    margins: Vec<Cell<Margin>>,
    /// Whether moves have gone unnoted in this sweep, so that no margin holds.
    is_stale: Cell<bool>,
    _memory: Reservation,
}

impl Margins {
    /// Returns `None` unless all ranks have room for their margins.
    pub fn new(worker: &Worker, lists: &Lists) -> Result<Option<Self>> {
        let nodes = lists.own_nodes();
        let memory = worker.reserve_for_speed(length(&nodes) * size_of::<Margin>() as u64, 0);
        let some_lack_room = worker.comm.any(memory.is_none())?;
        let (Some(_memory), false) = (memory, some_lack_room) else { return Ok(None) };
        let margins = vec![Cell::new(UNKNOWN); length(&nodes) as usize];
        Ok(Some(Self { first_node: nodes.start, margins, is_stale: Cell::new(false), _memory }))
    }

    pub fn are_stale(&self) -> bool {
        self.is_stale.get()
    }

    /// Makes stale margins usable again, by forgetting them.
    pub fn end_sweep(&self) {
        if self.is_stale.take() {
            for margin in &self.margins {
                margin.set(UNKNOWN);
            }
        }
    }

    fn cell(&self, node: u64) -> &Cell<Margin> {
        &self.margins[(node - self.first_node) as usize]
    }

    pub fn of_block(&self, block: &Block) -> &[Cell<Margin>] {
        let first = (block.nodes.start - self.first_node) as usize;
        &self.margins[first..][..length(&block.nodes) as usize]
    }

    pub fn set(&self, node: u64, part: u64, loss: i64) {
        let loss = loss.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        self.cell(node).set(Margin { loss, part: part as u32 });
    }

    /// Takes in the moves of a round, which had this share of the level's nodes. All ranks call it, each
    /// with its own nodes, ascending.
    pub fn note_moves(
        &self,
        worker: &Worker,
        lists: &Lists,
        moved: &[u64],
        share: f64,
    ) -> Result<()> {
        // To note so many moves would take longer than to rate all nodes again.
        const MOST_MOVED: f64 = 0.125;
        if worker.comm.sum(moved.len() as u64)? as f64
            > MOST_MOVED * share * lists.level.nodes as f64
        {
            self.is_stale.set(true);
            return Ok(());
        }
        // A neighbour that leaves takes its weight from one side, and gives it to the other.
        let lower = |node: u64, weight: u64| {
            let Margin { loss, part } = self.cell(node).get();
            let most = u32::try_from(2 * weight).unwrap_or(u32::MAX);
            self.cell(node).set(Margin { loss: loss.saturating_sub_unsigned(most), part });
        };
        let mut deliver = |_, message: Buffer| {
            for &[node, weight] in message.typed_data::<u64>().as_chunks().0 {
                lower(node, weight);
            }
            Ok(())
        };
        for &node in moved {
            self.cell(node).set(UNKNOWN);
        }

        let bits = lists.level.block_bits;
        let blocks = moved.chunk_by(|a, b| a >> bits == b >> bits);
        let mut by_block = blocks.clone();
        let pick = |block: &Block, picked: &mut Vec<usize>| {
            let nodes = by_block.next().unwrap_or_default().iter();
            picked.extend(nodes.map(|node| (node - block.nodes.start) as usize));
        };
        let exchange = worker.comm.exchange();
        let blocks = blocks.map(|nodes| nodes[0] >> bits);
        sweep::walk(lists, blocks, pick, worker.batch_rows(64), |chunk| {
            let mut messages = vec![Vec::new(); worker.comm.size()];
            for (entry, &node) in chunk.entries.neighbours.iter().enumerate() {
                messages[lists.rank_of(node)].push([node, chunk.weight(entry)]);
            }
            for (rank, pairs) in messages.into_iter().enumerate() {
                if !pairs.is_empty() {
                    exchange.send(rank, Buffer::from_vec(pairs.into_flattened()), &mut deliver)?;
                }
            }
            Ok(())
        })?;
        exchange.finish(&mut deliver)
    }
}
