//! Clustering a graph in memory, by the local moves of the Louvain method under a limit on size.

use std::hash::Hash;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::graph::Graph;
use crate::graph::mincut::ratings::Ratings;

/// Modularity's resolution. Above 1, it favours smaller communities.
const RESOLUTION: f64 = 2.0;
const SWEEPS: u32 = 2;

/// Clusters whose surpluses differ by less than this share are chosen among at random.
const TIE_BREAK: f64 = 0.002;

/// If more than this share of the clusters is left, lone nodes are put together.
const LITTLE_SHRUNK: f64 = 0.6;

/// A label for each node. The labels are numbered from 0, in the order in which they first come.
pub struct Labels {
    pub of_nodes: Vec<u32>,
    pub count: usize,
}

impl Labels {
    pub fn of<T: Hash + Eq>(labels: impl IntoIterator<Item = T>) -> Self {
        let mut numbers = FxHashMap::default();
        let mut of_nodes = Vec::new();
        for label in labels {
            let next = numbers.len() as u32;
            of_nodes.push(*numbers.entry(label).or_insert(next));
        }
        Self { of_nodes, count: numbers.len() }
    }

    /// For each label, the value that its nodes have.
    pub fn gather(&self, values: &[u32]) -> Vec<u32> {
        let mut by_label = vec![0; self.count];
        for (&value, &label) in values.iter().zip(&self.of_nodes) {
            by_label[label as usize] = value;
        }
        by_label
    }

    /// For each node, the value of its label.
    pub fn spread(&self, values: &[u32]) -> Vec<u32> {
        self.of_nodes.iter().map(|&label| values[label as usize]).collect()
    }
}

/// Clusters that are forming. Each is named after the node that it started as.
struct Clusters<'a> {
    graph: &'a Graph,
    groups: &'a [u32],
    most_size: f64,
    of_nodes: Vec<u32>,
    sizes: Vec<f64>,
    /// For each node, the cluster to which it has the most edges, even if that is full.
    favourites: Vec<Option<u32>>,
}

/// No cluster spans two `groups`, or grows beyond `most_size` nodes of the input.
pub fn find(graph: &Graph, groups: &[u32], most_size: f64, rng: &mut Rng) -> Labels {
    let nodes = graph.nodes();
    let mut clusters = Clusters {
        graph,
        groups,
        most_size,
        of_nodes: Vec::from_iter(0..nodes as u32),
        sizes: Vec::from_iter((0..nodes).map(|node| graph.weights_of(node)[0])),
        favourites: vec![None; nodes],
    };
    // Nodes with few neighbours go first, so that hubs choose among clusters and not among leaves.
    let mut order = Vec::from_iter(0..nodes);
    rng.shuffle(&mut order);
    order.sort_by_cached_key(|&node| graph.entries_of(node).len().max(1).ilog2());
    clusters.move_nodes(&order, rng);
    let count = clusters.sizes.iter().filter(|size| **size > 0.0).count();
    if count as f64 > LITTLE_SHRUNK * nodes as f64 {
        clusters.group_singletons(&order);
    }
    Labels::of(clusters.of_nodes)
}

impl Clusters<'_> {
    fn move_nodes(&mut self, order: &[usize], rng: &mut Rng) {
        let of_nodes = self.graph.volumes();
        let mut volumes = of_nodes.clone();
        let chance = RESOLUTION / of_nodes.iter().sum::<f64>().max(1.0);
        let mut ratings = Ratings::new(order.len() as u64);
        for &node in (0..SWEEPS).flat_map(|_| order) {
            let own = self.of_nodes[node] as usize;
            let size = self.graph.weights_of(node)[0];
            self.sizes[own] -= size;
            volumes[own] -= of_nodes[node];
            self.graph.rate(node, &self.of_nodes, &mut ratings);
            let (mut best, mut highest, mut strongest) = (own, 0.0, 0);
            for (cluster, tie) in ratings.items() {
                let cluster = cluster as usize;
                if self.groups[cluster] != self.groups[node] {
                    continue;
                }
                if tie > strongest {
                    strongest = tie;
                    self.favourites[node] = Some(cluster as u32);
                }
                // The node has this many more edges there than chance would give it.
                let surplus = tie as f64 - chance * of_nodes[node] * volumes[cluster];
                let has_room = cluster == own || self.sizes[cluster] + size <= self.most_size;
                if surplus > highest && has_room {
                    best = cluster;
                    highest = surplus * (1.0 + TIE_BREAK * (rng.f64() - 0.75));
                }
            }
            self.of_nodes[node] = best as u32;
            self.sizes[best] += size;
            volumes[best] += of_nodes[node];
        }
    }

    /// Two-hop clustering: the leaves of a full hub, and nodes without edges, join their likes.
    fn group_singletons(&mut self, order: &[usize]) {
        let mut open = FxHashMap::default();
        for &node in order {
            let own = self.of_nodes[node] as usize;
            let size = self.graph.weights_of(node)[0];
            if self.sizes[own] != size {
                continue;
            }
            let cluster = open.entry((self.groups[node], self.favourites[node])).or_insert(own);
            if *cluster != own && self.sizes[*cluster] + size <= self.most_size {
                self.of_nodes[node] = *cluster as u32;
                self.sizes[*cluster] += size;
                self.sizes[own] = 0.0;
            } else {
                *cluster = own;
            }
        }
    }
}
