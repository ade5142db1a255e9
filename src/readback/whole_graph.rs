//! The index of a folder from `write_pyg`, as far as a later run needs it.

use indexmap::IndexMap;
use serde::Deserialize;

/// Its paths start from the folder.
#[derive(Deserialize)]
pub struct WholeGraph {
    pub nodes: IndexMap<String, WholeNodes>,
    pub edges: Vec<WholeEdges>,
}

/// The nodes of one type.
#[derive(Deserialize)]
pub struct WholeNodes {
    pub count: u64,
    #[serde(default)]
    pub ids: Vec<String>,
    pub time: Option<String>,
}

/// The edges of one type.
#[derive(Deserialize)]
pub struct WholeEdges {
    #[serde(rename = "type")]
    pub edge_type: [String; 3],
    /// The edges that are in no list, but only among the `seeds`.
    pub held_out: u64,
    pub colptr: String,
    pub row: String,
    pub seeds: IndexMap<String, String>,
}

impl WholeGraph {
    pub const INDEX: &str = "graph.json";
    /// The index holds a database's categories.
    pub const LARGEST_INDEX_MIB: u64 = 1024;

    /// Gives `None` for the index of something else.
    pub fn parse(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Marked {
            shuffle_graph: Option<u64>,
        }
        match serde_json::from_str::<Marked>(text)?.shuffle_graph {
            Some(_) => serde_json::from_str(text),
            None => Ok(None),
        }
    }
}
