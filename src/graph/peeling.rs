//! The k-core, by peeling: a node with too few edges goes, and takes an edge from each neighbour.
//!
//! Each rank has the degrees of a share of the nodes, and reads the neighbours of those that go from
//! disk. So the work is that of the edges that go, however long the chain of losses is. What is left
//! does not depend on their order.

use std::ops::Range;

use arrow_buffer::Buffer;

use super::Edges;
use super::mincut::list_neighbours;
use crate::dataflow::{Collector, Worker};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids, length, share, steps};

/// A rank holds a node's spare edges, the start of its list, and perhaps its place in a queue.
const BYTES_A_NODE: u64 = 24;

const SNAPSHOT: &str = "spare edges";

/// A node's *state* is one of these two, or else `LAST_SPARE` plus the edges that it has beyond its least.
const GONE: u64 = 0;
const GOING: u64 = 1;
const LAST_SPARE: u64 = 2;

/// The nodes of one rank.
struct Peeler<'a> {
    worker: &'a Worker<'a>,
    neighbours: &'a Column,
    /// The first node of each rank.
    firsts: Vec<u64>,
    own: Range<u64>,
    /// Where each node's neighbours start, then where the last one's end.
    starts: Vec<u64>,
    states: Vec<u64>,
    /// The nodes that are going, from this rank's first.
    queue: Vec<u64>,
}

/// A scratch column that is 1 for each node of the core, and otherwise 0. `least` gives the edges that
/// a node needs. Loops do not count. All ranks call it.
pub fn peel(worker: &Worker, edges: &Edges, least: impl Fn(u64) -> u64) -> Result<Column> {
    let nodes = edges.node_count();
    let (degrees, neighbours) = list_neighbours(worker, edges)?;
    let ranks = worker.comm.size();
    let own = share(nodes, worker.comm.rank(), ranks);
    let _memory =
        worker.budget.reserve(BYTES_A_NODE * nodes.div_ceil(ranks as u64), "the nodes' degrees")?;
    let mut snapshot = worker.resume::<Table>(SNAPSHOT)?;
    let mut starts = Vec::with_capacity(length(&own) as usize + 1);
    let mut states = Vec::with_capacity(length(&own) as usize);
    starts.push(0);
    for rows in worker.id_blocks(own.clone()) {
        for (node, degree) in rows.clone().zip(read_ids(&degrees, rows.clone())?) {
            starts.push(starts[starts.len() - 1] + degree);
            states.push(degree.checked_sub(least(node)).map_or(GOING, |spare| LAST_SPARE + spare));
        }
        if let Some(earlier) = &snapshot {
            states.truncate((rows.start - own.start) as usize);
            states.extend(read_ids(&earlier.columns[0], rows)?);
        }
    }
    let before = worker.comm.scan(starts[starts.len() - 1], |a, b| a + b)?.unwrap_or(0);
    for start in &mut starts {
        *start += before;
    }
    let queue = (0..length(&own)).filter(|&node| states[node as usize] == GOING).collect();
    let firsts = (0..ranks).map(|rank| share(nodes, rank, ranks).start).collect();
    let mut peeler = Peeler { worker, neighbours: &neighbours, firsts, own, starts, states, queue };

    worker.begin("peeling", neighbours.rows() / ranks as u64, "edges");
    while worker.comm.any(!peeler.queue.is_empty())? {
        peeler.round()?;
        if worker.is_commit_due()? {
            let states = peeler.write(LAST_SPARE + neighbours.rows() + 1, |state| state)?;
            worker.commit(SNAPSHOT, &states)?;
            if let Some(earlier) = snapshot.replace(states) {
                worker.discard(&earlier)?;
            }
        }
    }
    Ok(peeler.write(2, |state| u64::from(state >= LAST_SPARE))?.columns.remove(0))
}

fn lose_edge(states: &mut [u64], queue: &mut Vec<u64>, node: u64) {
    let state = &mut states[node as usize];
    if *state >= LAST_SPARE {
        *state -= 1;
        if *state == GOING {
            queue.push(node);
        }
    }
}

impl Peeler<'_> {
    /// Lets nodes go, also those that they take along on this rank, until none is left or the round has
    /// had its work. No loss is on its way afterwards. All ranks call it.
    fn round(&mut self) -> Result<()> {
        /// A read costs about as much as this many entries.
        const A_READ: u64 = 512;
        let Self { worker, neighbours, firsts, own, starts, states, queue } = self;
        let batch_rows = worker.batch_rows(32);
        let exchange = worker.comm.exchange();
        let mut work = 0;
        while !queue.is_empty() && work < 256 * batch_rows {
            let mut going = queue.split_off(queue.len().saturating_sub(batch_rows as usize));
            going.sort_unstable();
            let list = |node: &u64| starts[*node as usize]..starts[*node as usize + 1];
            for near in going.chunk_by(|a, b| list(b).start - list(a).end < A_READ) {
                let mut lists = near.iter().map(list).peekable();
                for entries in
                    steps(list(&near[0]).start..list(&near[near.len() - 1]).end, batch_rows)
                {
                    let read = read_ids(neighbours, entries.clone())?;
                    let mut by_rank = vec![Vec::new(); firsts.len()];
                    while let Some(list) = lists.peek().filter(|list| list.start < entries.end) {
                        for entry in list.start.max(entries.start)..list.end.min(entries.end) {
                            let node = read[(entry - entries.start) as usize];
                            if own.contains(&node) {
                                lose_edge(states, queue, node - own.start);
                            } else {
                                by_rank[firsts.partition_point(|first| *first <= node) - 1]
                                    .push(node);
                            }
                        }
                        if lists.next_if(|list| list.end <= entries.end).is_none() {
                            break;
                        }
                    }
                    for (rank, nodes) in
                        by_rank.into_iter().enumerate().filter(|(_, of)| !of.is_empty())
                    {
                        exchange.send(rank, Buffer::from_vec(nodes), &mut |_, message| {
                            receive(states, queue, own.start, &message)
                        })?;
                    }
                    work += length(&entries) + A_READ;
                    worker.advance(length(&entries))?;
                }
            }
            for node in going {
                states[node as usize] = GONE;
            }
        }
        exchange.finish(&mut |_, message| receive(states, queue, own.start, &message))
    }

    /// A scratch table with a value below `bound` for each node's state. All ranks call it.
    fn write(&self, bound: u64, value: impl Fn(u64) -> u64) -> Result<Table> {
        let worker = self.worker;
        let mut collector = Collector::new(worker, &worker.scratch);
        collector.expect(length(&self.own));
        for states in self.states.chunks(worker.batch_rows(32) as usize) {
            let values = ids::narrow(states.iter().map(|state| value(*state)), bound);
            collector.push(worker.comm.rank(), &Batch(vec![values]))?;
        }
        collector.finish(Column::ids(&[""]))
    }
}

/// A message lists nodes that have each lost an edge.
fn receive(states: &mut [u64], queue: &mut Vec<u64>, first: u64, message: &Buffer) -> Result<()> {
    for node in message.typed_data::<u64>() {
        lose_edge(states, queue, node - first);
    }
    Ok(())
}
