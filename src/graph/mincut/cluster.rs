//! Size-constrained label propagation: each node joins the cluster that it is most tied to.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::committees::{self, Committee, Docket};
use super::lists::Lists;
use super::ratings::tie_break;
use super::sweep;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::random::Draws;
use crate::store::read_ids;
use crate::table::{length, steps};

/// In fewer rounds a sweep, too many nodes would join clusters that are just being left.
const LEAST_ROUNDS: u64 = 16;
const NONE: u64 = u64::MAX;

/// A cluster is named after the node that it started as.
pub struct Clusters {
    pub labels: IdLookup,
    /// In nodes of the input; 0 for a cluster that has been left.
    pub sizes: IdLookup,
    pub count: u64,
    /// About the weight of the entries within clusters. During a sweep, of this rank's so far.
    pub inner: u64,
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

const WORDS: usize = size_of::<Proposal>() / size_of::<u64>();

fn proposals(docket: &Docket) -> impl Iterator<Item = &Proposal> {
    docket.proposals(WORDS).map(|words| bytemuck::from_bytes(bytemuck::cast_slice(words)))
}

/// What one rank's committees have decided in a round.
#[derive(Default)]
struct Outcome {
    /// Nodes with their new clusters.
    moves: Vec<[u64; 2]>,
    /// Clusters with what they gain, which wraps around.
    growth: Vec<[u64; 2]>,
}

pub fn find(
    worker: &Worker,
    lists: &mut Lists,
    limit: u64,
    least: u64,
    draws: Draws,
) -> Result<Clusters> {
    let level = lists.level;
    let nodes = level.nodes;
    let size_bound = limit + 1;
    let bytes = committees::round_bytes(nodes, level.width(), worker.comm.size());
    let round = worker.budget.reserve(bytes, "a round of clustering")?;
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
    lists.hold(worker, spare)?;
    let mut clusters = Clusters { labels, sizes, count: nodes, inner: 0, limit, least };
    // Nodes with many neighbours settle sooner, and cost more.
    let sweeps = if level.entries.rows > 16 * nodes { 2 } else { 3 };
    worker.begin("clustering", sweeps * level.entries.rows / worker.comm.size() as u64, "edges");
    for sweep in 0..sweeps {
        let draws = draws.branch(sweep);
        let mut moved = 0;
        clusters.inner = 0;
        for blocks in sweep::rounds(lists, LEAST_ROUNDS, draws) {
            moved += clusters.move_nodes(worker, lists, &blocks, draws)?;
        }
        if moved < nodes / 100 {
            break;
        }
    }
    let inner = worker.comm.sum(clusters.inner)?;
    if clusters.count > nodes / 2 {
        let size = (committees::round_nodes(nodes) >> level.block_bits).max(1);
        for blocks in steps(0..level.blocks(), size) {
            clusters.group_loners(worker, lists, blocks, draws)?;
        }
    }
    drop(round);
    Ok(Clusters { inner, ..clusters })
}

impl Clusters {
    /// This rank's proposals, by node: of those that would gain by a move, or of `everyone`.
    fn propose(
        &mut self,
        worker: &Worker,
        lists: &Lists,
        blocks: &[u64],
        draws: Draws,
        everyone: bool,
    ) -> Result<Vec<Proposal>> {
        let mut own = Vec::new();
        let mut inner = 0;
        sweep::rate(
            worker,
            lists,
            &self.labels,
            blocks.iter().copied(),
            sweep::everyone,
            |node, ratings| {
                let (best, tie) = ratings.two_above(node.label, draws.bits(node.id));
                let best = best.map(|label| label.unwrap_or(NONE));
                inner += tie;
                if (everyone || best[0] != NONE) && node.weights[0] < self.limit {
                    own.push(Proposal {
                        node: node.id,
                        weight: node.weights[0],
                        clusters: [node.label, best[0], best[1]],
                        sizes: [0; 3],
                    });
                }
            },
        )?;
        self.inner += inner;
        let asked: Vec<u64> = own
            .iter()
            .flat_map(|proposal| proposal.clusters)
            .map(|cluster| if cluster == NONE { 0 } else { cluster })
            .collect();
        own.iter_mut()
            .zip(self.sizes.get(worker, &asked)?.as_chunks().0)
            .for_each(|(proposal, sizes)| proposal.sizes = *sizes);
        Ok(own)
    }

