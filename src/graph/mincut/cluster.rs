//! Size-constrained label propagation: each node joins the cluster to which it has the most edges.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::committees::{self, Committee, Inbox};
use super::level::Level;
use super::lists::{Lists, Sample};
use super::ratings::tie_break;
use super::sweep;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::snapshots::{Snapshot, Snapshots};
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::{Column, length, steps};

/// In fewer rounds a sweep, too many nodes would join clusters that are just being left.
const LEAST_ROUNDS: u64 = 16;
const NONE: u64 = u64::MAX;

/// Once the first sweep has formed clusters, a node of a dense level chooses by so many of its neighbours.
const SAMPLED_NEIGHBOURS: u64 = 16;

/// How far clusters may grow.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most nodes of the input that a cluster may contain.
    pub most_size: u64,
    /// Merging stops when this many clusters are left.
    pub least_count: u64,
}

/// Sets of nodes that no cluster may span.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    pub of_nodes: &'a Column,
    pub count: u64,
}

/// A label has its cluster's name in this many low bits, and any group above them.
#[derive(Clone, Copy)]
pub struct Naming(u32);

impl Naming {
    #[inline]
    pub fn name(self, label: u64) -> u64 {
        label & ((1 << self.0) - 1)
    }

    #[inline]
    fn group(self, label: u64) -> u64 {
        label >> self.0
    }
}

/// The clusters of a level. Each is named after the node that it started as.
pub struct Clusters {
    /// Each node's cluster.
    pub labels: IdLookup,
    /// Each cluster's size in nodes of the input, which is 0 once all its members have left.
    pub sizes: IdLookup,
    pub state: State,
    pub naming: Naming,
    pub has_groups: bool,
    limits: Limits,
}

/// Everything beside the labels and sizes that clustering depends on. Every rank has the same.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// How many clusters have members.
    pub count: u64,
    /// An estimate of the weight of the entries within clusters, from the latest sweep.
    pub inner_weight: u64,
    sweeps_done: u64,
    /// The rounds of the current sweep that are done, and how many nodes they have moved.
    rounds_done: usize,
    moved: u64,
    /// After the last sweep, this is the first block whose singletons are yet to be grouped.
    ungrouped_from: Option<u64>,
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

const WORDS: usize = size_of::<Proposal>() / size_of::<u64>();

fn proposals(inbox: &Inbox) -> impl Iterator<Item = &Proposal> {
    inbox.proposals(WORDS).map(|words| bytemuck::from_bytes(bytemuck::cast_slice(words)))
}

/// What one rank's committees have decided in a round.
#[derive(Default)]
struct Outcome {
    /// Nodes with their new clusters.
    moves: Vec<[u64; 2]>,
    /// Clusters with what they gain, which wraps around.
    growth: Vec<[u64; 2]>,
    /// What this rank's nodes add to [`State::inner_weight`].
    inner_weight: u64,
}

