//! Operators that read, assign and rearrange a graph.

pub mod assess;
pub mod assign;
pub mod assign_edges;
pub mod components;
mod edge_table;
pub mod find_halo;
pub mod generate;
mod id_files;
pub mod k_core;
pub mod read_assignment;
pub mod read_edges;
pub mod read_features;
pub mod renumber;
pub mod renumber_negatives;
pub mod restore_order;
pub mod route_edges;
pub mod weigh_edges;

use crate::graph::{Numbering, Partitions};
use crate::stages::prelude::*;

/// The graph at the ports `edges`, `nodes` and `halo`.
pub fn partitions<'a>(inputs: &Inputs<'a>) -> Result<Partitions<'a>> {
    let placed = inputs.one("edges");
    let parts = inputs.assignment("edges")?.parts;
    let graph = placed
        .graph
        .as_ref()
        .ok_or_else(|| error!(Plan, "its input `edges` is not a graph's edges"))?;
    let halo = inputs.one("halo").choose(None)?;
    let nodes = Numbering::of(inputs.one("nodes"), parts)?;
    ensure!(halo.parts() == parts, Plan, "its input `halo` is not cut into {parts} partitions");
    Ok(Partitions { graph, nodes, edges: Numbering::of(placed, parts)?, placed, halo })
}
