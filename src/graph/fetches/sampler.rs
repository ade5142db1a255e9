//! Sampling the neighbours of many batches at once, from edges that are in no order.
//!
//! Each node that has been reached has a *keeper*: the rank whose range of ids it is in. In a hop, all ranks
//! go through the edges, and offer those that end in such a node to its keeper. Every edge has a random
//! number, and the keeper takes the lowest, so the sample does not depend on the ranks.

use std::collections::BinaryHeap;

use arrow_buffer::Buffer;
use rustc_hash::FxHashMap;

use super::seeds::{Batches, Reached};
use crate::budget::Reservation;
use crate::comm::Exchange;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::{DESTINATION, Partitions, SOURCE};
use crate::random::Draws;
use crate::store::{read, read_ids};
use crate::table::{Batch, ids};

/// The filter of the reached nodes has a bit for each node, or for each remainder of this.
const MOST_FILTER_BITS: u64 = 1 << 24;

/// What a node or a sampled edge takes at most, with the slack of its table.
const BYTES_AN_ITEM: u64 = 48;

/// An offer has the edge's type above this many bits of its random number.
const DRAW_BITS: u32 = 40;

type Row = [u64; 3];

/// This rank's part of the batches.
pub struct Sampler<'a> {
    worker: &'a Worker<'a>,
    graph: &'a Partitions<'a>,
    reached: FxHashMap<u64, Reached>,
    memory: Reservation,
    /// Whether something was dropped for lack of memory.
    is_full: bool,
}

/// The edges with the lowest random numbers so far, of each type that ends in each node.
struct Sampled {
    fanout: usize,
    /// For a node and a type: the number that an edge must beat, and the place of its `edges`.
    bars: FxHashMap<[u64; 2], (u64, usize)>,
    /// Each has its number and its source.
    edges: Vec<BinaryHeap<[u64; 2]>>,
    items: usize,
}

impl Sampled {
    fn new(fanout: u64) -> Self {
        Self { fanout: fanout as usize, bars: FxHashMap::default(), edges: Vec::new(), items: 0 }
    }

    #[inline]
    fn offer(&mut self, [node, drawn, source]: Row) {
        let (bar, place) = self.bars.entry([node, drawn >> DRAW_BITS]).or_insert_with(|| {
            self.edges.push(BinaryHeap::with_capacity(self.fanout.min(16)));
            self.items += 4;
            (u64::MAX, self.edges.len() - 1)
        });
        if drawn > *bar {
            return;
        }
        let edges = &mut self.edges[*place];
        if edges.len() < self.fanout {
            self.items += 1;
            edges.push([drawn, source]);
        } else if let Some(mut highest) = edges.peek_mut() {
            *highest = [drawn, source].min(*highest);
        }
        if edges.len() == self.fanout {
            *bar = edges.peek().map_or(0, |highest| highest[0]);
        }
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        self.bars.iter().flat_map(|(&[node, _], &(_, place))| {
            self.edges[place].iter().map(move |&[drawn, source]| [node, drawn, source])
        })
    }
}

impl<'a> Sampler<'a> {
    /// It returns `None` if the batches do not fit in memory. All ranks call it.
    pub fn run(
        worker: &'a Worker<'a>,
        graph: &'a Partitions<'a>,
        batches: &Batches,
        fanout: &[u64],
    ) -> Result<Option<Self>> {
        let free = worker.budget.free().saturating_sub(filter_bits(graph) / 4);
        let memory = worker.budget.reserve(free / 4 * 3, "the sampled batches")?;
        let mut sampler =
            Self { worker, graph, reached: FxHashMap::default(), memory, is_full: false };
        sampler.reach(batches.own.iter().copied())?;
        for (hop, &most) in fanout.iter().rev().enumerate() {
            let sampled = sampler.sample(most, Draws::new(hop as u64, "neighbours"))?;
            let earlier = sampler.reached.clone();
            let sources = sampled.rows().map(|[node, _, source]| (source, earlier[&node]));
            sampler.reach(sources)?;
            if worker.comm.any(sampler.is_full)? {
                return Ok(None);
            }
        }
        Ok(Some(sampler))
    }

    /// The nodes that this rank keeps.
    pub fn own_nodes(&self) -> &FxHashMap<u64, Reached> {
        &self.reached
    }

    /// Half of the memory is for the nodes, and half for the edges of a hop.
    fn most_items(&self) -> usize {
        (self.memory.bytes() / 2 / BYTES_AN_ITEM) as usize
    }

    /// Adds nodes to batches.
    fn reach(&mut self, nodes: impl Iterator<Item = (u64, Reached)>) -> Result<()> {
        let most = self.most_items();
        let mut post = Post::new(self.worker, self.graph, |[node, local, mixed]| {
            self.is_full |= self.reached.len() >= most;
            if !self.is_full {
                let reached = self.reached.entry(node).or_default();
                reached.local |= local;
                reached.mixed |= mixed;
            }
        });
        post.send_all(nodes.map(|(node, Reached { local, mixed })| [node, local, mixed]))?;
        post.finish()
    }

