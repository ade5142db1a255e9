//! From clusters to the next level: a node for each, and an edge for each pair that edges join.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cluster::Clusters;
use super::level::Level;
use super::level_builder::{LevelBuilder, RowKind};
use super::lists::{Lists, Sample};
use super::sweep;
use crate::dataflow::{
    Buckets, Collector, IdLookup, Keyed, RangeRouting, Routed, Rows, Takers, Worker, sum_by_id,
};
use crate::error::{Result, ensure};
use crate::store::{read_batch, read_ids};
use crate::table::{Batch, Column, Table, ids, length};

/// A pair of coarse nodes is one 64-bit key.
const MOST_COARSE_NODES: u64 = (1 << 32) - 1;

/// What contraction must know of a level's clusters, beside the cluster of each node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Clustering {
    pub count: u64,
    /// One edge in this many is kept.
    one_in: u64,
}

/// Turns clusters into coarse nodes. The table has the coarse node of each fine one.
pub fn number_clusters(
    worker: &Worker,
    fine: &Level,
    clusters: Clusters,
) -> Result<(Clustering, Table)> {
    let count = clusters.state.count;
    ensure!(
        count <= MOST_COARSE_NODES,
        Input,
        "the graph still has {count} nodes after coarsening, above the limit of {MOST_COARSE_NODES}"
    );
    let clustering = Clustering { count, one_in: thinning(fine, &clusters) };
    Ok((clustering, number(worker, fine.nodes, clusters)?))
}

/// Builds the coarse level. `mapping` has the coarse node of each fine one. All ranks call it.
pub fn contract(
    worker: &Worker,
    fine: &Level,
    mut lists: Lists,
    Clustering { count: nodes, one_in }: Clustering,
    mapping: &Column,
) -> Result<Level> {
    // An edge has two entries, either of which may be in the sample.
    lists.sample = if one_in > 1 { Sample::Every(2 * one_in) } else { Sample::All };
    let builder = LevelBuilder {
        kind: RowKind::WeightedPairs,
        rows: fine.entries.rows / 2,
        total_weight: fine.total_weight + 2 * one_in,
        weights: worker.step("weights", || coarse_weights(worker, fine, mapping, nodes))?,
    };
    // The closure owns the fine lists, so their memory is free again for the sort.
    builder.build(worker, move |buckets, takers| {
        let shape = (fine.nodes, nodes);
        let coarse_nodes = |rows| read_ids(mapping, rows);
        let labels = IdLookup::load(worker, "the table of coarse nodes", shape, 0, coarse_nodes)?;
        route_pairs(worker, &lists, &labels, buckets, takers, one_in)
    })
}

/// A coarse node weighs as much as its fine ones together.
fn coarse_weights(worker: &Worker, fine: &Level, mapping: &Column, nodes: u64) -> Result<Table> {
    let read = |rows: Range<u64>| {
        let mut batch = read_batch(&fine.weights, rows.clone())?;
        batch.0.insert(0, ids::narrow(read_ids(mapping, rows)?, nodes));
        Ok(batch)
    };
    let like = Table::planned_ids(fine.nodes, &vec![("", u64::MAX); 1 + fine.width()]);
    let rows = Rows { like: &like, read: &read };
    worker.resumable("nodes", || sum_by_id(worker, &rows, nodes, u64::MAX))
}

/// Where clusters leave very many edges between them, a sample tells as much as all do. One in this
/// many is kept, a power of two, and stands for the others.
fn thinning(fine: &Level, clusters: &Clusters) -> u64 {
    const ENTRIES_A_CLUSTER: u64 = 48;
    const LEAST_ENTRIES: u64 = 1 << 20;
    const MOST: u64 = 8;
    // Edges with weights differ too much to stand for each other. A group's move pays by a few edges.
    if fine.has_edge_weights() || clusters.has_groups {
        return 1;
    }
    let crossing = fine.entries.rows.saturating_sub(clusters.state.inner_weight);
    // Where nearly all edges cross, the cut will be large, and a rough sample finds it.
    let is_tangled = crossing > fine.entries.rows / 4 * 3;
    let a_cluster = if is_tangled { ENTRIES_A_CLUSTER / 4 } else { ENTRIES_A_CLUSTER };
    let enough = LEAST_ENTRIES.max(a_cluster * clusters.state.count);
    1 << (crossing / enough).clamp(1, MOST).ilog2()
}

