//! The formats that a user can choose.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::contents::{Contents, Extras, NamedTensor, Shape};
use super::layout::Layout;
use super::{dgl, graphbolt, numpy};
use crate::error::suggest;
use crate::formats::arrays::Array;

/// How a partition's structure is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Structure {
    Dgl { coo: bool, csr: bool, csc: bool },
    GraphBolt,
    Numpy,
}

impl Default for Structure {
    fn default() -> Self {
        Self::Dgl { coo: true, csr: false, csc: false }
    }
}

impl Structure {
    /// `checksums` has the CRC-32 of each array, once they are written.
    pub fn layout(
        self,
        shape: &Shape,
        extras: Extras,
        checksums: &BTreeMap<Array, u32>,
    ) -> Layout<Array> {
        match self {
            Self::Dgl { coo, csr, csc } => dgl::graph(shape, coo, csr, csc),
            Self::GraphBolt => graphbolt::graph(shape, extras, checksums),
            Self::Numpy => numpy::graph(shape),
        }
    }
}

impl TryFrom<String> for Structure {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const KNOWN: [&str; 5] = ["coo", "csr", "csc", "graphbolt", "numpy"];
        let names: Vec<_> = text.split(',').map(str::trim).collect();
        if let Some(unknown) = names.iter().find(|name| !KNOWN.contains(name)) {
            return Err(format!("unknown format `{unknown}`; {}", suggest(unknown, KNOWN)));
        }
        match KNOWN.map(|name| names.contains(&name)) {
            [coo, csr, csc, false, false] => Ok(Self::Dgl { coo, csr, csc }),
            [false, false, false, true, false] => Ok(Self::GraphBolt),
            [false, false, false, false, true] => Ok(Self::Numpy),
            _ => Err(format!("`{text}` mixes formats; only `coo`, `csr` and `csc` go together")),
        }
    }
}

impl fmt::Display for Structure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Dgl { coo, csr, csc } => {
                let stored = [(coo, "coo"), (csc, "csc"), (csr, "csr")]
                    .into_iter()
                    .filter(|(stored, _)| *stored);
                out.write_str(&stored.map(|(_, name)| name).collect::<Vec<_>>().join(","))
            }
            Self::GraphBolt => out.write_str("graphbolt"),
            Self::Numpy => out.write_str("numpy"),
        }
    }
}

impl From<Structure> for String {
    fn from(structure: Structure) -> Self {
        structure.to_string()
    }
}

/// How features and original ids are stored. It is read from a [`Structure`]'s name, so that a
/// change from `coo` to `csc` is no change to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Structure", into = "Structure")]
pub enum Container {
    #[default]
    Dgl,
    Numpy,
}

impl From<Structure> for Container {
    fn from(structure: Structure) -> Self {
        if structure == Structure::Numpy { Self::Numpy } else { Self::Dgl }
    }
}

impl From<Container> for Structure {
    fn from(container: Container) -> Self {
        if container == Container::Numpy { Self::Numpy } else { Self::default() }
    }
}

impl Container {
    /// Slots are keyed by position in `tensors`.
    pub fn layout(self, part: usize, contents: Contents, tensors: &[NamedTensor]) -> Layout<usize> {
        match self {
            Self::Dgl => dgl::tensors(part, contents, tensors),
            Self::Numpy => numpy::tensors(part, contents, tensors),
        }
    }
}
