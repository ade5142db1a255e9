//! GraphBolt's `fused_csc_sampling_graph.pt`.

use std::collections::BTreeMap;

use serde_json::json;

use super::contents::{Extras, Shape};
use super::layout::Layout;
use super::torch::{Archive, Pickle};
use crate::formats::arrays::{Array, EdgeField, End};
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
    let nodes = shape.nodes();
    let edges = shape.edges;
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

fn pickle(groups: &[Group]) -> Pickle {
    const PAIR: &[u8] = b"\x86";
    const SET_ITEM: &[u8] = b"s";
    let mut pickle = Pickle::default();
    let mut keys = 0..;
    pickle.ops(&[Pickle::PROTOCOL_2]);
    pickle.global(&format!("dgl.graphbolt.impl.{NAME}"), "FusedCSCSamplingGraph");
    pickle
        .ops(&[Pickle::EMPTY_TUPLE, Pickle::NEW_OBJECT, Pickle::EMPTY_DICT])
        .string("_c_csc_graph");
    pickle.global("torch", "ScriptObject");
    pickle.ops(&[Pickle::EMPTY_TUPLE, Pickle::NEW_OBJECT, Pickle::EMPTY_DICT, Pickle::MARK]);
    for (group, tensors) in groups {
        pickle.string(group).ops(&[Pickle::EMPTY_DICT, Pickle::MARK]);
        for ((name, tensor), key) in tensors.iter().zip(&mut keys) {
            let (element, count) = match *tensor {
                Tensor::Streamed(_, element, count) => (element, Some(count)),
                Tensor::Single(_) => (Element::Int64, Some(1)),
                Tensor::Scalar(_) => (Element::Int64, None),
            };
            pickle.string(name).tensor(key, element, count.as_slice());
        }
        pickle.ops(&[Pickle::SET_ITEMS]);
    }
    pickle.ops(&[Pickle::SET_ITEMS]);
    pickle.string("__torch__.torch.classes.graphbolt.FusedCSCSamplingGraph");
    pickle.ops(&[PAIR, Pickle::BUILD, SET_ITEM, Pickle::BUILD, Pickle::STOP]);
    pickle
}

pub fn graph(shape: &Shape, extras: Extras, checksums: &BTreeMap<Array, u32>) -> Layout<Array> {
    let groups = state(shape, extras);
    let mut layout = Layout::new();
    layout.entry =
        json!({ "part_graph_graphbolt": layout.start(shape.part, &format!("{NAME}.pt")) });
    let mut archive = Archive::new(layout, NAME, &pickle(&groups));
    for (key, (_, tensor)) in groups.iter().flat_map(|(_, tensors)| tensors).enumerate() {
        let name = format!("data/{key}");
        match *tensor {
            Tensor::Single(value) | Tensor::Scalar(value) => {
                archive.constant(&name, &value.to_le_bytes())
            }
            Tensor::Streamed(array, element, count) => {
                archive.streamed(&name, array, element, count, checksums.get(&array))
            }
        }
    }
    archive.finish()
}
