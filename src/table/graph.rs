//! What tables stand for where they hold a graph, and the limits of one.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub const MOST_PARTS: usize = 65_536;
pub const MOST_TYPES: usize = 32_000;

/// The most nodes, or edges, of one type. Sums over all types then fit 63 bits.
pub const MOST_ROWS: u64 = 1 << 48;

/// The description of a graph whose edges a dataset holds: its name and its node counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graph {
    pub name: String,
    /// The count of each node type, in type order.
    pub nodes: IndexMap<String, u64>,
    /// For relations that DGL could not serve under the user's name: that name, by the new one.
    pub renamed: IndexMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Nodes,
    Edges,
}

impl Kind {
    pub fn singular(self) -> &'static str {
        match self {
            Self::Nodes => "node",
            Self::Edges => "edge",
        }
    }
}

/// The source type, relation and destination type in an edge type's name.
pub fn split_edge_type(name: &str) -> Option<[&str; 3]> {
    name.split(':').collect::<Vec<_>>().try_into().ok()
}

/// Whether a feature's name says that it marks a set of a split, as `train_mask` and `testMask_1` do.
pub fn is_mask(name: &str) -> bool {
    const SETS: [&str; 5] = ["train", "val", "valid", "validation", "test"];
    let name = name.to_lowercase().replace("mask", " mask ");
    let mut words = name.split(|letter: char| !letter.is_alphabetic());
    name.contains("mask") && words.any(|word| SETS.contains(&word))
}
