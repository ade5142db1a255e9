//! The files of DGL's `save_graphs` and `save_tensors`.

use serde_json::json;

use super::contents::{Contents, NamedTensor, Shape};
use super::layout::Layout;
use crate::formats::arrays::{Array, EdgeField, End};
use crate::table::tensor::Element;

const TENSOR: u64 = 0xDD5E_40F0_96B4_A13F;
const TENSOR_FILE: u64 = 0xDD5A_9FBE_3FA2_443F;
const GRAPH_FILE: u64 = 0xDD2E_4FF0_46B4_A13F;
const HETEROGRAPH: u64 = 0xDD58_9FBE_3522_4ABF;
const METAGRAPH: u64 = 0xDD3C_5FFE_2004_6ABF;
pub const UNIT_GRAPH: u64 = 0xDD2E_60F0_F6B4_A127;
pub const COO_MATRIX: u64 = 0xDD61_FFD3_05DF_F127;
const CSR_MATRIX: u64 = 0xDD6C_D312_05DF_F127;

pub const FORMATS_TAG: u64 = 1 << 32;
const CPU: u64 = 1;

/// The file's header is padded to a page, and the graph follows a table of two words.
const PAGE: usize = 4096;
const GRAPH_START: u64 = PAGE as u64 + 16;

impl<K: Ord> Layout<K> {
    pub(super) fn put_string(&mut self, text: &str) {
        self.put_words(&[text.len() as u64]);
        self.put(text.as_bytes());
    }

    fn tensor_header(&mut self, element: Element, shape: &[u64]) {
        let code = match element.code().as_bytes()[0] {
            b'i' => 0,
            b'f' => 2,
            // DGL's servers cannot map booleans, so it stores them as unsigned bytes too.
            _ => 1,
        };
        self.put_words(&[TENSOR, 0, CPU]);
        self.put(&(shape.len() as i32).to_le_bytes());
        self.put(&[code, 8 * element.bytes() as u8, 1, 0]);
        self.put_words(shape);
        self.put_words(&[shape.iter().product::<u64>() * element.bytes() as u64]);
    }

    pub(super) fn tensor(&mut self, key: K, element: Element, shape: &[u64]) {
        self.tensor_header(element, shape);
        self.slot(key, element, shape.iter().product());
    }

    pub(super) fn constant_tensor(&mut self, values: &[u64]) {
        self.tensor_header(Element::Int64, &[values.len() as u64]);
        self.put_words(values);
    }

    /// The node types, and the relations between them as pairs of their positions.
    pub(super) fn metagraph(&mut self, types: usize, relations: &[[usize; 2]]) {
        let mut order = Vec::from_iter(0..relations.len());
        order.sort_by_key(|&relation| relations[relation][0]);
        let start = |node_type| order.partition_point(|&at| relations[at][0] < node_type) as u64;
        self.put_words(&[METAGRAPH, CSR_MATRIX, types as u64, types as u64]);
        self.constant_tensor(&Vec::from_iter((0..=types).map(start)));
        self.constant_tensor(&Vec::from_iter(order.iter().map(|&at| relations[at][1] as u64)));
        self.constant_tensor(&Vec::from_iter(order.iter().map(|&at| at as u64)));
        self.put(&[0]);
    }

    pub(super) fn graph_header(&mut self) {
        self.put_words(&[GRAPH_FILE, 2, 2, 1]);
        self.put(&[0; PAGE - 32]);
        self.put_words(&[GRAPH_START, 0, HETEROGRAPH]);
    }

    pub(super) fn graph_trailer(&mut self, node_types: &[&str], relations: &[&str]) {
        for names in [node_types, relations] {
            self.put_words(&[names.len() as u64]);
            names.iter().for_each(|name| self.put_string(name));
        }
        self.put_words(&[16, 1, GRAPH_START, 16]);
    }
}

pub fn tensors(part: usize, contents: Contents, tensors: &[NamedTensor]) -> Layout<usize> {
    let mut layout = Layout::new();
    let (stem, key) = contents.names();
    layout.entry = json!({ key: layout.start(part, &format!("{stem}.dgl")) });
    layout.put_words(&[TENSOR_FILE, tensors.len() as u64, tensors.len() as u64]);
    for (at, named) in tensors.iter().enumerate() {
        layout.put_string(&named.key);
        layout.tensor(at, named.tensor.element, &named.tensor.full_shape(named.rows));
    }
    layout
}

pub fn graph(shape: &Shape, coo: bool, csr: bool, csc: bool) -> Layout<Array> {
    // Every partition is stored as one node type with one relation to itself.
    const ONE_LOOP: &[[usize; 2]] = &[[0, 0]];
    let mut layout = Layout::new();
    let nodes = shape.nodes();
    let edges = shape.edges;
    layout.entry = json!({ "part_graph": layout.start(shape.part, "graph.dgl") });
    layout.graph_header();
    layout.metagraph(1, ONE_LOOP);
    let stored = u64::from(coo) + 2 * u64::from(csr) + 4 * u64::from(csc);
    layout.put_words(&[1, UNIT_GRAPH, FORMATS_TAG + stored, FORMATS_TAG + 7]);

    // Each matrix ends in flags that promise sorted ids. DGL trusts them, and ours are not.
    if coo {
        layout.metagraph(1, ONE_LOOP);
        layout.put_words(&[COO_MATRIX, nodes, nodes]);
        for end in [End::Source, End::Destination] {
            layout.tensor(Array::Edges(EdgeField::End(end)), Element::Int64, &[edges]);
        }
        layout.constant_tensor(&[]);
        layout.put(&[0, 0]);
    }
    for (_, end) in
        [(csr, End::Source), (csc, End::Destination)].into_iter().filter(|(stored, _)| *stored)
    {
        layout.metagraph(1, ONE_LOOP);
        layout.put_words(&[CSR_MATRIX, nodes, nodes]);
        layout.tensor(Array::Pointers(end), Element::Int64, &[nodes + 1]);
        for field in [EdgeField::End(end.other()), EdgeField::LocalId] {
            layout.tensor(Array::Grouped(end, field), Element::Int64, &[edges]);
        }
        layout.put(&[0]);
    }

    layout.put_words(&[1, nodes]);
    let node_data = [Array::NodeIds, Array::InnerNodes, Array::NodeTypes];
    let edge_data = [EdgeField::GlobalId, EdgeField::Inner, EdgeField::Type].map(Array::Edges);
    for (arrays, inner, count) in
        [(node_data, "inner_node", nodes), (edge_data, "inner_edge", edges)]
    {
        layout.put_words(&[1, arrays.len() as u64]);
        let named = [("_ID", Element::Int64), (inner, Element::Uint8), ("_TYPE", Element::Int32)];
        for (array, (name, element)) in arrays.into_iter().zip(named) {
            layout.put_string(name);
            layout.tensor(array, element, &[count]);
        }
    }
    layout.graph_trailer(&["_N"], &["_E"]);
    layout
}
