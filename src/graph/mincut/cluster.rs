//! Size-constrained label propagation: each node joins the cluster that it is most tied to.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::level::Level;
use super::ratings::tie_break;
use super::sweep::{self, ROUND_NODES};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::read_ids;

const MOST_SWEEPS: u64 = 5;
const NONE: u64 = u64::MAX;

/// A cluster is named after the node that it started as.
pub struct Clusters {
    pub labels: IdLookup,
    /// In nodes of the input; 0 for a cluster that has been left.
    pub sizes: IdLookup,
    pub count: u64,
    limit: u64,
    /// No more merges than leave this many.
    least: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    node: u64,
    weight: u64,
    /// The node's cluster, then the two that it would most like to join; and their sizes.
    clusters: [u64; 3],
    sizes: [u64; 3],
}

/// How the clusters' sizes have changed since a round's snapshot.
type Changes = FxHashMap<u64, i64>;

pub fn find(
    worker: &Worker,
    level: &Level,
    limit: u64,
    least: u64,
    draws: Draws,
) -> Result<Clusters> {
    let (nodes, size_bound) = (level.nodes, limit + 1);
    let round =
        worker.budget.reserve(sweep::round_bytes(nodes, level.width()), "a round of clustering")?;
    // Beside the labels come the sizes, and later the clusters' new numbers, which are wider.
    let spare = IdLookup::least_bytes(nodes, nodes + 1, worker.comm.size());
    let labels = IdLookup::load(worker, "the table of clusters", (nodes, nodes), spare, |rows| {
        Ok(rows.collect())
    })?;
    // A node that is over the limit can neither join nor be joined, whatever its true size.
    let capped = |rows| {
        Ok(read_ids(&level.weights.columns[0], rows)?
            .into_iter()
            .map(|size| size.min(limit))
            .collect())
    };
    let sizes = IdLookup::load(worker, "the table of sizes", (nodes, size_bound), 0, capped)?;
    let mut clusters = Clusters { labels, sizes, count: nodes, limit, least };
    worker.begin(
        "clustering",
        MOST_SWEEPS * level.entries.rows / worker.comm.size() as u64,
        "edges",
    );
    for sweep in 0..MOST_SWEEPS {
        let (draws, mut moved) = (draws.branch(sweep), 0);
        for blocks in sweep::rounds(level, draws) {
            let proposals = clusters.propose(worker, level, &blocks, draws, false)?;
            moved += clusters.commit(&proposals);
        }
        if moved < nodes / 100 {
            break;
        }
    }
    if clusters.count > nodes / 2 {
        let blocks: Vec<u64> = (0..level.blocks()).collect();
        for blocks in blocks.chunks((ROUND_NODES >> level.block_bits) as usize) {
            let proposals = clusters.propose(worker, level, blocks, draws, true)?;
            clusters.group_loners(&proposals);
        }
    }
    drop(round);
    Ok(clusters)
}

impl Clusters {
    /// All ranks' proposals, in one order: of the nodes that would gain by a move, or of
    /// `everyone`.
    fn propose(
        &self,
        worker: &Worker,
        level: &Level,
        blocks: &[u64],
        draws: Draws,
        everyone: bool,
    ) -> Result<Vec<Proposal>> {
        let mut own = Vec::new();
        sweep::rate(worker, level, &self.labels, blocks, |node, ratings| {
            let (salt, stay) = (draws.bits(node.id), ratings.of(node.label));
            let mut best = [((stay, tie_break(node.label, salt)), NONE); 2];
            for &(label, weight) in
                ratings.items().iter().filter(|item| item.1 >= stay && item.0 != node.label)
            {
                let rated = ((weight, tie_break(label, salt)), label);
                if rated.0 > best[1].0 {
                    best = if rated.0 > best[0].0 { [rated, best[0]] } else { [best[0], rated] };
                }
            }
            if (everyone || best[0].1 != NONE) && node.weights[0] < self.limit {
                own.push(Proposal {
                    node: node.id,
                    weight: node.weights[0],
                    clusters: [node.label, best[0].1, best[1].1],
                    sizes: [0; 3],
                });
            }
        })?;
        let asked: Vec<u64> = own
            .iter()
            .flat_map(|proposal| proposal.clusters)
            .map(|cluster| if cluster == NONE { 0 } else { cluster })
            .collect();
        own.iter_mut()
            .zip(self.sizes.get(worker, &asked)?.as_chunks().0)
            .for_each(|(proposal, sizes)| proposal.sizes = *sizes);
        own.retain(|p| {
            everyone
                || (1..3).any(|at| p.clusters[at] != NONE && p.sizes[at] + p.weight <= self.limit)
        });
        let mut all = worker.comm.all_concat_plain(own)?;
        all.sort_by_key(|proposal| proposal.node);
        Ok(all)
    }

    fn commit(&mut self, proposals: &[Proposal]) -> u64 {
        let (mut changes, mut moved) =
            (Changes::with_capacity_and_hasher(proposals.len(), Default::default()), 0);
        for proposal in proposals {
            let size = |at: usize| {
                proposal.sizes[at]
                    .wrapping_add_signed(changes.get(&proposal.clusters[at]).copied().unwrap_or(0))
            };
            let (own, was_alone) = (size(0), proposal.sizes[0] == proposal.weight);
            // A lone node that has just been joined stays, or two neighbours would only swap.
            if was_alone && own > proposal.weight
                || own == proposal.weight && self.count <= self.least
            {
                continue;
            }
            let has_room = |at: &usize| {
                proposal.clusters[*at] != NONE
                    && (1..=self.limit - proposal.weight).contains(&size(*at))
            };
            let Some(target) = (1..3).find(has_room).map(|at| proposal.clusters[at]) else {
                continue;
            };
            *changes.entry(proposal.clusters[0]).or_default() -= proposal.weight as i64;
            *changes.entry(target).or_default() += proposal.weight as i64;
            self.labels.update(proposal.node, |_| target);
            (self.count, moved) = (self.count - u64::from(own == proposal.weight), moved + 1);
        }
        changes.into_iter().for_each(|(cluster, change)| {
            self.sizes.update(cluster, |size| size.wrapping_add_signed(change))
        });
        moved
    }

    /// The leaves of a full hub, and nodes without edges, find no cluster to join. Those that would
    /// have joined the same one are put together.
    fn group_loners(&mut self, proposals: &[Proposal]) {
        let mut groups: FxHashMap<u64, (u64, u64)> = FxHashMap::default();
        for loner in proposals.iter().filter(|proposal| proposal.sizes[0] == proposal.weight) {
            let [own, favourite, _] = loner.clusters;
            match groups
                .get_mut(&favourite)
                .filter(|(_, size)| size + loner.weight <= self.limit && self.count > self.least)
            {
                Some((group, size)) => {
                    (*size, self.count) = (*size + loner.weight, self.count - 1);
                    self.labels.update(loner.node, |_| *group);
                    self.sizes.update(*group, |_| *size);
                    self.sizes.update(own, |_| 0);
                }
                None => drop(groups.insert(favourite, (own, loner.weight))),
            }
        }
    }
}
