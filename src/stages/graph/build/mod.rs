//! The `build_graph` operator: a graph from tables with the user's own ids. It is a pipeline of small
//! stages, which `pipeline` lays out and `front` puts together.

mod align;
mod edge_features;
mod ends;
mod features;
mod find;
mod front;
mod link;
mod mentions;
mod number;
mod pipeline;
mod reading;
mod relations;
mod spec;
mod split;
pub mod stage;
mod take_features;
mod take_ids;
