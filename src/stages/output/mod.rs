//! Operators that write files for users.

mod arrays;
mod encoded;
mod feature_mover;
mod feature_rows;
mod journal;
pub mod publish;
mod staged_files;
mod staging;
pub mod write;
pub mod write_assignment;
pub mod write_features;
pub mod write_graph;
pub mod write_ids;
pub mod write_mapping;
pub mod write_state;
pub mod write_whole_graph;

use crate::graph::served::some_partitions;

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}