    /// A bitmap of all ranks' nodes. In a very large graph, other nodes share their bits.
    fn filter(&self) -> Result<Vec<u64>> {
        let bits = filter_bits(self.graph);
        let mut words = vec![0u64; bits as usize / 64];
        for node in self.reached.keys() {
            words[(node % bits / 64) as usize] |= 1 << (node % 64);
        }
        self.worker.comm.all_reduce_array(&mut words, |a, b| a | b)?;
        Ok(words)
    }

    /// Takes up to `fanout` edges of each type that end in each node reached so far.
    fn sample(&mut self, fanout: u64, draws: Draws) -> Result<Sampled> {
        let Self { worker, graph, .. } = *self;
        let filter = self.filter()?;
        let most = self.most_items() / 2;
        let mut kept = Sampled::new(fanout);
        let mut post = Post::new(worker, graph, |row| {
            self.is_full |= kept.items >= most;
            if !self.is_full && self.reached.contains_key(&row[0]) {
                kept.offer(row);
            }
        });
        // A rank offers only the best of its own edges, so that hubs cost few messages.
        let mut own_best = Sampled::new(fanout);
        let teams = worker.placement.teams(graph.edges.sizes(), |_| true);
        for member in teams.own() {
            let own = member.within(graph.edges.part(member.part));
            for block in graph.edges.blocks(worker, graph.placed, own) {
                worker.comm.check()?;
                let nodes = read_ids(block.table.column(DESTINATION)?, block.rows.clone())?;
                let hits = passing(&nodes, &filter);
                if hits.is_empty() {
                    continue;
                }
                let sources =
                    Batch(vec![read(block.table.column(SOURCE)?, block.rows)?]).take(&hits)?;
                for (&at, source) in hits.iter().zip(ids::widen(&sources.0[0])) {
                    let number = draws.bits(block.ids.start + at as u64) >> (64 - DRAW_BITS);
                    own_best.offer([
                        nodes[at],
                        (block.type_id as u64) << DRAW_BITS | number,
                        source,
                    ]);
                    if own_best.items >= most {
                        post.send_all(
                            std::mem::replace(&mut own_best, Sampled::new(fanout)).rows(),
                        )?;
                    }
                }
            }
        }
        post.send_all(own_best.rows())?;
        post.finish()?;
        Ok(kept)
    }
}

fn filter_bits(graph: &Partitions) -> u64 {
    graph.nodes.total().next_power_of_two().clamp(64, MOST_FILTER_BITS)
}

/// The positions of the nodes whose bits are set.
fn passing(nodes: &[u64], filter: &[u64]) -> Vec<usize> {
    let mut positions = vec![0; nodes.len()];
    let mut count = 0;
    // Whether a node passes cannot be predicted, so nothing branches on that.
    for (at, node) in nodes.iter().enumerate() {
        positions[count] = at;
        count += (filter[(node / 64) as usize & (filter.len() - 1)] >> (node % 64) & 1) as usize;
    }
    positions.truncate(count);
    positions
}

/// Takes rows to the keepers of their first words, where `take` gets them.
struct Post<'a, F> {
    exchange: Exchange<'a>,
    nodes_a_rank: u64,
    waiting: Vec<Vec<Row>>,
    rows_a_message: usize,
    take: F,
}

impl<'a, F: FnMut(Row)> Post<'a, F> {
    /// All ranks call it, and no collective may come before `finish`.
    fn new(worker: &'a Worker<'a>, graph: &Partitions, take: F) -> Self {
        let ranks = worker.comm.size();
        Self {
            exchange: worker.comm.exchange(),
            nodes_a_rank: graph.nodes.total().div_ceil(ranks as u64),
            waiting: vec![Vec::new(); ranks],
            rows_a_message: worker.batch_rows(size_of::<Row>() * ranks) as usize,
            take,
        }
    }

    fn send_all(&mut self, rows: impl Iterator<Item = Row>) -> Result<()> {
        for row in rows {
            let keeper = (row[0] / self.nodes_a_rank) as usize;
            self.waiting[keeper].push(row);
            if self.waiting[keeper].len() >= self.rows_a_message {
                self.flush(keeper)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, keeper: usize) -> Result<()> {
        let message = Buffer::from_vec(std::mem::take(&mut self.waiting[keeper]).into_flattened());
        let mut deliver = Self::deliver(&mut self.take);
        self.exchange.send(keeper, message, &mut deliver)?;
        self.exchange.poll(&mut deliver)
    }

    fn deliver(take: &mut F) -> impl FnMut(usize, Buffer) -> Result<()> {
        |_, message| {
            for row in message.typed_data::<u64>().as_chunks().0 {
                take(*row);
            }
            Ok(())
        }
    }

    fn finish(mut self) -> Result<()> {
        for keeper in 0..self.waiting.len() {
            if !self.waiting[keeper].is_empty() {
                self.flush(keeper)?;
            }
        }
        self.exchange.finish(&mut Self::deliver(&mut self.take))
    }
}
