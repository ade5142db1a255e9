//! What a partition's files hold, in any format.

use serde::{Deserialize, Serialize};

use crate::table::graph::Kind;
use crate::table::tensor::TensorType;

/// What the layout of a partition's structure depends on.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub part: usize,
    pub owned_nodes: u64,
    pub halo_nodes: u64,
    pub edges: u64,
    pub all_nodes: u64,
    pub all_edges: u64,
    pub node_types: &'a [String],
    pub edge_types: &'a [String],
}

impl Shape<'_> {
    pub fn nodes(&self) -> u64 {
        self.owned_nodes + self.halo_nodes
    }
}

/// GraphBolt's optional arrays.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extras {
    pub edge_ids: bool,
    pub inner_nodes: bool,
    pub inner_edges: bool,
}

/// What a set of named tensors is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    Features(Kind),
    OriginalIds(Kind),
}

/// The name and the shape of a tensor in a file.
pub struct NamedTensor {
    pub key: String,
    pub tensor: TensorType,
    pub rows: u64,
}

impl Contents {
    /// The file's name without its ending, and its key in the index.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Features(Kind::Nodes) => ("node_feat", "node_feats"),
            Self::Features(Kind::Edges) => ("edge_feat", "edge_feats"),
            Self::OriginalIds(Kind::Nodes) => ("orig_nids", "orig_nids"),
            Self::OriginalIds(Kind::Edges) => ("orig_eids", "orig_eids"),
        }
    }
}