/// Clusters a level, or goes on from the snapshot of an earlier run. All ranks call it.
pub fn find(
    worker: &Worker,
    lists: &mut Lists,
    snapshots: &mut Snapshots,
    limits: Limits,
    groups: Option<Groups>,
    draws: Draws,
) -> Result<Clusters> {
    let level = lists.level;
    let nodes = level.nodes;
    let bytes = committees::round_bytes(nodes, level.width(), worker.comm.size());
    let _round = worker.budget.reserve(bytes, "a round of clustering")?;
    // Beside the labels come the sizes, and later the clusters' new numbers, which are wider.
    let spare = IdLookup::least_bytes(nodes, nodes + 1, worker.comm.size());
    let mut clusters = Clusters::load(worker, level, snapshots.resume()?, limits, groups, spare)?;
    lists.hold(worker, spare)?;
    let mut commit_if_due = |clusters: &Clusters| -> Result<()> {
        if worker.is_commit_due()? {
            snapshots.commit(&clusters.state, nodes, &[&clusters.labels, &clusters.sizes])?;
        }
        Ok(())
    };
    // Nodes with many neighbours settle sooner, and cost more.
    let sweeps = if level.entries.rows > 12 * nodes { 2 } else { 3 };
    let entries = (sweeps - clusters.state.sweeps_done) * level.entries.rows;
    worker.begin("clustering", entries / worker.comm.size() as u64, "edges");
    let first_block = loop {
        if let Some(block) = clusters.state.ungrouped_from {
            break block;
        }
        let draws = draws.branch(clusters.state.sweeps_done);
        if clusters.state.sweeps_done > 0 {
            lists.sample = sample(level, groups, draws);
        }
        for blocks in &sweep::rounds(lists, LEAST_ROUNDS, draws)[clusters.state.rounds_done..] {
            clusters.move_nodes(worker, lists, blocks, draws)?;
            clusters.state.rounds_done += 1;
            commit_if_due(&clusters)?;
        }
        if worker.comm.is_root() {
            let moved = clusters.state.moved;
            tracing::debug!("{}: {nodes} nodes, a sweep of clustering moves {moved}", worker.stage);
        }
        clusters.state.end_sweep(level, sweeps);
    };
    lists.sample = sample(level, groups, draws);
    let size = (committees::round_nodes(nodes) >> level.block_bits).max(1);
    for blocks in steps(first_block..level.blocks(), size) {
        clusters.state.ungrouped_from = Some(blocks.end);
        clusters.group_singletons(worker, lists, blocks, draws)?;
        commit_if_due(&clusters)?;
    }
    Ok(clusters)
}

/// Edges with weights differ too much to stand for each other. A group's move pays by a few edges.
fn sample(level: &Level, groups: Option<Groups>, draws: Draws) -> Sample {
    let is_dense = level.entries.rows > 2 * SAMPLED_NEIGHBOURS * level.nodes;
    if is_dense && !level.has_edge_weights() && groups.is_none() {
        Sample::AtMost { count: SAMPLED_NEIGHBOURS, salt: draws.bits(NONE) }
    } else {
        Sample::All
    }
}

impl State {
    fn end_sweep(&mut self, level: &Level, most_sweeps: u64) {
        self.sweeps_done += 1;
        if self.sweeps_done == most_sweeps || self.moved < level.nodes / 100 {
            let has_shrunk_enough = self.count <= level.nodes / 2;
            self.ungrouped_from = Some(if has_shrunk_enough { level.blocks() } else { 0 });
        } else {
            *self = Self { count: self.count, sweeps_done: self.sweeps_done, ..Self::default() };
        }
    }
}

impl Clusters {
    /// Without a snapshot, each node is a cluster of its own. `spare` bytes of the budget stay free
    /// beside the labels.
    fn load(
        worker: &Worker,
        level: &Level,
        earlier: Option<Snapshot<State>>,
        limits: Limits,
        groups: Option<Groups>,
        spare: u64,
    ) -> Result<Self> {
        let nodes = level.nodes;
        let bits = nodes.next_power_of_two().ilog2();
        let label_of = |rows: Range<u64>| match (&earlier, groups) {
            (Some(earlier), _) => read_ids(&earlier.columns[0], rows),
            (None, None) => Ok(rows.collect()),
            (None, Some(groups)) => {
                let own = read_ids(groups.of_nodes, rows.clone())?.into_iter().zip(rows);
                Ok(own.map(|(group, node)| group << bits | node).collect())
            }
        };
        let shape = (nodes, groups.map_or(nodes, |groups| groups.count << bits));
        let labels = IdLookup::load(worker, "the table of clusters", shape, spare, label_of)?;
        let column = earlier.as_ref().map_or(&level.weights.columns[0], |old| &old.columns[1]);
        // A node that is over the limit can neither join nor be joined, whatever its true size.
        let size_of = |rows| {
            Ok(read_ids(column, rows)?.into_iter().map(|size| size.min(limits.most_size)).collect())
        };
        let shape = (nodes, limits.most_size + 1);
        let sizes = IdLookup::load(worker, "the table of sizes", shape, 0, size_of)?;
        let state = earlier.map_or(State { count: nodes, ..State::default() }, |old| old.state);
        Ok(Self {
            labels,
            sizes,
            state,
            naming: Naming(bits),
            has_groups: groups.is_some(),
            limits,
        })
    }