    /// One round. A cluster takes new members through one committee alone, so none outgrows the
    /// limit. Returns how many nodes moved.
    fn move_nodes(
        &mut self,
        worker: &Worker,
        lists: &Lists,
        blocks: &[u64],
        draws: Draws,
    ) -> Result<u64> {
        let among = committees::count(lists.level.nodes);
        let committee_of =
            |cluster| (((tie_break(cluster, 0) >> 32) * among as u64) >> 32) as usize;
        let mut own = vec![Vec::new(); among];
        for mut proposal in self.propose(worker, lists, blocks, draws, false)? {
            let Proposal { weight, clusters, sizes, .. } = proposal;
            let has_room = |at: &usize| clusters[*at] != NONE && sizes[*at] + weight <= self.limit;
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
        let mut outcome = Outcome::default();
        for (committee, docket) in committees::convene(worker, own)? {
            self.admit(committee, &docket, &mut outcome);
        }
        self.apply(worker, outcome)
    }

    /// How many more clusters a committee may empty.
    fn spare(&self, committee: Committee) -> u64 {
        committee.quota(self.count.saturating_sub(self.least))
    }

    fn admit(&self, committee: Committee, docket: &Docket, outcome: &mut Outcome) {
        // Since the round's snapshot.
        let mut growth = FxHashMap::<u64, u64>::default();
        growth.reserve(docket.count(WORDS));
        let mut spare = self.spare(committee);
        for &Proposal { node, weight, clusters, sizes } in proposals(docket) {
            let size = |at: usize| sizes[at].wrapping_add(*growth.get(&clusters[at]).unwrap_or(&0));
            let own = size(0);
            let was_alone = sizes[0] == weight;
            // A lone node that has just been joined stays, or two neighbours would only swap.
            if was_alone && own > weight || own == weight && spare == 0 {
                continue;
            }
            let has_room = |at: &usize| {
                clusters[*at] != NONE && (1..=self.limit - weight).contains(&size(*at))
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

    /// Returns how many nodes moved, over all ranks.
    fn apply(&mut self, worker: &Worker, outcome: Outcome) -> Result<u64> {
        self.labels.set(worker, &outcome.moves)?;
        let emptied = self.sizes.add(worker, &outcome.growth)?;
        let totals = worker.comm.sum_each(vec![outcome.moves.len() as u64, emptied as u64])?;
        self.count = self.count.wrapping_sub(totals[1]);
        Ok(totals[0])
    }

    /// The leaves of a full hub, and nodes without edges, find no cluster to join. Those that would
    /// have joined the same one are put together. Each committee takes a stretch of the `blocks`,
    /// which are consecutive.
    fn group_loners(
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
        let everyone = self.propose(worker, lists, &blocks, draws, true)?.into_iter();
        for loner in everyone.filter(|proposal| proposal.sizes[0] == proposal.weight) {
            let committee = ((loner.node - first) / stretch) as usize;
            own[committee].extend_from_slice(bytemuck::cast_slice(&[loner]));
        }
        let mut outcome = Outcome::default();
        for (committee, docket) in committees::convene(worker, own)? {
            let mut spare = self.spare(committee);
            let mut groups: FxHashMap<u64, (u64, u64)> = FxHashMap::default();
            for &Proposal { node, weight, clusters: [own, favourite, _], .. } in proposals(&docket)
            {
                let open = groups.get_mut(&favourite);
                match open.filter(|(_, size)| size + weight <= self.limit && spare > 0) {
                    Some((group, size)) => {
                        *size += weight;
                        spare -= 1;
                        outcome.moves.push([node, *group]);
                        outcome.growth.extend([[*group, weight], [own, weight.wrapping_neg()]]);
                    }
                    None => drop(groups.insert(favourite, (own, weight))),
                }
            }
        }
        self.apply(worker, outcome).map(drop)
    }
}
