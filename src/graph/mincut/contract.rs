//! From clusters to the next level: a node for each, and an edge for each pair that edges join.

use super::cluster::Clusters;
use super::level::{Level, LevelBuilder};
use super::sweep::{self, Walk};
use crate::dataflow::{
    Buckets, Collector, IdLookup, Keyed, Order, Routed, RowSums, Worker, sort_buckets,
};
use crate::error::{Result, ensure};
use crate::store::read_ids;
use crate::table::{Batch, Table, ids};

/// A pair of coarse nodes is one 64-bit key.
const MOST_COARSE_NODES: u64 = (1 << 32) - 1;

/// The coarse level, and for each fine node its coarse one.
pub fn contract(worker: &Worker, fine: &Level, clusters: Clusters) -> Result<(Level, Table)> {
    let nodes = clusters.count;
    ensure!(
        nodes <= MOST_COARSE_NODES,
        Input,
        "the graph still has {nodes} nodes after coarsening, above the limit of {MOST_COARSE_NODES}"
    );
    let mapping = number(worker, fine.nodes, clusters)?;
    let (buckets, column) = (Buckets::new(worker, nodes, fine.nodes), &mapping.columns[0]);
    let share = worker.own_blocks(&fine.weights).map(|rows| {
        let (coarse, mut batch) =
            (read_ids(column, rows.clone())?, crate::store::read_batch(&fine.weights, rows)?);
        batch.0.insert(0, ids::narrow(coarse.iter().copied(), nodes));
        Ok(Keyed { parts: buckets.of(coarse.into_iter()), batch })
    });
    let weights = RowSums::new(worker, buckets, fine.width(), u64::MAX).of_rows(share)?;

    let buckets = Buckets::new(worker, nodes, fine.entries.rows / 2);
    let labels =
        IdLookup::load(worker, "the table of coarse nodes", (fine.nodes, nodes), 0, |rows| {
            read_ids(column, rows)
        })?;
    let pairs = route_pairs(worker, fine, &labels, buckets)?;
    drop(labels);
    Ok((
        add_up(worker, pairs, LevelBuilder::new(worker, buckets, fine.total_weight), nodes)?
            .finish(true, weights)?,
        mapping,
    ))
}

/// Numbers the clusters that have members, in the order of their names.
fn number(
    worker: &Worker,
    fine_nodes: u64,
    Clusters { labels, sizes, count, .. }: Clusters,
) -> Result<Table> {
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
    let mapping = lookup
        .translate(worker, &worker.scratch, &like, |rows| read_ids(&names.columns[0], rows))?;
    [&numbers, &names].into_iter().try_for_each(|table| worker.discard(table))?;
    Ok(mapping)
}

/// Routes the entries between different clusters, as a key and a weight.
fn route_pairs(
    worker: &Worker,
    fine: &Level,
    labels: &IdLookup,
    buckets: Buckets,
) -> Result<Routed> {
    let nodes = labels.bound();
    worker.begin("contracting", fine.entries.rows / worker.comm.size() as u64, "edges");
    let mut walk = Walk::new(worker, fine, labels, &sweep::own_blocks(worker, fine))?;
    // Pairs that come up often are added up here, and leave only when another takes their slot.
    let mut recent = vec![(0, 0, 0); worker.batch_rows(32).next_power_of_two() as usize];
    let (mask, mut gone) = (recent.len() - 1, Vec::new());
    let share = (0..=walk.steps_left()).rev().map(|left| {
        walk.step(|node, stretch| {
            for (at, &other) in
                stretch.labels.iter().enumerate().filter(|(_, other)| **other != node.label)
            {
                let slot = &mut recent[((node.label * nodes + other)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                    >> 40) as usize
                    & mask];
                if (slot.0, slot.1) != (node.label, other) {
                    gone.push(std::mem::replace(slot, (node.label, other, 0)));
                }
                slot.2 += stretch.weights.get(at).unwrap_or(&1);
            }
        })?;
        if left == 0 {
            gone.append(&mut recent);
        }
        gone.retain(|pair| pair.2 > 0);
        let keys = ids::narrow(gone.iter().map(|pair| pair.0 * nodes + pair.1), nodes * nodes);
        let weights = ids::narrow(gone.iter().map(|pair| pair.2), fine.total_weight + 1);
        Ok(Keyed {
            parts: buckets.of(gone.drain(..).map(|pair| pair.0)),
            batch: Batch(vec![keys, weights]),
        })
    });
    buckets.route(worker, share)
}

/// Sorts the pairs, and makes one entry of equal ones.
fn add_up<'a>(
    worker: &Worker,
    pairs: Routed,
    mut builder: LevelBuilder<'a>,
    nodes: u64,
) -> Result<LevelBuilder<'a>> {
    let bound = builder.total_weight + 1;
    let mut push = |bucket: usize, sums: &[(u64, u64)]| {
        let entries = Batch(vec![
            ids::narrow(sums.iter().map(|sum| sum.0 % nodes), nodes),
            ids::narrow(sums.iter().map(|sum| sum.1), bound),
        ]);
        builder.push(bucket, &sums.iter().map(|sum| sum.0 / nodes).collect::<Vec<_>>(), &entries)
    };
    // The last sum is held back, since the next batch may add to it.
    let (mut sums, mut current): (Vec<(u64, u64)>, _) = (Vec::new(), 0);
    sort_buckets(worker, pairs, &Order::by_id(), |bucket, batch| {
        if bucket != current {
            push(std::mem::replace(&mut current, bucket), &std::mem::take(&mut sums))?;
        }
        for (key, weight) in ids::widen(&batch.0[0]).into_iter().zip(ids::widen(&batch.0[1])) {
            match sums.last_mut().filter(|last| last.0 == key) {
                Some(last) => last.1 += weight,
                None => sums.push((key, weight)),
            }
        }
        let open = sums.split_off(sums.len() - 1);
        push(bucket, &std::mem::replace(&mut sums, open))
    })?;
    push(current, &sums)?;
    Ok(builder)
}
