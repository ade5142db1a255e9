//! Drawing the seeds of some batches, each from one partition.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::{Mask, Partitions};
use crate::store::read_below;
use crate::table::{Column, length, starts};

/// A partition gets several batches while all together have fewer seeds than this.
const ENOUGH_SEEDS: u64 = 4096;

/// The batches that contain a node, as bits: those drawn from one partition each, and those that mix them.
#[derive(Clone, Copy, Default)]
pub struct Reached {
    pub local: u64,
    pub mixed: u64,
}

/// Some batches, before any neighbour has been sampled.
pub struct Batches {
    /// The partition of each.
    pub parts: Vec<usize>,
    /// How many seeds they have together.
    pub seeds: u64,
    /// The seeds that this rank has found, by their new ids.
    pub own: Vec<(u64, Reached)>,
}

/// The nodes that may be seeds.
pub struct Candidates<'a> {
    graph: &'a Partitions<'a>,
    /// Each partition's count.
    counts: Vec<u64>,
    /// It is absent where all nodes may be.
    marked: Option<Marked<'a>>,
}

/// The nodes that training masks mark. Masks and assignment are in input order.
struct Marked<'a> {
    masks: &'a [&'a Mask<'a>],
    assignment: &'a Column,
    /// For each type and partition, the nodes and the marked nodes in the shares of the ranks before this.
    before: Vec<u64>,
    /// Likewise, in all shares.
    all: Vec<u64>,
}

impl<'a> Candidates<'a> {
    /// All ranks call it.
    pub fn count(
        worker: &Worker,
        graph: &'a Partitions<'a>,
        training: Option<(&'a [&'a Mask<'a>], &'a Column)>,
    ) -> Result<Self> {
        let everyone = Self { graph, counts: graph.nodes.sizes().collect(), marked: None };
        let Some((masks, assignment)) = training else { return Ok(everyone) };
        let parts = graph.nodes.parts;
        let mut marked = Marked { masks, assignment, before: Vec::new(), all: Vec::new() };
        let mut own = vec![0; 2 * parts * graph.nodes.types.len()];
        marked.each_node(worker, graph, |type_id, part, is_marked| {
            own[2 * (type_id * parts + part)] += 1;
            own[2 * (type_id * parts + part) + 1] += u64::from(is_marked);
        })?;
        marked.before = worker.comm.sum_each_before(own.clone())?;
        marked.all = worker.comm.sum_each(own)?;
        let of_part = |part: usize| marked.all.iter().skip(2 * part + 1).step_by(2 * parts).sum();
        let counts: Vec<u64> = (0..parts).map(of_part).collect();
        if counts.iter().all(|count| *count == 0) {
            return Ok(everyone);
        }
        Ok(Self { graph, counts, marked: Some(marked) })
    }

    /// At most `most` batches, from evenly spaced partitions. All ranks draw the same.
    pub fn draw(&self, worker: &Worker, batch_size: u64, most: u64) -> Result<Batches> {
        let all = Vec::from_iter((0..self.counts.len()).filter(|&part| self.counts[part] > 0));
        let count = all.len().min(most as usize);
        let chosen = Vec::from_iter((0..count).map(|at| all[at * all.len() / count]));
        let fewest = chosen.iter().map(|&part| self.counts[part]).min().unwrap_or(0);
        let repeats = (ENOUGH_SEEDS / batch_size).min(most) / count.max(1) as u64;
        let repeats = repeats.min(fewest / batch_size).max(1);

        let mut rng = Rng::with_seed(0);
        let mut batches = Batches { parts: Vec::new(), seeds: 0, own: Vec::new() };
        // For each partition, the numbers of its seeds among its candidates, descending.
        let mut wanted = vec![Vec::new(); self.counts.len()];
        for part in chosen {
            let numbers = distinct_below(self.counts[part], repeats * batch_size, &mut rng);
            for seeds in numbers.chunks(batch_size as usize) {
                let local = 1 << batches.parts.len();
                batches.parts.push(part);
                for &number in seeds {
                    let mixed = 1 << (batches.seeds % (repeats * count as u64));
                    batches.seeds += 1;
                    wanted[part].push((number, Reached { local, mixed }));
                }
            }
            wanted[part].sort_unstable_by_key(|(number, _)| !number);
        }
        match &self.marked {
            Some(marked) => batches.own = marked.find(worker, self.graph, wanted)?,
            None => {
                for part in worker.share(wanted.len() as u64).map(|part| part as usize) {
                    let first = self.graph.nodes.part(part).start;
                    batches.own.extend(wanted[part].iter().map(|&(at, bits)| (first + at, bits)));
                }
            }
        }
        Ok(batches)
    }
}

/// Up to `count` distinct numbers, in a random order, by Floyd's algorithm.
fn distinct_below(bound: u64, count: u64, rng: &mut Rng) -> Vec<u64> {
    let mut drawn = BTreeSet::new();
    for last in bound.saturating_sub(count)..bound {
        if !drawn.insert(rng.u64(..=last)) {
            drawn.insert(last);
        }
    }
    let mut drawn = Vec::from_iter(drawn);
    rng.shuffle(&mut drawn);
    drawn
}

impl Marked<'_> {
    /// Visits this rank's share of each type's nodes, with the type, the partition and the mark.
    fn each_node(
        &self,
        worker: &Worker,
        graph: &Partitions,
        mut visit: impl FnMut(usize, usize, bool),
    ) -> Result<()> {
        let firsts = starts(graph.graph.nodes.values().copied());
        for (type_id, ends) in firsts.windows(2).enumerate() {
            let own = worker.share(ends[1] - ends[0]);
            for rows in worker.id_blocks(ends[0] + own.start..ends[0] + own.end) {
                worker.comm.check()?;
                let parts = read_below(self.assignment, rows.clone(), graph.nodes.parts as u64)?;
                for (part, is_marked) in parts.into_iter().zip(self.read(rows)?) {
                    visit(type_id, part as usize, is_marked);
                }
            }
        }
        Ok(())
    }

    fn read(&self, nodes: Range<u64>) -> Result<Vec<bool>> {
        let mut in_any = vec![false; length(&nodes) as usize];
        for mask in self.masks {
            for (in_any, is_marked) in in_any.iter_mut().zip(mask.read(nodes.clone())?) {
                *in_any |= is_marked;
            }
        }
        Ok(in_any)
    }

    /// The new ids of those `wanted` candidates that are in this rank's share.
    fn find(
        &self,
        worker: &Worker,
        graph: &Partitions,
        mut wanted: Vec<Vec<(u64, Reached)>>,
    ) -> Result<Vec<(u64, Reached)>> {
        let parts = graph.nodes.parts;
        // For each type and partition, the new id of the next node, and the number of the next candidate.
        let mut next = self.before.clone();
        for part in 0..parts {
            let mut of_earlier_types = 0;
            for type_id in 0..graph.nodes.types.len() {
                let at = 2 * (type_id * parts + part);
                next[at] += graph.nodes.range(part, type_id).start;
                next[at + 1] += of_earlier_types;
                of_earlier_types += self.all[at + 1];
            }
        }
        let mut found = Vec::new();
        self.each_node(worker, graph, |type_id, part, is_marked| {
            let at = 2 * (type_id * parts + part);
            let (id, number) = (next[at], next[at + 1]);
            next[at] += 1;
            next[at + 1] += u64::from(is_marked);
            while is_marked && let Some(seed) = wanted[part].pop_if(|seed| seed.0 <= number) {
                if seed.0 == number {
                    found.push((id, seed.1));
                }
            }
        })?;
        Ok(found)
    }
}
