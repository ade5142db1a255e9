//! A parser for GraphBolt's graph.

use std::path::Path;

use super::pickle::Pickled;
use super::stored::Structure;
use super::torch::{Archive, Described, describe};
use crate::error::{Result, bail, ensure, error};
use crate::formats::arrays::{Array, EdgeField, End};

/// The tensors of the graph's state, each with its group and its name.
fn describe_all(pickled: &Pickled) -> Option<Vec<(&str, &str, Described)>> {
    const WRAPPER: &str = "dgl.graphbolt.impl.fused_csc_sampling_graph.FusedCSCSamplingGraph";
    const CLASS: &str = "__torch__.torch.classes.graphbolt.FusedCSCSamplingGraph";
    let fields = pickled.made_by(pickled.root, WRAPPER)?.1?;
    let [("_c_csc_graph", graph)] = pickled.entries(fields)?[..] else { return None };
    let state = pickled.made_by(graph, "torch.ScriptObject")?.1?;
    let &[groups, class] = pickled.tuple(state)? else { return None };
    pickled.text(class).filter(|class| *class == CLASS)?;
    let mut all = Vec::new();
    for (group, tensors) in pickled.entries(groups)? {
        for (name, tensor) in pickled.entries(tensors)? {
            all.push((group, name, describe(pickled, tensor)?));
        }
    }
    Some(all)
}

fn array_named(group: &str, name: &str) -> Option<Array> {
    let by_destination = |field| Array::Grouped(End::Destination, field);
    Some(match (group, name) {
        ("independent_tensors", "indptr") => Array::Pointers(End::Destination),
        ("independent_tensors", "indices") => by_destination(EdgeField::End(End::Source)),
        ("independent_tensors", "type_per_edge") => by_destination(EdgeField::Type),
        ("node_attributes", "_ID") => Array::NodeIds,
        ("node_attributes", "inner_node") => Array::InnerNodes,
        ("edge_attributes", "_ID") => by_destination(EdgeField::GlobalId),
        ("edge_attributes", "inner_edge") => by_destination(EdgeField::Inner),
        ("edge_attributes", "_gb_dst_id") => by_destination(EdgeField::End(End::Destination)),
        ("edge_attributes", "_dgl2gb_eid") => Array::CscPositions,
        _ => return None,
    })
}

pub fn graph(path: &Path) -> Result<Structure> {
    let shown = path.display();
    let mut archive = Archive::open(path)?;
    let pickled = archive.pickled()?;
    let tensors = pickled.as_ref().and_then(describe_all);
    let tensors =
        tensors.ok_or_else(|| error!(Input, "{shown}: not a graph that shuffle wrote"))?;
    let mut structure = Structure::default();
    let mut version = None;
    for &(group, name, ref tensor) in &tensors {
        if let Some(array) = array_named(group, name) {
            let (stored, crc) = archive.locate(tensor)?;
            structure.arrays.insert(array, stored);
            structure.crcs.insert(array, crc);
        } else if (group, name) == ("independent_tensors", "version_number") {
            version = archive.number(tensor)?;
        } else if ["node_type_to_id", "edge_type_to_id"].contains(&group) {
            let [of_nodes, of_edges] = structure.type_names.get_or_insert_default();
            let names = if group == "node_type_to_id" { of_nodes } else { of_edges };
            let is_next = archive.number(tensor)? == Some(names.len() as u64);
            ensure!(is_next, Input, "{shown}: the id of `{name}` is out of order");
            names.push(name.to_owned());
        } else {
            bail!(Input, "{shown}: GraphBolt has no `{name}` among its {group}");
        }
    }
    ensure!(version == Some(6199), Input, "{shown}: it is not of GraphBolt's version");
    Ok(structure)
}
