//! The names by which the writer of partitions and their reader speak of what they hold.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The file that makes an output folder complete.
pub const INDEX: &str = "metadata.json";

/// The arrays that describe a partition's structure. Node ids in them are local: owned nodes
/// first, then the halo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Array {
    /// Global ids of the local nodes.
    NodeIds,
    /// Global ids of the halo nodes alone.
    HaloIds,
    NodeTypes,
    InnerNodes,
    /// In the order of the local edges.
    Edges(EdgeField),
    /// Where each node's group starts among the edges, grouped by that end.
    Pointers(End),
    /// In the order of the edges grouped by that end.
    Grouped(End, EdgeField),
    /// For each local edge, its position among the edges grouped by destination.
    CscPositions,
}

/// One of the two ends of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum End {
    Source,
    Destination,
}

/// A value that a partition stores for each edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EdgeField {
    End(End),
    LocalId,
    GlobalId,
    Type,
    Inner,
}

impl fmt::Display for Array {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let matrix = |end| if end == End::Source { "CSR" } else { "CSC" };
        let name = |field| match field {
            EdgeField::End(End::Source) => "sources",
            EdgeField::End(End::Destination) => "destinations",
            EdgeField::LocalId => "local ids",
            EdgeField::GlobalId => "ids",
            EdgeField::Type => "types",
            EdgeField::Inner => "inner flags",
        };
        match *self {
            Self::NodeIds => write!(out, "the nodes' ids"),
            Self::HaloIds => write!(out, "the halo"),
            Self::NodeTypes => write!(out, "the nodes' types"),
            Self::InnerNodes => write!(out, "the nodes' inner flags"),
            Self::Edges(field) => write!(out, "the edges' {}", name(field)),
            Self::Pointers(end) => write!(out, "the {} pointers", matrix(end)),
            Self::Grouped(end, field) => {
                write!(out, "the edges' {} in {} order", name(field), matrix(end))
            }
            Self::CscPositions => write!(out, "the edges' positions in CSC order"),
        }
    }
}

impl End {
    pub fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }
}
