//! How many nodes decide at once, and who accepts or rejects what they propose.
//!
//! Proposals compete for room, so a *committee* takes them one after another, on one rank. A small
//! level has one committee. A large one has many, each with room that no other may give away. All
//! of this follows from the level's nodes alone, so that the ranks make no difference.

use std::collections::BTreeMap;

use arrow_buffer::Buffer;

use super::ratings::Ratings;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::table::{length, share};

/// Up to this many nodes, a level has one committee.
const SMALL_LEVEL: u64 = 1 << 22;

/// A larger level's sweep has about this many rounds, once they have begun to grow.
const MOST_ROUNDS: u64 = 128;

/// The nodes of a round for each of a large level's committees.
pub fn committee_nodes() -> u64 {
    HOOKS.committee.unwrap_or(1 << 12)
}

/// The most nodes in a round of a small level.
pub fn small_round() -> u64 {
    16 * committee_nodes()
}

pub fn is_large(nodes: u64) -> bool {
    nodes > HOOKS.committee.map_or(SMALL_LEVEL, |_| small_round())
}

/// The most nodes that decide at once.
pub fn round_nodes(nodes: u64) -> u64 {
    small_round().max(nodes / MOST_ROUNDS)
}

/// How many committees share a round.
pub fn count(nodes: u64) -> usize {
    if is_large(nodes) { (round_nodes(nodes) / committee_nodes()) as usize } else { 1 }
}

/// One rank's memory for a round, for nodes with `width` weights, and for the lists of all blocks.
pub fn round_bytes(nodes: u64, width: usize, ranks: usize) -> u64 {
    // A rank rates at most three times an even share of the nodes, and its committees take at most twice.
    let round = round_nodes(nodes).min(nodes);
    let held = round.min(small_round() + 3 * round / ranks as u64);
    held * (256 + 24 * width as u64) + Ratings::BYTES.min(32 * nodes) + nodes / 8
}

/// One of the `among` committees that share a round.
#[derive(Clone, Copy)]
pub struct Committee {
    pub number: usize,
    pub among: usize,
}

impl Committee {
    /// This committee's part of something that all committees share.
    pub fn quota(self, all: u64) -> u64 {
        length(&share(all, self.number, self.among))
    }
}

/// One committee's proposals, in the order of the ranks that made them.
pub struct Inbox(Vec<Buffer>);

impl Inbox {
    pub fn proposals(&self, width: usize) -> impl Iterator<Item = &[u64]> {
        self.0.iter().flat_map(move |some| some.typed_data::<u64>().chunks_exact(width))
    }

    pub fn count(&self, width: usize) -> usize {
        self.0.iter().map(|some| some.len() / size_of::<u64>() / width).sum()
    }
}

/// Sends this rank's proposals, by committee, and returns those of the committees on this rank.
/// No rank gets any before all ranks have called it.
pub fn exchange(worker: &Worker, mut own: Vec<Vec<u64>>) -> Result<Vec<(Committee, Inbox)>> {
    let among = own.len();
    if among == 1 {
        let taker = worker.placement.taker_of(0);
        let pieces = worker.comm.gather_directly(taker, Buffer::from_vec(own.remove(0)))?;
        if pieces.is_empty() {
            return Ok(Vec::new());
        }
        return Ok(vec![(Committee { number: 0, among }, Inbox(pieces))]);
    }
    // A message has a committee's number, a length and that many words, as often as it takes.
    let mut messages = BTreeMap::<usize, Vec<u64>>::new();
    for (number, words) in own.into_iter().enumerate().filter(|(_, words)| !words.is_empty()) {
        let message = messages.entry(worker.placement.taker_of(number)).or_default();
        message.extend([number as u64, words.len() as u64]);
        message.extend_from_slice(&words);
    }
    let mut received = BTreeMap::new();
    let mut keep = |from, message: Buffer| {
        received.insert(from, message);
        Ok(())
    };
    let exchange = worker.comm.exchange();
    let later = messages.split_off(&worker.comm.rank());
    for (to, message) in later.into_iter().chain(messages) {
        exchange.send(to, Buffer::from_vec(message), &mut keep)?;
    }
    exchange.finish(&mut keep)?;

    let mut inboxes = BTreeMap::<usize, Vec<Buffer>>::new();
    for mut rest in received.into_values() {
        while let &[number, words, ..] = rest.typed_data::<u64>() {
            let start = 2 * size_of::<u64>();
            let bytes = words as usize * size_of::<u64>();
            inboxes.entry(number as usize).or_default().push(rest.slice_with_length(start, bytes));
            rest = rest.slice(start + bytes);
        }
    }
    let with_committee = |(number, pieces)| (Committee { number, among }, Inbox(pieces));
    Ok(inboxes.into_iter().map(with_committee).collect())
}

/// Drops the proposals that come after a committee's first `most`, over all ranks. Their nodes
/// try again in the next sweep.
pub fn keep_first(worker: &Worker, own: &mut [Vec<u64>], width: usize, most: u64) -> Result<()> {
    let counts = Vec::from_iter(own.iter().map(|words| (words.len() / width) as u64));
    let earlier = worker.comm.sum_each_before(counts)?;
    for (words, earlier) in own.iter_mut().zip(earlier) {
        words.truncate(most.saturating_sub(earlier) as usize * width);
    }
    Ok(())
}
