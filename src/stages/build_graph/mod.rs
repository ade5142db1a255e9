//! The `build_graph` operator: a graph from tables with the user's own ids. It is a pipeline of small
//! stages, which `pipeline` lays out and `front` puts together.

mod absent;
mod align;
mod arrange;
mod draw;
mod edge_features;
mod encode;
mod ends;
mod features;
mod find;
mod front;
mod kinds;
mod layout;
mod learning;
mod link;
mod listed_rows;
mod masks;
mod mentions;
mod negatives;
mod nulls;
mod number;
mod pipeline;
mod reading;
mod relations;
mod spec;
mod split;
pub mod stage;
mod tables;
mod take_columns;
mod take_features;
mod take_ids;
mod task;
mod task_split;
mod undirected;

pub use negatives::NO_NODE;