    /// This rank's proposals in the order of their nodes, and the weight of those nodes' entries
    /// within their best clusters. Only nodes that would gain by a move propose, or else `everyone`.
    fn propose(
        &self,
        worker: &Worker,
        lists: &Lists,
        blocks: &[u64],
        draws: Draws,
        everyone: bool,
    ) -> Result<(Vec<Proposal>, u64)> {
        let mut own = Vec::new();
        let mut inner = 0;
        sweep::rate(
            worker,
            lists,
            &self.labels,
            blocks.iter().copied(),
            sweep::everyone,
            |node, ratings| {
                let is_of_group = |label: u64| self.naming.group(label ^ node.label) == 0;
                let (best, tie) = ratings.two_above(node.label, draws.bits(node.id), is_of_group);
                let best = best.map(|label| label.unwrap_or(NONE));
                inner += tie * node.step;
                if (everyone || best[0] != NONE) && node.weights[0] < self.limits.most_size {
                    own.push(Proposal {
                        node: node.id,
                        weight: node.weights[0],
                        clusters: [node.label, best[0], best[1]],
                        sizes: [0; 3],
                    });
                }
            },
        )?;
        let asked: Vec<u64> = own
            .iter()
            .flat_map(|proposal| proposal.clusters)
            .map(|cluster| if cluster == NONE { 0 } else { self.naming.name(cluster) })
            .collect();
        for (proposal, sizes) in own.iter_mut().zip(self.sizes.get(worker, &asked)?.as_chunks().0) {
            proposal.sizes = *sizes;
        }
        Ok((own, inner))
    }

    /// Makes one round. A cluster takes new members through one committee alone, so none outgrows
    /// the limit.
    fn move_nodes(
        &mut self,
        worker: &Worker,
        lists: &Lists,
        blocks: &[u64],
        draws: Draws,
    ) -> Result<()> {
        let among = committees::count(lists.level.nodes);
        let committee_of =
            |cluster| (((tie_break(cluster, 0) >> 32) * among as u64) >> 32) as usize;
        let mut own = vec![Vec::new(); among];
        let (proposed, inner_weight) = self.propose(worker, lists, blocks, draws, false)?;
        for mut proposal in proposed {
            let Proposal { weight, clusters, sizes, .. } = proposal;
            let has_room =
                |at: &usize| clusters[*at] != NONE && sizes[*at] + weight <= self.limits.most_size;
            let Some(choice) = (1..3).find(has_room) else { continue };
            let committee = committee_of(clusters[choice]);
            for cluster in &mut proposal.clusters[1..] {
                if committee_of(*cluster) != committee {
                    *cluster = NONE;
                }
            }
            own[committee].extend_from_slice(bytemuck::cast_slice(&[proposal]));
        }
        if among > 1 {
            // All of a round's nodes may want to join one hub.
            committees::keep_first(worker, &mut own, WORDS, 2 * committees::committee_nodes())?;
        }
        let mut outcome = Outcome { inner_weight, ..Outcome::default() };
        for (committee, inbox) in committees::exchange(worker, own)? {
            self.admit(committee, &inbox, &mut outcome);
        }
        self.apply(worker, outcome)
    }

    /// How many more clusters a committee may empty.
    fn spare(&self, committee: Committee) -> u64 {
        committee.quota(self.state.count.saturating_sub(self.limits.least_count))
    }

