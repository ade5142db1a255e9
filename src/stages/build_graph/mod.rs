//! The `build_graph` operator: a graph from tables with the user's own ids. It is a pipeline of small
//! stages, which `pipeline` lays out and `front` puts together.

mod absent;
mod arrange_edges;
mod arrange_nodes;
mod check;
mod draw;
mod encode;
mod ends;
mod find;
mod fit_kept;
mod front;
mod graph_spec;
mod kinds;
mod lay_out_features;
mod lay_out_ids;
mod lay_out_masks;
mod lay_out_order;
mod layout;
mod link;
mod listed_rows;
mod masks;
mod mentions;
mod negatives;
mod number;
mod pipeline;
mod reading;
mod relations;
mod resized;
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
