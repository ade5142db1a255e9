//! The files of one partition, as DGL, GraphBolt and NumPy read them.
//!
//! In each format every offset follows from the shapes. So a format is a [`Layout`]: the fixed
//! bytes of its files, and a [`Slot`] for each array, into which rows stream later.

mod dgl;
mod graphbolt;
mod names;
mod numpy;
mod torch;
mod whole;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::arrays::{Array, EdgeField, End, INDEX};
use crate::disk::Checksum;
use crate::error::suggest;
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType};
pub use names::{check_feature, check_graph_names};
pub use torch::id_mapping;
pub use whole::WholeGraph;

/// Files, and where in them the arrays go.
pub struct Layout<K> {
    pub files: Vec<FileLayout>,
    pub slots: BTreeMap<K, Slot>,
    /// What the partition's entry in the index says of these files.
    pub entry: Value,
}

#[derive(Default)]
pub struct FileLayout {
    /// Its path below the output folder.
    pub name: String,
    /// All bytes that are not an array's, by offset.
    pub fixed: Vec<(u64, Vec<u8>)>,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub file: usize,
    pub offset: u64,
    pub bytes: u64,
    pub element: Element,
}

impl Slot {
    /// Where in the file an element is.
    pub fn offset_of(&self, position: u64) -> u64 {
        self.offset + position * self.element.bytes() as u64
    }
}

impl<K: Ord> Layout<K> {
    /// The CRC-32 of each array, from the sum of its pieces. Those are in the order of the slots.
    pub fn crcs(self, sums: &[Checksum]) -> BTreeMap<K, u32> {
        let slots = self.slots.into_iter().zip(sums);
        slots.map(|((key, slot), sum)| (key, sum.crc_within(slot.offset, slot.bytes))).collect()
    }

    fn new() -> Self {
        Self { files: Vec::new(), slots: BTreeMap::new(), entry: Value::Null }
    }

    fn start_file(&mut self, name: String) {
        self.files.push(FileLayout { name, ..FileLayout::default() });
    }

    /// Starts a partition's next file, and returns its name for the index.
    fn start(&mut self, part: usize, name: &str) -> Value {
        self.start_file(format!("part{part}/{name}"));
        self.file().name.clone().into()
    }

    fn file(&mut self) -> &mut FileLayout {
        self.files.last_mut().expect("a file has been started")
    }

    fn put(&mut self, bytes: &[u8]) {
        let file = self.file();
        match file.fixed.last_mut() {
            Some((offset, last)) if *offset + last.len() as u64 == file.bytes => {
                last.extend_from_slice(bytes)
            }
            _ => file.fixed.push((file.bytes, bytes.to_vec())),
        }
        file.bytes += bytes.len() as u64;
    }

    fn put_words(&mut self, words: &[u64]) {
        self.put(bytemuck::cast_slice(words));
    }

    /// Leaves room for `count` elements.
    fn slot(&mut self, key: K, element: Element, count: u64) {
        let file = self.files.len() - 1;
        let bytes = count * element.bytes() as u64;
        let offset = self.file().bytes;
        self.slots.insert(key, Slot { file, offset, bytes, element });
        self.file().bytes += bytes;
    }
}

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

/// How a partition's structure is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Structure {
    Dgl { coo: bool, csr: bool, csc: bool },
    GraphBolt,
    Numpy,
}

/// GraphBolt's optional arrays.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extras {
    pub edge_ids: bool,
    pub inner_nodes: bool,
    pub inner_edges: bool,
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

/// What a set of named tensors is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    Features(Kind),
    OriginalIds(Kind),
}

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

impl Container {
    /// Slots are keyed by position in `tensors`.
    pub fn layout(self, part: usize, contents: Contents, tensors: &[NamedTensor]) -> Layout<usize> {
        match self {
            Self::Dgl => dgl::tensors(part, contents, tensors),
            Self::Numpy => numpy::tensors(part, contents, tensors),
        }
    }
}
