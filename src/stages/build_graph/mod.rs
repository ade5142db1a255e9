//! The `build_graph` macro: a graph from tables with the user's own ids. `members` lays out its small
//! stages, of which the last `assemble` its outputs.

mod absent;
mod arrange_edges;
mod arrange_nodes;
mod assemble;
mod check;
mod draw;
mod embedding;
mod encode;
mod ends;
mod find;
mod fit_kept;
mod graph_spec;
mod lay_out_features;
mod lay_out_ids;
mod lay_out_masks;
mod lay_out_order;
mod layout;
mod link;
mod listed_rows;
mod masks;
mod members;
mod mentions;
mod negatives;
mod number;
mod reading;
mod relations;
mod resized;
mod reverse;
mod set_by_values;
mod shorthand;
pub mod stage;
mod table_spec;
mod tables;
mod take_columns;
mod take_ids;
mod task;
mod task_split;
mod undirected;

pub use negatives::NO_NODE;
