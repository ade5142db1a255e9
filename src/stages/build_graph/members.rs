//! The members that `build_graph` expands to. Each is given just what its result depends on, so that
//! a change runs no other again.
//!
//! Ids are taken, numbered and linked into edges. Each feature is then fitted, encoded in the order of
//! its table's rows, and arranged in the order of the nodes or edges. Masks are drawn and arranged.

use std::sync::Arc;

use super::assemble::{Assemble, Output};
use super::graph_spec::BuildGraph;
use super::lay_out_features::FeatureLayout;
use super::lay_out_masks::{add_split, add_tasks};
use super::lay_out_order::{Pass, arrange};
use super::layout::{Layout, at_port};
use super::tables::GraphTable;
use super::{lay_out_ids, shorthand};
use crate::operator::Op;
use crate::plan::{Link, Subplan};
use crate::stages::prelude::*;
use crate::stages::refresh::{Aspect, Refresh};
use crate::table::graph::Kind;

pub fn lay_out(graph: &Arc<BuildGraph>) -> Result<Subplan<Op>, Fault> {
    let mut layout = Layout::new(graph);
    let tables = graph.tables();
    let (node_tables, edge_tables) = tables.split_at(graph.nodes.len());
    lay_out_ids::add_nodes(&mut layout, &tables)?;
    add_columns(&mut layout, Kind::Nodes, node_tables)?;
    lay_out_ids::add_edges(&mut layout, edge_tables)?;
    add_columns(&mut layout, Kind::Edges, edge_tables)?;
    layout.assembled.extend(at_port("ids", layout.ids.values().cloned()));

    let spelt = serde_json::to_value(&**graph).map_err(|cause| Fault::new(&[], cause))?;
    let mut outputs = Vec::new();
    for output in Output::ALL {
        let ports = output.interface().inputs;
        let mut inputs = layout.assembled.clone();
        inputs.retain(|(port, _)| ports.iter().any(|own| own.name == *port));
        let has_features = inputs.iter().any(|(port, _)| port.ends_with("features"));
        let op = Assemble::new(graph.clone(), &spelt, output, has_features);
        outputs.push(Link { stage: layout.members.len(), output: 0 });
        layout.add::<1>(output.name().to_owned(), output.interface(), op, inputs)?;
    }
    if let Some(previous) = graph.previous.get() {
        let [edges, node_features, _, ids, negatives, _, masks, _] = &mut outputs[..] else {
            unreachable!("these are all outputs")
        };
        let mut refresh = Refresh::begin(&mut layout.members, previous, [edges, ids], None)?;
        refresh.reorder(node_features, Aspect::Rows)?;
        refresh.reorder(masks, Aspect::Rows)?;
        refresh.reorder(negatives, Aspect::Negatives)?;
    }
    Ok(Subplan { members: layout.members, outputs })
}

/// Adds the features, labels and masks of the tables of one kind, in the order that the graph has them.
fn add_columns(layout: &mut Layout, kind: Kind, tables: &[GraphTable]) -> Result<(), Fault> {
    let graph = layout.graph;
    let mut features = FeatureLayout::new(tables);
    let plain = features.add_plain(layout, "features", shorthand::features)?;
    let mut columns = arrange(layout, tables, &plain, Pass::Features)?;

    let labels = features.add_labels(layout)?;
    let tasks = add_tasks(layout, tables, &labels)?;
    let mut made = features.add_transforms(layout, &tasks.training)?;
    layout.assembled.extend(at_port("state", tasks.states));
    for (made, masks) in made.iter_mut().zip(tasks.masks) {
        made.extend(masks);
    }
    columns.extend(arrange(layout, tables, &made, Pass::Transforms)?);

    if graph.split_on == kind && !graph.split.is_empty() {
        let has_labels = features.add_plain(layout, "labels", shorthand::has_labels)?;
        columns.extend(add_split(layout, tables, &has_labels)?);
    }
    let port = if kind == Kind::Nodes { "node_features" } else { "edge_features" };
    layout.assembled.extend(at_port(port, columns));
    Ok(())
}
