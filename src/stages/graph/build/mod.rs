//! The `build_graph` operator: a graph from tables with the user's own ids.

mod assemble;
mod edges;
mod ends;
mod features;
mod nodes;
mod relations;
mod spec;
mod split;
pub mod stage;