/// Numbers the clusters that have members, in the order of their names.
fn number(
    worker: &Worker,
    fine_nodes: u64,
    Clusters { labels, sizes, state, naming, .. }: Clusters,
) -> Result<Table> {
    let count = state.count;
    let like = Table::planned_ids(fine_nodes, &[("", fine_nodes)]);
    let own = worker.share(fine_nodes);
    let blocks = worker.in_step(worker.id_blocks(own))?;
    let own_sizes = || sizes.get_each(worker, &blocks, |rows| Ok(rows.collect()));
    let mut inhabited = 0;
    for sizes in own_sizes()? {
        inhabited += sizes?.iter().filter(|size| **size > 0).count() as u64;
    }
    let mut next = worker.comm.scan(inhabited, |a, b| a + b)?.unwrap_or(0);
    let mut numbers = Collector::new(worker, &worker.scratch);
    for sizes in own_sizes()? {
        let number = |size: u64| {
            next += u64::from(size > 0);
            next.saturating_sub(1)
        };
        let batch = Batch(vec![ids::narrow(sizes?.into_iter().map(number), count)]);
        numbers.push(worker.comm.rank(), &batch)?;
    }
    let numbers = numbers.finish(like.schema())?;
    drop(sizes);
    let names = labels.translate(worker, &worker.scratch, &like, |rows| Ok(rows.collect()))?;
    drop(labels);
    let lookup = IdLookup::load(worker, "the table of numbers", (fine_nodes, count), 0, |rows| {
        read_ids(&numbers.columns[0], rows)
    })?;
    let mapping = lookup.translate(worker, &worker.scratch, &like, |rows| {
        Ok(read_ids(&names.columns[0], rows)?.into_iter().map(|label| naming.name(label)).collect())
    })?;
    worker.discard(&numbers)?;
    worker.discard(&names)?;
    Ok(mapping)
}

/// Routes the entries between different clusters, as a key and a weight.
fn route_pairs(
    worker: &Worker,
    lists: &Lists,
    labels: &IdLookup,
    buckets: Buckets,
    takers: &Takers,
    one_in: u64,
) -> Result<Routed> {
    let fine = lists.level;
    let nodes = labels.bound();
    worker.begin("contracting", fine.entries.rows / worker.comm.size() as u64, "edges");
    // A pair has its lower node first until it leaves, in both directions.
    let keyed = |pairs: &mut Vec<(u64, u64, u64)>| {
        pairs.retain(|pair| pair.2 > 0);
        pairs.extend_from_within(..);
        let half = pairs.len() / 2;
        for pair in &mut pairs[half..] {
            *pair = (pair.1, pair.0, pair.2);
        }
        let keys = ids::narrow(pairs.iter().map(|pair| pair.0 * nodes + pair.1), nodes * nodes);
        let bound = fine.total_weight + 2 * one_in + 1;
        let weights = ids::narrow(pairs.iter().map(|pair| pair.2 * one_in), bound);
        let parts = buckets.of(pairs.drain(..).map(|pair| pair.0));
        Keyed { parts, batch: Batch(vec![keys, weights]) }
    };
    // Pairs that come up often are added up here, and leave only when another takes their slot.
    let mut recent = vec![(0, 0, 0); worker.batch_rows(32).next_power_of_two() as usize];
    let mask = recent.len() - 1;
    let mut gone = Vec::new();
    let mut kept = Vec::new();
    let like = Table::planned_ids(fine.entries.rows / 2, &[("", u64::MAX); 2]);
    let mut routing = RangeRouting::begin(worker, buckets.count(), &like, fine.blocks())?;
    // A range may end a unit, so `recent` is emptied after each. In long ranges that costs little.
    let ranges = own_ranges(lists, routing.missing(), 64 * recent.len() as u64);
    for blocks in worker.in_step(ranges.into_iter())? {
        routing.write(blocks.clone(), |runs| {
            sweep::walk_labelled(
                worker,
                lists,
                labels,
                blocks.clone(),
                sweep::everyone,
                |chunk, others, own| {
                    for (piece, &label) in chunk.pieces.iter().zip(own) {
                        kept.resize(piece.entries.len(), 0);
                        let mut count = 0;
                        for entry in piece.entries.clone() {
                            kept[count] = entry;
                            // Without a sample, each edge comes up at both its ends.
                            let is_reverse = (one_in == 1) & (others[entry] < label);
                            count += usize::from((others[entry] != label) & !is_reverse);
                        }
                        for &entry in &kept[..count] {
                            let [low, high] = [label.min(others[entry]), label.max(others[entry])];
                            let hash = (low * nodes + high).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                            let slot = &mut recent[(hash >> 40) as usize & mask];
                            if (slot.0, slot.1) != (low, high) {
                                gone.push(std::mem::replace(slot, (low, high, 0)));
                            }
                            slot.2 += chunk.weight(entry);
                        }
                    }
                    if 2 * gone.len() > mask { runs.push(&keyed(&mut gone)) } else { Ok(()) }
                },
            )?;
            gone.extend(recent.iter_mut().map(std::mem::take));
            let rest = keyed(&mut gone);
            if rest.parts.is_empty() { Ok(()) } else { runs.push(&rest) }
        })?;
    }
    routing.deliver(takers)
}

/// This rank's blocks among the `missing` ones, in ranges of about this many entries.
fn own_ranges(lists: &Lists, missing: &[Range<u64>], entries: u64) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for blocks in missing {
        let first = blocks.start.max(lists.own_blocks.start);
        let end = blocks.end.min(lists.own_blocks.end);
        let mut start = first;
        let mut gathered = 0;
        for block in first..end {
            gathered += length(&lists.level.block_entries(block));
            if gathered >= entries || block + 1 == end {
                ranges.push(start..block + 1);
                (start, gathered) = (block + 1, 0);
            }
        }
    }
    ranges
}