    fn admit(&self, committee: Committee, inbox: &Inbox, outcome: &mut Outcome) {
        // This is how the clusters have grown since the round began.
        let mut growth = FxHashMap::<u64, u64>::default();
        growth.reserve(inbox.count(WORDS));
        let mut spare = self.spare(committee);
        for &Proposal { node, weight, clusters, sizes } in proposals(inbox) {
            let size = |at: usize| sizes[at].wrapping_add(*growth.get(&clusters[at]).unwrap_or(&0));
            let own = size(0);
            let was_alone = sizes[0] == weight;
            // A lone node that has just been joined stays, or two neighbours would only swap.
            if was_alone && own > weight || own == weight && spare == 0 {
                continue;
            }
            let has_room = |at: &usize| {
                clusters[*at] != NONE && (1..=self.limits.most_size - weight).contains(&size(*at))
            };
            let Some(target) = (1..3).find(has_room).map(|at| clusters[at]) else { continue };
            for (cluster, amount) in [(clusters[0], weight.wrapping_neg()), (target, weight)] {
                let grown = growth.entry(cluster).or_default();
                *grown = grown.wrapping_add(amount);
            }
            outcome.moves.push([node, target]);
            spare -= u64::from(own == weight);
        }
        outcome.growth.extend(growth.into_iter().map(<[u64; 2]>::from));
    }

    fn apply(&mut self, worker: &Worker, mut outcome: Outcome) -> Result<()> {
        for [cluster, _] in &mut outcome.growth {
            *cluster = self.naming.name(*cluster);
        }
        self.labels.set(worker, &outcome.moves)?;
        let emptied = self.sizes.add(worker, &outcome.growth)?;
        let own = vec![outcome.moves.len() as u64, emptied as u64, outcome.inner_weight];
        let totals = worker.comm.sum_each(own)?;
        self.state.moved += totals[0];
        self.state.count = self.state.count.wrapping_sub(totals[1]);
        self.state.inner_weight += totals[2];
        Ok(())
    }

    /// Two-hop clustering: the leaves of a full hub, and nodes without edges, find no cluster to
    /// join, so those that would have joined the same one are put together. Each committee takes
    /// some consecutive `blocks`.
    fn group_singletons(
        &mut self,
        worker: &Worker,
        lists: &Lists,
        blocks: Range<u64>,
        draws: Draws,
    ) -> Result<()> {
        let level = lists.level;
        let first = blocks.start << level.block_bits;
        let stretch = committees::small_round();
        let among = (length(&blocks) << level.block_bits).div_ceil(stretch);
        let mut own = vec![Vec::new(); among as usize];
        let share = worker.share(length(&blocks));
        let blocks = Vec::from_iter(blocks.start + share.start..blocks.start + share.end);
        let (everyone, _) = self.propose(worker, lists, &blocks, draws, true)?;
        for singleton in
            everyone.into_iter().filter(|proposal| proposal.sizes[0] == proposal.weight)
        {
            let committee = ((singleton.node - first) / stretch) as usize;
            own[committee].extend_from_slice(bytemuck::cast_slice(&[singleton]));
        }
        let mut outcome = Outcome::default();
        for (committee, inbox) in committees::exchange(worker, own)? {
            let mut spare = self.spare(committee);
            let mut open: FxHashMap<[u64; 2], (u64, u64)> = FxHashMap::default();
            for &Proposal { node, weight, clusters: [own, favourite, _], .. } in proposals(&inbox) {
                let favourite = [favourite, self.naming.group(own)];
                match open.get_mut(&favourite) {
                    Some((cluster, size))
                        if *size + weight <= self.limits.most_size && spare > 0 =>
                    {
                        *size += weight;
                        spare -= 1;
                        outcome.moves.push([node, *cluster]);
                        outcome.growth.extend([[*cluster, weight], [own, weight.wrapping_neg()]]);
                    }
                    _ => {
                        open.insert(favourite, (own, weight));
                    }
                }
            }
        }
        self.apply(worker, outcome)
    }
}
