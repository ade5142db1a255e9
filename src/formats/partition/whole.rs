//! A graph of several types in one file, as DGL's `save_graphs` writes it.

use super::contents::NamedTensor;
use super::dgl::{COO_MATRIX, FORMATS_TAG, UNIT_GRAPH};
use super::layout::Layout;
use crate::table::graph::split_edge_type;
use crate::table::tensor::Element;

/// A type's name, its count, and its features.
type Type = (String, u64, Vec<NamedTensor>);

/// The node and edge types of an unpartitioned graph that is written as one DGL file.
pub struct WholeGraph {
    pub nodes: Vec<Type>,
    pub edges: Vec<Type>,
}

impl WholeGraph {
    /// The slots are numbered in order: both ends of each relation, then all features.
    pub fn layout(&self, file: &str) -> Layout<usize> {
        let triples = self.edges.iter().filter_map(|(name, ..)| split_edge_type(name));
        let type_id = |name| self.nodes.iter().position(|(of, ..)| of == name).unwrap_or(0);
        let ends = Vec::from_iter(triples.clone().map(|[from, _, to]| [from, to].map(type_id)));
        let mut layout = Layout::new();
        layout.start_file(file.to_owned());
        layout.graph_header();
        layout.metagraph(self.nodes.len(), &ends);
        layout.put_words(&[ends.len() as u64]);
        for ([from, to], (_, edges, _)) in ends.into_iter().zip(&self.edges) {
            layout.put_words(&[UNIT_GRAPH, FORMATS_TAG + 1, FORMATS_TAG + 7]);
            let other = usize::from(from != to);
            layout.metagraph(other + 1, &[[0, other]]);
            layout.put_words(&[COO_MATRIX, self.nodes[from].1, self.nodes[to].1]);
            for _end in 0..2 {
                layout.tensor(layout.slots.len(), Element::Int64, &[*edges]);
            }
            layout.constant_tensor(&[]);
            layout.put(&[0, 0]);
        }
        layout.put_words(&[self.nodes.len() as u64]);
        self.nodes.iter().for_each(|(_, count, _)| layout.put_words(&[*count]));
        for types in [&self.nodes, &self.edges] {
            layout.put_words(&[types.len() as u64]);
            for (.., features) in types {
                layout.put_words(&[features.len() as u64]);
                for NamedTensor { key, tensor, rows } in features {
                    layout.put_string(key);
                    layout.tensor(layout.slots.len(), tensor.element, &tensor.full_shape(*rows));
                }
            }
        }
        let node_types = Vec::from_iter(self.nodes.iter().map(|(name, ..)| name.as_str()));
        layout
            .graph_trailer(&node_types, &Vec::from_iter(triples.map(|[_, relation, _]| relation)));
        layout
    }
}
