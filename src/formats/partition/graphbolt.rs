//! GraphBolt's `fused_csc_sampling_graph.pt`: a zip archive of raw tensors and the pickle that
//! names them.
//!
//! The archive is laid out here and not by a zip writer, because one pass over the sorted edges
//! fills several entries at once.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Array, EdgeField, End, Extras, Layout, Shape};
use crate::table::tensor::Element;

const NAME: &str = "fused_csc_sampling_graph";
const STATE_VERSION: u64 = 6199;

enum Tensor {
    Streamed(Array, Element, u64),
    /// A constant of shape `[1]`.
    Single(u64),
    /// A constant of shape `[]`.
    Scalar(u64),
}

type Group<'a> = (&'a str, Vec<(&'a str, Tensor)>);

/// The narrowest signed type that DGL picks for values up to `count`, and at least `least`.
fn narrowest(count: u64, least: Element) -> Element {
    let fits = |element: &Element| {
        element.bytes() >= least.bytes() && count < (1 << (8 * element.bytes() - 1)) - 1
    };
    [Element::Int8, Element::Int16, Element::Int32].into_iter().find(fits).unwrap_or(Element::Int64)
}

fn state<'a>(shape: &Shape<'a>, extras: Extras) -> Vec<Group<'a>> {
    let (nodes, edges) = (shape.nodes(), shape.edges);
    let index = |count| narrowest(count, Element::Int32);
    let by_column =
        |field, element| Tensor::Streamed(Array::Grouped(End::Destination, field), element, edges);
    let mut independent = vec![
        ("version_number", Tensor::Single(STATE_VERSION)),
        ("indptr", Tensor::Streamed(Array::Pointers(End::Destination), index(edges), nodes + 1)),
        ("indices", by_column(EdgeField::End(End::Source), index(nodes))),
    ];
    let mut of_nodes = vec![("_ID", Tensor::Streamed(Array::NodeIds, Element::Int64, nodes))];
    of_nodes.extend(
        extras
            .inner_nodes
            .then_some(("inner_node", Tensor::Streamed(Array::InnerNodes, Element::Uint8, nodes))),
    );
    let mut of_edges = vec![
        ("_dgl2gb_eid", Tensor::Streamed(Array::CscPositions, index(shape.all_edges), edges)),
        ("_gb_dst_id", by_column(EdgeField::End(End::Destination), index(shape.all_nodes))),
    ];
    of_edges
        .extend(extras.edge_ids.then(|| ("_ID", by_column(EdgeField::GlobalId, Element::Int64))));
    of_edges.extend(
        extras.inner_edges.then(|| ("inner_edge", by_column(EdgeField::Inner, Element::Uint8))),
    );

    let mut groups = vec![("node_attributes", of_nodes), ("edge_attributes", of_edges)];
    if shape.node_types.len() != 1 || shape.edge_types.len() != 1 {
        let element = narrowest(shape.edge_types.len() as u64, Element::Int8);
        independent.push(("type_per_edge", by_column(EdgeField::Type, element)));
        let numbered = |names: &'a [String]| {
            names.iter().zip(0..).map(|(name, id)| (name.as_str(), Tensor::Scalar(id))).collect()
        };
        groups.extend([
            ("node_type_to_id", numbered(shape.node_types)),
            ("edge_type_to_id", numbered(shape.edge_types)),
        ]);
    }
    groups.insert(0, ("independent_tensors", independent));
    groups
}

/// Pickle protocol 2, with just the opcodes that this one object needs.
#[derive(Default)]
struct Pickle(Vec<u8>);

impl Pickle {
    const MARK: &[u8] = b"(";
    const TUPLE: &[u8] = b"t";
    const EMPTY_TUPLE: &[u8] = b")";
    const EMPTY_DICT: &[u8] = b"}";
    const SET_ITEMS: &[u8] = b"u";
    const NEW_OBJECT: &[u8] = b"\x81";
    const CALL: &[u8] = b"R";
    const BUILD: &[u8] = b"b";

    fn ops(&mut self, ops: &[&[u8]]) -> &mut Self {
        self.0.extend(ops.concat());
        self
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.ops(&[b"X", &(text.len() as u32).to_le_bytes(), text.as_bytes()])
    }

    fn integer(&mut self, value: u64) -> &mut Self {
        self.ops(&[b"\x8a\x08", &value.to_le_bytes()])
    }

    fn global(&mut self, module: &str, name: &str) -> &mut Self {
        self.ops(&[b"c", module.as_bytes(), b"\n", name.as_bytes(), b"\n"])
    }

    fn tensor(&mut self, key: usize, tensor: &Tensor) {
        const PERSISTENT_ID: &[u8] = b"Q";
        const FALSE: &[u8] = b"\x89";
        let (element, count) = match *tensor {
            Tensor::Streamed(_, element, count) => (element, count),
            _ => (Element::Int64, 1),
        };
        let storage = match element {
            Element::Uint8 => "ByteStorage",
            Element::Int8 => "CharStorage",
            Element::Int16 => "ShortStorage",
            Element::Int32 => "IntStorage",
            _ => "LongStorage",
        };
        self.global("torch._utils", "_rebuild_tensor_v2").ops(&[Self::MARK, Self::MARK]);
        self.string("storage").global("torch", storage).string(&key.to_string()).string("cpu");
        self.integer(count).ops(&[Self::TUPLE, PERSISTENT_ID]).integer(0);
        for size_then_stride in [count, 1] {
            match tensor {
                Tensor::Scalar(_) => self.ops(&[Self::EMPTY_TUPLE]),
                _ => self.ops(&[Self::MARK]).integer(size_then_stride).ops(&[Self::TUPLE]),
            };
        }
        self.ops(&[FALSE]).global("collections", "OrderedDict");
        self.ops(&[Self::EMPTY_TUPLE, Self::CALL, Self::TUPLE, Self::CALL]);
    }

