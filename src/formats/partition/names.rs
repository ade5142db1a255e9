//! The names and types that DGL's servers can serve.

use crate::error::{Result, ensure};
use crate::table::graph::split_edge_type;
use crate::table::tensor::{Element, TensorType};

/// DGL joins names, and a few words of its own, into shared-memory names of at most 255 bytes.
const LONGEST_JOINED: usize = 230;

fn check_name(what: &str, name: &str) -> Result<()> {
    let fit = !name.is_empty() && !name.contains(['/', '~', '\0']);
    ensure!(
        fit,
        Input,
        "DGL cannot serve the {what} {name:?}: a name must not be empty, or hold `/` or `~`"
    );
    ensure!(
        name.len() <= LONGEST_JOINED,
        Input,
        "DGL cannot serve the {what} {name:?}: it is longer than {LONGEST_JOINED} bytes"
    );
    Ok(())
}

pub fn check_graph_names(graph: &str, node_types: &[String], edge_types: &[String]) -> Result<()> {
    check_name("graph name", &graph.replace('~', "-"))?;
    let homogeneous = node_types.len() == 1 && edge_types.len() <= 1;
    let reserved = "in a graph of several types it stands for all of them";
    for name in node_types {
        check_name("node type", name)?;
        ensure!(
            homogeneous || name != "_N",
            Input,
            "DGL cannot serve the node type `_N`: {reserved}"
        );
    }
    for name in edge_types {
        check_name("edge type", name)?;
        let relation = split_edge_type(name).map_or("", |[_, relation, _]| relation);
        check_name("relation", relation)?;
        ensure!(
            homogeneous || relation != "_E",
            Input,
            "DGL cannot serve the relation `_E` of `{name}`: {reserved}"
        );
    }
    Ok(())
}

pub fn check_feature(type_name: &str, name: &str, tensor: &TensorType) -> Result<()> {
    check_name("feature name", name)?;
    let element = tensor.element;
    let what = format!("DGL cannot serve feature `{name}` of `{type_name}`");
    ensure!(
        type_name.len() + name.len() <= LONGEST_JOINED,
        Input,
        "{what}: the two names are longer than {LONGEST_JOINED} bytes"
    );
    let unsigned = matches!(element, Element::Uint16 | Element::Uint32 | Element::Uint64);
    ensure!(!unsigned, Input, "{what}: it has no {element}; save it as a signed type");
    ensure!(tensor.width() > 0, Input, "{what}: its rows, of shape {:?}, are empty", tensor.shape);
    Ok(())
}
