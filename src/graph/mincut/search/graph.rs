//! A graph that one rank holds whole.

use crate::graph::mincut::ratings::Ratings;

/// One neighbour in a node's adjacency list.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub neighbour: u32,
    pub weight: u32,
}

/// Symmetric adjacency lists without loops or repeats. All entries' weights add up to less than 2^31.
pub struct Graph {
    /// Where each node's entries start, then where the last one's end.
    pub starts: Vec<u32>,
    pub entries: Vec<Entry>,
    /// Each node has `width` weights, end to end. The first counts the input's nodes in it.
    pub weights: Vec<f64>,
    pub width: usize,
}

impl Graph {
    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn entries_of(&self, node: usize) -> &[Entry] {
        &self.entries[self.starts[node] as usize..self.starts[node + 1] as usize]
    }

    #[inline]
    pub fn weights_of(&self, node: usize) -> &[f64] {
        &self.weights[node * self.width..][..self.width]
    }

    /// The weight of each node's edges.
    pub fn volumes(&self) -> Vec<f64> {
        let volume = |node| self.entries_of(node).iter().map(|entry| entry.weight).sum::<u32>();
        (0..self.nodes()).map(|node| f64::from(volume(node))).collect()
    }

    /// About how many steps a sweep takes.
    pub fn size(&self) -> u64 {
        (self.entries.len() + 8 * self.nodes()) as u64
    }

    /// Adds up the weights of a node's edges by the labels of its neighbours.
    #[inline(always)]
    pub fn rate(&self, node: usize, labels: &[u32], ratings: &mut Ratings) {
        let entries = self.entries_of(node).iter();
        ratings.reset(entries.len() as u64);
        ratings.add(entries.map(|to| (labels[to.neighbour as usize].into(), to.weight.into())));
    }

    /// The weight of the edges whose ends have different labels.
    pub fn cut(&self, labels: &[u32]) -> u64 {
        let mut crossing = 0;
        for (node, &label) in labels.iter().enumerate() {
            for entry in self.entries_of(node) {
                let crosses = labels[entry.neighbour as usize] != label;
                crossing += u64::from(entry.weight) * u64::from(crosses);
            }
        }
        crossing / 2
    }

    /// The graph of the clusters, which are numbered from 0 to `count`.
    pub fn contract(&self, clusters: &[u32], count: usize) -> Self {
        let mut by_cluster = Vec::from_iter(0..self.nodes() as u32);
        by_cluster.sort_by_key(|&node| clusters[node as usize]);
        let width = self.width;
        let entries = Vec::with_capacity(self.entries.len());
        let mut coarse =
            Self { starts: vec![0], entries, weights: vec![0.0; count * width], width };
        // This is where each neighbour's latest entry ends, which may be in an earlier list.
        let mut ends = vec![0; count];
        for members in by_cluster.chunk_by(|&a, &b| clusters[a as usize] == clusters[b as usize]) {
            let cluster = coarse.nodes();
            let first = coarse.entries.len();
            for &node in members {
                let sums = &mut coarse.weights[cluster * width..];
                for (sum, weight) in sums.iter_mut().zip(self.weights_of(node as usize)) {
                    *sum += weight;
                }
                for entry in self.entries_of(node as usize) {
                    let neighbour = clusters[entry.neighbour as usize];
                    let end = &mut ends[neighbour as usize];
                    if *end > first {
                        coarse.entries[*end - 1].weight += entry.weight;
                    } else if neighbour as usize != cluster {
                        coarse.entries.push(Entry { neighbour, weight: entry.weight });
                        *end = coarse.entries.len();
                    }
                }
            }
            coarse.starts.push(coarse.entries.len() as u32);
        }
        coarse.entries.shrink_to_fit();
        coarse
    }
}