    fn of(groups: &[Group]) -> Vec<u8> {
        const PROTOCOL_2: &[u8] = b"\x80\x02";
        const PAIR: &[u8] = b"\x86";
        const SET_ITEM: &[u8] = b"s";
        const STOP: &[u8] = b".";
        let (mut pickle, mut keys) = (Self::default(), 0..);
        pickle
            .ops(&[PROTOCOL_2])
            .global(&format!("dgl.graphbolt.impl.{NAME}"), "FusedCSCSamplingGraph");
        pickle.ops(&[Self::EMPTY_TUPLE, Self::NEW_OBJECT, Self::EMPTY_DICT]).string("_c_csc_graph");
        pickle.global("torch", "ScriptObject");
        pickle.ops(&[Self::EMPTY_TUPLE, Self::NEW_OBJECT, Self::EMPTY_DICT, Self::MARK]);
        for (group, tensors) in groups {
            pickle.string(group).ops(&[Self::EMPTY_DICT, Self::MARK]);
            for ((name, tensor), key) in tensors.iter().zip(&mut keys) {
                pickle.string(name).tensor(key, tensor);
            }
            pickle.ops(&[Self::SET_ITEMS]);
        }
        pickle
            .ops(&[Self::SET_ITEMS])
            .string("__torch__.torch.classes.graphbolt.FusedCSCSamplingGraph");
        pickle.ops(&[PAIR, Self::BUILD, SET_ITEM, Self::BUILD, STOP]);
        pickle.0
    }
}

/// An archive of stored entries. All are zip64, so that size makes no difference.
struct Archive {
    layout: Layout<Array>,
    directory: Vec<u8>,
    entries: u64,
}

fn halves(values: &[u16]) -> &[u8] {
    bytemuck::cast_slice(values)
}

impl Archive {
    const VERSION: u16 = 45;
    const SEE_ZIP64: [u8; 4] = [0xff; 4];

    fn header(&mut self, name: &str, bytes: u64, crc: u32) {
        const FIRST_DAY: u16 = 0x21;
        let (name, offset) = (format!("{NAME}/{name}"), self.layout.file().bytes);
        let shared = [
            halves(&[Self::VERSION, 0, 0, 0, FIRST_DAY]),
            &crc.to_le_bytes(),
            &Self::SEE_ZIP64,
            &Self::SEE_ZIP64,
        ]
        .concat();
        let (length, sizes) = (name.len() as u16, [bytes.to_le_bytes(); 2].concat());
        self.layout.put(
            &[
                b"PK\x03\x04",
                &shared[..],
                halves(&[length, 20]),
                name.as_bytes(),
                halves(&[1, 16]),
                &sizes,
            ]
            .concat(),
        );
        self.directory.extend(
            [
                b"PK\x01\x02",
                halves(&[Self::VERSION]),
                &shared,
                halves(&[length, 28, 0, 0, 0, 0, 0]),
            ]
            .concat(),
        );
        self.directory.extend(
            [&Self::SEE_ZIP64, name.as_bytes(), halves(&[1, 24]), &sizes, &offset.to_le_bytes()]
                .concat(),
        );
        self.entries += 1;
    }

    fn constant(&mut self, name: &str, bytes: &[u8]) {
        self.header(name, bytes.len() as u64, crc32fast::hash(bytes));
        self.layout.put(bytes);
    }

    fn finish(self) -> Layout<Array> {
        let Self { mut layout, directory, entries } = self;
        let (start, bytes) = (layout.file().bytes, directory.len() as u64);
        layout.put(&directory);
        layout.put(
            &[
                b"PK\x06\x06",
                &44u64.to_le_bytes()[..],
                halves(&[Self::VERSION, Self::VERSION, 0, 0, 0, 0]),
            ]
            .concat(),
        );
        layout.put_words(&[entries, entries, bytes, start]);
        layout.put(
            &[b"PK\x06\x07", &[0; 4][..], &(start + bytes).to_le_bytes(), &1u32.to_le_bytes()]
                .concat(),
        );
        layout.put(&[b"PK\x05\x06", &[0; 4][..], &[0xff; 12], &[0; 2]].concat());
        layout
    }
}

pub fn graph(shape: &Shape, extras: Extras, checksums: &BTreeMap<Array, u32>) -> Layout<Array> {
    let (groups, mut layout) = (state(shape, extras), Layout::new());
    layout.entry =
        json!({ "part_graph_graphbolt": layout.start(shape.part, &format!("{NAME}.pt")) });
    let mut archive = Archive { layout, directory: Vec::new(), entries: 0 };
    archive.constant("data.pkl", &Pickle::of(&groups));
    archive.constant("byteorder", b"little");
    for (key, (_, tensor)) in groups.iter().flat_map(|(_, tensors)| tensors).enumerate() {
        let name = format!("data/{key}");
        match *tensor {
            Tensor::Single(value) | Tensor::Scalar(value) => {
                archive.constant(&name, &value.to_le_bytes())
            }
            Tensor::Streamed(array, element, count) => {
                archive.header(
                    &name,
                    count * element.bytes() as u64,
                    checksums.get(&array).copied().unwrap_or(0),
                );
                archive.layout.slot(array, element, count);
            }
        }
    }
    archive.constant("version", b"3\n");
    archive.finish()
}
